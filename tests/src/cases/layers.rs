//! Linear, embedding and convolution layers against plain loops in f64. These cases see only lists,
//! so that they run on every version of burn.

use qtensor_backend_cpu::Isa;
use qtensor_core::{Activations, Extent, Params};

use super::prelude::*;

/// The layers of one backend. A weight has its outputs or tokens first.
pub trait Layers {
    /// Whether inputs are rounded where the weight asks for that, and not only held to its range.
    const ROUNDS: bool;

    /// Whether its sums are taken in one order, whatever the batch.
    fn is_deterministic() -> bool;

    /// A layer, as a function of its input and the number of rows.
    fn linear(
        weight: &Parts<2>,
        activations: Activations,
        bias: Option<Vec<f32>>,
    ) -> impl Fn(&[f32], usize) -> Vec<f32> + Sync;

    fn embedding(weight: &Parts<2>, tokens: &[i32]) -> Vec<f32>;

    fn conv2d(
        weight: &Parts<4>,
        activations: Activations,
        bias: &[f32],
        how: Sliding,
        x: Images<'_>,
    ) -> Vec<f32>;
}

#[derive(Clone, Copy)]
pub struct Sliding {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
}

/// Row-major images, and how they should lie in memory.
#[derive(Clone, Copy)]
pub struct Images<'a> {
    values: &'a [f32],
    shape: [usize; 4],
    channels_last: bool,
}

impl Images<'_> {
    pub fn stored(self) -> Vec<f32> {
        let images = self.values.chunks(self.values.len() / self.shape[0]);
        images
            .flat_map(|image| transposed(image, if self.channels_last { self.shape[1] } else { 1 }))
            .collect()
    }

    pub fn stored_shape(self) -> [usize; 4] {
        if self.channels_last { [0, 2, 3, 1].map(|axis| self.shape[axis]) } else { self.shape }
    }

    /// The permutation that turns the stored tensor into the images.
    pub fn axes(self) -> [usize; 4] {
        if self.channels_last { [0, 3, 1, 2] } else { [0, 1, 2, 3] }
    }
}

/// Rows, inputs and outputs.
pub const SHAPES: [[usize; 3]; 6] =
    [[1, 64, 64], [2, 5, 3], [7, 97, 83], [13, 260, 130], [1, 300, 37], [70, 48, 16]];

const IN_RANGE: Activations = Activations::Int8InRange { min: -0.5, max: 1.0 };

fn activations(name: &str) -> Activations {
    match name {
        "float" => Activations::Float,
        "int8" => Activations::Int8,
        _ => IN_RANGE,
    }
}

/// The values that each run of `len` stands for, where `round` is what a rounding backend does.
fn rounded<B: Layers>(
    x: &[f32],
    len: usize,
    rule: Activations,
    round: impl Fn(&[f32]) -> Vec<f32>,
) -> Vec<f32> {
    match rule.params() {
        _ if B::ROUNDS && rule != Activations::Float => x.chunks(len).flat_map(round).collect(),
        Some(it) => {
            x.iter().map(|x| x.clamp(it.dequantize(i8::MIN), it.dequantize(i8::MAX))).collect()
        }
        None => x.to_vec(),
    }
}

fn rounded_rows<B: Layers>(x: &[f32], depth: usize, rule: Activations) -> Vec<f32> {
    rounded::<B>(x, depth, rule, |row| rule.rounding().apply(row))
}

pub fn rounded_images<B: Layers>(x: &[f32], images: usize, rule: Activations) -> Vec<f32> {
    rounded::<B>(x, x.len() / images, rule, |image| {
        let own = Params::covering(Mode::Affine, Extent::of(image.iter().copied()));
        let params = rule.params().unwrap_or(own);
        image.iter().map(|&x| params.dequantize(params.quantize(Mode::Affine, x))).collect()
    })
}

fn per_output(shape: [usize; 2]) -> Parts<2> {
    Parts::random(shape, Mode::Symmetric, Grain::FirstAxis, 1, 1)
}

#[testgen(mode = MODES, grain = GRAINS, inputs = ["float", "int8", "in_range"])]
fn linear_rounds_rows_by_the_rule<B: QBackend>(mode: Mode, grain: Grain, inputs: &str) {
    for ([rows, depth, columns], size) in SHAPES.into_iter().zip([32, 4, 18, 32, 4, 16]) {
        let (x, bias, rule) = (noise(rows * depth, 1), noise(columns, 3), activations(inputs));
        let weight = Parts::random([columns, depth], mode, grain, size, 2);
        let y = <B as Layers>::linear(&weight, rule, Some(bias.clone()))(&x, rows);
        let right = transposed(&weight.values, columns);
        assert_product(&y, &rounded_rows::<B>(&x, depth, rule), &right, &bias, depth, "linear");
    }
}

