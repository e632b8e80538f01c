//! Quantized tensors that stand for other floats than f32, on a backend that is sure to have them.

use burn::module::Param;
use burn::nn::{Embedding, Linear};
use burn::tensor::module::{conv2d, embedding, linear};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Distribution, Tensor, s};
use qtensor::{Calibration, Config, Cpu, QTensorExt, Scheme};

fn random<const D: usize>(shape: [usize; D]) -> Tensor<Cpu, D> {
    Tensor::random(shape, Distribution::Uniform(-1.0, 1.0), &Default::default())
}

fn half<const D: usize>(x: Tensor<Cpu, D>) -> Tensor<Cpu, D> {
    x.cast(DType::F16)
}

#[track_caller]
fn assert_same<const D: usize>(actual: Tensor<Cpu, D>, expected: Tensor<Cpu, D>) {
    assert_eq!(actual.into_data(), expected.into_data());
}

#[test]
fn layers_compute_in_f32_and_round_once_to_their_type() {
    let x = half(random([1, 16, 2, 2]));
    let wide = x.clone().cast(DType::F32);
    // The second has blocks that only copies of the patches can meet.
    for scheme in [Scheme::affine().per_channel(0), Scheme::affine().per_box([2, 2, 2, 1])] {
        let weight = random([4, 16, 2, 2]).to_int8(&scheme);
        let layer =
            |x, weight| conv2d(x, weight, None, ConvOptions::new([1, 1], [1, 1], [1, 1], 1));
        assert_same(layer(x.clone(), half(weight.clone())), half(layer(wide.clone(), weight)));
    }
    let weight = random([2, 40]).to_int8(&Scheme::affine());
    assert_same(linear(x, half(weight.clone()), None), half(linear(wide, weight.clone(), None)));
    let tokens = Tensor::from_data([[1, 0]], &Default::default());
    assert_same(embedding(half(weight.clone()), tokens.clone()), half(embedding(weight, tokens)));
}

#[test]
fn a_lookup_adds_its_float_channels_before_it_rounds() {
    let table = Embedding { weight: Param::from_tensor(random([96, 128])) };
    let float = (table.clone(), Linear { weight: table.weight.map(Tensor::transpose), bias: None });
    let loud = random([8, 128]).slice_fill(s![.., 5], 300.0);
    let config = Config::default()
        .calibrate(&float, Calibration::default(), |(_, head)| _ = head.forward(loud.clone()))
        .unwrap();
    let weight = qtensor::quantize_copy(&float, &config).unwrap().0.weight.val();
    let kept = |weight: Tensor<Cpu, 2>| weight.to_float().slice(s![.., 5]);
    assert_same(kept(weight.clone()), kept(float.0.weight.val()));
    let tokens = Tensor::from_data([[95, 0, 7]], &Default::default());
    assert_same(embedding(half(weight.clone()), tokens.clone()), half(embedding(weight, tokens)));
}

#[test]
fn a_cast_keeps_the_codes_only_while_they_give_its_values() {
    let q = random([50]).to_int8(&Scheme::affine());
    let narrowed = half(q.clone());
    assert!(narrowed.shares_codes_with(&q) && half(narrowed.clone()).shares_codes_with(&q));
    assert_same(narrowed.to_float(), half(q.to_float()));
    assert_same(narrowed.cast(DType::F32), half(q.to_float()).cast(DType::F32));
    assert_eq!(half(random([50])).to_int8(&Scheme::affine()).dtype(), DType::F16);
}
