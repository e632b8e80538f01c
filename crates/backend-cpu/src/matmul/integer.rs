//! The integer tile: bytes by packed codes, with scales, outliers and bias applied in registers.
#![allow(unsafe_code)]

use bytemuck::cast;
use qtensor_core::Grid;

use super::packed::{DEPTH, Packed, row_of};
use super::rows::Rows;
use super::sweep::{Block, TileKernel, unrolled};
use crate::simd::Simd;

pub struct IntegerProduct<'a> {
    pub rows: &'a Rows,
    pub packed: &'a Packed,
    /// The matrix's grid, with a slot for each column.
    pub grid: &'a Grid<&'a [i8], &'a [f32]>,
    pub block: Block<'a>,
}

/// The scales and zero points of one panel at one row of a grid that has a slot for each column.
#[inline(always)]
pub fn panel_params<S: Simd>(
    s: S,
    grid: &Grid<&[i8], &[f32]>,
    row: usize,
    lanes: std::ops::Range<usize>,
) -> (S::F, S::I) {
    let first = grid.layout.offset.wrapping_add_signed(grid.layout.axes[0].step(row));
    let slots = first + lanes.start..first + lanes.end;
    let zero_points = match grid.zero_points {
        Some(all) => s.load_bytes(&all[slots.clone()]),
        None => s.splat_i(0),
    };
    (s.load(&grid.scales[slots]), zero_points)
}

impl TileKernel for IntegerProduct<'_> {
    #[inline(always)]
    fn tile<S: Simd, const R: usize, const P: usize>(&self, s: S, row: usize, panel: usize) {
        let Self { rows, packed, grid, block } = self;
        let segments = packed.segments();
        let pieces = &rows.pieces[row * segments.len()..][..R * segments.len()];
        for (number, segment) in segments.iter().enumerate() {
            let depth = segment.groups.len();
            let (mut words, mut groups) = ([&[][..]; R], [&[][..]; P]);
            unrolled!(
                r < R,
                words[r] = &rows.words[(row + r) * rows.height + segment.groups.start..][..depth]
            );
            unrolled!(p < P, groups[p] = &packed.panel(panel + p)[segment.groups.start..][..depth]);
            let piece = |r: usize| &pieces[r * segments.len() + number];

            // sum (a - za)(b - zb) = sum ab - za sum b - zb sum (a - za). It wraps, and ends exact.
            let mut sums = [[s.splat_i(0); P]; R];
            unrolled!(r < R, {
                let zero_point = s.splat_i(S::DOT_OFFSET - piece(r).zero_point);
                unrolled!(
                    p < P,
                    sums[r][p] = s.mul_i(zero_point, cast(packed.sums(panel + p, number)))
                );
            });
            // Between them, the tiles of this strip fetch the next one from memory.
            let ahead = packed.address(panel + P + row / R % P).wrapping_add(segment.groups.start);
            for group in 0..depth {
                if R > 1 {
                    s.prefetch(ahead.wrapping_add(group).cast());
                }
                let mut weights = [s.splat_i(0); P];
                unrolled!(p < P, weights[p] = cast(groups[p][group]));
                unrolled!(r < R, {
                    let bytes = s.splat_i(words[r][group]);
                    unrolled!(p < P, sums[r][p] = s.dot(sums[r][p], bytes, weights[p]));
                });
            }

            let mut params = [(s.splat(0.0), s.splat_i(0)); P];
            let mut bias = [s.splat(0.0); P];
            unrolled!(p < P, {
                params[p] = panel_params(s, grid, segment.rows.start, block.lanes(panel + p));
                bias[p] = block.bias(s, panel + p);
            });
            for (r, mut sums) in sums.into_iter().enumerate() {
                let piece = piece(r);
                if grid.zero_points.is_some() {
                    unrolled!(
                        p < P,
                        sums[p] = s.sub_i(sums[p], s.mul_i(params[p].1, s.splat_i(piece.sum)))
                    );
                }
                let mut totals = [s.splat(0.0); P];
                unrolled!(p < P, totals[p] = s.mul(s.to_float(sums[p]), s.splat(piece.scale)));
                for outlier in &rows.outliers[piece.outliers.clone()] {
                    let index = outlier.index as usize;
                    unrolled!(p < P, {
                        let codes = row_of(s, groups[p][index / DEPTH], index % DEPTH);
                        let steps = s.to_float(s.sub_i(codes, params[p].1));
                        totals[p] = s.mul_add(steps, s.splat(outlier.value), totals[p]);
                    });
                }
                unrolled!(p < P, {
                    let before = if number == 0 {
                        bias[p]
                    } else {
                        // SAFETY: the first segment stored this vector.
                        unsafe { block.load(s, row + r, panel + p) }
                    };
                    block.store(s, row + r, panel + p, s.mul_add(totals[p], params[p].0, before));
                });
            }
        }
    }
}
