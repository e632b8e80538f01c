//! Convolutions, beyond the cases in `layers`.

use burn::nn::conv::{Conv1dConfig, Conv2dConfig};
use burn::nn::{PaddingConfig1d, PaddingConfig2d};
use burn::tensor::module::{conv1d, conv2d};
use burn::tensor::ops::ConvOptions;
use qtensor::{Activations, Config, quantize_copy};

use super::layers::{Sliding, assert_conv, rounded_images};
use super::prelude::*;

#[testgen(groups = [1, 2])]
fn conv1d_with_every_option<B: QBackend>(groups: usize) {
    let weight = Parts::random([8, 6 / groups, 1, 4], Mode::Symmetric, Grain::FirstAxis, 4, 1);
    let ours =
        tensor_of::<B, 4>(&weight).squeeze_dim(2).with_activations(Activations::Int8).unwrap();
    let input = noise(2 * 6 * 31, 1);
    let y = conv1d(
        floats(input.clone(), [2, 6, 31]),
        ours,
        None,
        ConvOptions::new([2], [3], [2], groups),
    );
    assert_eq!(y.dims(), [2, 8, 16]);
    let how = Sliding { stride: [1, 2], padding: [0, 3], dilation: [1, 2], groups };
    let x = rounded_images::<B>(&input, 2, Activations::Int8);
    assert_conv(&values(&y), &x, [2, 6, 1, 31], &weight, &[0.0; 8], how);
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

#[testgen]
fn conv_of_no_images_is_empty<B: QBackend>() {
    let weight = pair::<B, 4>([6, 2, 1, 1], Mode::Symmetric, Grain::FirstAxis).ours;
    let options = ConvOptions::new([1, 1], [0, 0], [1, 1], 2);
    let y = conv2d(floats([], [0, 4, 3, 3]), weight, Some(random([6], 1)), options);
    assert_eq!(y.dims(), [0, 6, 3, 3]);
}
