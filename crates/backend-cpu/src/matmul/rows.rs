//! The left side of an integer product: rows of unsigned bytes, and what each stands for.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use qtensor_core::{Int8, Params, Rounding};

use super::cuts::Cuts;
use super::float::FloatRows;
use super::packed::DEPTH;
use super::rounding::{self, CHUNK};
use crate::normalize::group_size;
use crate::output::Dest;
use crate::simd::Simd;
use crate::tile::Tile;

/// One row within one segment.
#[derive(Clone, Default)]
pub struct Piece {
    pub scale: f32,
    /// The zero point of the unsigned bytes.
    pub zero_point: i32,
    /// The sum of the bytes less their zero point, if the other side has zero points.
    pub sum: i32,
    pub outliers: Range<usize>,
}

impl Piece {
    #[inline(always)]
    pub fn new(params: Params) -> Self {
        Self {
            scale: params.scale,
            zero_point: rounding::zero_byte(params).into(),
            ..Self::default()
        }
    }

    /// Writes the values that `bytes` stand for.
    #[inline(always)]
    pub fn values(&self, bytes: &[u8], values: &mut [f32]) {
        for (value, &byte) in values.iter_mut().zip(bytes) {
            *value = (i32::from(byte) - self.zero_point) as f32 * self.scale;
        }
    }
}

/// A value that stays in f32. Its byte is the zero point.
#[derive(Clone, Copy)]
pub struct Outlier {
    /// The group that holds its weights.
    pub group: u32,
    /// The four bytes whose dot product with that group picks them out.
    pub selector: i32,
    pub value: f32,
}

#[derive(Default)]
pub struct Rows {
    /// The padding of a run meets zeros, so it may hold anything.
    pub bytes: Vec<u8>,
    /// Where each row starts in `bytes`.
    pub starts: Vec<usize>,
    /// The distance of each run from its row's start.
    pub offsets: Vec<usize>,
    /// One for each segment and row.
    pub pieces: Vec<Piece>,
    pub outliers: Vec<Outlier>,
    /// The columns of the outliers of the row at hand.
    places: Vec<u32>,
}

impl Rows {
    /// Forgets all rows, and makes room for `count` in `len` bytes.
    pub fn reset(&mut self, count: usize, len: usize, cuts: &Cuts) {
        // Whole chunks are written, and the last may spill over.
        self.bytes.resize(self.bytes.len().max(len + CHUNK), 0);
        self.pieces.resize(count * cuts.segments.len(), Piece::default());
        self.starts.clear();
        self.offsets.clear();
        self.outliers.clear();
    }

    /// Makes room for `count` rows that lie one after another.
    fn reset_dense(&mut self, count: usize, depth: usize, cuts: &Cuts) {
        self.reset(count, count * depth, cuts);
        self.starts.extend((0..count).map(|row| row * depth));
        self.offsets.extend(cuts.runs.iter().map(|run| run.rows.start));
    }

    /// Becomes `floats`, rounded.
    #[inline(always)]
    pub fn round<S: Simd>(&mut self, s: S, floats: FloatRows<'_>, rule: Rounding, cuts: &Cuts) {
        let (count, depth) = (floats.count, floats.depth);
        self.reset_dense(count, depth, cuts);
        // Rows go in groups, which share the slow steps between the passes.
        let group = group_size(depth);
        for first in (0..count).step_by(group) {
            let rows = first..count.min(first + group);
            let fitted = rounding::fit(s, floats, rows.clone(), rule);
            for (lane, row) in rows.enumerate() {
                let (params, values) = (fitted.params(lane), floats.row(row));
                let bytes = &mut self.bytes[row * depth..];
                let next = values.as_ptr().wrapping_add(group * floats.pitch);
                let places = if rule == Rounding::PerRow {
                    let limit = fitted.limits[lane];
                    rounding::but_outliers(s, values, params, limit, next, bytes, &mut self.places)
                } else {
                    rounding::saturating(s, values, params, bytes);
                    &[]
                };
                let mut places = places.iter().map(|&place| place as usize).peekable();
                for (number, segment) in cuts.segments.iter().enumerate() {
                    let first = self.outliers.len();
                    for run in &cuts.runs[segment.runs.clone()] {
                        while let Some(place) = places.next_if(|&place| place < run.rows.end) {
                            bytes[place] = rounding::zero_byte(params);
                            let padded = run.padded_row(place);
                            self.outliers.push(Outlier {
                                group: (padded / DEPTH) as u32,
                                selector: (1i32 << (8 * (padded % DEPTH))).to_le(),
                                value: values[place],
                            });
                        }
                    }
                    self.pieces[number * count + row] =
                        Piece { outliers: first..self.outliers.len(), ..Piece::new(params) };
                }
            }
        }
    }

    /// Becomes these rows of a quantized matrix.
    #[inline(always)]
    pub fn copy(&mut self, matrix: &Int8<&[i8], &[f32]>, rows: Range<usize>, cuts: &Cuts) {
        let (Int8 { codes, grid }, count) = (matrix, rows.len());
        let depth = codes.layout.inner().len;
        self.reset_dense(count, depth, cuts);
        for (row, source) in rows.enumerate() {
            let bytes = cast_slice_mut(&mut self.bytes[row * depth..][..depth]);
            let tile = |column| Tile { row: source, column, len: depth - column };
            tile(0).slots(&codes.layout).copy(codes.buffer, Dest::new(bytes));
            bytes.iter_mut().for_each(|byte| *byte ^= i8::MIN);
            for (number, segment) in cuts.segments.iter().enumerate() {
                let slot = tile(segment.rows.start).slots(&grid.layout).first;
                self.pieces[number * count + row] = Piece::new(grid.params(slot));
            }
        }
    }

    #[inline(always)]
    pub fn find_sums(&mut self, cuts: &Cuts) {
        for (segment, pieces) in cuts.segments.iter().zip(self.pieces.chunks_mut(self.starts.len()))
        {
            for (piece, start) in pieces.iter_mut().zip(&self.starts) {
                piece.sum = 0;
                for run in segment.runs.clone() {
                    let bytes =
                        &self.bytes[start + self.offsets[run]..][..cuts.runs[run].rows.len()];
                    piece.sum +=
                        bytes.iter().map(|&it| i32::from(it) - piece.zero_point).sum::<i32>();
                }
            }
        }
    }

    /// Writes the values that the first row stands for. It must have been cut into one run.
    #[inline(always)]
    pub fn values(&self, row: &mut [f32]) {
        self.pieces[0].values(&self.bytes, row);
        for (outlier, &place) in self.outliers.iter().zip(&self.places) {
            row[place as usize] = outlier.value;
        }
    }
}
