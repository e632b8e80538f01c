//! Quantization-aware training, and plain training through the backend.

use std::collections::HashMap;

use burn::backend::Autodiff;
use burn::module::{AutodiffModule, Module, Param};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{Embedding, Linear};
use burn::optim::{AdamConfig, GradientsParams, Optimizer, SgdConfig};
use burn::record::{BinBytesRecorder, FullPrecisionSettings, Recorder};
use burn::tensor::activation::{gelu, softmax};
use qtensor::kernels::Kernels;
use qtensor::{Bits, Config, FakeQuantize, MovingRange, Prepared, Training, prepare, quantize};

use super::prelude::*;

const FOUR_BITS: Mode = Mode::Narrow(Bits::Four);
const ADAPTIVE: Training = Training { learned_scales: true, moving_ranges: Some(0.5) };

/// From `vectors/make_training.py`.
fn torch(name: &str) -> Vec<f32> {
    let all: HashMap<String, Vec<f32>> =
        serde_json::from_str(include_str!("../../vectors/training.json")).unwrap();
    all[name].clone()
}

/// Equal but for the order of f32 sums, whose terms are about as large as the largest result.
#[track_caller]
fn assert_agree(actual: &[f32], expected: &[f32], what: &str) {
    let size = expected.iter().fold(0.0, |size: f32, x| size.max(x.abs()));
    assert!(size > 0.0, "{what} is all zeros");
    let expected: Vec<_> = expected.iter().copied().map(f64::from).collect();
    assert_near(actual, &expected, |_| 1e-4 * f64::from(size), what);
}

fn linear<B: Backend>(weight: Tensor<B, 2>) -> Linear<B> {
    Linear { weight: Param::from_tensor(weight), bias: None }
}

#[derive(Module, Debug)]
struct Net<B: Backend> {
    table: Embedding<B>,
    conv: Conv2d<B>,
    head: Linear<B>,
}

impl<B: Backend> Net<B> {
    fn new() -> Self {
        let conv = Conv2dConfig::new([2, 4], [2, 2]).with_bias(false).init(&Default::default());
        Self {
            table: Embedding { weight: Param::from_tensor(random([10, 18], 1).tanh()) },
            conv: Conv2d { weight: Param::from_tensor(random([4, 2, 2, 2], 2).tanh()), ..conv },
            head: linear(random([16, 3], 3).tanh() * 0.3),
        }
    }

    fn forward(&self) -> Tensor<B, 2> {
        let images = self.table.forward(ints([[0, 3, 4, 7, 9]])).reshape([5, 2, 3, 3]);
        self.head.forward(gelu(self.conv.forward(images)).reshape([5, 16]))
    }

    fn loss(&self) -> Tensor<B, 1> {
        (softmax(self.forward(), 1) - floats([1.0, 0.0, 0.0], [1, 3])).square().mean()
    }
}

type Trained<B> = Prepared<Autodiff<B>, Net<Autodiff<B>>>;

fn prepared<B: QBackend>(training: Training) -> Trained<B> {
    prepare(Net::new(), &Config::default().scheme(Scheme::new(FOUR_BITS).per_channel(0)), training)
        .unwrap()
}

fn trained<B: QBackend>(model: Trained<B>) -> Trained<B> {
    let mut optimizer = AdamConfig::new().init();
    (0..6).fold(model, |model, _| {
        let gradients = GradientsParams::from_grads(model.rounded().loss().backward(), &model);
        optimizer.step(0.02, model, gradients)
    })
}

#[testgen(bits = 4..8)]
fn narrow_codes_span_their_bits<B: QBackend>(bits: usize) {
    let mode = Mode::Narrow([Bits::Four, Bits::Five, Bits::Six, Bits::Seven][bits - 4]);
    let (most, x) = ((1 << (bits - 1)) - 1, floats::<B, 1>([-4.0, 0.0, 4.0, 1.0], [4]));
    let codes = |q: Tensor<B, 1>| list::<i8>(q.codes().unwrap());
    assert_eq!(codes(x.to_int8(&Scheme::new(mode))), [-most, 0, most, (most + 1) / 4]);
    assert_eq!(codes(x.to_int8_in_range(mode, -1.0, 1.0).unwrap()), [-most, 0, most, most]);
}

#[testgen(mode = [Mode::Affine, Mode::Symmetric, FOUR_BITS])]
fn fake_quantizing_gives_the_quantized_values<B: QBackend>(mode: Mode) {
    let scheme = Scheme::new(mode).per_block(1, 4);
    let (x, upstream) = (random::<Autodiff<B>, 2>([3, 10], 1).require_grad(), random([3, 10], 2));
    let y = x.fake_quantize(&scheme).unwrap();
    assert_eq!(values(&y), values(&random::<B, 2>([3, 10], 1).to_int8(&scheme)));
    assert_eq!(
        values(&x.grad(&(y * upstream.clone()).sum().backward()).unwrap()),
        values(&upstream)
    );
}

