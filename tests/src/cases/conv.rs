//! Convolutions against a plain loop in f64.

use burn::nn::conv::{Conv1dConfig, Conv2dConfig};
use burn::nn::{PaddingConfig1d, PaddingConfig2d};
use burn::tensor::module::{conv1d, conv2d};
use burn::tensor::ops::ConvOptions;
use qtensor::{Activations, Config, quantize_copy};

use super::prelude::*;

/// Each patch as a row, in the order of the result's positions and of the weight's inner axes.
fn patches(
    x: &[f32],
    shape: [usize; 4],
    kernel: [usize; 2],
    options: &ConvOptions<2>,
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
fn assert_conv(
    actual: &[f32],
    x: &[f32],
    shape: [usize; 4],
    weight: &Tensor<burn_flex::Flex, 4>,
    bias: &[f32],
    options: &ConvOptions<2>,
) {
    let [outputs, inputs, rows, columns] = weight.dims();
    let (each, depth) = (outputs / options.groups, inputs * rows * columns);
    for (index, actual) in actual.chunks(actual.len() / (shape[0] * options.groups)).enumerate() {
        let (image, group) = (index / options.groups, index % options.groups);
        let matrix = values(
            &weight.clone().narrow(0, group * each, each).reshape([each, depth]).transpose(),
        );
        let by_pixel =
            values(&floats::<burn_flex::Flex, 2>(actual, [each, actual.len() / each]).transpose());
        assert_product(
            &by_pixel,
            &patches(x, shape, [rows, columns], options, image, group),
            &matrix,
            &bias[group * each..][..each],
            depth,
            "conv",
        );
    }
}

/// Each image over its own range.
fn rounded(x: &[f32], images: usize) -> Vec<f32> {
    values(
        &floats::<crate::Reference, 2>(x, [images, x.len() / images])
            .to_int8(&Scheme::affine().per_channel(0)),
    )
}

#[testgen(mode = MODES, grain = [Grain::Tensor, Grain::FirstAxis, Grain::Boxes], rounds = [true, false])]
fn conv2d_with_every_option<B: QBackend>(mode: Mode, grain: Grain, rounds: bool) {
    for (shape, kernel, options) in [
        ([2, 3, 11, 9], [20, 3, 3, 3], ConvOptions::new([1, 1], [1, 1], [1, 1], 1)),
        ([1, 40, 7, 8], [5, 40, 3, 2], ConvOptions::new([2, 3], [2, 0], [2, 1], 1)),
        ([3, 16, 5, 5], [70, 16, 1, 1], ConvOptions::new([2, 2], [0, 0], [1, 1], 1)),
        ([2, 6, 8, 9], [4, 3, 2, 3], ConvOptions::new([1, 2], [1, 3], [1, 2], 2)),
        ([2, 5, 6, 7], [10, 1, 3, 3], ConvOptions::new([1, 1], [1, 1], [1, 1], 5)),
    ] {
        // Mostly positive, so that the zero point is far from 0, and each image at its own scale.
        let len: usize = shape.iter().product();
        let input: Vec<_> = noise(len, 1)
            .iter()
            .enumerate()
            .map(|(at, x)| (x.abs() - 0.2) * 10f32.powi((at * shape[0] / len) as i32))
            .collect();
        let (weight, bias) = (pair::<B, 4>(kernel, mode, grain), noise(kernel[0], 2));
        let ours = weight
            .ours
            .with_activations(if rounds { Activations::Int8 } else { Activations::Float })
            .unwrap();
        let x = floats::<B, 4>(input.clone(), shape);
        let channels_last = floats(
            values(&x.clone().permute([0, 2, 3, 1])),
            [shape[0], shape[2], shape[3], shape[1]],
        )
        .permute([0, 3, 1, 2]);
        for x in [x, channels_last] {
            let y = values(&conv2d(
                x,
                ours.clone(),
                Some(floats(bias.clone(), [kernel[0]])),
                options.clone(),
            ));
            assert_conv(
                &y,
                &if rounds { rounded(&input, shape[0]) } else { input.clone() },
                shape,
                &weight.float,
                &bias,
                &options,
            );
        }
    }
}

#[testgen(groups = [1, 2])]
fn conv1d_with_every_option<B: QBackend>(groups: usize) {
    let (input, weight) =
        (noise(2 * 6 * 31, 1), pair::<B, 3>([8, 6 / groups, 4], Mode::Symmetric, Grain::FirstAxis));
    let ours = weight.ours.with_activations(Activations::Int8).unwrap();
    let y = conv1d(
        floats(input.clone(), [2, 6, 31]),
        ours,
        None,
        ConvOptions::new([2], [3], [2], groups),
    );
    assert_eq!(y.dims(), [2, 8, 16]);
    let options = ConvOptions::new([1, 2], [0, 3], [1, 2], groups);
    assert_conv(
        &values(&y),
        &rounded(&input, 2),
        [2, 6, 1, 31],
        &weight.float.unsqueeze_dim(2),
        &[0.0; 8],
        &options,
    );
}

#[testgen(bad = [0.0, f32::NAN], fixed = [true, false])]
fn conv_keeps_nan_in_its_image<B: QBackend>(bad: f32, fixed: bool) {
    let (mut input, weight) =
        (noise(2 * 50, 1), pair::<B, 4>([3, 2, 3, 3], Mode::Symmetric, Grain::FirstAxis));
    input[77] = bad;
    let activations =
        if fixed { Activations::Int8InRange { min: -0.5, max: 1.0 } } else { Activations::Int8 };
    let options = ConvOptions::new([1, 1], [1, 1], [1, 1], 1);
    let y = values(&conv2d(
        floats(input.clone(), [2, 2, 5, 5]),
        weight.ours.with_activations(activations).unwrap(),
        None,
        options.clone(),
    ));
    assert!(y[75..].iter().all(|y| y.is_nan() == bad.is_nan()));
    let first = floats::<crate::Reference, 1>(&input[..50], [50]);
    let first = if fixed {
        values(&first.to_int8_in_range(Mode::Affine, -0.5, 1.0).unwrap())
    } else {
        rounded(&input[..50], 1)
    };
    assert_conv(&y[..75], &first, [1, 2, 5, 5], &weight.float, &[0.0; 3], &options);
}

#[testgen]
fn conv_layers_are_quantized_by_default<B: QBackend>() {
    let device = Default::default();
    let float = (
        Conv2dConfig::new([4, 6], [2, 3]).with_padding(PaddingConfig2d::Same).init::<B>(&device),
        Conv1dConfig::new(6, 6, 3)
            .with_groups(6)
            .with_padding(PaddingConfig1d::Same)
            .init::<B>(&device),
    );
    let int8 = quantize_copy(&float, &Config::default()).unwrap();
    assert_eq!(int8.0.weight.val().int8_scheme(), Some(Scheme::symmetric().per_channel(0)));
    let report = qtensor::compare(&float, &int8, |(image, line)| {
        line.forward(image.forward(random([2, 4, 5, 7], 1)).flatten(2, 3))
    })
    .unwrap();
    assert!(
        report.layers.len() == 2
            && report
                .layers
                .iter()
                .all(|it| it.output.is_some_and(|it| (20.0..80.0).contains(&it.sqnr_db))),
        "{report}"
    );
}

#[testgen(panics = "[1, 3, 4, 4] does not fit a weight of shape [2, 2, 1, 1]")]
fn conv_names_shapes_that_do_not_fit<B: QBackend>() {
    use burn::tensor::TensorPrimitive::Float;
    let [Float(x), Float(weight)] =
        [random::<B, 4>([1, 3, 4, 4], 1), pair([2, 2, 1, 1], Mode::Affine, Grain::Tensor).ours]
            .map(Tensor::into_primitive)
    else {
        unreachable!()
    };
    B::conv2d(x, weight, None, ConvOptions::new([1, 1], [0, 0], [1, 1], 1));
}
