//! Matrix products: which tile serves which operands, and how the work is shared out.
#![allow(unsafe_code)]

mod float;
mod integer;
mod packed;
mod rows;
mod sweep;

use std::cell::RefCell;
use std::ops::Range;

use qtensor_core::reference::Input;
use qtensor_core::{Axis, Grid, Int8, Layout, Lhs, Operand, View, segments};

use self::float::{Columns, FloatRows, Line};
use self::integer::IntegerProduct;
pub(crate) use self::packed::Packed;
use self::packed::Segment;
use self::rows::Rows;
use self::sweep::{Block, STRIP, sweep};
use crate::Values;
use crate::elementwise::write_operand;
use crate::isa::dispatch;
use crate::output::{Dest, Output};
use crate::simd::LANES;
use crate::tile::Tile;
use crate::{Buffer, Isa, moves, plain_grid, pool};

/// Scales that change more often than this along the inner axis would spend more time on scaling
/// and padding than on integer products, so the float tile takes them.
const LEAST_SEGMENT: usize = 16;

/// `lhs @ rhs + bias`. Both sides have the leading axes of `shape`, the shape of the result.
pub fn matmul(
    lhs: Lhs<&[i8], &[f32]>,
    rhs: Int8<&Buffer, &[f32]>,
    bias: Option<&[f32]>,
    shape: &[usize],
) -> Values<f32> {
    let depth = rhs.codes.layout.axes[shape.len() - 2].len;
    let zero_points = plain_grid(rhs.grid.map(|&it| it.clone(), |_| ())).zero_points;
    let zero_points = zero_points.as_ref().map(|all| &all[..]);
    each_matrix(lhs, depth, bias, shape, |product, batch| {
        let codes = rhs.codes.layout.matrix(batch);
        let grid =
            Grid { scales: rhs.grid.scales, zero_points, layout: rhs.grid.layout.matrix(batch) };
        let (lhs_axis, is_integer) = match &product.lhs.operand {
            Operand::Int8(matrix) => (matrix.grid.layout.inner(), true),
            _ => (Axis::shared(depth), product.lhs.round_rows),
        };
        let rhs_axis = grid.layout.axes[0];
        if lhs_axis.run().min(rhs_axis.run()) < LEAST_SEGMENT.min(depth) {
            let codes = rhs.codes.buffer.plain(&codes);
            let operand = Operand::Int8(Int8 { codes: codes.map(|codes| &codes[..]), grid });
            return product.in_float(&Columns::Other(&operand));
        }
        let packed = rhs.codes.buffer.packed(&codes, lhs_axis, rhs_axis);
        let spread = (!grid.layout.inner().is_dense()).then(|| per_column(&grid));
        let grid = spread.as_ref().map_or(grid, |grid| grid.map(|it| &it[..], |it| &it[..]));
        if is_integer {
            product.in_integers(&packed, &grid);
        } else {
            product.in_float(&Columns::Packed(&packed, &grid));
        }
    })
}

/// `lhs @ rhs` in f32. Both sides have the leading axes of `shape`, the shape of the result.
pub fn matmul_float(lhs: View<&[f32]>, rhs: View<&[f32]>, shape: &[usize]) -> Values<f32> {
    let depth = lhs.layout.inner().len;
    let lhs = Lhs { operand: Operand::Float(lhs), round_rows: false };
    each_matrix(lhs, depth, None, shape, |product, batch| {
        let operand = Operand::Float(View { buffer: rhs.buffer, layout: rhs.layout.matrix(batch) });
        product.in_float(&Columns::Other(&operand));
    })
}

/// The same grid, with a slot for each column.
fn per_column(grid: &Grid<&[i8], &[f32]>) -> Grid<Values<i8>, Values<f32>> {
    let block = [grid.layout.axes[0].run(), 1];
    let source = grid.layout.per_block(&block);
    Grid {
        scales: moves::copy(&View { buffer: grid.scales, layout: source.clone() }),
        zero_points: grid.zero_points.map(|buffer| moves::copy(&View { buffer, layout: source })),
        layout: Layout::blocked(&grid.layout.shape(), &block),
    }
}

/// Calls `multiply` for each matrix of a batch. It must run the product that it is given.
fn each_matrix(
    lhs: Lhs<&[i8], &[f32]>,
    depth: usize,
    bias: Option<&[f32]>,
    shape: &[usize],
    multiply: impl Fn(Product<'_>, usize) + Sync,
) -> Values<f32> {
    let (batches, &[rows, columns]) = shape.split_last_chunk().expect("a product has two axes");
    let batches: usize = batches.iter().product();
    let len = batches * rows * columns;
    if len == 0 || depth == 0 {
        return (0..len)
            .map(|index| bias.map_or(0.0, |bias| bias[index % columns]))
            .collect::<Vec<_>>()
            .into();
    }
    let isa = Isa::current();
    let threads = if len * depth.max(64) < LEAST_SHARED_WORK { 1 } else { pool::threads() };
    let tasks =
        if threads == 1 || batches < threads { 1 } else { threads * (batches / threads).min(4) };
    // SAFETY: each matrix has its own slots, and its product writes them all.
    unsafe {
        Output::build(len, |output| {
            pool::for_each(tasks, |task| {
                for batch in batches * task / tasks..batches * (task + 1) / tasks {
                    let mut lhs = lhs.clone();
                    lhs.operand.layouts_mut().for_each(|layout| *layout = layout.matrix(batch));
                    let threads = if tasks == 1 { threads } else { 1 };
                    let start = batch * rows * columns;
                    multiply(
                        Product { isa, lhs, rows, depth, columns, bias, output, start, threads },
                        batch,
                    );
                }
            });
        })
    }
}

/// The multiplications below which a second core costs more than it saves.
const LEAST_SHARED_WORK: usize = 1 << 17;

/// One matrix of the result, and its left side.
struct Product<'a> {
    isa: Isa,
    lhs: Lhs<&'a [i8], &'a [f32]>,
    rows: usize,
    depth: usize,
    columns: usize,
    bias: Option<&'a [f32]>,
    output: Output<'a, f32>,
    start: usize,
    threads: usize,
}

