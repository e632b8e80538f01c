//! The distribution of a layer's inputs, and the ranges that it suggests.

use qtensor_core::{Extent, Mode, Params};

/// How to choose a layer's fixed input range from the values that were seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RangeMethod {
    /// From the lowest value to the highest.
    MinMax,
    /// Leaves out the values below the `100 - p`th percentile and above the `p`th, where `p` is
    /// above 50 and at most 100.
    Percentile(f64),
    /// The range with the least squared error, from rounding and clipping together.
    LeastError,
}

/// The leading bits of a float pick its bin, so bins are at most 3% wide at every magnitude and
/// need no range beforehand.
const BIN_BITS: u32 = 14;

/// Counts of finite values.
#[derive(Clone, Debug)]
pub(crate) struct Histogram {
    /// From the lowest value up.
    counts: Vec<u64>,
    extent: Extent,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: vec![0; 1 << BIN_BITS], extent: Extent::ZERO }
    }
}

/// Maps a float's bits to an integer of the same order, and back.
fn ordered(bits: u32, is_negative: bool) -> u32 {
    if is_negative { !bits } else { bits ^ 1 << 31 }
}

impl Histogram {
    pub fn add(&mut self, values: impl IntoIterator<Item = f32>) {
        for value in values.into_iter().filter(|value| value.is_finite()) {
            self.counts[(ordered(value.to_bits(), value.is_sign_negative()) >> (32 - BIN_BITS))
                as usize] += 1;
            self.extent = self.extent.with(value);
        }
    }

    /// The lowest and the highest value, or 0 if that lies further out.
    pub fn bounds(&self) -> (f32, f32) {
        (f32::from_bits(self.extent.low), f32::from_bits(self.extent.high.cast_unsigned()))
    }

    /// The lower edge, upper edge and count of each bin that is not empty, from the lowest up.
    pub fn bins(&self) -> impl DoubleEndedIterator<Item = (f32, f32, u64)> {
        let (min, max) = self.bounds();
        let value = move |key: u32| f32::from_bits(ordered(key, key < 1 << 31)).clamp(min, max);
        self.counts.iter().enumerate().filter(|&(_, &count)| count > 0).map(move |(bin, &count)| {
            let first = (bin as u32) << (32 - BIN_BITS);
            (value(first), value(first | (u32::MAX >> BIN_BITS)), count)
        })
    }

    pub fn range(&self, method: RangeMethod) -> (f32, f32) {
        let (min, max) = self.bounds();
        match method {
            RangeMethod::MinMax => (min, max),
            RangeMethod::Percentile(percent) => {
                let left_out = self.counts.iter().sum::<u64>() as f64 * (1.0 - percent / 100.0);
                let passes = || {
                    let mut seen = 0;
                    move |&(.., count): &(f32, f32, u64)| {
                        seen += count;
                        seen as f64 > left_out
                    }
                };
                (
                    self.bins().find(passes()).map_or(min, |it| it.0),
                    self.bins().rfind(passes()).map_or(max, |it| it.1),
                )
            }
            RangeMethod::LeastError => {
                let bins: Vec<_> = self.bins().collect();
                let shrunk =
                    |end: f32| (0..64).map(move |step| end * (-(step as f32) / 8.0).exp2());
                let best = |ranges: &mut dyn Iterator<Item = (f32, f32)>| {
                    let errors = ranges.map(|range| (squared_error(&bins, range), range));
                    errors.min_by(|a, b| a.0.total_cmp(&b.0)).map_or((min, max), |(_, range)| range)
                };
                // Each end is set in turn, with the other held.
                (0..3).fold((min, max), |(low, _), _| {
                    let (_, high) = best(&mut shrunk(max).map(|high| (low, high)));
                    best(&mut shrunk(min).map(|low| (low, high)))
                })
            }
        }
    }
}

fn squared_error(bins: &[(f32, f32, u64)], (min, max): (f32, f32)) -> f64 {
    let step = f64::from(Params::covering(Mode::Affine, Extent::of([min, max])).scale);
    let error = |&(low, high, count): &(f32, f32, u64)| {
        let middle = low.midpoint(high);
        let clipped = f64::from(middle - middle.clamp(min, max));
        // A value within half a step of 0 loses only itself.
        let rounded = (step * step / 12.0).min(f64::from(middle).powi(2));
        count as f64 * if clipped == 0.0 { rounded } else { clipped * clipped }
    };
    bins.iter().map(error).sum()
}
