//! The files of the `qtensor` crate, read and written on burn 0.22.

use burn::module::{Module, Param, ParamId};
use burn::nn::conv::Conv2dConfig;
use burn::nn::{self, BatchNorm, BatchNormConfig, EmbeddingConfig, LinearConfig, LinearLayout};
use burn::tensor::{Bool, Device, Int, Tensor};
use qtensor_nn::{Conv2d, Embedding, Linear, Weight, load, save};

use super::modules::never_made;
use super::prelude::*;

/// Written on burn 0.21, with one of everything that a file can hold.
const VERSION_ONE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/vectors/version1.safetensors");

/// The module in that file. `Column` and `Odd` are int8 there, and `Skipped` is float.
#[derive(Module, Debug)]
struct Mixed<Column: Module, Skipped: Module, Odd: Module> {
    tied: (Embedding, Linear),
    column: Column,
    skipped: Skipped,
    conv: Conv2d,
    norm: BatchNorm,
    odd: Odd,
    counts: Param<Tensor<1, Int>>,
    flags: Param<Tensor<1, Bool>>,
}

fn fresh<B: QBackend, C: Module, S: Module, O: Module>(
    column: impl FnOnce(nn::Linear) -> C,
    skipped: impl FnOnce(nn::Linear) -> S,
    odd: impl FnOnce(Param<Tensor<2>>) -> O,
) -> Mixed<C, S, O> {
    let device = &B::device();
    let head = nn::Linear { weight: never_made::<B, 2>([128, 96]), bias: None };
    Mixed {
        tied: (
            Embedding::quantize(EmbeddingConfig::new(96, 128).init(device)).unwrap(),
            int8(head),
        ),
        column: column(LinearConfig::new(40, 7).with_layout(LinearLayout::Col).init(device)),
        skipped: skipped(LinearConfig::new(7, 2).init(device)),
        conv: Conv2d::quantize(Conv2dConfig::new([3, 4], [2, 3]).init(device)).unwrap(),
        norm: BatchNormConfig::new(4).init(device),
        odd: odd(never_made::<B, 2>([3, 5])),
        counts: Param::initialized(ParamId::new(), Tensor::zeros([2], device)),
        flags: Param::initialized(ParamId::new(), Tensor::from_data([false; 3], device)),
    }
}

fn int8(layer: nn::Linear) -> Linear {
    Linear::quantize(layer).unwrap()
}

fn bare(weight: Param<Tensor<2>>) -> Weight {
    Embedding::quantize(nn::Embedding { weight }).unwrap().weight
}

fn loaded<B: QBackend>() -> Mixed<Linear, nn::Linear, Weight> {
    load(fresh::<B, _, _, _>(int8, |it| it, bare), VERSION_ONE).unwrap()
}

#[testgen]
fn a_file_from_burn_0_21_is_written_back_byte_for_byte<B: QBackend>() {
    let (model, file) = (loaded::<B>(), tempfile::NamedTempFile::new().unwrap());
    assert!(model.tied.1.weight.is_tied_to(&model.tied.0.weight));
    for model in [model.clone(), model.to_device(&Device::flex())] {
        save(&model, file.path()).unwrap();
        assert!(std::fs::read(file.path()).unwrap() == std::fs::read(VERSION_ONE).unwrap());
    }
}

#[testgen]
fn a_file_from_burn_0_21_has_the_values_that_went_into_it<B: QBackend>() {
    let model = loaded::<B>();
    // The table was `noise`, and calibration kept features 5 and 70.
    let rows = values(model.tied.0.forward(Tensor::from_data([[95]], &B::device())));
    let original = &noise(96 * 128, 1)[95 * 128..];
    let half_step = f64::from(original.iter().fold(0.0, |most: f32, x| most.max(x.abs()))) / 254.0;
    let bound = |index| if [5, 70].contains(&index) { 0.0 } else { half_step };
    assert_near(&rows, &Vec::from_iter(original.iter().map(|&x| f64::from(x))), bound, "a row");
    assert_eq!(values(model.counts.val().float()), [7.0, -9.0]);
    assert_eq!(values(model.flags.val().float()), [1.0, 0.0, 1.0]);
    assert_eq!(model.skipped.weight.val().is_require_grad(), B::device().is_autodiff());
}

#[testgen]
fn float_parameters_get_the_dequantized_values<B: QBackend>() {
    let (int8, float) =
        (loaded::<B>(), load(fresh::<B, _, _, _>(|it| it, |it| it, |it| it), VERSION_ONE).unwrap());
    assert_eq!(
        values(float.column.weight.val()),
        values(int8.column.weight.dequantize::<2>().transpose())
    );
    assert_eq!(values(float.odd.val()), values(int8.odd.dequantize::<2>()));
}

#[testgen]
fn a_file_that_does_not_fit_is_an_error<B: QBackend>() {
    assert_error(
        load(fresh::<B, _, _, _>(int8, int8, bare), VERSION_ONE),
        "tensor `skipped.weight`: it is not quantized",
    );
    let wide = |_| int8(LinearConfig::new(41, 7).init(&B::device()));
    assert_error(
        load(fresh::<B, _, _, _>(wide, |it| it, bare), VERSION_ONE),
        "`column.weight`: shapes [7, 40] and [7, 41]",
    );
    let unbiased = |it| Linear { bias: None, ..int8(it) };
    assert_error(
        load(fresh::<B, _, _, _>(unbiased, |it| it, bare), VERSION_ONE),
        "`column.bias`: the module has no such",
    );
    assert_error(
        load(loaded::<B>().column, VERSION_ONE),
        "version1.safetensors: tensor `weight`: it is missing",
    );

    let (file, bytes) =
        (tempfile::NamedTempFile::new().unwrap(), std::fs::read(VERSION_ONE).unwrap());
    std::fs::write(file.path(), &bytes[..bytes.len() - 1]).unwrap();
    assert_error(load(loaded::<B>(), file.path()), "but its header claims");
}
