//! The left side of an integer product: rows of unsigned bytes, padded as the packed matrix is.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use qtensor_core::{Extent, Grid, Int8, Mode, Params, Rounding, outliers};

use super::float::FloatRows;
use super::packed::{DEPTH, Segment};
use crate::convert::Extents;
use crate::normalize::group_size;
use crate::output::Dest;
use crate::simd::{LANES, Reduce, Simd, vectors};
use crate::tile::Tile;

/// One row within one segment.
#[derive(Clone)]
pub struct Piece {
    pub scale: f32,
    /// The zero point of the unsigned bytes.
    pub zero_point: i32,
    /// The sum of the bytes less their zero point, if the other side has zero points.
    pub sum: i32,
    pub outliers: Range<usize>,
}

impl Piece {
    /// For codes with the parameters in this slot.
    #[inline(always)]
    pub fn of_codes(grid: &Grid<&[i8], &[f32]>, slot: usize) -> Self {
        let zero_point = grid.zero_points.map_or(0, |all| i32::from(all[slot])) + 128;
        Self { scale: grid.scales[slot], zero_point, sum: 0, outliers: 0..0 }
    }
}

/// A value that stays in f32. Its byte is the zero point.
#[derive(Clone, Copy)]
pub struct Outlier {
    /// Its place in its segment.
    pub index: u32,
    pub value: f32,
}

#[derive(Default)]
pub struct Rows {
    /// The groups in a row.
    pub height: usize,
    /// Four bytes for each row and group. Padding meets zeros, so it may hold anything.
    pub words: Vec<i32>,
    /// One for each row and segment.
    pub pieces: Vec<Piece>,
    pub outliers: Vec<Outlier>,
    /// For the row at hand, a bit for each outlier.
    marks: Vec<u64>,
}

impl Rows {
    /// Makes room for `count` rows, which are then added in order.
    pub fn reset(&mut self, count: usize, segments: &[Segment]) {
        self.height = segments.last().map_or(0, |last| last.groups.end);
        self.words.resize(self.words.len().max(count * self.height), 0);
        self.pieces.clear();
        self.outliers.clear();
    }

    #[inline(always)]
    fn place(&self, row: usize, segment: &Segment) -> Range<usize> {
        let start = (row * self.height + segment.groups.start) * DEPTH;
        start..start + segment.rows.len()
    }

    /// Rounds `floats`, as the first rows.
    #[inline(always)]
    pub fn add_floats<S: Simd>(
        &mut self,
        s: S,
        floats: FloatRows<'_>,
        rounding: Rounding,
        segments: &[Segment],
    ) {
        // Rows go in groups, which share the slow steps between the passes.
        let group = group_size(floats.depth);
        for first in (0..floats.count).step_by(group) {
            let rows = first..floats.count.min(first + group);
            let (limits, scales, zero_points) = match rounding {
                Rounding::Fixed(params) => fixed(floats, rows.clone(), params),
                _ => fit(s, floats, rows.clone()),
            };
            for (lane, row) in rows.enumerate() {
                let params = Params { scale: scales[lane], zero_point: zero_points[lane] };
                self.add_row(s, row, floats.row(row), limits[lane], params, segments);
            }
        }
    }

    #[inline(always)]
    fn add_row<S: Simd>(
        &mut self,
        s: S,
        row: usize,
        values: &[f32],
        limit: f32,
        params: Params,
        segments: &[Segment],
    ) {
        let (limit, scale) = (s.splat(limit), s.splat(params.scale));
        let zero_point = i32::from(params.zero_point) + 128;
        let (bottom, top) = (s.splat(-zero_point as f32), s.splat((255 - zero_point) as f32));
        for segment in segments {
            let values = &values[segment.rows.clone()];
            let place = self.place(row, segment);
            let mut bytes = Dest::new(&mut cast_slice_mut(&mut self.words)[place]);
            let first = self.outliers.len();
            let chunks = values.chunks(u64::BITS as usize);
            self.marks.resize(chunks.len(), 0);
            for ((chunk, values), marks) in chunks.enumerate().zip(&mut self.marks) {
                let mut bytes = bytes.part(chunk * 64..chunk * 64 + values.len());
                let mut found = 0;
                macro_rules! round {
                    ($len:expr) => {
                        vectors!($len, |lanes| {
                            let x = s.load(&values[lanes()]);
                            found |= u64::from(s.greater_bits(s.abs(x), limit)) << lanes().start;
                            let steps = s.max(
                                s.min(s.div(s.keep_if_le(s.abs(x), limit, x), scale), top),
                                bottom,
                            );
                            s.store_bytes(
                                bytes.part(lanes()),
                                s.add_i(s.round(steps), s.splat_i(zero_point)),
                            );
                        })
                    };
                }
                if values.len() == 64 {
                    round!(64)
                } else {
                    round!(values.len())
                }
                *marks = found;
            }
            let count: u32 = self.marks.iter().map(|marks| marks.count_ones()).sum();
            self.outliers.resize(first + count as usize + 2, Outlier { index: 0, value: 0.0 });
            let mut end = first;
            for (chunk, &(mut marks)) in self.marks.iter().enumerate() {
                // Two are always written and perhaps not kept, which saves a branch that the
                // processor could not predict.
                loop {
                    for _ in 0..2 {
                        let index =
                            (chunk * 64 + marks.trailing_zeros() as usize).min(values.len() - 1);
                        self.outliers[end] = Outlier { index: index as u32, value: values[index] };
                        end += usize::from(marks != 0);
                        marks &= marks.wrapping_sub(1);
                    }
                    if marks == 0 {
                        break;
                    }
                }
            }
            self.outliers.truncate(end);
            let outliers = first..self.outliers.len();
            self.pieces.push(Piece { scale: params.scale, zero_point, sum: 0, outliers });
        }
    }