#[testgen]
fn linear_keeps_outliers_in_float<B: QBackend>() {
    // The inliers are whole numbers that span 255, so they are exact unless the outlier takes part.
    let mut x: Vec<_> = (0..64).map(|index| (index * 4 - 100) as f32).collect();
    (x[0], x[63], x[40]) = (-100.0, 155.0, 12_345.678);
    let codes = (0..64 * 64).map(|index| (index % 65 == 0).into()).collect();
    let identity = Parts { codes, scales: vec![1.0; 64], ..per_output([64, 64]) };
    assert_eq!(<B as Layers>::linear(&identity, Activations::Int8, None)(&x, 1), x);
}

#[testgen]
fn linear_adds_the_bias_in_float<B: QBackend>() {
    let weight = Parts { scales: vec![1e-8; 5], ..per_output([5, 64]) };
    let x: Vec<_> = noise(128, 2).iter().map(|x| x * 1e-6).collect();
    assert_eq!(
        <B as Layers>::linear(&weight, Activations::Int8, Some(vec![3.0; 5]))(&x, 2),
        [3.0; 10]
    );
}

#[testgen(inputs = ["float", "int8"], bad = [f32::NAN, f32::INFINITY])]
fn linear_keeps_nan_in_its_row<B: QBackend>(inputs: &str, bad: f32) {
    let (weight, mut x) = (per_output([9, 40]), noise(120, 1));
    x[79] = bad;
    for (index, value) in
        <B as Layers>::linear(&weight, activations(inputs), None)(&x, 3).into_iter().enumerate()
    {
        assert_eq!(value.is_finite(), index / 9 != 1, "element {index} is {value}");
        assert!(value.is_finite() || value.is_nan() || !bad.is_nan());
    }
}

/// Both results are within the summation bound of one value, and on a CPU their bits are equal.
#[testgen(inputs = ["float", "int8"], threads = [1, 3])]
fn a_row_ignores_its_batch<B: QBackend>(inputs: &str, threads: usize) {
    let (weight, row, rule) = (per_output([150, 200]), noise(200, 1), activations(inputs));
    let layer = <B as Layers>::linear(&weight, rule, None);
    let loud = noise(52 * 200, 2).iter().map(|x| x * 1000.0).collect();
    let batch = [loud, row.clone(), vec![0.0; 200]].concat();
    let (isa, pool) =
        (Isa::current(), rayon::ThreadPoolBuilder::new().num_threads(threads).build());
    let together = pool.unwrap().install(|| isa.force(|| layer(&batch, 54))).unwrap();
    let (together, right) = (&together[52 * 150..53 * 150], transposed(&weight.values, 150));
    assert_product(together, &rounded_rows::<B>(&row, 200, rule), &right, &[], 200, "in a batch");
    assert!(!B::is_deterministic() || together == layer(&row, 1));
}

#[testgen]
fn many_callers_share_one_weight<B: QBackend>() {
    let weight = per_output([192, 128]);
    let (layer, right) = (
        &<B as Layers>::linear(&weight, Activations::Int8, None),
        &transposed(&weight.values, 192),
    );
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let x = noise(9 * 128, seed);
                let results: Vec<_> = (0..10).map(|_| layer(&x, 9)).collect();
                let left = rounded_rows::<B>(&x, 128, Activations::Int8);
                assert_product(&results[0], &left, right, &[], 128, "one caller");
                assert!(results.iter().all(|result| *result == results[0]));
            });
        }
    });
}

#[testgen(mode = MODES, grain = GRAINS)]
fn embedding_gives_the_exact_rows<B: QBackend>(mode: Mode, grain: Grain) {
    let (table, tokens) = (Parts::random([21, 37], mode, grain, 4, 1), [20, 0, 7, 7, 3]);
    let rows = tokens.map(|token| &table.values[token as usize * 37..][..37]);
    assert_eq!(<B as Layers>::embedding(&table, &tokens), rows.concat());
}

/// Each patch as a row, in the order of the result's positions and of the weight's inner axes.
fn patches(
    x: &[f32],
    shape: [usize; 4],
    kernel: [usize; 2],
    options: Sliding,
    image: usize,
    group: usize,
) -> Vec<f32> {
    let [_, channels, height, width] = shape;
    let places = |axis: usize, len: usize| {
        let (reach, padding) = ((kernel[axis] - 1) * options.dilation[axis], options.padding[axis]);
        let starts = (0..len + 2 * padding - reach).step_by(options.stride[axis]);
        let taps = move |start: usize| {
            (0..kernel[axis])
                .map(|tap| {
                    (start + tap * options.dilation[axis])
                        .checked_sub(padding)
                        .filter(|&it| it < len)
                })
                .collect()
        };
        starts.map(taps).collect::<Vec<Vec<_>>>()
    };
    let (mut all, each) = (Vec::new(), channels / options.groups);
    for (rows, columns) in places(0, height)
        .iter()
        .flat_map(|rows| places(1, width).into_iter().map(move |columns| (rows, columns)))
    {
        for channel in group * each..(group + 1) * each {
            let at = |row: Option<usize>, column: Option<usize>| {
                Some(x[((image * channels + channel) * height + row?) * width + column?])
            };
            all.extend(rows.iter().flat_map(|&row| {
                columns.iter().map(move |&column| at(row, column).unwrap_or(0.0))
            }));
        }
    }
    all
}

