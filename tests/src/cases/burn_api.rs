//! burn's own quantization, through burn's API alone. Any backend can run these.

use burn::module::{Module, Quantizer};
use burn::nn::LinearConfig;
use burn::tensor::DType;
use burn::tensor::ops::QuantizedTensor;
use burn::tensor::quantization::{
    Calibration, QTensorPrimitive, QuantLevel, QuantScheme, QuantValue, QuantizationParameters,
};

use super::prelude::*;

/// burn's block size, where 0 stands for one scale.
const BLOCKS: [u8; 3] = [0, 4, 16];

fn scheme<B: Backend>(block: u8) -> QuantScheme {
    let level = if block == 0 { QuantLevel::Tensor } else { QuantLevel::block([block]) };
    QuantizedTensor::<B>::default_scheme().with_value(QuantValue::Q8S).with_level(level)
}

fn with_scales<B: Backend, const D: usize>(
    x: Tensor<B, D>,
    scheme: &QuantScheme,
    scales: &[f32],
) -> Tensor<B, D> {
    x.quantize(scheme, QuantizationParameters { scales: floats(scales, [scales.len()]) })
}

/// A [6, 8] tensor, whose runs of 16 span rows.
fn quantized<B: Backend>(block: u8, seed: u64) -> Pair<B, 2> {
    let run = if block == 0 { 48 } else { block.into() };
    let codes: Vec<i8> = noise(48, seed).iter().map(|x| (x.fract() * 127.0) as i8).collect();
    let scales: Vec<f32> =
        noise(48 / run, seed + 1).iter().map(|x| 0.002 + x.fract().abs() / 64.0).collect();
    let float = floats(
        codes
            .iter()
            .enumerate()
            .map(|(at, &code)| f32::from(code) * scales[at / run])
            .collect::<Vec<_>>(),
        [6, 8],
    );
    let ours = Tensor::from_data(
        TensorData::quantized(codes, [6, 8], scheme::<B>(block), &scales),
        &Default::default(),
    );
    Pair { ours, float }
}

#[testgen]
fn burn_quantize_divides_and_ties_to_even<B: Backend>() {
    let q = with_scales(floats::<B, 1>([45.5, 87.5, 101.5, -3.5], [4]), &scheme::<B>(0), &[7.0]);
    assert_eq!(values(&q), [42.0, 84.0, 98.0, 0.0]);
}

#[testgen]
fn burn_quantize_saturates_by_value_type<B: Backend>() {
    let x = floats::<B, 1>([-500.0, 500.0, 1.0, 0.0], [4]);
    assert_eq!(values(&with_scales(x.clone(), &scheme::<B>(0), &[1.0])), [-127.0, 127.0, 1.0, 0.0]);
    assert_eq!(
        values(&with_scales(x, &scheme::<B>(0).with_value(QuantValue::Q8F), &[1.0])),
        [-128.0, 127.0, 1.0, 0.0]
    );
}

#[testgen]
fn burn_quantize_dynamic_finds_each_blocks_range<B: Backend>() {
    let input = [127.0, -3.0, 0.0, 64.0, 0.0, 0.0, 0.0, 0.0, -254.0, 2.0, 4.0, 100.0];
    let q = floats::<B, 2>(input, [3, 4]).quantize_dynamic(&scheme::<B>(4));
    assert!(matches!(q.dtype(), DType::QFloat(_)));
    assert_eq!(values(&q), input);
    let full = floats::<B, 1>([-127.5, 3.0, 127.5, 0.0], [4])
        .quantize_dynamic(&scheme::<B>(0).with_value(QuantValue::Q8F));
    assert_eq!(values(&full), [-128.0, 3.0, 127.0, 0.0]);
}

#[testgen]
fn burn_quantize_dynamic_keeps_nan_in_its_block<B: Backend>() {
    let q = floats::<B, 1>([1.0, f32::NAN, 2.0, 3.0, 127.0, 1.0, 2.0, 3.0], [8])
        .quantize_dynamic(&scheme::<B>(4));
    assert_near(
        &values(&q),
        &[f64::NAN, f64::NAN, f64::NAN, f64::NAN, 127.0, 1.0, 2.0, 3.0],
        |_| 0.0,
        "blocks",
    );
}

#[testgen(block = BLOCKS)]
fn burn_data_round_trips<B: Backend>(block: u8) {
    let q = quantized::<B>(block, 1);
    let data = q.ours.to_data();
    assert!(matches!(data.dtype, DType::QFloat(scheme) if scheme.value == QuantValue::Q8S));
    let again = Pair::<B, 2> { ours: Tensor::from_data(data.clone(), &Default::default()), ..q };
    assert_eq!(exact!(|again| again).ours.into_data().as_bytes(), data.as_bytes());
}

#[testgen]
fn burn_data_of_odd_length_round_trips<B: Backend>() {
    let q = random::<B, 2>([3, 5], 1).quantize_dynamic(&scheme::<B>(0));
    assert_eq!(values(&Tensor::<B, 2>::from_data(q.to_data(), &Default::default())), values(&q));
}

#[testgen(block = BLOCKS)]
fn burn_data_after_a_move_has_the_same_values<B: Backend>(block: u8) {
    let q = quantized::<B>(block, 1);
    for moved in [
        apply!(|q| q.transpose()),
        apply!(|q| q.reshape([4, 12])),
        apply!(|q| q.slice(s![1..5, 2..6])),
    ] {
        let data = moved.ours.to_data();
        assert_eq!(data.dtype, moved.ours.dtype());
        Pair::<B, 2> { ours: Tensor::from_data(data, &Default::default()), ..moved }.within(
            0.0,
            0.0,
            "read back",
        );
    }
}

