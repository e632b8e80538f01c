//! The quantizing sink of the element-wise driver: one pass for the ranges, and one for the codes.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::OnceLock;

use qtensor_core::reference::Input;
use qtensor_core::{Expr, Extent, Grid, Layout, Mode, Operand, Params, View};

use crate::elementwise::Source;
use crate::isa::dispatch;
use crate::output::build_in_pieces;
use crate::simd::{LANES, Simd};
use crate::tile::{Scratch, Slots, Tile};
use crate::{convert, pool};

/// The row-major codes of `expr` under `grid`, whose layout has the shape of the result.
pub fn quantize(
    expr: Expr<Input<'_>>,
    mode: Mode,
    grid: &Grid<&[i8], &[f32]>,
) -> crate::Values<i8> {
    Source::with(expr, &mut grid.layout.clone(), |source, layout| {
        let grid = Grid { layout: layout.clone(), ..*grid };
        // SAFETY: the tiles cover the piece, and `convert::quantize` fills each.
        unsafe {
            build_in_pieces(layout.len(), 4 * LANES, |piece, mut dest| {
                let mut scratch = Scratch::new();
                for (range, tile) in Tile::cover(piece, layout.inner().len) {
                    let values = source.read(tile, &mut scratch);
                    let dest = dest.part(range);
                    dispatch!(source.isa, |s| convert::quantize(
                        s, values, mode, &grid, tile, dest
                    ));
                }
            })
        }
    })
}

/// The scales and zero points that cover `expr`, for each slot of a [`Layout::blocked`].
pub fn fit(expr: Expr<Input<'_>>, mode: Mode, layout: Layout) -> Grid<Vec<i8>, Vec<f32>> {
    let blocks = layout.blocks();
    let (scales, zero_points) = Source::with(expr, &mut layout.clone(), |source, layout| {
        let extents = measure(source, layout, blocks);
        let (mut scales, mut zero_points) = (vec![0.0; blocks], vec![0; blocks]);
        dispatch!(source.isa, |_s| {
            for ((&extent, scale), zero_point) in
                extents.iter().zip(&mut scales).zip(&mut zero_points)
            {
                Params { scale: *scale, zero_point: *zero_point } = Params::covering(mode, extent);
            }
        });
        (scales, zero_points)
    });
    Grid { scales, zero_points: (mode == Mode::Affine).then_some(zero_points), layout }
}

/// The range of each of `count` equal parts of `values`.
pub fn extents(values: &[f32], count: usize) -> Vec<Extent> {
    let shape = [count, values.len() / count];
    let expr =
        Expr::Read(Operand::Float(View { buffer: values, layout: Layout::contiguous(&shape) }));
    let mut layout = Layout::blocked(&shape, &[1, shape[1]]);
    Source::with(expr, &mut layout, |source, layout| measure(source, layout, count))
}

fn measure(source: &Source<'_>, layout: &Layout, blocks: usize) -> Vec<Extent> {
    let pieces = pool::Pieces::new(layout.len(), 4 * LANES);
    let measure_piece = |piece: Range<usize>, slots: Range<usize>| {
        let mut extents = vec![Extent::ZERO; slots.len()];
        let mut scratch = Scratch::new();
        for (_, tile) in Tile::cover(piece, layout.inner().len) {
            let values = source.read(tile, &mut scratch);
            let mut place = tile.slots(layout);
            place.first -= slots.start;
            dispatch!(source.isa, |s| widen(s, values, place, &mut extents));
        }
        extents
    };
    if pieces.count() <= 1 {
        return measure_piece(0..layout.len(), 0..blocks);
    }
    // A block may span pieces, so each piece measures the slots it can reach, and they are merged.
    let outer = layout.axes[0];
    let reach = |piece: Range<usize>| {
        let band = |position| outer.step(position / (layout.len() / outer.len)) as usize;
        let end = band(piece.end - 1) + outer.stride as usize;
        if outer.is_shared() { 0..blocks } else { band(piece.start)..end }
    };
    let partial = vec![OnceLock::new(); pieces.count()];
    pool::for_each(pieces.count(), |index| {
        partial[index].get_or_init(|| measure_piece(pieces.get(index), reach(pieces.get(index))));
    });
    let mut extents = vec![Extent::ZERO; blocks];
    for (index, partial) in partial.into_iter().filter_map(OnceLock::into_inner).enumerate() {
        let extents = &mut extents[reach(pieces.get(index))];
        dispatch!(source.isa, |_s| {
            for (extent, &part) in extents.iter_mut().zip(&partial) {
                *extent = extent.union(part);
            }
        });
    }
    extents
}

#[inline(always)]
fn widen<S: Simd>(s: S, values: &[f32], slots: Slots, extents: &mut [Extent]) {
    if slots.axis.is_dense() {
        for (extent, &value) in extents[slots.first..].iter_mut().zip(values) {
            *extent = extent.with(value);
        }
    } else {
        let (mut runs, mut measured, mut slot) =
            (slots.runs(), convert::Extents::new(s), slots.first);
        loop {
            let mut count = 0;
            for (run, _) in runs.by_ref().take(LANES) {
                measured.measure(s, count, &values[run]);
                count += 1;
            }
            if count == 0 {
                return;
            }
            let (lows, highs) = measured.totals(s);
            for ((extent, low), high) in extents[slot..][..count].iter_mut().zip(lows).zip(highs) {
                *extent = extent.union(Extent { low, high });
            }
            slot += count;
        }
    }
}
