//! Each fused pattern, whole and broken off at every step, against the same ops unfused.

use burn::tensor::module::{adaptive_avg_pool2d, conv2d, max_pool2d};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{Bool, activation};
use qtensor::Activations;

use super::prelude::*;

fn mask<B: Backend>(shape: [usize; 4]) -> Tensor<B, 4, Bool> {
    indices(shape, 3).equal_elem(0)
}

/// Values in -1..1, with the heads side by side in memory, as attention layers have them.
fn heads<B: Backend>(shape: [usize; 4], seed: u64) -> Pair<B, 4> {
    let x = float_pair::<B, 4>([shape[0], shape[2], shape[1], shape[3]], seed);
    apply!(|x| x.clamp(-1.0, 1.0).swap_dims(1, 2))
}

#[testgen(size = 0..4)]
fn fused_attention<B: QBackend>(size: usize) {
    let [batch, count, queries, keys, depth, width] =
        [[1, 1, 1, 1, 1, 1], [2, 3, 7, 21, 16, 40], [1, 2, 1, 150, 33, 8], [1, 1, 70, 1100, 8, 5]]
            [size];
    let (q, k, v) = (
        heads::<B>([batch, count, queries, depth], 1),
        heads::<B>([batch, count, keys, depth], 2),
        heads::<B>([batch, count, keys, width], 3),
    );
    // A score is a sum of `depth` terms below 1. Its error is the relative error of its weight, and
    // the result is a mean of `keys` values below 1.
    let score_error = (depth * (depth + 2)) as f64 * f64::from(f32::EPSILON);
    let bound = 2.0 * score_error + (keys + 8) as f64 * f64::from(f32::EPSILON);
    let (padding, causal) = ([batch, 1, 1, keys], [1, 1, queries, keys]);
    let scores = || apply!(|q, k| q.matmul(k.transpose()));
    let plain = scores();
    near!(bound, 0.0, |plain, v| activation::softmax(plain, 3).matmul(v));
    near!(bound, 0.0, |plain, v| activation::softmax(plain / 5.3, 3).matmul(v));
    near!(bound, 0.0, |plain, v| activation::softmax(plain * -0.7, 3).matmul(v));
    near!(bound, 0.0, |plain, v| activation::softmax(
        (plain * 0.5).mask_fill(mask(padding), -1e4).mask_fill(mask(causal), -3.0),
        3
    )
    .matmul(v));
    // Patterns that break, or whose middle is read.
    near!(bound, 0.0, |plain, v| activation::softmax(plain.mask_fill(mask(causal), -2.0) * 0.5, 3)
        .matmul(v));
    near!(bound, 0.0, |plain| activation::softmax((plain / 2.0).mask_fill(mask(padding), -9.0), 3));
    near!(bound, 0.0, |plain| activation::softmax(plain * 0.5 * 0.5, 2));
    near!(bound * keys as f64, 0.0, |plain, v| (activation::softmax(plain, 3) * 2.0).matmul(v));
    near!(score_error, 0.0, |plain| plain + 0.0);
    scores().within(score_error, 0.0, "scores");
}

