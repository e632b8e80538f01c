//! Matrix products: which tile serves which operands.
#![allow(unsafe_code)]

mod attention;
mod convolve;
mod cuts;
mod float;
mod integer;
mod lookahead;
mod packed;
mod patches;
mod product;
mod rounding;
mod rows;
mod sweep;

use qtensor_core::{Axis, Grid, Int8, Layout, Lhs, Operand, Rounding, View};

pub use self::attention::attention;
pub use self::convolve::{convolve, round_images};
pub(crate) use self::cuts::Cuts;
use self::float::Columns;
pub(crate) use self::packed::Packed;
use self::product::{Left, Product, threads_for};
use crate::output::Output;
use crate::{Buffer, Isa, Values, moves, plain_grid, pool};

/// Scales that change more often than this along the inner axis would spend more time on scaling
/// and padding than on integer products, so the float tile takes them.
const LEAST_SEGMENT: usize = 16;

type Rhs<'a> = Int8<&'a Buffer, &'a [f32]>;

fn has_long_segments(lhs: Axis, rhs: Axis) -> bool {
    lhs.run().min(rhs.run()) >= LEAST_SEGMENT.min(rhs.len)
}

/// `lhs @ rhs + bias`. Both sides have the leading axes of `shape`, the shape of the result.
pub fn matmul(
    lhs: Lhs<&[i8], &[f32]>,
    rhs: Rhs<'_>,
    bias: Option<&[f32]>,
    shape: &[usize],
) -> Values<f32> {
    let depth = rhs.codes.layout.axes[shape.len() - 2].len;
    each_matrix(shape, depth, bias, |product, batch| {
        let mut lhs = lhs.clone();
        lhs.operand.layouts_mut().for_each(|layout| *layout = layout.matrix(batch));
        let (lhs_axis, is_integer) = match &lhs.operand {
            Operand::Int8(matrix) => (matrix.grid.layout.inner(), true),
            _ => (Axis::shared(depth), lhs.rounding != Rounding::None),
        };
        if has_long_segments(lhs_axis, rhs.grid.layout.axes[shape.len() - 2]) {
            return with_packed(&rhs, batch, lhs_axis, depth, |packed, grid| match is_integer {
                true => product.in_integers(Left::Matrix(&lhs), packed, grid),
                false => product.in_float(&lhs, &Columns::Packed(packed, grid)),
            });
        }
        let matrix = Int8 {
            codes: rhs.codes.buffer.plain(&rhs.codes.layout.matrix(batch)),
            grid: grid_of(&rhs, batch),
        };
        product.in_float(&lhs, &Columns::Other(&Operand::Int8(matrix.map(|it| &it[..], |&it| it))));
    })
}

/// `lhs @ rhs` in f32. Both sides have the leading axes of `shape`, the shape of the result.
pub fn matmul_float(lhs: View<&[f32]>, rhs: View<&[f32]>, shape: &[usize]) -> Values<f32> {
    each_matrix(shape, lhs.layout.inner().len, None, |product, batch| {
        let side = |view: &View<_>| {
            Operand::Float(View { buffer: view.buffer, layout: view.layout.matrix(batch) })
        };
        product.in_float(
            &Lhs { operand: side(&lhs), rounding: Rounding::None },
            &Columns::Other(&side(&rhs)),
        );
    })
}

fn grid_of<'a>(rhs: &Rhs<'a>, batch: usize) -> Grid<std::sync::Arc<Vec<i8>>, &'a [f32]> {
    let Grid { scales, zero_points, layout } = &rhs.grid;
    plain_grid(Grid {
        scales: *scales,
        zero_points: zero_points.cloned(),
        layout: layout.matrix(batch),
    })
}

/// Hands over one matrix of `rhs` in its packed form, and its grid with a slot for each column.
fn with_packed(
    rhs: &Rhs<'_>,
    batch: usize,
    lhs_axis: Axis,
    line: usize,
    multiply: impl FnOnce(&Packed, &Grid<&[i8], &[f32]>),
) {
    let grid = grid_of(rhs, batch);
    let grid = grid.map(|it| &it[..], |&it| it);
    let packed = rhs.codes.buffer.packed(
        &rhs.codes.layout.matrix(batch),
        lhs_axis,
        grid.layout.axes[0],
        line,
    );
    lookahead::announce(&packed);
    if grid.layout.inner().is_dense() {
        return multiply(&packed, &grid);
    }
    let block = [grid.layout.axes[0].run(), 1];
    let source = grid.layout.per_block(&block);
    let scales = moves::copy(&View { buffer: grid.scales, layout: source.clone() });
    let zero_points = grid.zero_points.map(|buffer| moves::copy(&View { buffer, layout: source }));
    let layout = Layout::blocked(&grid.layout.shape(), &block);
    multiply(&packed, &Grid { scales: &scales, zero_points: zero_points.as_deref(), layout });
}

/// Calls `multiply` for each matrix of a batch. It must run the product that it is given.
fn each_matrix(
    shape: &[usize],
    depth: usize,
    bias: Option<&[f32]>,
    multiply: impl Fn(Product<'_>, usize) + Sync,
) -> Values<f32> {
    let (batches, &[rows, columns]) = shape.split_last_chunk().expect("a product has two axes");
    let batches: usize = batches.iter().product();
    let len = batches * rows * columns;
    if len == 0 || depth == 0 {
        return Vec::from_iter(
            (0..len).map(|index| bias.map_or(0.0, |bias| bias[index % columns])),
        )
        .into();
    }
    let (isa, threads) = (Isa::current(), threads_for(len, depth));
    let (tasks, threads) = match threads {
        2.. if batches >= threads => (threads * (batches / threads).min(4), 1),
        _ => (1, threads),
    };
    // SAFETY: each matrix has its own slots, and its product writes them all.
    unsafe {
        Output::build(len, |output| {
            pool::for_each(tasks, |task| {
                for batch in batches * task / tasks..batches * (task + 1) / tasks {
                    let start = batch * rows * columns;
                    multiply(
                        Product { isa, rows, depth, columns, bias, output, start, threads },
                        batch,
                    );
                }
            });
        })
    }
}