/// `x` holds the values that the input stands for once it is rounded.
#[track_caller]
pub fn assert_conv(
    actual: &[f32],
    x: &[f32],
    shape: [usize; 4],
    weight: &Parts<4>,
    bias: &[f32],
    how: Sliding,
) {
    let [outputs, inputs, rows, columns] = weight.shape;
    let (each, depth) = (outputs / how.groups, inputs * rows * columns);
    for (index, actual) in actual.chunks(actual.len() / (shape[0] * how.groups)).enumerate() {
        let (image, group) = (index / how.groups, index % how.groups);
        assert_product(
            &transposed(actual, each),
            &patches(x, shape, [rows, columns], how, image, group),
            &transposed(&weight.values[group * each * depth..][..each * depth], each),
            &bias[group * each..][..each],
            depth,
            "conv",
        );
    }
}

#[testgen(mode = MODES, grain = [Grain::Tensor, Grain::FirstAxis, Grain::Boxes], inputs = ["float", "int8"])]
fn conv2d_with_every_option<B: QBackend>(mode: Mode, grain: Grain, inputs: &str) {
    let sliding = |stride, padding, dilation, groups| Sliding { stride, padding, dilation, groups };
    for (shape, kernel, how) in [
        ([2, 3, 11, 9], [20, 3, 3, 3], sliding([1, 1], [1, 1], [1, 1], 1)),
        ([1, 40, 7, 8], [5, 40, 3, 2], sliding([2, 3], [2, 0], [2, 1], 1)),
        ([3, 16, 5, 5], [70, 16, 1, 1], sliding([2, 2], [0, 0], [1, 1], 1)),
        ([2, 6, 8, 9], [4, 3, 2, 3], sliding([1, 2], [1, 3], [1, 2], 2)),
        ([2, 5, 6, 7], [10, 1, 3, 3], sliding([1, 1], [1, 1], [1, 1], 5)),
        ([2, 70, 6, 5], [70, 1, 3, 2], sliding([2, 1], [1, 2], [1, 2], 70)),
        ([1, 21, 4, 5], [54, 7, 2, 2], sliding([1, 1], [1, 0], [1, 1], 3)),
        ([1, 2, 2, 3], [3, 2, 2, 2], sliding([1, 1], [3, 4], [1, 1], 1)),
    ] {
        // Mostly positive, so that the zero point is far from 0, and each image at its own scale.
        let len: usize = shape.iter().product();
        let value =
            |(at, x): (usize, &f32)| (x.abs() - 0.2) * 10f32.powi((at * shape[0] / len) as i32);
        let values = &Vec::from_iter(noise(len, 1).iter().enumerate().map(value));
        let (weight, bias) = (Parts::random(kernel, mode, grain, 4, 1), noise(kernel[0], 2));
        let rule = activations(inputs);
        for channels_last in [false, true] {
            let y = <B as Layers>::conv2d(
                &weight,
                rule,
                &bias,
                how,
                Images { values, shape, channels_last },
            );
            assert_conv(
                &y,
                &rounded_images::<B>(values, shape[0], rule),
                shape,
                &weight,
                &bias,
                how,
            );
        }
    }
}

#[testgen(bad = [0.0, f32::NAN], inputs = ["int8", "in_range"], groups = [1, 2])]
fn conv_keeps_nan_in_its_image<B: QBackend>(bad: f32, inputs: &str, groups: usize) {
    let weight = Parts::random([4, 2 / groups, 3, 3], Mode::Symmetric, Grain::FirstAxis, 4, 1);
    let (mut x, rule) = (noise(2 * 50, 1), activations(inputs));
    x[77] = bad;
    let how = Sliding { stride: [1, 1], padding: [1, 1], dilation: [1, 1], groups };
    let images = Images { values: &x, shape: [2, 2, 5, 5], channels_last: false };
    let y = <B as Layers>::conv2d(&weight, rule, &[0.0; 4], how, images);
    // Without rounding, it reaches only the windows that hold it.
    let spoiled = y[100..].iter().filter(|y| y.is_nan()).count();
    assert_eq!(
        spoiled,
        if !bad.is_nan() {
            0
        } else if B::ROUNDS {
            100
        } else {
            6 * 4 / groups
        }
    );
    assert_conv(
        &y[..100],
        &rounded_images::<B>(&x[..50], 1, rule),
        [1, 2, 5, 5],
        &weight,
        &[0.0; 4],
        how,
    );
}
