//! The right side of a product, as the tiles take it.

use std::sync::Arc;

use qtensor_core::{Axis, Grid, Layout, View};

use super::packed::Packed;
use super::{Rhs, lookahead};
use crate::{RowMajor, moves, plain_grid};

/// One matrix in its packed form, and its grid with a slot for each column.
pub struct Right<'a> {
    pub packed: Arc<Packed>,
    grid: Grid<Arc<Vec<i8>>, RowMajor<'a, f32>>,
}

impl<'a> Right<'a> {
    /// Matrix number `batch` of `rhs`, for a left side with this inner grid axis, whose rows are
    /// made of stretches of `line` neighbours.
    pub fn new(rhs: &Rhs<'a>, batch: usize, lhs_axis: Axis, line: usize) -> Self {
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
        if layout.inner().is_dense() {
            return Self {
                packed,
                grid: Grid { scales: RowMajor::InPlace(scales), zero_points, layout },
            };
        }
        let block = [layout.axes[0].run(), 1];
        let source = layout.per_block(&block);
        let grid = Grid {
            scales: RowMajor::Copied(moves::copy(&View { buffer: scales, layout: source.clone() })),
            zero_points: zero_points
                .map(|all| moves::copy(&View { buffer: &all, layout: source }).into_vec().into()),
            layout: Layout::blocked(&layout.shape(), &block),
        };
        Self { packed, grid }
    }

    pub fn grid(&self) -> Grid<&[i8], &[f32]> {
        self.grid.map(|it| &it[..], |it| &it[..])
    }
}