#[testgen(channels_last = [false, true], channels = [3, 70])]
fn fused_batch_norm<B: QBackend>(channels_last: bool, channels: usize) {
    let image = |seed| {
        let x = float_pair::<B, 4>(
            if channels_last { [2, 27, 29, channels] } else { [2, channels, 27, 29] },
            seed,
        );
        apply!(|x| if channels_last { x.permute([0, 3, 1, 2]) } else { x })
    };
    let [mean, gain, shift, deviation] =
        [1, 2, 3, 4].map(|seed| float_pair::<B, 4>([1, channels, 1, 1], seed));
    let (gain, deviation) =
        (apply!(|gain| gain.clamp(-1.0, 1.0)), apply!(|deviation| deviation.abs() + 1.0));
    let (x, same, other) = (image(5), image(6), float_pair::<B, 4>([2, channels, 27, 29], 7));
    // No value passes 80, and either side rounds five times.
    let bound = 80.0 * 5.0 * f64::from(f32::EPSILON);
    let centered = apply!(|x, mean| x - mean);
    let normed = apply!(|centered, deviation, gain, shift| centered / deviation * gain + shift);
    near!(bound, 0.0, |normed| activation::relu(normed));
    near!(bound, 0.0, |normed, same| activation::relu(normed + same));
    near!(bound, 0.0, |normed, other| other + normed);
    near!(bound, 0.0, |normed, shift| activation::relu(normed) + shift);
    near!(bound, 0.0, |normed, gain| normed * gain);
    near!(bound, 0.0, |centered, gain, deviation| centered * gain / deviation);
    near!(bound, 0.0, |centered, other, shift| centered + other + shift);
    near!(bound, 0.0, |normed| normed.clone() + normed);
    exact!(|centered| centered);
    // A mean of 783 values below 20, summed in any order.
    near!(783.0 * 20.0 * f64::from(f32::EPSILON) / 2.0, 0.0, |x| adaptive_avg_pool2d(x, [1, 1]));
    exact!(|x| max_pool2d(x, [3, 2], [2, 3], [1, 1], [1, 1], false));
    exact!(|x| max_pool2d(x, [2, 2], [2, 2], [0, 0], [1, 1], true));
}

/// A layer's result, made afresh for each use so that nothing else holds it, and its unfused values.
fn fresh<B: QBackend, const D: usize>(layer: impl Fn() -> Tensor<B, D>) -> impl Fn() -> Pair<B, D> {
    let float = floats(values(&layer()), layer().dims());
    move || Pair { ours: layer(), float: float.clone() }
}

/// As `near!`, with the first pair handed over and not cloned. No term passes the layer's largest
/// value by more than 80, and either side rounds at most six times.
macro_rules! fused {
    ($layer:ident, |$y:ident $(, $pair:ident)*| $body:expr) => {{
        let Pair { ours, float } = $layer();
        let size = f64::from(float.clone().abs().max().into_scalar()) + 80.0;
        Pair {
            ours: { let $y = ours; $(let $pair = $pair.ours.clone();)* $body },
            float: { let $y = float; $(let $pair = $pair.float.clone();)* $body },
        }
        .within(size * 6.0 * f64::from(f32::EPSILON), 0.0, stringify!($body))
    }};
}

fn weight<B: QBackend, const D: usize>(
    shape: [usize; D],
    grain: Grain,
    rounds: bool,
) -> Tensor<B, D> {
    let activations = if rounds { Activations::Int8 } else { Activations::Float };
    pair_with(shape, Mode::Affine, grain, 32, 1).ours.with_activations(activations).unwrap()
}

#[testgen(rounds = [false, true], kind = 0..5)]
fn fused_convolution<B: QBackend>(rounds: bool, kind: usize) {
    // The last has scales that change too often for the convolution's own kernel.
    let (groups, outputs, grain) = [
        (1, 70, Grain::FirstAxis),
        (2, 34, Grain::FirstAxis),
        (6, 6, Grain::FirstAxis),
        (1, 9, Grain::RowBlocks),
        (1, 5, Grain::LastAxis),
    ][kind];
    let options = |groups| ConvOptions::new([1, 1], [1, 1], [1, 1], groups);
    let (first, next) = (
        weight::<B, 4>([outputs, 6 / groups, 3, 3], grain, rounds),
        weight::<B, 4>([3, outputs, 3, 3], Grain::FirstAxis, true),
    );
    // Tiles span images of 4 pixels, and threads share those of 437.
    for [count, height, width] in [[5, 2, 2], [2, 19, 23]] {
        let x = random::<B, 4>([count, 6, height, width], 1) * random([count, 1, 1, 1], 2);
        let layer =
            fresh(|| conv2d(x.clone(), first.clone(), Some(random([outputs], 3)), options(groups)));
        let [mean, gain, shift] =
            [4, 5, 6].map(|seed| float_pair::<B, 4>([1, outputs, 1, 1], seed));
        let (gain, deviation) =
            (apply!(|gain| gain.clamp(-1.0, 1.0)), apply!(|mean| mean.abs() + 1.0));
        let other = float_pair::<B, 4>([count, outputs, height, width], 7);
        for y in [
            fused!(layer, |y, mean, deviation, gain, shift, other| activation::relu(
                (y - mean) / deviation * gain + shift + other
            )),
            fused!(layer, |y, gain, shift| y * gain + shift),
            fused!(layer, |y| activation::relu(y)),
            fused!(layer, |y, other| activation::relu(y.clone()) - y + other),
            fused!(layer, |y, other, mean| y + other - mean),
        ] {
            // The ranges that the kernel found are those of the values.
            let copy = floats(values(&y.ours), y.ours.dims());
            let [kept, found] =
                [y.ours, copy].map(|y| values(&conv2d(y, next.clone(), None, options(1))));
            assert_eq!(kept, found);
        }
    }
}

