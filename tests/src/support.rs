//! What the cases share: tensors with known values, and assertions on them.

use burn::tensor::backend::Backend;
use burn::tensor::{Int, Tensor, TensorData};
use burn_flex::Flex;
use qtensor::{Mode, QBackend, QTensor};
use rand::RngExt;

pub use crate::numbers::*;

pub fn floats<B: Backend, const D: usize>(
    values: impl Into<Vec<f32>>,
    shape: [usize; D],
) -> Tensor<B, D> {
    Tensor::from_data(TensorData::new(values.into(), shape), &Default::default())
}

pub fn random<B: Backend, const D: usize>(shape: [usize; D], seed: u64) -> Tensor<B, D> {
    floats(noise(shape.iter().product(), seed), shape)
}

pub fn ints<B: Backend, const D: usize>(values: impl Into<TensorData>) -> Tensor<B, D, Int> {
    Tensor::from_data(values, &Default::default())
}

/// Indices below `limit`, the same on every backend.
pub fn indices<B: Backend, const D: usize>(shape: [usize; D], limit: usize) -> Tensor<B, D, Int> {
    let mut rng = rng(7);
    ints(TensorData::new(
        (0..shape.iter().product()).map(|_| rng.random_range(0..limit) as i32).collect(),
        shape,
    ))
}

pub fn values<B: Backend, const D: usize>(tensor: &Tensor<B, D>) -> Vec<f32> {
    list(tensor.clone().dequantize().into_data())
}

pub fn list<E: burn::tensor::Element>(data: TensorData) -> Vec<E> {
    if data.num_elements() == 0 { Vec::new() } else { data.iter().collect() }
}

/// A tensor under test, and the values that it must have, on plain burn-flex.
#[derive(Clone)]
pub struct Pair<B: Backend, const D: usize> {
    pub ours: Tensor<B, D>,
    pub float: Tensor<Flex, D>,
}

/// Random codes, scales and zero points, with blocks of 4.
pub fn pair<B: QBackend, const D: usize>(
    shape: [usize; D],
    mode: Mode,
    grain: Grain,
) -> Pair<B, D> {
    pair_with(shape, mode, grain, 4, 1)
}

pub fn pair_with<B: QBackend, const D: usize>(
    shape: [usize; D],
    mode: Mode,
    grain: Grain,
    size: usize,
    seed: u64,
) -> Pair<B, D> {
    let parts = Parts::random(shape, mode, grain, size, seed);
    Pair { ours: tensor_of(&parts), float: floats(parts.values, shape) }
}

pub fn tensor_of<B: QBackend, const D: usize>(parts: &Parts<D>) -> Tensor<B, D> {
    let Parts { shape, scheme, codes, scales, zero_points, .. } = parts;
    let codes = TensorData::new(codes.clone(), *shape);
    QTensor::from_parts(codes, scales, zero_points, scheme, &Default::default()).unwrap()
}

pub fn float_pair<B: Backend, const D: usize>(shape: [usize; D], seed: u64) -> Pair<B, D> {
    Pair { ours: random(shape, seed), float: random(shape, seed) }
}

/// Applies one expression to both sides of some pairs.
macro_rules! apply {
    (|$($pair:ident),+| $body:expr) => {
        $crate::support::Pair {
            ours: { $(let $pair = $pair.ours.clone();)+ $body },
            float: { $(let $pair = $pair.float.clone();)+ $body },
        }
    };
}

/// As `apply!`, and asserts that the results are exactly equal.
macro_rules! exact {
    (|$($pair:ident),+| $body:expr) => {
        apply!(|$($pair),+| $body).within(0.0, 0.0, stringify!($body))
    };
}

/// As `apply!`, and asserts that the results differ by at most `absolute + relative * |expected|`.
macro_rules! near {
    ($absolute:expr, $relative:expr, |$($pair:ident),+| $body:expr) => {
        apply!(|$($pair),+| $body).within($absolute, $relative, stringify!($body))
    };
}

impl<B: Backend, const D: usize> Pair<B, D> {
    #[track_caller]
    pub fn within(self, absolute: f64, relative: f64, what: &str) -> Self {
        assert_eq!(self.ours.dims(), self.float.dims(), "{what}");
        let expected: Vec<_> = values(&self.float).into_iter().map(f64::from).collect();
        assert_near(
            &values(&self.ours),
            &expected,
            |index| absolute + relative * expected[index].abs(),
            what,
        );
        self
    }
}

pub fn is_gpu<B: Backend>() -> bool {
    B::name(&Default::default()).contains("wgpu")
}
