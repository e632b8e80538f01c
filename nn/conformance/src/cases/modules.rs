//! Making the layers from burn's, and using them as any module.

use burn::module::{Module, Param, ParamId};
use burn::nn::conv::Conv2dConfig;
use burn::nn::{self, LinearConfig, LinearLayout, PaddingConfig2d};
use burn::optim::{GradientsParams, SgdConfig};
use burn::tensor::{DType, Device, Tensor};
use qtensor_core::{Expr, Layout, Operand, Ranges, View, reference};
use qtensor_nn::{Activations, Conv2d, Embedding, HostInt8, HostKept, Linear, Scheme, Weight};

use super::prelude::*;

fn stock<B: QBackend>(shape: [usize; 2]) -> nn::Linear {
    let bias = Some(Param::from_tensor(random::<B, 1>([shape[1]], 2)));
    nn::Linear { weight: Param::from_tensor(random::<B, 2>(shape, 1)), bias }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn quantizing_follows_the_number_rules<B: QBackend>(mode: Mode, grain: Grain) {
    let (shape, (scheme, block)) = ([19, 70], grain.scheme(mode, &[19, 70], 32));
    let by_output = transposed(&noise(70 * 19, 1), 70);
    let operand =
        Operand::Float(View { buffer: &by_output[..], layout: Layout::contiguous(&shape) });
    let expected = reference::quantize(
        Expr::Read(operand),
        mode,
        Ranges::Fresh(Layout::blocked(&shape, &block)),
    );
    let linear = Linear::quantize_with(stock::<B>([70, 19]), &scheme, Activations::Int8).unwrap();
    let table =
        nn::Embedding { weight: Param::from_tensor(floats::<B, 2>(by_output.clone(), shape)) };
    // A product first, which packs the codes.
    linear.forward(random::<B, 2>([2, 70], 3));
    for weight in [linear.weight, Embedding::quantize_with(table, &scheme).unwrap().weight] {
        let HostInt8 { codes, scales, zero_points, .. } = weight.to_host();
        assert_eq!((&codes, &scales), (&expected.codes.buffer, &expected.grid.scales));
        assert_eq!(zero_points, expected.grid.zero_points.clone().unwrap_or_default());
    }
}

#[testgen]
fn one_call_keeps_a_layer_close_in_a_quarter_of_the_memory<B: QBackend>() {
    for layout in [LinearLayout::Row, LinearLayout::Col] {
        let float = LinearConfig::new(256, 96).with_layout(layout).init(&B::device());
        let (int8, x) = (
            Linear::quantize(float.clone()).unwrap(),
            random::<B, 4>([2, 256, 3, 2], 1).permute([0, 3, 2, 1]),
        );
        assert_close(int8.forward(x.clone()), float.forward(x));
        assert_close(
            int8.forward(random::<B, 1>([256], 2)),
            float.forward(random::<B, 1>([256], 2)),
        );
        assert_eq!(int8.weight.scheme(), Scheme::symmetric().per_channel(0));
        assert!(int8.weight.resident_bytes() < 256 * 96 * 4 * 27 / 100);
        assert_eq!(int8.forward(floats::<B, 2>([], [0, 256])).dims(), [0, 96]);
    }
}

/// Within the noise of 8 bits on inputs with outliers: an SQNR of 25 dB.
#[track_caller]
fn assert_close<const D: usize>(actual: Tensor<D>, expected: Tensor<D>) {
    assert_eq!(actual.dims(), expected.dims());
    let power = |values: Vec<f32>| values.iter().map(|x| x * x).sum::<f32>();
    let ratio = power(values(actual - expected.clone())) / power(values(expected));
    assert!(ratio < 3e-3, "the error has {ratio} of the power");
}

#[testgen]
fn conv_pads_as_burn_does<B: QBackend>() {
    let paddings =
        [PaddingConfig2d::Same, PaddingConfig2d::Valid, PaddingConfig2d::Explicit(0, 1, 2, 3)];
    for (padding, stride) in paddings.iter().flat_map(|it| [(it, [1, 1]), (it, [2, 3])]) {
        let config =
            Conv2dConfig::new([5, 6], [2, 5]).with_padding(padding.clone()).with_stride(stride);
        let (float, x) = (config.init(&B::device()), random::<B, 4>([2, 5, 7, 9], 1));
        assert_close(Conv2d::quantize(float.clone()).unwrap().forward(x.clone()), float.forward(x));
    }
}

#[testgen(in_range = [false, true])]
fn kept_channels_meet_their_inputs_unrounded<B: QBackend>(in_range: bool) {
    let mut parts = Parts::random([7, 40], Mode::Symmetric, Grain::FirstAxis, 1, 1);
    let kept = HostKept { axis: 1, channels: vec![3, 39], values: noise(14, 2) };
    let rule = if in_range {
        Activations::Int8InRange { min: -128.0, max: 127.0 }
    } else {
        Activations::Int8
    };
    // Whole numbers that span 255, which rounding leaves as they are, and two loud channels.
    let mut x: Vec<_> = (0..40).map(|index| (index * 6 - 128) as f32).collect();
    (x[1], x[3], x[39]) = (127.0, 300.123, -250.5);
    for (number, channel) in [3, 39].into_iter().enumerate() {
        for output in 0..7 {
            parts.codes[output * 40 + channel] = 0;
            parts.values[output * 40 + channel] = kept.values[number * 7 + output];
        }
    }
    let weight = Weight::new(HostInt8 { kept: Some(kept), ..host(&parts) }, &B::device()).unwrap();
    let table = Embedding { weight: weight.with_activations(rule).unwrap() };
    let y = Linear::tied(&table).forward(floats::<B, 2>(x.clone(), [1, 40]));
    assert_product(&values(y), &x, &transposed(&parts.values, 7), &[], 40, "the head");
    let rows = table.forward(Tensor::from_data([[6, 0]], &B::device()));
    assert_eq!(values(rows), [&parts.values[240..], &parts.values[..40]].concat());
}

#[testgen]
fn layers_move_between_devices_with_the_same_bits<B: QBackend>() {
    let scheme = Scheme::affine().per_block(1, 16);
    let layer =
        Linear::quantize_with(stock::<crate::devices::Flex>([50, 9]), &scheme, Activations::Float)
            .unwrap();
    let (before, there) = (layer.weight.to_host(), layer.to_device(&B::device()));
    assert_eq!(there.devices(), [B::device()]);
    assert_eq!(
        (there.weight.to_host(), there.weight.activations()),
        (before.clone(), Activations::Float)
    );
    assert_close(
        there.forward(random::<B, 2>([3, 50], 1)),
        stock::<B>([50, 9]).forward(random::<B, 2>([3, 50], 1)),
    );
    assert_eq!(there.to_device(&Device::flex()).weight.to_host(), before);
}

#[testgen]
fn records_hold_the_codes<B: QBackend>() {
    let scheme = Scheme::affine().per_block(1, 16);
    let made = |stock| Linear::quantize_with(stock, &scheme, Activations::Int8).unwrap();
    let (layer, folder) = (made(stock::<B>([50, 9])), tempfile::tempdir().unwrap());
    let (path, fresh) =
        (folder.path().join("layer.bpk"), LinearConfig::new(50, 9).init(&B::device()));
    layer.clone().save_file(&path).unwrap();
    assert_eq!(made(fresh.clone()).load_file(&path).weight.to_host(), layer.weight.to_host());
    assert_error(Linear::quantize(fresh).unwrap().try_load_file(&path), "weight.scales");
    // burn reads the file when a queued upload runs, which must be before the folder goes.
    B::device().sync().unwrap();
}

#[testgen]
fn training_passes_through_a_frozen_weight<B: QBackend>() {
    let layer = Linear::quantize(stock::<B>([20, 3])).unwrap().train();
    let x = Tensor::from_inner(random::<B, 2>([1, 20], 1).without_autodiff()).require_grad();
    let gradients = layer.forward(x.clone()).sum().backward();
    let weights = values(layer.weight.dequantize::<2>());
    assert_product(
        &values(x.grad(&gradients).unwrap()),
        &[1.0; 3],
        &weights,
        &[],
        3,
        "the gradient",
    );

    let (codes, gradients) =
        (layer.weight.to_host(), GradientsParams::from_grads(gradients, &layer));
    let stepped = SgdConfig::new().init().step(1.0, layer, gradients).valid();
    assert_eq!(stepped.weight.to_host(), codes);
    assert_eq!(
        values(stepped.bias.unwrap().val()),
        Vec::from_iter(noise(3, 2).iter().map(|x| x - 1.0))
    );
}

#[testgen]
fn half_floats_keep_their_type<B: QBackend>() {
    let half = |x: Tensor<2>| x.to_device(&Device::flex()).without_autodiff().cast(DType::F16);
    let table = nn::Embedding { weight: Param::from_tensor(half(random::<B, 2>([5, 32], 1))) };
    let table = Embedding::quantize(table).unwrap();
    let rows = table.forward(Tensor::from_data([[1]], &Device::flex()));
    assert_eq!(
        (rows.dtype(), Linear::tied(&table).forward(rows).dtype()),
        (DType::F16, DType::F16)
    );
}

#[testgen]
fn bad_weights_and_settings_are_errors<B: QBackend>() {
    let nan = nn::Linear {
        weight: Param::from_tensor(floats::<B, 2>([1.0, f32::NAN], [2, 1])),
        bias: None,
    };
    assert_error(Linear::quantize(nan), "NaN or infinity");
    let (far_axis, range) =
        (Scheme::affine().per_channel(2), Activations::Int8InRange { min: 1.0, max: 0.0 });
    assert_error(
        Linear::quantize_with(stock::<B>([2, 2]), &far_axis, Activations::Int8),
        "axis 2 does not exist",
    );
    assert_error(
        Linear::quantize_with(stock::<B>([2, 2]), &Scheme::affine(), range),
        "1..=0 is not",
    );
    let parts = host(&Parts::random([3, 4], Mode::Symmetric, Grain::FirstAxis, 1, 1));
    let kept = Some(HostKept { axis: 0, channels: vec![1], values: vec![0.0; 4] });
    assert_error(
        Weight::new(HostInt8 { kept, ..parts.clone() }, &B::device()),
        "do not lie along its inputs",
    );
    assert_error(
        Weight::new(HostInt8 { scales: vec![1.0], ..parts }, &B::device()),
        "needs [12, 3, 0] codes",
    );
}

#[testgen(panics = "[2, 5] does not fit a layer of 4 inputs")]
fn linear_names_shapes_that_do_not_fit<B: QBackend>() {
    Linear::quantize(stock::<B>([4, 3])).unwrap().forward(random::<B, 2>([2, 5], 1));
}

/// A parameter that fails the test if anything makes its value.
pub fn never_made<B: QBackend, const D: usize>(shape: [usize; D]) -> Param<Tensor<D>> {
    let make = |_: &Device, _| panic!("a lazy parameter was made");
    Param::uninitialized(ParamId::new(), make, B::device(), true, shape.into())
}