    /// Takes row `source` of a quantized matrix as row number `row`.
    #[inline(always)]
    pub fn add_codes(
        &mut self,
        row: usize,
        matrix: &Int8<&[i8], &[f32]>,
        source: usize,
        segments: &[Segment],
    ) {
        for segment in segments {
            let tile = Tile { row: source, column: segment.rows.start, len: segment.rows.len() };
            let place = self.place(row, segment);
            let bytes = &mut cast_slice_mut(&mut self.words)[place];
            tile.slots(&matrix.codes.layout).copy(matrix.codes.buffer, Dest::new(bytes));
            bytes.iter_mut().for_each(|byte| *byte ^= i8::MIN);
            self.pieces.push(Piece::of_codes(&matrix.grid, tile.slots(&matrix.grid.layout).first));
        }
    }

    #[inline(always)]
    pub fn find_sums(&mut self, segments: &[Segment]) {
        for index in 0..self.pieces.len() {
            let place = self.place(index / segments.len(), &segments[index % segments.len()]);
            let bytes: &[u8] = &cast_slice(&self.words)[place];
            let piece = &mut self.pieces[index];
            piece.sum = bytes.iter().map(|&byte| i32::from(byte) - piece.zero_point).sum();
        }
    }

    /// Writes the values that the first row stands for.
    pub fn values(&self, row: &mut [f32], segments: &[Segment]) {
        for (piece, segment) in self.pieces.iter().zip(segments) {
            let bytes: &[u8] = &cast_slice(&self.words)[self.place(0, segment)];
            let row = &mut row[segment.rows.clone()];
            for (value, &byte) in row.iter_mut().zip(bytes) {
                *value = (i32::from(byte) - piece.zero_point) as f32 * piece.scale;
            }
            for outlier in &self.outliers[piece.outliers.clone()] {
                row[outlier.index as usize] = outlier.value;
            }
        }
    }
}

/// As [`fit`], for given parameters.
#[inline(always)]
fn fixed(
    floats: FloatRows<'_>,
    rows: Range<usize>,
    params: Params,
) -> ([f32; LANES], [f32; LANES], [i8; LANES]) {
    let mut scales = [params.scale; LANES];
    for (scale, row) in scales.iter_mut().zip(rows) {
        if floats.row(row).iter().fold(false, |has_nan, x| has_nan | x.is_nan()) {
            *scale = f32::NAN;
        }
    }
    ([f32::INFINITY; LANES], scales, [params.zero_point; LANES])
}

/// For each of up to 16 rows: the magnitude above which a value is an outlier, and the scale and
/// zero point of the other values.
#[inline(always)]
fn fit<S: Simd>(
    s: S,
    floats: FloatRows<'_>,
    rows: Range<usize>,
) -> ([f32; LANES], [f32; LANES], [i8; LANES]) {
    let mut extents = Extents::new(s);
    for (lane, row) in rows.clone().enumerate() {
        extents.measure(s, lane, floats.row(row), |x| x);
    }
    let (lows, highs) = extents.totals(s);
    let (mut magnitudes, mut sizes, mut per_level) = ([0.0; LANES], [0.0; LANES], [0.0; LANES]);
    for lane in 0..LANES {
        magnitudes[lane] = Extent { low: lows[lane], high: highs[lane] }.magnitude();
        sizes[lane] = outliers::level_size(magnitudes[lane]);
        per_level[lane] = 1.0 / sizes[lane];
    }

    let mut squares = [0; LANES];
    // 2^14 squares of at most 2^16 cannot overflow.
    for start in (0..floats.depth).step_by(1 << 14) {
        let mut sums = [s.splat_i(0); LANES];
        for (lane, row) in rows.clone().enumerate() {
            let values = &floats.row(row)[start..floats.depth.min(start + (1 << 14))];
            let mut sum = s.splat_i(0);
            vectors!(values.len(), |lanes| {
                let level = s.round(s.mul(s.load(&values[lanes()]), s.splat(per_level[lane])));
                sum = s.add_i(sum, s.mul_i(level, level));
            });
            sums[lane] = sum;
        }
        let sums: [u32; LANES] = Reduce::IntSum.each(s, &sums);
        (0..LANES).for_each(|lane| squares[lane] += u64::from(sums[lane]));
    }
    let mut limits = [0.0; LANES];
    for lane in 0..LANES {
        limits[lane] = outliers::limit(sizes[lane], squares[lane], floats.depth);
    }

    for (lane, row) in rows.enumerate() {
        let limit = s.splat(limits[lane]);
        extents.measure(
            s,
            lane,
            floats.row(row),
            #[inline(always)]
            |x| s.keep_if_le(s.abs(x), limit, x),
        );
    }
    let (lows, highs) = extents.totals(s);
    let (mut scales, mut zero_points) = ([0.0; LANES], [0; LANES]);
    for lane in 0..LANES {
        let params = Params::covering(Mode::Affine, Extent { low: lows[lane], high: highs[lane] });
        let is_finite = magnitudes[lane].is_finite();
        limits[lane] = if is_finite { limits[lane] } else { f32::INFINITY };
        (scales[lane], zero_points[lane]) =
            (if is_finite { params.scale } else { f32::NAN }, params.zero_point);
    }
    (limits, scales, zero_points)
}
