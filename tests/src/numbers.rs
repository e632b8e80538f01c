//! Inputs with known values, and assertions on lists. Nothing here knows burn, so the suite for burn
//! 0.22 has it too.

use qtensor_core::{Mode, Scheme};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub const MODES: [Mode; 2] = [Mode::Affine, Mode::Symmetric];

/// A family of block shapes, with one member at each rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grain {
    Tensor,
    FirstAxis,
    LastAxis,
    RowBlocks,
    ColumnBlocks,
    Boxes,
}

pub const GRAINS: [Grain; 6] = [
    Grain::Tensor,
    Grain::FirstAxis,
    Grain::LastAxis,
    Grain::RowBlocks,
    Grain::ColumnBlocks,
    Grain::Boxes,
];

impl std::fmt::Display for Grain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            ["per_tensor", "first_axis", "last_axis", "row_blocks", "column_blocks", "boxes"]
                [*self as usize],
        )
    }
}

impl Grain {
    /// The scheme with blocks of `size`, and its block shape, worked out here and not by qtensor.
    pub fn scheme(self, mode: Mode, shape: &[usize], size: usize) -> (Scheme, Vec<usize>) {
        let (scheme, last) = (Scheme::new(mode), shape.len() - 1);
        let block = |size_at: &dyn Fn(usize) -> usize| {
            (0..=last).map(|axis| size_at(axis).max(1)).collect::<Vec<_>>()
        };
        let channel = |along| block(&|axis| if axis == along { 1 } else { shape[axis] });
        let run = |along| block(&|axis| if axis == along { size } else { 1 });
        match self {
            Self::Tensor => (scheme, block(&|axis| shape[axis])),
            Self::FirstAxis => (scheme.per_channel(0), channel(0)),
            Self::LastAxis => (scheme.per_channel(-1), channel(last)),
            Self::RowBlocks => (scheme.per_block(-1, size), run(last)),
            Self::ColumnBlocks => (scheme.per_block(0, size), run(0)),
            Self::Boxes => {
                let boxes = block(&|axis| if axis == last { size } else { size / 2 });
                (scheme.per_box(boxes.clone()), boxes)
            }
        }
    }
}

/// The row-major number of each element's block, and the number of blocks.
pub fn block_numbers(shape: &[usize], block: &[usize]) -> (Vec<usize>, usize) {
    let (mut numbers, mut count) = (vec![0], 1);
    for (&len, &size) in shape.iter().zip(block) {
        let along = len.div_ceil(size).max(1);
        numbers = numbers
            .iter()
            .flat_map(|outer| (0..len).map(move |index| outer * along + index / size))
            .collect();
        count *= along;
    }
    (numbers, count)
}

pub fn rng(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

/// Values in -1..1, of which one in 50 is 20 times as large, as in a real model's activations.
pub fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut rng = rng(seed);
    (0..len)
        .map(|_| rng.random_range(-1.0..1.0) * if rng.random_ratio(1, 50) { 20.0 } else { 1.0 })
        .collect()
}

/// A quantized tensor's lists, and the values that they stand for.
pub struct Parts<const D: usize> {
    pub shape: [usize; D],
    pub scheme: Scheme,
    pub codes: Vec<i8>,
    pub scales: Vec<f32>,
    pub zero_points: Vec<i8>,
    pub values: Vec<f32>,
}

impl<const D: usize> Parts<D> {
    /// Random codes, scales and zero points, with blocks of `size`.
    pub fn random(shape: [usize; D], mode: Mode, grain: Grain, size: usize, seed: u64) -> Self {
        let (scheme, block) = grain.scheme(mode, &shape, size);
        let (numbers, count) = block_numbers(&shape, &block);
        let mut rng = rng(seed);
        let codes: Vec<i8> = numbers.iter().map(|_| rng.random()).collect();
        let scales: Vec<f32> = (0..count).map(|_| rng.random_range(0.002..0.02)).collect();
        let zero_points: Vec<i8> =
            (0..count).map(|_| if mode == Mode::Affine { rng.random() } else { 0 }).collect();
        let value = |(&code, &block): (&i8, &usize)| {
            (f32::from(code) - f32::from(zero_points[block])) * scales[block]
        };
        let values = codes.iter().zip(&numbers).map(value).collect();
        Self { shape, scheme, codes, scales, zero_points, values }
    }
}

/// The transpose of a row-major matrix with this many rows.
pub fn transposed(values: &[f32], rows: usize) -> Vec<f32> {
    (0..values.len())
        .map(|index| values[index % rows * (values.len() / rows) + index / rows])
        .collect()
}

/// NaN is equal to NaN here, and infinity is near only itself.
#[track_caller]
pub fn assert_near(actual: &[f32], expected: &[f64], bound: impl Fn(usize) -> f64, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let actual = f64::from(actual);
        let is_near = expected.is_finite() && (actual - expected).abs() <= bound(index);
        assert!(
            is_near || actual == expected || (actual.is_nan() && expected.is_nan()),
            "{what}: element {index} is {actual}, not {expected} within {:e}",
            bound(index),
        );
    }
}

/// Checks `lhs @ rhs` against f64, within the bound of an f32 sum of `depth` rounded terms.
#[track_caller]
pub fn assert_product(
    actual: &[f32],
    lhs: &[f32],
    rhs: &[f32],
    bias: &[f32],
    depth: usize,
    what: &str,
) {
    let columns = rhs.len() / depth;
    let (mut expected, mut sizes) = (Vec::new(), Vec::new());
    for row in lhs.chunks(depth) {
        for column in 0..columns {
            let terms = row
                .iter()
                .enumerate()
                .map(|(k, &x)| f64::from(x) * f64::from(rhs[k * columns + column]));
            let terms = terms.chain(bias.get(column).map(|&bias| bias.into()));
            let (sum, size) =
                terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
            expected.push(sum);
            sizes.push(size);
        }
    }
    assert_near(
        actual,
        &expected,
        |index| sizes[index] * (depth + 6) as f64 * f64::from(f32::EPSILON) / 2.0,
        what,
    );
}

#[track_caller]
pub fn assert_error<T>(result: Result<T, impl std::fmt::Display>, expected: &str) {
    let message =
        result.err().unwrap_or_else(|| panic!("expected an error with {expected:?}")).to_string();
    assert!(message.contains(expected), "expected {expected:?} in {message:?}");
}
