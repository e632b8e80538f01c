//! The float tile. The right side is expanded one small slab at a time, so a quantized matrix
//! never exists as floats.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast, cast_slice_mut};
use qtensor_core::reference::Input;
use qtensor_core::{Operand, View};

use super::block::Block;
use super::packed::{DEPTH, row_of};
use super::right::Side;
use super::sweep::{STRIP, TileKernel, sweep, unrolled};
use crate::elementwise::write_operand;
use crate::isa::dispatch;
use crate::output::Dest;
use crate::simd::{LANES, Simd};
use crate::tile::Tile;
use crate::{Isa, convert, transpose};

/// The rows in a slab, which then fills 32 KiB of the first-level cache.
const SLAB: usize = 128;

/// One row of a slab.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line([[f32; LANES]; STRIP]);

/// The right side of a float product.
pub enum Columns<'a> {
    Packed(Side<'a>),
    Other(&'a Input<'a>),
}

/// Rows of `depth` floats that start `pitch` apart.
#[derive(Clone, Copy)]
pub struct FloatRows<'a> {
    pub values: &'a [f32],
    pub pitch: usize,
    pub count: usize,
    pub depth: usize,
    /// What each row of a float product is multiplied by.
    pub factors: Option<&'a [f32]>,
}

impl<'a> FloatRows<'a> {
    /// These rows of a matrix: in place if they are dense floats, and else copied to `scratch`.
    pub fn of(
        isa: Isa,
        matrix: &Input<'a>,
        rows: Range<usize>,
        depth: usize,
        scratch: &'a mut Vec<f32>,
    ) -> Self {
        match Self::in_place(matrix) {
            Some(all) => all.part(rows),
            None => {
                copy_rows(isa, matrix, rows, depth, scratch);
                Self::dense(scratch, depth)
            }
        }
    }

    /// The rows of a matrix, if they are dense floats.
    pub fn in_place(matrix: &Input<'a>) -> Option<Self> {
        let Operand::Float(View { buffer, layout }) = matrix else { return None };
        let (down, across) = (layout.axes[0], layout.inner());
        let pitch = down.stride.try_into().ok().filter(|_| across.is_dense() && down.block == 1)?;
        let values = &buffer[layout.offset..];
        Some(Self { values, pitch, count: down.len, depth: across.len, factors: None })
    }

    pub fn part(self, rows: Range<usize>) -> Self {
        Self { values: &self.values[rows.start * self.pitch..], count: rows.len(), ..self }
    }