#[testgen]
fn gradients_of_values_and_scales_match_pytorch<B: QBackend>() {
    let x = floats::<Autodiff<B>, 2>(torch("x"), [4, 6]).require_grad();
    let scales = floats(torch("scales"), [4]).require_grad();
    let zero_points: Vec<_> = torch("zero_points").iter().map(|&it| it as i8).collect();
    let y = x
        .fake_quantize_with(&Scheme::affine().per_channel(0), scales.clone(), &zero_points)
        .unwrap();
    let gradients = (y * floats(torch("upstream"), [4, 6])).sum().backward();
    assert!(torch("x_gradient").contains(&0.0));
    assert_eq!(values(&x.grad(&gradients).unwrap()), torch("x_gradient"));
    assert_agree(&values(&scales.grad(&gradients).unwrap()), &torch("scale_gradient"), "scales");
}

#[testgen]
fn each_block_s_scale_gets_its_own_gradient<B: QBackend>() {
    let x = floats::<Autodiff<B>, 1>([1.25, 90.0, 3.0, -0.5, -99.0], [5]);
    let scales = floats([1.0, 2.0, 4.0], [3]).require_grad();
    let y =
        x.fake_quantize_with(&Scheme::new(FOUR_BITS).per_block(0, 2), scales.clone(), &[]).unwrap();
    assert_eq!(values(&y), [1.0, 7.0, 4.0, 0.0, -28.0]);
    assert_eq!(values(&scales.grad(&y.sum().backward()).unwrap()), [6.75, 0.75, -7.0]);
}

#[testgen]
fn a_moving_range_matches_pytorch<B: QBackend>() {
    let range = MovingRange::<Autodiff<B>>::new(0.25, &Default::default()).unwrap();
    torch("x").chunks(6).for_each(|row| _ = range.forward(floats(row.to_vec(), [6]), Mode::Affine));
    // Evaluation clips to the range, and leaves it alone.
    let evaluated = range.valid();
    let clipped = values(&evaluated.forward(floats([100.0], [1]), Mode::Affine))[0];
    let (min, max) = evaluated.range().unwrap().unwrap();
    assert_agree(&[min, max], &torch("range"), "the range");
    assert!((clipped - max).abs() <= (max - min) / 255.0);
}

#[testgen(learned_scales = [false, true])]
fn optimizer_steps_match_pytorch<B: QBackend>(learned_scales: bool) {
    let config = Config::default().scheme(Scheme::new(FOUR_BITS).per_channel(0)).weight_only();
    let layer = linear::<Autodiff<B>>(floats(torch("weight"), [6, 3]));
    let mut model =
        prepare(layer, &config, Training { learned_scales, moving_ranges: None }).unwrap();
    let mut optimizer = SgdConfig::new().init();
    for _ in 0..4 {
        let loss = (model.rounded().forward(floats(torch("x"), [4, 6])) - 1.0).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(0.1, model, gradients);
    }
    let (float, int8) =
        (values(&model.float().weight.val()), values(&model.convert().unwrap().weight.val()));
    assert_agree(
        &[float, int8].concat(),
        &torch(if learned_scales { "learned" } else { "trained" }),
        "the weight",
    );
}

#[testgen(learned_scales = [false, true], moving = [false, true])]
fn training_rounds_at_every_step_and_converts_exactly<B: QBackend>(
    learned_scales: bool,
    moving: bool,
) {
    let start = prepared::<B>(Training { learned_scales, moving_ranges: moving.then_some(0.5) });
    let (before, model) = (start.valid().rounded(), trained(start));
    let (after, int8) = (model.valid().rounded(), model.valid().convert().unwrap());
    let [first, last] = [&before, &after].map(|net| values(&net.loss())[0]);
    assert!(last < 0.5 * first, "the loss went from {first} to {last}");
    assert_ne!(values(&after.table.weight.val()), values(&before.table.weight.val()));
    assert_ne!(values(&after.conv.weight.val()), values(&before.conv.weight.val()));
    assert!(list::<i8>(int8.head.weight.val().codes().unwrap()).iter().all(|code| code.abs() <= 7));
    assert_eq!(values(&int8.forward()), values(&after.forward()));
    assert_eq!(values(&int8.forward()), values(&model.rounded().forward()));

    // Only what adapted makes this differ from quantizing the trained weights.
    let config = Config::default().scheme(Scheme::new(FOUR_BITS).per_channel(0));
    let plain = quantize(model.valid().float().clone(), &config).unwrap();
    let scales = |net: &Net<B>| list::<f32>(net.head.weight.val().scales().unwrap());
    assert_eq!(scales(&plain) != scales(&int8), learned_scales);
    assert_ne!(scales(&before), scales(&int8));
    let loud = || floats([1000.0; 16], [1, 16]);
    let size = |net: &Net<B>| values(&net.head.forward(loud()).abs().max())[0];
    assert_eq!(size(&int8) < 0.1 * size(&plain), moving);
}

