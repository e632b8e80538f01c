//! What a layer's inputs looked like, and what rounding did to them.

use qtensor_core::outliers;
use serde::Serialize;

use crate::Activations;
use crate::calibrate::Histogram;

/// The distribution of a layer's inputs or, for an embedding, of the rows that it looked up.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Distribution {
    /// The lowest value, or 0.
    pub min: f32,
    /// The highest value, or 0.
    pub max: f32,
    /// The number of values in each of 64 equal bins from `min` to `max`.
    pub counts: Vec<u64>,
    /// The layer's fixed input range, if it has one.
    pub range: Option<(f32, f32)>,
    /// The share of values that lay outside that range.
    pub clipped: f64,
    /// The share of values that stayed in f32, as outliers of their rows.
    pub outliers: f64,
}

#[derive(Debug, Default)]
pub(super) struct Inputs {
    histogram: Histogram,
    range: Option<(f32, f32)>,
    count: usize,
    clipped: usize,
    outliers: usize,
}

impl Inputs {
    /// `row_len` is there if the values are rounded a row at a time.
    pub fn add(&mut self, values: &[f32], row_len: Option<usize>, activations: Activations) {
        self.histogram.add(values.iter().copied());
        self.count += values.len();
        match (activations, row_len) {
            (Activations::Int8InRange { min, max }, _) => {
                self.range = Some((min, max));
                self.clipped +=
                    values.iter().filter(|&&x| x < min.min(0.0) || x > max.max(0.0)).count();
            }
            (Activations::Int8, Some(len)) => {
                let above = |row: &[f32]| {
                    outliers::row_limit(row)
                        .map(|limit| row.iter().filter(|x| x.abs() > limit).count())
                };
                self.outliers += values.chunks(len).filter_map(above).sum::<usize>();
            }
            _ => {}
        }
    }

    pub fn distribution(&self) -> Distribution {
        const BINS: usize = 64;
        let (min, max) = self.histogram.bounds();
        let mut counts = vec![0; BINS];
        let place = |x: f32| (((x - min) / (max - min) * BINS as f32) as usize).min(BINS - 1);
        for (low, high, count) in self.histogram.bins() {
            counts[place(low.midpoint(high))] += count;
        }
        let share = |part: usize| part as f64 / self.count.max(1) as f64;
        Distribution {
            min,
            max,
            counts,
            range: self.range,
            clipped: share(self.clipped),
            outliers: share(self.outliers),
        }
    }
}
