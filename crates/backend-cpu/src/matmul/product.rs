//! One matrix of a result: how its work is shared out, and how each task prepares its rows.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::Range;

use qtensor_core::{Lhs, Operand, Params, Rounding};
use smallvec::SmallVec;

use super::band::Band;
use super::block::Block;
use super::cuts::Cuts;
use super::depthwise::Depthwise;
use super::finisher::Finisher;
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

impl Workspace {
    /// The band of a widely dilated convolution can be a whole image, which is too much to keep.
    fn trim(&mut self) {
        const MOST_KEPT: usize = 16 << 20;
        if size_of_val(&self.slab[..]) + self.rows.bytes.len() > MOST_KEPT {
            *self = Self::default();
        }
    }
}

thread_local! {
    pub static WORKSPACE: RefCell<Workspace> = RefCell::default();
}

/// Where the rows of an integer product come from.
#[derive(Clone, Copy)]
pub enum Left<'a> {
    Floats(FloatRows<'a>, Rounding),
    /// Codes, or floats whose rows are not dense.
    Matrix(&'a Lhs<&'a [i8], &'a [f32]>),
    /// With the rounding of each image.
    Patches(Patches<'a>, &'a [Params]),
}

impl<'a> Left<'a> {
    pub fn of(lhs: &'a Lhs<&'a [i8], &'a [f32]>) -> Self {
        FloatRows::in_place(&lhs.operand)
            .map_or(Self::Matrix(lhs), |it| Self::Floats(it, lhs.rounding))
    }
}

/// Each of its methods writes every slot of the matrix.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub isa: Isa,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub bias: Option<&'a [f32]>,
    pub finisher: Option<Finisher<'a>>,
    pub output: Output<'a, f32>,
    /// The matrix's first slot. No other product may have its slots.
    pub start: usize,
    pub threads: usize,
}

impl Product<'_> {
    /// Shares out blocks of rows, and of the panels in `width` columns. Each task prepares its own
    /// rows, so tasks never wait for each other.
    fn each_block(
        self,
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
        let threads = self.threads;
        let run = move |index: usize| {
            let (band, part) = (index / parts, index % parts);
            let rows = self.rows * band / bands..self.rows * (band + 1) / bands;
            let edge = |part: usize| (strips * part / parts * STRIP).min(width.div_ceil(LANES));
            let start = self.start + rows.start * self.columns;
            // SAFETY: no two tasks have the same rows and panels.
            let mut block = unsafe { Block::new(self.output, start, self.columns, self.columns) };
            (block.bias, block.finisher) = (self.bias, self.finisher.as_ref());
            WORKSPACE.with_borrow_mut(|workspace| {
                task(rows, edge(part)..edge(part + 1), block, workspace);
                workspace.trim();
            });
        };
        if threads == 1 {
            (0..bands * parts).for_each(run)
        } else {
            pool::for_each(bands * parts, run)
        }
    }

    /// `sides` has a right side for each group of channels, whose results lie side by side.
    pub fn in_integers(self, left: Left<'_>, sides: &[Right<'_>]) {
        let sides: SmallVec<[_; 1]> = sides.iter().map(Right::side).collect();
        let (cuts, width) = (sides[0].packed.cuts(), self.columns / sides.len());
        let Self { isa, depth, .. } = self;
        let most_rows = match left {
            Left::Floats(..) | Left::Matrix(_) => self.rows_in_budget(),
            Left::Patches(it, _) => it.pixels_in(ROW_BUDGET),
        };
        self.each_block(
            most_rows,
            width,
            move |range, panels, block, Workspace { rows, floats, .. }| {
                match left {
                    Left::Floats(all, rounding) => {
                        round(isa, rows, all.part(range), rounding, cuts)
                    }
                    Left::Patches(ref patches, params) => {
                        dispatch!(isa, |s| patches.round(s, range, params, cuts, rows))
                    }
                    Left::Matrix(Lhs { operand: Operand::Int8(matrix), .. }) => {
                        dispatch!(isa, |_s| rows.copy(matrix, range, cuts));
                    }
                    Left::Matrix(Lhs { operand, rounding }) => {
                        let floats = FloatRows::of(isa, operand, range, depth, floats);
                        round(isa, rows, floats, *rounding, cuts);
                    }
                }
                for (group, side) in sides.iter().enumerate() {
                    if let (1.., Left::Patches(patches, _)) = (group, &left) {
                        patches.next_group(rows);
                    }
                    let block = block.part(group * width..(group + 1) * width);
                    if side.zero_points.is_some() {
                        dispatch!(isa, |_s| rows.find_sums(cuts));
                    }
                    let product = IntegerProduct::new(rows, *side, block);
                    dispatch!(isa, |s| sweep(s, &product, rows.starts.len(), panels.clone()));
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

    pub fn depthwise(self, patches: Patches<'_>, layer: Depthwise<'_>) {
        let (isa, most_rows) = (self.isa, patches.pixels_in(ROW_BUDGET / size_of::<f32>()));
        self.each_block(most_rows, self.columns, move |range, panels, block, workspace| {
            let band = Band::new(&patches, range);
            dispatch!(isa, |s| layer.run(s, &band, panels, &block, workspace));
        });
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
                        &Columns::Packed(side.side()),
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
