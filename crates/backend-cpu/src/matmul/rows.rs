//! The left side of an integer product: rows of unsigned bytes, padded as the packed matrix is.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use qtensor_core::{Int8, Mode, Params, outliers};

use super::packed::{DEPTH, Segment};
use crate::convert::{Extents, extent};
use crate::output::Dest;
use crate::simd::{LANES, Simd, reduce, vectors};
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
    marks: Vec<u16>,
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

    /// Rounds `values` by the rule in [`outliers`], as row number `row`.
    #[inline(always)]
    pub fn add_floats<S: Simd>(&mut self, s: S, row: usize, values: &[f32], segments: &[Segment]) {
        let (limit, params) = fit(s, values);
        let (limit, scale) = (s.splat(limit), s.splat(params.scale));
        let zero_point = i32::from(params.zero_point) + 128;
        for segment in segments {
            let values = &values[segment.rows.clone()];
            let place = self.place(row, segment);
            let mut bytes = Dest::new(&mut cast_slice_mut(&mut self.words)[place]);
            self.marks.clear();
            self.marks.resize(values.len().div_ceil(4 * LANES) * 4, 0);
            vectors!(values.len(), |lanes| {
                let x = s.load(&values[lanes()]);
                self.marks[lanes().start / LANES] = s.greater_bits(s.abs(x), limit) as u16;
                // The zero point is rounded too, so only the top of the range can pass its code.
                let steps = s.div(s.keep_if_le(s.abs(x), limit, x), scale);
                let steps = s.min(steps, s.splat((255 - zero_point) as f32));
                s.store_bytes(bytes.part(lanes()), s.add_i(s.round(steps), s.splat_i(zero_point)));
            });
            let first = self.outliers.len();
            for (word, marks) in self.marks.as_chunks::<4>().0.iter().enumerate() {
                let mut marks =
                    marks.iter().rev().fold(0, |all, &next| all << LANES | u64::from(next));
                while marks != 0 {
                    let index = word * 4 * LANES + marks.trailing_zeros() as usize;
                    self.outliers.push(Outlier { index: index as u32, value: values[index] });
                    marks &= marks - 1;
                }
            }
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
            let slot = tile.slots(&matrix.grid.layout).first;
            let zero_point = matrix.grid.zero_points.map_or(0, |all| i32::from(all[slot])) + 128;
            self.pieces.push(Piece {
                scale: matrix.grid.scales[slot],
                zero_point,
                sum: 0,
                outliers: 0..0,
            });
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

/// The magnitude above which a value of this row is an outlier, and the parameters of the others.
#[inline(always)]
fn fit<S: Simd>(s: S, values: &[f32]) -> (f32, Params) {
    let whole = extent(s, values);
    if !whole.magnitude().is_finite() {
        return (f32::INFINITY, Params::covering(Mode::Affine, whole));
    }
    let size = outliers::level_size(whole.magnitude());
    let per_level = s.splat(1.0 / size);
    let mut squares = 0;
    // 2^14 squares of at most 2^16 cannot overflow.
    for values in values.chunks(1 << 14) {
        let mut sum = s.splat_i(0);
        vectors!(values.len(), |lanes| {
            let level = s.round(s.mul(s.load(&values[lanes()]), per_level));
            sum = s.add_i(sum, s.mul_i(level, level));
        });
        squares += u64::from(reduce(sum, u32::wrapping_add));
    }
    let limit = outliers::limit(size, squares, values.len());
    let mut inliers = Extents::new(s);
    vectors!(values.len(), |lanes| {
        let x = s.load(&values[lanes()]);
        inliers.add(s, s.keep_if_le(s.abs(x), s.splat(limit), x));
    });
    (limit, Params::covering(Mode::Affine, inliers.total()))
}