/// What a thread keeps between products.
#[derive(Default)]
struct Workspace {
    rows: Rows,
    floats: Vec<f32>,
    slab: Vec<Line>,
}

thread_local! {
    static WORKSPACE: RefCell<Workspace> = RefCell::default();
}

impl Product<'_> {
    /// Shares out blocks of rows and panels. Each task prepares its own rows, so tasks never wait
    /// for each other. `row_bytes` is the size of a prepared row.
    fn each_block(
        &self,
        row_bytes: usize,
        task: impl Fn(Range<usize>, Range<usize>, Block<'_>, &mut Workspace) + Sync,
    ) {
        /// With fewer rows than this, a task would wait on reading the whole right side.
        const LEAST_ROWS: usize = 24;
        /// Prepared rows share the second-level cache with a strip of the right side.
        const ROW_BUDGET: usize = 192 << 10;
        let strips = self.columns.div_ceil(STRIP * LANES);
        let most_rows = (ROW_BUDGET / row_bytes).clamp(6, 256);
        let mut bands = self.rows.div_ceil(most_rows);
        let shared = bands.next_multiple_of(self.threads);
        if self.rows / shared >= LEAST_ROWS || bands >= self.threads || strips < self.threads {
            bands = shared.min(self.rows);
        }
        let parts = self.threads.div_ceil(bands).min(strips);
        let run = |index: usize| {
            let (band, part) = (index / parts, index % parts);
            let rows = self.rows * band / bands..self.rows * (band + 1) / bands;
            let edge =
                |part: usize| (strips * part / parts * STRIP).min(self.columns.div_ceil(LANES));
            let start = self.start + rows.start * self.columns;
            // SAFETY: no two tasks have the same rows and panels.
            let block = unsafe { Block::new(self.output, start, self.columns, self.bias) };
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

    /// The left side's rows as floats: in place if they are, else copied to `scratch`.
    fn float_rows<'a>(&'a self, rows: Range<usize>, scratch: &'a mut Vec<f32>) -> FloatRows<'a> {
        let (count, depth) = (rows.len(), self.depth);
        if let Operand::Float(View { buffer, layout }) = &self.lhs.operand
            && layout.inner().is_dense()
            && layout.axes[0].block == 1
            && let Ok(pitch) = layout.axes[0].stride.try_into()
        {
            return FloatRows {
                values: &buffer[layout.leading_slot(1, rows.start)..],
                pitch,
                count,
                depth,
            };
        }
        self.copy_rows(rows, scratch);
        FloatRows::dense(scratch, depth)
    }

    fn copy_rows(&self, rows: Range<usize>, floats: &mut Vec<f32>) {
        let operand: &Input<'_> = &self.lhs.operand;
        floats.resize(rows.len() * self.depth, 0.0);
        for (range, tile) in Tile::cover(rows.start * self.depth..rows.end * self.depth, self.depth)
        {
            write_operand(self.isa, operand, tile, Dest::new(&mut floats[range]));
        }
    }

    fn in_integers(&self, packed: &Packed, grid: &Grid<&[i8], &[f32]>) {
        let segments = packed.segments();
        self.each_block(self.depth, |range, panels, block, Workspace { rows, floats, .. }| {
            rows.reset(range.len(), segments);
            dispatch!(self.isa, |s| {
                if let Operand::Int8(matrix) = &self.lhs.operand {
                    for (row, source) in range.clone().enumerate() {
                        rows.add_codes(row, matrix, source, segments);
                    }
                } else {
                    rows.add_floats(s, self.float_rows(range.clone(), floats), segments);
                }
                if grid.zero_points.is_some() {
                    rows.find_sums(segments);
                }
                sweep(s, &IntegerProduct { rows, packed, grid, block }, range.len(), panels);
            });
        });
    }

    fn in_float(&self, columns: &Columns<'_>) {
        let whole = Axis::shared(self.depth);
        self.each_block(self.depth, |range, panels, block, Workspace { rows, floats, slab }| {
            let left = if self.lhs.round_rows {
                let segments = Segment::list(segments(whole, whole));
                self.copy_rows(range.clone(), floats);
                for row in floats.chunks_mut(self.depth) {
                    rows.reset(1, &segments);
                    dispatch!(self.isa, |s| rows.add_floats(
                        s,
                        FloatRows::dense(row, self.depth),
                        &segments
                    ));
                    rows.values(row, &segments);
                }
                FloatRows::dense(floats, self.depth)
            } else {
                self.float_rows(range, floats)
            };
            dispatch!(self.isa, |s| float::multiply(
                s, self.isa, left, columns, panels, &block, slab
            ));
        });
    }
}
