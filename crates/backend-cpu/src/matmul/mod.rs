//! Matrix products: which tile serves which operands.
#![allow(unsafe_code)]

mod attention;
mod band;
mod block;
mod convolve;
mod cuts;
mod depthwise;
mod finisher;
mod float;
mod integer;
mod lookahead;
mod packed;
mod patches;
mod product;
mod right;
mod rounding;
mod rows;
mod sweep;

use qtensor_core::{Axis, Int8, Lhs, Operand, Rounding, View};

pub use self::attention::attention;
pub use self::convolve::{Convolved, convolve, round_images};
pub(crate) use self::cuts::Cuts;
use self::float::Columns;
pub(crate) use self::packed::Packed;
use self::product::{Left, Product, threads_for};
use self::right::Right;
use crate::output::Output;
use crate::{Buffer, Isa, Values, plain, pool};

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
            let right = Right::new(&rhs, batch, lhs_axis, depth, None);
            return match is_integer {
                true => product.in_integers(Left::of(&lhs), &[right]),
                false => product.in_float(&lhs, &Columns::Packed(right.side())),
            };
        }
        let mut matrix = rhs.clone();
        (matrix.codes.layout, matrix.grid.layout) =
            (rhs.codes.layout.matrix(batch), rhs.grid.layout.matrix(batch));
        let matrix = plain(matrix);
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
    // One row waits on its loads, and takes as long as two.
    let (isa, threads) = (Isa::current(), threads_for(batches * rows.max(2) * columns, depth));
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
                        Product {
                            isa,
                            rows,
                            depth,
                            columns,
                            bias,
                            finisher: None,
                            output,
                            start,
                            threads,
                        },
                        batch,
                    );
                }
            });
        })
    }
}