#[testgen(groups = [1, 2])]
fn a_fused_convolution_keeps_infinities<B: QBackend>(groups: usize) {
    let inputs = if groups == 1 { 4 } else { 1 };
    let weight = weight::<B, 4>([2, inputs, 1, 1], Grain::FirstAxis, true);
    let options = || ConvOptions::new([1, 1], [0, 0], [1, 1], groups);
    let layer =
        fresh(|| conv2d(random([1, inputs * groups, 3, 3], 1), weight.clone(), None, options()));
    let (list, shape) = ([f32::INFINITY, 1.0], [1, 2, 1, 1]);
    let infinite = Pair::<B, 4> { ours: floats(list, shape), float: floats(list, shape) };
    fused!(layer, |y, infinite| y * infinite);
    fused!(layer, |y, infinite| y - infinite);
    fused!(layer, |y, infinite| y + infinite);
}

#[testgen]
fn a_fused_image_of_one_pixel_does_not_depend_on_its_batch<B: QBackend>() {
    let weight = weight::<B, 4>([40, 8, 1, 1], Grain::FirstAxis, true);
    let [mean, shift] = [2, 3].map(|seed| random::<B, 4>([1, 40, 1, 1], seed));
    let first = |count: usize| {
        let x = random([3, 8, 1, 1], 1).slice(s![..count]);
        let y = conv2d(x, weight.clone(), None, ConvOptions::new([1, 1], [0, 0], [1, 1], 1));
        values(&(y - mean.clone() + shift.clone()).slice(s![..1]))
    };
    assert_eq!(first(1), first(3));
}

#[testgen(groups = [1, 4])]
fn nan_passes_from_one_fused_convolution_to_the_next<B: QBackend>(groups: usize) {
    let weight = weight::<B, 4>([4, 4 / groups, 1, 1], Grain::FirstAxis, true);
    let conv =
        |x| conv2d(x, weight.clone(), None, ConvOptions::new([1, 1], [0, 0], [1, 1], groups));
    let residual = Tensor::zeros([3, 4, 3, 3], &Default::default());
    let residual = residual.slice_fill(s![1, 2, 0, 1], f32::NAN);
    let y = values(&conv(conv(random([3, 4, 3, 3], 1)) + residual));
    assert!(y.iter().enumerate().all(|(index, value)| value.is_nan() == (index / 36 == 1)));
}

#[testgen]
fn large_float_arithmetic_is_exact_in_any_memory_order<B: QBackend>() {
    let (x, y, row) = (
        float_pair::<B, 3>([3, 40, 150], 1),
        float_pair::<B, 3>([3, 40, 150], 2),
        float_pair::<B, 3>([1, 1, 150], 3),
    );
    exact!(|x, y| x + y);
    exact!(|x, row| x * row);
    exact!(|x, row| row - x);
    exact!(|x, y| x.permute([2, 0, 1]) - y.permute([2, 0, 1]));
    exact!(|x, y| x.transpose() * y.reshape([3, 150, 40]));
    exact!(|x| activation::relu(x.flip([1]).slice(s![.., .., 1..]) * 0.25));
    near!(0.0, 4e-6, |x| x.transpose().powi_scalar(3));
    near!(1e-7, 1e-5, |x| x.swap_dims(0, 1).exp());
    near!(1e-6, 0.0, |x| x.tanh());
    near!(1e-6, 0.0, |x| activation::sigmoid(x));
}
