//! How a row of activations is rounded before an integer product.
//!
//! A few values in a row of a real model are far larger than the rest, and would take most of the
//! codes. So values above about 4 times the row's RMS stay in f32, and the others are quantized
//! affinely over their own range. The RMS is taken on coarse integer levels, so that it neither
//! overflows nor depends on the order of the sum.

use crate::{Extent, Mode, Params};

/// The square of the multiple of the RMS above which a value is an outlier. Fewer than one value
/// in this many can be one.
pub const RATIO_SQUARED: u64 = 16;

/// The size of one level: the power of two that puts `magnitude` at 128 to 256 levels.
#[inline(always)]
pub fn level_size(magnitude: f32) -> f32 {
    let exponent = (magnitude.to_bits() >> 23).saturating_sub(7).max(1);
    f32::from_bits(exponent << 23)
}

/// The magnitude above which a value is an outlier, in a row of `len` values whose rounded levels
/// have this sum of squares.
#[inline(always)]
pub fn limit(level_size: f32, sum_of_squares: u64, len: usize) -> f32 {
    // The quotient is at most 16 * 256^2, so its floor and that of its root are exact as floats.
    let squared = ((RATIO_SQUARED * sum_of_squares) as f64 / len.max(1) as f64).floor() as f32;
    (squared.sqrt().floor() + 1.0) * level_size
}

/// The magnitude above which a value of this row is an outlier, if the row is finite.
pub fn row_limit(row: &[f32]) -> Option<f32> {
    let size =
        level_size(Some(Extent::of(row.iter().copied()).magnitude()).filter(|it| it.is_finite())?);
    let levels = row.iter().map(|x| (x.abs() / size).round_ties_even() as u64);
    Some(limit(size, levels.map(|level| level * level).sum(), row.len()))
}

/// The values that a row stands for once it is rounded. A row that is not finite becomes NaN.
pub fn round_row(row: &[f32]) -> Vec<f32> {
    let Some(limit) = row_limit(row) else { return vec![f32::NAN; row.len()] };
    let inliers = row.iter().copied().filter(|x| x.abs() <= limit);
    let params = Params::covering(Mode::Affine, Extent::of(inliers));
    let round = |x| params.dequantize(params.quantize(Mode::Affine, x));
    row.iter().map(|&x| if x.abs() > limit { x } else { round(x) }).collect()
}
