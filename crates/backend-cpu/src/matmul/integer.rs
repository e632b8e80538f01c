//! The integer tile: bytes by packed codes, with scales, outliers and bias applied in registers.
#![allow(unsafe_code)]

use bytemuck::cast;

use super::block::{Block, load_panels};
use super::packed::{DEPTH, Group};
use super::right::Side;
use super::rows::Rows;
use super::sweep::{TileKernel, unrolled};
use crate::simd::{Cache, LANES, Simd};

/// The fraction bits of [`IntegerProduct::fetched_per_row`].
const FRACTION: u32 = 8;

pub struct IntegerProduct<'a> {
    rows: &'a Rows,
    side: Side<'a>,
    block: Block<'a>,
    /// Each row's share of the bytes of a group.
    fetched_per_row: usize,
}

impl<'a> IntegerProduct<'a> {
    pub fn new(rows: &'a Rows, side: Side<'a>, block: Block<'a>) -> Self {
        // The tile relies on this, and checks no bounds in its loop.
        let runs = side.packed.cuts().runs.iter().zip(&rows.offsets);
        let reach = runs.map(|(run, offset)| offset + run.groups.len() * DEPTH).max().unwrap_or(0);
        assert!(rows.starts.iter().all(|start| start + reach <= rows.bytes.len()));
        let fetched_per_row = (size_of::<Group>() << FRACTION).div_ceil(rows.starts.len());
        Self { rows, side, block, fetched_per_row }
    }
}

impl TileKernel for IntegerProduct<'_> {
    #[inline(always)]
    fn tile<S: Simd, const R: usize, const P: usize>(&self, s: S, row: usize, panel: usize) {
        let Self { rows, side: ref side @ Side { packed, .. }, ref block, fetched_per_row } = *self;
        let (cuts, height) = (packed.cuts(), packed.cuts().height);
        let columns = block.span::<P>(panel);
        let (starts, groups) = (&rows.starts[row..][..R], packed.panels(panel..panel + P));
        // Between them, the tiles of this strip fetch the next one from memory.
        let step = (P * R * fetched_per_row) >> FRACTION;
        let mut ahead = (groups.as_ptr_range().end.cast::<u8>())
            .wrapping_add((P * height * row * fetched_per_row) >> FRACTION);
        let result = block.tile::<P>(row, R, panel);
        result.prefetch(s);
        for (number, segment) in cuts.segments.iter().enumerate() {
            let pieces = &rows.pieces[number * rows.starts.len() + row..][..R];

            // sum (a - za)(b - zb) = sum ab - za sum b - zb sum (a - za). It wraps, and ends exact.
            let mut sums = [[s.splat_i(0); P]; R];
            if S::HAS_EXCESS {
                let excess = &packed.excess(s, number)[panel..][..P];
                unrolled!(r < R, unrolled!(p < P, sums[r][p] = cast(excess[p])));
            }
            let column_sums = &packed.sums(number)[panel..][..P];
            unrolled!(r < R, {
                let zero_point = s.splat_i(-pieces[r].zero_point);
                unrolled!(
                    p < P,
                    sums[r][p] = s.sub_i(s.mul_i(zero_point, cast(column_sums[p])), sums[r][p])
                );
            });
            let runs = cuts.runs[segment.runs.clone()].iter();
            for (run, offset) in runs.zip(&rows.offsets[segment.runs.clone()]) {
                let (mut words, mut columns) = ([std::ptr::null(); R], [std::ptr::null(); P]);
                unrolled!(
                    r < R,
                    words[r] = rows.bytes.as_ptr().wrapping_add(starts[r] + offset).cast::<i32>()
                );
                unrolled!(
                    p < P,
                    columns[p] = groups.as_ptr().wrapping_add(p * height + run.groups.start)
                );
                for group in 0..run.groups.len() {
                    if R > 1 {
                        s.prefetch(Cache::Second, ahead);
                        s.prefetch(Cache::Second, ahead.wrapping_add(size_of::<Group>()));
                        ahead = ahead.wrapping_add(step);
                    }
                    let mut weights = [s.splat_i(0); P];
                    // SAFETY: `groups` has P panels, and a run lies within a panel's height.
                    unrolled!(p < P, weights[p] = cast(unsafe { *columns[p].add(group) }));
                    unrolled!(r < R, {
                        // SAFETY: `new` checked every run of every row.
                        let bytes = s.splat_i(unsafe { words[r].add(group).read_unaligned() });
                        unrolled!(p < P, sums[r][p] = s.raw_dot(sums[r][p], bytes, weights[p]));
                    });
                }
            }

            let slots = side.slots(segment.rows.start, columns.clone());
            let mut less_zero_points = [s.splat_i(0); P];
            if let Some(all) = side.zero_points {
                unrolled!(p < P, {
                    let zero_points = s.load_bytes(&all[slots.start + p * LANES..slots.end]);
                    let less = s.sub_i(s.splat_i(0), zero_points);
                    unrolled!(
                        r < R,
                        sums[r][p] = s.add_i(sums[r][p], s.mul_i(less, s.splat_i(pieces[r].sum)))
                    );
                    less_zero_points[p] = less;
                });
            }
            let scales = load_panels::<S, P>(s, &side.scales[slots]);
            let bias = block.bias::<S, P>(s, panel);
            unrolled!(r < R, {
                let mut totals = [s.splat(0.0); P];
                let scale = s.splat(pieces[r].scale);
                unrolled!(p < P, totals[p] = s.mul(s.to_float(sums[r][p]), scale));
                for outlier in &rows.outliers[pieces[r].outliers.clone()] {
                    let (group, selector) = (outlier.group as usize, s.splat_i(outlier.selector));
                    assert!(group < height);
                    unrolled!(p < P, {
                        // SAFETY: `groups` has P panels of this height.
                        let codes = cast(unsafe { *groups.get_unchecked(p * height + group) });
                        let steps = s.to_float(s.dot(less_zero_points[p], selector, codes));
                        totals[p] = s.mul_add(steps, s.splat(outlier.value), totals[p]);
                    });
                }
                // SAFETY: the first segment stored these vectors.
                let before = if number == 0 { bias } else { unsafe { result.load(s, r) } };
                unrolled!(p < P, totals[p] = s.mul_add(totals[p], scales[p], before[p]));
                result.store(s, r, totals);
            });
        }
        // SAFETY: there is at least one segment, which stored the tile.
        unsafe { block.finish::<S, P>(s, row..row + R, panel) };
    }
}
