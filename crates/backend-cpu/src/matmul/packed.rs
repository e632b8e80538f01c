//! The right side of a product, in the order that the tiles read it.
//!
//! Columns form panels of 16. A panel is a run of 64-byte groups, each with 4 consecutive rows of
//! its 16 columns: one operand of a 4-byte dot product. Each segment of the inner axis starts a new
//! group. The layout is the same for every instruction set.

use std::ops::Range;
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable, cast};
use qtensor_core::View;

use crate::isa::dispatch;
use crate::output::Dest;
use crate::simd::{LANES, Simd, vectors};
use crate::transpose::Words;
use crate::{Isa, pool, transpose};

/// The rows in a group.
pub const DEPTH: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Group(pub [[i8; DEPTH]; LANES]);

/// Rows that share their scales on both sides, and the groups that hold them.
pub struct Segment {
    pub rows: Range<usize>,
    pub groups: Range<usize>,
}

impl Segment {
    pub fn list(rows: impl Iterator<Item = Range<usize>>) -> Vec<Self> {
        let mut end = 0;
        let place = |rows: Range<usize>| {
            let start = end;
            end += rows.len().div_ceil(DEPTH);
            Self { rows, groups: start..end }
        };
        rows.map(place).collect()
    }
}

pub struct Packed {
    segments: Vec<Segment>,
    /// The groups in a panel.
    height: usize,
    groups: Vec<Group>,
    /// For each panel and segment, the sum of each column's codes.
    sums: Vec<[i32; LANES]>,
}

impl Packed {
    /// Packs a matrix that is not empty.
    pub fn new(codes: &View<&[i8]>, segments: impl Iterator<Item = Range<usize>>) -> Self {
        let segments = Segment::list(segments);
        let height = segments.last().map_or(0, |last| last.groups.end);
        let panels = codes.layout.inner().len.div_ceil(LANES);
        let mut groups = vec![Group::zeroed(); panels * height];
        let mut sums = vec![[0; LANES]; panels * segments.len()];

        let isa = Isa::current();
        let per_task =
            pool::Pieces::new(groups.len() * DEPTH, height * DEPTH).get(0).len() / DEPTH / height;
        let tasks =
            groups.chunks_mut(per_task * height).zip(sums.chunks_mut(per_task * segments.len()));
        let count = tasks.len();
        let tasks = Mutex::new(tasks.enumerate());
        pool::for_each(count, |_| {
            let Some((task, (groups, sums))) = tasks.lock().ok().and_then(|mut tasks| tasks.next())
            else {
                return;
            };
            let panels = groups.chunks_mut(height).zip(sums.chunks_mut(segments.len()));
            dispatch!(isa, |s| for (index, (groups, sums)) in panels.enumerate() {
                for (segment, sums) in segments.iter().zip(sums) {
                    let groups = &mut groups[segment.groups.clone()];
                    fill(s, codes, segment.rows.clone(), (task * per_task + index) * LANES, groups);
                    let mut total = s.splat_i(0);
                    for &group in groups.iter() {
                        total = s.dot(total, s.ones(), cast(group));
                    }
                    *sums = cast(total);
                }
            });
        });
        Self { segments, height, groups, sums }
    }

    #[inline(always)]
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    #[inline(always)]
    pub fn panel(&self, panel: usize) -> &[Group] {
        &self.groups[panel * self.height..][..self.height]
    }

    #[inline(always)]
    pub fn sums(&self, panel: usize, segment: usize) -> [i32; LANES] {
        self.sums[panel * self.segments.len() + segment]
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.groups[..])
            + size_of_val(&self.sums[..])
            + size_of_val(&self.segments[..])
    }

    /// The number of a row, counting the padding at the end of each segment.
    #[inline(always)]
    pub fn padded_row(&self, row: usize) -> usize {
        let segment = &self.segments[self.segments.partition_point(|it| it.rows.end <= row)];
        segment.groups.start * DEPTH + row - segment.rows.start
    }

    /// Fills `dest` from one row, starting at `column`.
    pub fn copy_row(&self, row: usize, column: usize, mut dest: Dest<'_, i8>) {
        if !column.is_multiple_of(LANES) {
            return dest.fill_with(|index| self.get(row, column + index));
        }
        let row = self.padded_row(row);
        dispatch!(Isa::current(), |s| vectors!(dest.len(), |lanes| {
            let group = self.panel((column + lanes().start) / LANES)[row / DEPTH];
            s.store_bytes(dest.part(lanes()), row_of(s, group, row % DEPTH));
        }));
    }

    /// Where a panel starts, or would if there were that many.
    #[inline(always)]
    pub fn address(&self, panel: usize) -> *const Group {
        self.groups.as_ptr().wrapping_add(panel * self.height)
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> i8 {
        let row = self.padded_row(row);
        self.groups[column / LANES * self.height + row / DEPTH].0[column % LANES][row % DEPTH]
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
