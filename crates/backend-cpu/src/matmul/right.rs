//! The right side of a product, as the tiles take it.

use std::ops::Range;
use std::sync::Arc;

use qtensor_core::{Axis, Grid, Layout, View};

use super::packed::Packed;
use super::{Rhs, lookahead};
use crate::{RowMajor, moves, plain_grid};

/// One matrix in its packed form, and its grid with a slot for each column.
pub struct Right<'a> {
    packed: Arc<Packed>,
    grid: Grid<Arc<Vec<i8>>, RowMajor<'a, f32>>,
}

impl<'a> Right<'a> {
    /// Matrix number `batch` of `rhs`, for a left side with this inner grid axis, whose rows are
    /// made of stretches of `line` neighbours. Each column is multiplied by its factor, if there are any.
    pub fn new(
        rhs: &Rhs<'a>,
        batch: usize,
        lhs_axis: Axis,
        line: usize,
        factors: Option<&[f32]>,
    ) -> Self {
        let Grid { scales, zero_points, layout } =
            plain_grid(rhs.grid.map(|&it| it.clone(), |&it| it));
        let layout = layout.matrix(batch);
        let packed = rhs.codes.buffer.packed(
            &rhs.codes.layout.matrix(batch),
            lhs_axis,
            layout.axes[0],
            line,
        );
        lookahead::announce(&packed);
        if layout.inner().is_dense() && factors.is_none() {
            return Self {
                packed,
                grid: Grid { scales: RowMajor::InPlace(scales), zero_points, layout },
            };
        }
        let block = [layout.axes[0].run(), 1];
        let source = layout.per_block(&block);
        let mut scales = moves::copy(&View { buffer: scales, layout: source.clone() });
        multiply_columns(&mut scales, factors);
        let grid = Grid {
            scales: RowMajor::Copied(scales),
            zero_points: zero_points
                .map(|all| moves::copy(&View { buffer: &all, layout: source }).into_vec().into()),
            layout: Layout::blocked(&layout.shape(), &block),
        };
        Self { packed, grid }
    }

    pub fn side(&self) -> Side<'_> {
        let Grid { scales, zero_points, layout } = &self.grid;
        Side {
            packed: &self.packed,
            scales,
            zero_points: zero_points.as_ref().map(|it| &it[..]),
            first: layout.offset,
            down: layout.axes[0],
        }
    }
}

/// Multiplies each column of a dense matrix by its factor, if there are any.
pub fn multiply_columns(matrix: &mut [f32], factors: Option<&[f32]>) {
    let Some(factors) = factors else { return };
    for row in matrix.chunks_mut(factors.len()) {
        row.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
    }
}

/// What a task reads of a [`Right`].
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub packed: &'a Packed,
    pub scales: &'a [f32],
    pub zero_points: Option<&'a [i8]>,
    first: usize,
    down: Axis,
}

impl Side<'_> {
    /// The slots of the scales and zero points of some columns in one row.
    #[inline(always)]
    pub fn slots(&self, row: usize, columns: Range<usize>) -> Range<usize> {
        let first = self.first.wrapping_add_signed(self.down.step(row));
        first + columns.start..first + columns.end
    }
}
