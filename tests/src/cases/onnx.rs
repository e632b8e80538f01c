//! Agreement with ONNX Runtime, on vectors from `tests/vectors/make_onnx.py`.

use serde::Deserialize;

use super::prelude::*;

#[derive(Deserialize)]
struct Vectors {
    given: Vec<Quantized>,
    dynamic: Vec<Quantized>,
    products: Vec<Product>,
}

#[derive(Deserialize)]
struct Quantized {
    shape: [usize; 2],
    block: [usize; 2],
    input: Vec<f32>,
    scales: Vec<f32>,
    zero_points: Vec<i8>,
    codes: Vec<i8>,
    dequantized: Vec<f32>,
}

#[derive(Deserialize)]
struct Product {
    depth: usize,
    lhs: Vec<i8>,
    lhs_zero_point: i8,
    rhs: Vec<i8>,
    rhs_zero_points: Vec<i8>,
    result: Vec<f32>,
}

fn vectors() -> Vectors {
    serde_json::from_str(include_str!("../../vectors/onnx.json")).unwrap()
}

fn check<B: QBackend>(q: &Tensor<B, 2>, case: &Quantized) {
    assert_eq!(list::<f32>(q.scales().unwrap()), case.scales);
    assert_eq!(list::<i8>(q.zero_points().unwrap()), case.zero_points);
    assert_eq!(list::<i8>(q.codes().unwrap()), case.codes);
    assert_eq!(values(q), case.dequantized);
}

#[testgen(case = 0..4)]
fn onnx_quantize_linear<B: QBackend>(case: usize) {
    let case = &vectors().given[case];
    let x = floats::<B, 2>(case.input.clone(), case.shape);
    check(
        &x.to_int8_with(&Scheme::affine().per_box(case.block), &case.scales, &case.zero_points)
            .unwrap(),
        case,
    );
}

#[testgen(case = 0..4)]
fn onnx_dynamic_quantize_linear<B: QBackend>(case: usize) {
    let case = &vectors().dynamic[case];
    check(&floats::<B, 2>(case.input.clone(), case.shape).to_int8(&Scheme::affine()), case);
}

#[testgen(case = 0..2)]
fn onnx_matmul_integer<B: QBackend>(case: usize) {
    let Product { depth, lhs, lhs_zero_point, rhs, rhs_zero_points, result } =
        vectors().products.remove(case);
    let (rows, columns, device) = (lhs.len() / depth, rhs.len() / depth, Default::default());
    let lhs = QTensor::<B, 2>::from_parts(
        TensorData::new(lhs, [rows, depth]),
        &[1.0],
        &[lhs_zero_point],
        &Scheme::affine(),
        &device,
    );
    let scheme = Scheme::affine().per_channel(1);
    let rhs = QTensor::from_parts(
        TensorData::new(rhs, [depth, columns]),
        &vec![1.0; columns],
        &rhs_zero_points,
        &scheme,
        &device,
    );
    assert_eq!(values(&lhs.unwrap().matmul(rhs.unwrap())), result);
}