#[testgen(block = BLOCKS)]
fn burn_permute<B: Backend>(block: u8) {
    let q = quantized::<B>(block, 1);
    exact!(|q| q.transpose());
    exact!(|q| q.swap_dims(0, 1).flip([0]));
    exact!(|q| q.reshape([2, 3, 8]).permute([2, 0, 1]).reshape([-1]));
}

#[testgen(block = BLOCKS)]
fn burn_slice_and_select<B: Backend>(block: u8) {
    let q = quantized::<B>(block, 1);
    exact!(|q| q.slice(s![1..5, 1..8;3]));
    exact!(|q| q.select(0, ints([5, 0, 0])));
    exact!(|q| q.gather(1, indices([6, 4], 8)));
    exact!(|q| q.slice(s![2]).expand([3, 8]));
}

#[testgen(block = BLOCKS)]
fn burn_cat_and_repeat<B: Backend>(block: u8) {
    let (a, b) = (quantized::<B>(block, 1), quantized::<B>(block, 9));
    exact!(|a| a.repeat_dim(1, 2));
    exact!(|a, b| Tensor::cat(vec![a.clone(), b.clone()], 0));
    exact!(|a, b| Tensor::cat(vec![a, b], 1));
}

#[testgen(block = BLOCKS)]
fn burn_extremes_and_sorting<B: Backend>(block: u8) {
    let q = quantized::<B>(block, 1);
    exact!(|q| q.max());
    exact!(|q| q.min_dim(0));
    exact!(|q| q.max_dim_with_indices(1).0);
    exact!(|q| q.abs());
    exact!(|q| q.sort(0));
    exact!(|q| q.sort_with_indices(1).0);
    exact!(|q| q.topk(2, 0));
    exact!(|q| q.max_abs_dim(1));
    exact!(|q| q.clone().dequantize().gather(1, q.argmax(1)));
}

#[testgen(block = BLOCKS)]
fn burn_arithmetic<B: Backend>(block: u8) {
    let (a, b, x) =
        (quantized::<B>(block, 1), quantized::<B>(block, 9), float_pair::<B, 2>([6, 8], 3));
    exact!(|a, b| a + b);
    exact!(|a, x| x - a);
    exact!(|a, b| a * b);
    exact!(|a| -a / 3.0);
    exact!(|a| a.clamp(-0.1, 0.2));
    near!(0.0, 4e-6, |a| a.exp());
    near!(1e-5, 0.0, |a| a.sum_dim(1));
}

#[testgen(block = BLOCKS)]
fn burn_matmul<B: Backend>(block: u8) {
    let (a, b) = (quantized::<B>(block, 1), quantized::<B>(block, 9));
    let b = apply!(|b| b.reshape([8, 6]));
    assert_product(
        &values(&a.ours.matmul(b.ours.clone())),
        &values(&a.float),
        &values(&b.float),
        &[],
        8,
        "q @ q",
    );
    assert_product(
        &values(&random::<B, 2>([3, 8], 1).matmul(b.ours)),
        &noise(24, 1),
        &values(&b.float),
        &[],
        8,
        "x @ q",
    );
}

#[testgen(block = BLOCKS)]
fn burn_quantizer_on_a_module<B: Backend>(block: u8) {
    let mut layer = LinearConfig::new(32, 16).init::<B>(&Default::default());
    layer.weight = layer.weight.map(|_| random([32, 16], 1));
    layer.bias = layer.bias.map(|bias| bias.map(|_| floats([0.0; 16], [16])));
    let layer = layer.quantize_weights(&mut Quantizer {
        calibration: Calibration::MinMax,
        scheme: scheme::<B>(block),
    });
    let weight = values(&layer.weight.val());
    let expected: Vec<_> = noise(512, 1).into_iter().map(f64::from).collect();
    assert_near(&weight, &expected, |_| 20.0 / 254.0, "half a step");
    assert_product(
        &values(&layer.forward(random::<B, 2>([3, 32], 2))),
        &noise(96, 2),
        &weight,
        &[],
        32,
        "forward",
    );
}

#[testgen(panics = "Q4S")]
fn burn_value_types_we_lack_are_named<B: QBackend>() {
    random::<B, 1>([8], 1).quantize_dynamic(&scheme::<B>(0).with_value(QuantValue::Q4S));
}

#[testgen(scale = [-1.0, f32::NAN, f32::INFINITY], panics = "is not a finite, positive")]
fn burn_scales_are_checked<B: QBackend>(scale: f32) {
    with_scales(random::<B, 1>([8], 1), &scheme::<B>(0), &[scale]);
}

#[testgen(panics = "blocks of 16 do not divide a tensor of shape [3, 5]")]
fn burn_blocks_must_divide_the_tensor<B: QBackend>() {
    random::<B, 2>([3, 5], 1).quantize_dynamic(&scheme::<B>(16));
}

#[testgen(panics = "expected 28 bytes of codes and scales, but got 20")]
fn burn_data_that_is_too_short_is_refused<B: QBackend>() {
    let mut data = TensorData::quantized(vec![0i8; 16], [16], scheme::<B>(0), &[1.0]);
    data.shape = [24].into();
    Tensor::<B, 1>::from_data(data, &Default::default());
}

#[testgen(block = BLOCKS)]
fn burn_tensors_have_our_methods<B: QBackend>(block: u8) {
    let q = quantized::<B>(block, 1).ours;
    assert!(q.is_int8() && q.clone().transpose().dequantize().shares_codes_with(&q));
    assert_eq!(matches!(q.clone().transpose().dtype(), DType::QFloat(_)), block == 0);
    assert_eq!(q.abs().dtype(), DType::F32);
}
