//! The right side of a product, in the order that the tiles read it.
//!
//! Columns form panels of 16. A panel is a run of 64-byte groups, each with 4 consecutive rows of
//! its 16 columns: one operand of a 4-byte dot product. Each run of the inner axis starts a new
//! group. The layout is the same for every instruction set.

use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable, cast};
use qtensor_core::View;

use super::cuts::{Cuts, Segment};
use super::lookahead::Successor;
use crate::isa::dispatch;
use crate::output::Dest;
use crate::pool::OwnLine;
use crate::simd::{LANES, Simd, vectors};
use crate::transpose::Words;
use crate::{Isa, pool, transpose};

/// The rows in a group.
pub const DEPTH: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Group(pub [[i8; DEPTH]; LANES]);

pub struct Packed {
    /// Each product writes to it and to the `Arc`'s counts. The rest stays in the helpers' caches.
    pub(super) successor: OwnLine<Successor>,
    cuts: Cuts,
    groups: Vec<Group>,
    /// For each segment and panel, the sum of each column's codes.
    sums: Vec<Vec<[i32; LANES]>>,
    /// Likewise, the excess of `raw_dot`, once an instruction set that has one asks for it.
    excess: OnceLock<Vec<Vec<[i32; LANES]>>>,
}

impl Packed {
    /// Packs a matrix that is not empty.
    pub fn new(codes: &View<&[i8]>, cuts: Cuts) -> Self {
        let (height, count) = (cuts.height, cuts.segments.len());
        let panels = codes.layout.inner().len.div_ceil(LANES);
        let mut groups = vec![Group::zeroed(); panels * height];
        let mut sums = vec![[0; LANES]; panels * count];

        let isa = Isa::current();
        let per_task =
            pool::Pieces::new(groups.len() * DEPTH, height * DEPTH).get(0).len() / DEPTH / height;
        let tasks = groups.chunks_mut(per_task * height).zip(sums.chunks_mut(per_task * count));
        pool::for_each_item(tasks.enumerate(), |(task, (groups, sums))| {
            let panels = groups.chunks_mut(height).zip(sums.chunks_mut(count));
            dispatch!(isa, |s| for (index, (groups, sums)) in panels.enumerate() {
                for (segment, sums) in cuts.segments.iter().zip(sums) {
                    let mut total = s.splat_i(0);
                    for run in &cuts.runs[segment.runs.clone()] {
                        let groups = &mut groups[run.groups.clone()];
                        fill(s, codes, run.rows.clone(), (task * per_task + index) * LANES, groups);
                        for &group in groups.iter() {
                            total = s.dot(total, s.splat_i(cast([1u8; DEPTH])), cast(group));
                        }
                    }
                    *sums = cast(total);
                }
            });
        });
        let of_segment = |segment| sums[segment..].iter().step_by(count).copied().collect();
        Self {
            successor: OwnLine::default(),
            excess: OnceLock::new(),
            cuts,
            groups,
            sums: (0..count).map(of_segment).collect(),
        }
    }

    #[inline(always)]
    pub fn cuts(&self) -> &Cuts {
        &self.cuts
    }

    #[inline(always)]
    pub fn panels(&self, panels: Range<usize>) -> &[Group] {
        &self.groups[panels.start * self.cuts.height..][..panels.len() * self.cuts.height]
    }

    #[inline(always)]
    pub fn panel(&self, panel: usize) -> &[Group] {
        self.panels(panel..panel + 1)
    }

    #[inline(always)]
    pub fn sums(&self, segment: usize) -> &[[i32; LANES]] {
        &self.sums[segment]
    }

    #[inline(always)]
    pub fn excess<S: Simd>(&self, s: S, segment: usize) -> &[[i32; LANES]] {
        let of_segment = |segment: &Segment| {
            let runs = &self.cuts.runs[segment.runs.clone()];
            let groups = runs[0].groups.start..runs[runs.len() - 1].groups.end;
            let of_panel = |panel: &[Group]| {
                s.enable(
                    #[inline(always)]
                    || {
                        let mut total = s.splat_i(0);
                        for &group in &panel[groups.clone()] {
                            total = s.raw_dot(total, s.splat_i(0), cast(group));
                        }
                        cast(total)
                    },
                )
            };
            self.groups.chunks(self.cuts.height).map(of_panel).collect()
        };
        &self.excess.get_or_init(|| self.cuts.segments.iter().map(of_segment).collect())[segment]
    }

    pub fn addresses(&self) -> Range<usize> {
        let start = self.groups.as_ptr().addr();
        start..start + size_of_val(&self.groups[..])
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.groups[..])
            + self
                .sums
                .iter()
                .chain(self.excess.get().into_iter().flatten())
                .map(|sums| size_of_val(&sums[..]))
                .sum::<usize>()
            + size_of_val(&self.cuts.runs[..])
    }

    /// Fills `dest` from one row, starting at `column`.
    pub fn copy_row(&self, row: usize, column: usize, mut dest: Dest<'_, i8>) {
        if !column.is_multiple_of(LANES) {
            return dest.fill_with(|index| self.get(row, column + index));
        }
        let row = self.cuts.padded_row(row);
        dispatch!(Isa::current(), |s| vectors!(dest.len(), |lanes| {
            let group = self.panel((column + lanes().start) / LANES)[row / DEPTH];
            s.store_bytes(dest.part(lanes()), row_of(s, group, row % DEPTH));
        }));
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> i8 {
        let row = self.cuts.padded_row(row);
        self.groups[column / LANES * self.cuts.height + row / DEPTH].0[column % LANES][row % DEPTH]
    }
}

/// The codes of one of a group's four rows.
#[inline(always)]
pub fn row_of<S: Simd>(s: S, group: Group, row: usize) -> S::I {
    s.shift_right(s.shift_left(cast(group), s.splat_i(24 - 8 * row as i32)), s.splat_i(24))
}

#[inline(always)]
fn fill<S: Simd>(s: S, codes: &View<&[i8]>, rows: Range<usize>, left: usize, groups: &mut [Group]) {
    let (down, across) = (codes.layout.axes[0], codes.layout.axes[1]);
    let width = LANES.min(across.len - left);
    let slot = |row: usize, column: usize| {
        codes
            .layout
            .offset
            .wrapping_add_signed(down.step(rows.start + row) + across.step(left + column))
    };
    let mut done = 0;
    if across.is_dense() {
        for group in &mut groups[..rows.len() / DEPTH] {
            *group = cast(i8::words(
                s,
                #[inline(always)]
                |row| &codes.buffer[slot(done + row, 0)..][..width],
            ));
            done += DEPTH;
        }
    } else if down.is_dense() {
        for square in groups[..rows.len() / DEPTH].as_chunks_mut::<LANES>().0 {
            let mut columns = [s.splat(0.0); LANES];
            for (column, words) in columns.iter_mut().enumerate().take(width) {
                let bytes = &codes.buffer[slot(done, column)..][..DEPTH * LANES];
                *words = bytemuck::pod_read_unaligned(bytemuck::cast_slice(bytes));
            }
            *square = cast(transpose::vectors(s, columns));
            done += DEPTH * LANES;
        }
    }
    for row in done..rows.len() {
        for column in 0..width {
            groups[row / DEPTH].0[column][row % DEPTH] = codes.buffer[slot(row, column)];
        }
    }
}
