//! One matrix of a result: how its work is shared out, and how each task prepares its rows.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::Range;

use qtensor_core::{Lhs, Operand, Params, Rounding};

use super::block::Block;
use super::cuts::Cuts;
use super::float::{self, Columns, FloatRows, Line};
use super::integer::IntegerProduct;
use super::patches::Patches;
use super::right::Right;
use super::rows::Rows;
use super::sweep::{STRIP, sweep};
use crate::isa::dispatch;
use crate::output::Output;
use crate::simd::LANES;
use crate::{Isa, pool};

/// The bytes of prepared rows, which share the second-level cache with a strip of the right side.
const ROW_BUDGET: usize = 192 << 10;

/// The threads that are worth using for `len` results of this depth.
pub fn threads_for(len: usize, depth: usize) -> usize {
    /// The multiplications below which a second core costs more than it saves.
    const LEAST_SHARED: usize = 1 << 17;
    if len * depth.max(64) < LEAST_SHARED { 1 } else { pool::threads() }
}

/// What a thread keeps between products.
#[derive(Default)]
pub struct Workspace {
    pub rows: Rows,
    pub floats: Vec<f32>,
    pub scores: Vec<f32>,
    pub shares: Vec<f32>,
    pub slab: Vec<Line>,
}

thread_local! {
    pub static WORKSPACE: RefCell<Workspace> = RefCell::default();
}

/// Where the rows of an integer product come from.
pub enum Left<'a> {
    Matrix(&'a Lhs<&'a [i8], &'a [f32]>),
    /// With the rounding of each image.
    Patches(&'a Patches<'a>, &'a [Params]),
}

/// Each of its methods writes every slot of the matrix.
pub struct Product<'a> {
    pub isa: Isa,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub bias: Option<&'a [f32]>,
    pub output: Output<'a, f32>,
    /// The matrix's first slot. No other product may have its slots.
    pub start: usize,
    pub threads: usize,
}

impl Product<'_> {
    /// Shares out blocks of rows, and of the panels in `width` columns. Each task prepares its own
    /// rows, so tasks never wait for each other.
    fn each_block(
        &self,
        most_rows: usize,
        width: usize,
        task: impl Fn(Range<usize>, Range<usize>, Block<'_>, &mut Workspace) + Sync,
    ) {
        /// With fewer rows than this, a task would wait on reading the whole right side.
        const LEAST_ROWS: usize = 24;
        let strips = width.div_ceil(STRIP * LANES);
        let mut bands = self.rows.div_ceil(most_rows);
        let shared = bands.next_multiple_of(self.threads);
        // Splitting columns repeats the work on the rows, which only wide results can afford.
        let least_rows = if strips < 4 * self.threads { 4 } else { LEAST_ROWS };
        if self.rows / shared >= least_rows || bands >= self.threads || strips < self.threads {
            bands = shared.min(self.rows);
        }
        let parts = self.threads.div_ceil(bands).min(strips);
        let run = |index: usize| {
            let (band, part) = (index / parts, index % parts);
            let rows = self.rows * band / bands..self.rows * (band + 1) / bands;
            let edge = |part: usize| (strips * part / parts * STRIP).min(width.div_ceil(LANES));
            let start = self.start + rows.start * self.columns;
            // SAFETY: no two tasks have the same rows and panels.
            let block =
                unsafe { Block::new(self.output, start, self.columns, self.columns, self.bias) };
            WORKSPACE.with_borrow_mut(|workspace| {
                task(rows, edge(part)..edge(part + 1), block, workspace)
            });
        };
        if self.threads == 1 {
            (0..bands * parts).for_each(run)
        } else {
            pool::for_each(bands * parts, run)
        }
    }

    /// `sides` has a right side for each group of channels, whose results lie side by side.
    pub fn in_integers(&self, left: Left<'_>, sides: &[Right<'_>]) {
        let (cuts, width) = (sides[0].packed.cuts(), self.columns / sides.len());
        let most_rows = match left {
            Left::Matrix(_) => self.rows_in_budget(),
            // Neighbouring patches share their bytes, and those at a band's edge are rounded twice.
            Left::Patches(it, _) => (ROW_BUDGET
                / (it.channels * it.window.stride[0] * it.window.stride[1]))
                .clamp(6, 2048),
        };
        self.each_block(
            most_rows,
            width,
            |range, panels, block, Workspace { rows, floats, .. }| {
                match left {
                    Left::Patches(patches, params) => {
                        dispatch!(self.isa, |s| patches.round(s, range, params, cuts, rows))
                    }
                    Left::Matrix(Lhs { operand: Operand::Int8(matrix), .. }) => {
                        dispatch!(self.isa, |_s| rows.copy(matrix, range, cuts));
                    }
                    Left::Matrix(Lhs { operand, rounding }) => {
                        let floats = FloatRows::of(self.isa, operand, range, self.depth, floats);
                        round(self.isa, rows, floats, *rounding, cuts);
                    }
                }
                for (group, side) in sides.iter().enumerate() {
                    if let (1.., Left::Patches(patches, _)) = (group, &left) {
                        patches.next_group(rows);
                    }
                    let (grid, block) =
                        (side.grid(), block.part(group * width..(group + 1) * width));
                    if grid.zero_points.is_some() {
                        dispatch!(self.isa, |_s| rows.find_sums(cuts));
                    }
                    let product = IntegerProduct::new(rows, &side.packed, &grid, block);
                    dispatch!(self.isa, |s| sweep(s, &product, rows.starts.len(), panels.clone()));
                }
            },
        );
    }

    fn rows_in_budget(&self) -> usize {
        (ROW_BUDGET / self.depth).clamp(6, 192)
    }

    pub fn in_float(&self, lhs: &Lhs<&[i8], &[f32]>, columns: &Columns<'_>) {
        let (isa, depth) = (self.isa, self.depth);
        self.each_block(
            self.rows_in_budget(),
            self.columns,
            |range, panels, block, Workspace { rows, floats, slab, .. }| {
                let left = if lhs.rounding == Rounding::None {
                    FloatRows::of(isa, &lhs.operand, range, depth, floats)
                } else {
                    let cuts = Cuts::new(std::iter::once(0..depth), depth);
                    float::copy_rows(isa, &lhs.operand, range, depth, floats);
                    for row in floats.chunks_mut(depth) {
                        round(isa, rows, FloatRows::dense(row, depth), lhs.rounding, &cuts);
                        rows.values(row);
                    }
                    FloatRows::dense(floats, depth)
                };
                float::multiply(isa, left, columns, panels, &block, slab);
            },
        );
    }

    /// As [`in_integers`](Self::in_integers), for patches that stay in float.
    pub fn patches_in_float(&self, patches: &Patches<'_>, sides: &[Right<'_>]) {
        let width = self.columns / sides.len();
        self.each_block(
            self.rows_in_budget(),
            width,
            |range, panels, block, Workspace { floats, slab, .. }| {
                for (group, side) in sides.iter().enumerate() {
                    patches.copy(range.clone(), group, floats);
                    let (left, block) = (
                        FloatRows::dense(floats, self.depth),
                        block.part(group * width..(group + 1) * width),
                    );
                    float::multiply(
                        self.isa,
                        left,
                        &Columns::Packed(&side.packed, &side.grid()),
                        panels.clone(),
                        &block,
                        slab,
                    );
                }
            },
        );
    }
}

fn round(isa: Isa, rows: &mut Rows, floats: FloatRows<'_>, rounding: Rounding, cuts: &Cuts) {
    dispatch!(isa, |s| rows.round(s, floats, rounding, cuts));
}