#[testgen]
fn a_record_holds_the_ranges_and_learned_scales<B: QBackend>() {
    let (model, recorder) =
        (trained(prepared::<B>(ADAPTIVE)), BinBytesRecorder::<FullPrecisionSettings>::new());
    let bytes = recorder.record(model.clone().into_record(), ()).unwrap();
    let resumed =
        prepared::<B>(ADAPTIVE).load_record(recorder.load(bytes, &Default::default()).unwrap());
    let [model, resumed] =
        [model, resumed].map(|it| values(&trained(it).valid().rounded().forward()));
    assert_agree(&resumed, &model, "the result of further steps");
}

#[testgen]
fn an_adapter_trains_under_a_frozen_int8_layer<B: QBackend>() {
    let base = quantize(linear::<Autodiff<B>>(random([8, 5], 1)), &Config::default()).unwrap();
    let (model, x) = ((linear(random([4, 8], 2)), base), random([3, 4], 3));
    let gradients = model.1.forward(model.0.forward(x.clone())).sum().backward();
    let expected = x
        .transpose()
        .matmul(Tensor::ones([3, 5], &Default::default()))
        .matmul(model.1.weight.val().to_float().transpose());
    assert_agree(
        &values(&model.0.weight.grad(&gradients).unwrap()),
        &values(&expected),
        "the gradient",
    );
    let (before, gradients) =
        (model.1.weight.val(), GradientsParams::from_grads(gradients, &model));
    let model = SgdConfig::new().init().step(0.1, model, gradients);
    assert!(model.1.weight.val().shares_codes_with(&before));
    assert!(model.valid().1.weight.val().shares_codes_with(&before));
}

#[testgen]
fn float_training_matches_the_inner_backend<B: QBackend>() {
    fn steps<B: Backend>() -> [Vec<f32>; 3] {
        let mut optimizer = SgdConfig::new().init();
        let net = (0..3).fold(Net::<Autodiff<B>>::new(), |net, _| {
            let gradients = GradientsParams::from_grads(net.loss().backward(), &net);
            optimizer.step(0.5, net, gradients)
        });
        [
            values(&net.table.weight.val()),
            values(&net.conv.weight.val()),
            values(&net.head.weight.val()),
        ]
    }
    for (ours, inner) in steps::<B>().iter().zip(steps::<<B::Kernels as Kernels>::Inner>()) {
        assert_agree(ours, &inner, "a weight");
    }
}

#[testgen]
fn bad_training_settings_are_named<B: QBackend>() {
    let affine = Config::default().scheme(Scheme::affine());
    assert_error(prepare(Net::<B>::new(), &affine, ADAPTIVE), "only a symmetric scheme");
    let still = Training { moving_ranges: Some(0.0), ..ADAPTIVE };
    assert_error(prepare(Net::<B>::new(), &Config::default(), still), "the rate of a moving range");
    let negative = floats([-1.0], [1]);
    assert_error(
        random::<B, 1>([4], 1).fake_quantize_with(&Scheme::symmetric(), negative, &[]),
        "scale -1e0",
    );
}

#[testgen]
fn a_converted_model_is_saved_with_its_bits_and_ranges<B: QBackend>() {
    let int8 = trained(prepared::<B>(ADAPTIVE)).valid().convert().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    qtensor::save(&int8, &path).unwrap();
    let loaded = qtensor::load(Net::<B>::new(), &path, &Default::default()).unwrap();
    assert_eq!(loaded.head.weight.val().int8_scheme().unwrap().mode, FOUR_BITS);
    assert_eq!(values(&loaded.forward()), values(&int8.forward()));
}

#[testgen]
fn computing_held_back_ops_keeps_their_gradient<B: QBackend>() {
    let (x, mean) = (random::<Autodiff<B>, 3>([2, 8, 300], 1).require_grad(), random([1, 8, 1], 2));
    let gradients = ((x.clone() - mean).to_float() * 3.0).sum().backward();
    assert_eq!(values(&x.grad(&gradients).unwrap()), [3.0; 4800]);
}