    pub fn dense(values: &'a [f32], depth: usize) -> Self {
        Self { values, pitch: depth, count: values.len() / depth, depth, factors: None }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [f32] {
        &self.values[row * self.pitch..][..self.depth]
    }
}

pub fn copy_rows(
    isa: Isa,
    matrix: &Input<'_>,
    rows: Range<usize>,
    depth: usize,
    floats: &mut Vec<f32>,
) {
    floats.resize(rows.len() * depth, 0.0);
    for (range, tile) in Tile::cover(rows.start * depth..rows.end * depth, depth) {
        write_operand(isa, matrix, tile, Dest::new(&mut floats[range]));
    }
}

/// Writes the product of `rows` and these panels of `columns`.
pub fn multiply(
    isa: Isa,
    rows: FloatRows<'_>,
    columns: &Columns<'_>,
    panels: Range<usize>,
    block: &Block<'_>,
    slab: &mut Vec<Line>,
) {
    dispatch!(isa, |s| by_slabs(s, isa, rows, columns, panels, block, slab));
}

#[inline(always)]
fn by_slabs<S: Simd>(
    s: S,
    isa: Isa,
    rows: FloatRows<'_>,
    columns: &Columns<'_>,
    panels: Range<usize>,
    block: &Block<'_>,
    slab: &mut Vec<Line>,
) {
    slab.resize(slab.len().max(SLAB), Line::zeroed());
    for first in panels.clone().step_by(STRIP) {
        let panels = first..panels.end.min(first + STRIP);
        let lanes = first * LANES..block.span::<1>(panels.end - 1).end;
        for top in (0..rows.depth).step_by(SLAB) {
            let slab = &mut slab[..SLAB.min(rows.depth - top)];
            let tile = |row| Tile { row: top + row, column: lanes.start, len: lanes.len() };
            match columns {
                Columns::Packed(side) => unpack(s, side, top, panels.clone(), block, slab),
                Columns::Other(Operand::Float(view)) if view.layout.axes[0].is_dense() => {
                    transpose(s, view, top, panels.clone(), block, slab);
                }
                Columns::Other(Operand::Float(view)) if view.layout.inner().is_dense() => {
                    let (down, start) = (view.layout.axes[0], view.layout.offset + lanes.start);
                    for (row, line) in slab.iter_mut().enumerate() {
                        let values = &view.buffer
                            [start.wrapping_add_signed(down.step(top + row))..][..lanes.len()];
                        for (vector, values) in line.0.iter_mut().zip(values.chunks(LANES)) {
                            *vector = cast(s.load(values));
                        }
                    }
                }
                Columns::Other(operand) => {
                    for (row, line) in slab.iter_mut().enumerate() {
                        let line = &mut cast_slice_mut(&mut line.0)[..lanes.len()];
                        write_operand(isa, operand, tile(row), Dest::new(line));
                    }
                }
            }
            sweep(s, &FloatProduct { rows, slab, top, first, block }, rows.count, panels.clone());
        }
    }
}

#[inline(always)]
fn unpack<S: Simd>(
    s: S,
    side: &Side<'_>,
    top: usize,
    panels: Range<usize>,
    block: &Block<'_>,
    slab: &mut [Line],
) {
    let (packed, bottom) = (side.packed, top + slab.len());
    for run in packed.cuts().runs_from(top).iter().take_while(|run| run.rows.start < bottom) {
        let rows = run.rows.start.max(top)..run.rows.end.min(bottom);
        let skipped = rows.start - run.rows.start;
        for (place, panel) in panels.clone().enumerate() {
            let slots = side.slots(rows.start, block.span::<1>(panel));
            let zero_points = match side.zero_points {
                Some(all) => s.load_bytes(&all[slots.clone()]),
                None => s.splat_i(0),
            };
            let (scales, groups) =
                (s.load(&side.scales[slots]), &packed.panel(panel)[run.groups.clone()]);
            for (row, line) in (skipped..).zip(&mut slab[rows.start - top..rows.end - top]) {
                let codes = row_of(s, groups[row / DEPTH], row % DEPTH);
                line.0[place] = cast(convert::values(s, codes, scales, zero_points));
            }
        }
    }
}

#[inline(always)]
fn transpose<S: Simd>(
    s: S,
    view: &View<&[f32]>,
    top: usize,
    panels: Range<usize>,
    block: &Block<'_>,
    slab: &mut [Line],
) {
    for (place, panel) in panels.enumerate() {
        let lanes = block.span::<1>(panel);
        for (square, lines) in slab.chunks_mut(LANES).enumerate() {
            let mut columns = [s.splat(0.0); LANES];
            for (column, values) in columns.iter_mut().enumerate() {
                // Columns past the last repeat it. Their results are never stored.
                let step = view.layout.inner().step((lanes.start + column).min(lanes.end - 1));
                let first = (view.layout.offset + top + square * LANES).wrapping_add_signed(step);
                *values = s.load(&view.buffer[first..][..lines.len()]);
            }
            for (line, values) in lines.iter_mut().zip(transpose::vectors(s, columns)) {
                line.0[place] = cast(values);
            }
        }
    }
}

struct FloatProduct<'a> {
    rows: FloatRows<'a>,
    slab: &'a [Line],
    /// The row and the panel of the matrix at which the slab starts.
    top: usize,
    first: usize,
    block: &'a Block<'a>,
}

impl TileKernel for FloatProduct<'_> {
    #[inline(always)]
    fn tile<S: Simd, const R: usize, const P: usize>(&self, s: S, row: usize, panel: usize) {
        let Self { rows, slab, top, first, block } = *self;
        let place = panel - first;
        assert!(place <= STRIP - P);
        let mut values = [&[][..]; R];
        let mut sums = [[s.splat(0.0); P]; R];
        unrolled!(r < R, values[r] = &rows.values[(row + r) * rows.pitch + top..][..slab.len()]);
        let result = block.tile::<P>(row, R, panel);
        result.prefetch(s);
        if top > 0 {
            // SAFETY: the first slab stored these vectors.
            unrolled!(r < R, sums[r] = unsafe { result.load(s, r) });
        }
        for (k, line) in slab.iter().enumerate() {
            unrolled!(r < R, {
                let value = s.splat(values[r][k]);
                unrolled!(
                    p < P,
                    sums[r][p] = s.mul_add(value, cast(line.0[place + p]), sums[r][p])
                );
            });
        }
        let is_last = top + slab.len() == rows.depth;
        if let Some(factors) = rows.factors.filter(|_| is_last) {
            unrolled!(
                r < R,
                unrolled!(p < P, sums[r][p] = s.mul(sums[r][p], s.splat(factors[row + r])))
            );
        }
        if is_last && block.bias.is_some() {
            let bias = block.bias::<S, P>(s, panel);
            unrolled!(r < R, unrolled!(p < P, sums[r][p] = s.add(sums[r][p], bias[p])));
        }
        unrolled!(r < R, result.store(s, r, sums[r]));
        if is_last {
            // SAFETY: the tile has just been stored.
            unsafe { block.finish::<S, P>(s, row..row + R, panel) };
        }
    }
}
