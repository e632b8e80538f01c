//! Copies that move elements without changing them.
#![allow(unsafe_code)]

use std::ops::Range;

use qtensor_core::{Axis, Layout, Part, View, collapse};

use crate::isa::dispatch;
use crate::output::{Dest, Output, build_in_pieces};
use crate::simd::{LANES, Simd};
use crate::tile::{Slots, Tile};
use crate::transpose::{self, Element};
use crate::{Isa, Values, pool};

/// The elements of `view`, in row-major order.
pub fn copy<T: Element>(view: &View<&[T]>) -> Values<T> {
    let target = Layout::contiguous(&view.layout.shape());
    // SAFETY: a contiguous target reaches each slot exactly once.
    unsafe { Output::build(target.len(), |output| write(view.clone(), target, output)) }
}

/// The elements of a view in row-major order, in place if they lie that way.
pub enum RowMajor<'a, T: 'static> {
    /// They were in that order.
    InPlace(&'a [T]),
    /// They were not.
    Copied(Values<T>),
}

impl<T> std::ops::Deref for RowMajor<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::InPlace(values) => values,
            Self::Copied(values) => values,
        }
    }
}

/// As [`copy`], but it borrows the elements if it can.
pub fn row_major<'a, T: Element>(view: &View<&'a [T]>) -> RowMajor<'a, T> {
    match view.layout.is_dense() {
        true => RowMajor::InPlace(&view.buffer[view.layout.offset..][..view.layout.len()]),
        false => RowMajor::Copied(copy(view)),
    }
}

/// A buffer of `len` zeros, with each part written over it.
///
/// # Panics
/// If a part's target is not a box of a contiguous layout.
pub fn assemble<T: Element>(len: usize, parts: &[Part<&[T]>]) -> Values<T> {
    let mut buffer = vec![T::zeroed(); len];
    parts.iter().for_each(|part| overwrite(&mut buffer, part));
    buffer.into()
}

/// Writes one part over `buffer`.
///
/// # Panics
/// If its target is not a box of a contiguous layout.
pub fn overwrite<T: Element>(buffer: &mut [T], Part { source, target }: &Part<&[T]>) {
    let mut extent = 1;
    for axis in target.axes.iter().rev().filter(|axis| axis.len > 1 && !target.is_empty()) {
        assert!(axis.block == 1 && axis.stride >= extent, "a part overlaps itself");
        extent += axis.step(axis.len - 1);
    }
    // SAFETY: each stride steps over all the inner axes, so no slot is reached twice.
    unsafe { write(source.clone(), target.clone(), Output::new(buffer)) };
}

/// Writes every position of `target`.
///
/// # Safety
/// No two positions of `target` may share a slot.
unsafe fn write<T: Element>(mut source: View<&[T]>, mut target: Layout, output: Output<'_, T>) {
    collapse(&mut [&mut source.layout, &mut target]);
    // Rows of a few elements cost more to find than to copy, so a longer axis goes last.
    let longest = (0..target.rank()).max_by_key(|&axis| target.axes[axis].len).unwrap_or(0);
    if target.inner().len < 8 {
        let last = target.rank() - 1;
        (source.layout, target) =
            (source.layout.swapped(longest, last), target.swapped(longest, last));
    }
    let row_len = target.inner().len;
    // SAFETY: each position is visited once, and the caller promises it a slot of its own.
    let dest = |start, len| unsafe { output.dest(start, len) };
    if let Some(axis) = transpose::dense_axis(&source.layout).filter(|_| target.inner().is_dense())
    {
        let rows = target.rank() - 2;
        let (from, to) = (source.layout.swapped(axis, rows), target.swapped(axis, rows));
        let (isa, height) = (Isa::current(), to.axes[rows].len);
        let pieces = pool::Pieces::new(to.len(), STRIP * row_len);
        return pool::for_each(pieces.count(), |index| {
            let piece = pieces.get(index);
            let (mut row, end) = (piece.start / row_len, piece.end / row_len);
            while row < end {
                let (batch, top) = (row / height, row % height);
                let count = STRIP.min(height - top).min(end - row);
                let source = View { buffer: source.buffer, layout: from.matrix(batch) };
                dispatch!(isa, |s| write_strip(
                    s,
                    &source,
                    &to.matrix(batch),
                    top..top + count,
                    dest
                ));
                row += count;
            }
        });
    }
    let pieces = pool::Pieces::new(target.len(), 1);
    pool::for_each(pieces.count(), |index| {
        for (_, tile) in Tile::cover(pieces.get(index), row_len) {
            let (from, to) = (tile.slots(&source.layout), tile.slots(&target));
            if to.axis.is_dense() {
                from.copy(source.buffer, dest(to.first, tile.len));
            } else if from.axis.is_dense() {
                let (output, stride) = (output, to.axis.stride as usize);
                for (index, &value) in source.buffer[from.first..][..tile.len].iter().enumerate() {
                    // SAFETY: as for `dest`, which this loop is too short to go through.
                    unsafe { output.dest(to.first + index * stride, 1) }.copy_from(&[value]);
                }
            } else {
                (0..tile.len).for_each(|index| {
                    dest(to.at(index), 1).copy_from(&[source.buffer[from.at(index)]])
                });
            }
        }
    });
}

/// The rows that a transposing copy writes together, so that it uses whole source cache lines.
const STRIP: usize = 64;

#[inline(always)]
fn write_strip<'a, S: Simd, T: Element>(
    s: S,
    source: &View<&[T]>,
    target: &Layout,
    rows: Range<usize>,
    dest: impl Fn(usize, usize) -> Dest<'a, T>,
) {
    let Axis { len: width, stride, .. } = source.layout.inner();
    let (pitch, per_word) = (target.axes[0].stride as usize, size_of::<f32>() / size_of::<T>());
    for left in (0..width).step_by(LANES * per_word) {
        for top in rows.clone().step_by(LANES) {
            macro_rules! square {
                ($height:expr, $width:expr) => {{
                    let mut words = [s.splat(0.0); LANES];
                    for (word, words) in words.iter_mut().enumerate() {
                        *words = T::words(
                            s,
                            #[inline(always)]
                            |line| {
                                let column = left + (word * per_word + line).min($width - 1);
                                let first = (source.layout.offset + top)
                                    .wrapping_add_signed(column as isize * stride);
                                &source.buffer[first..first + $height]
                            },
                        );
                    }
                    for (row, words) in transpose::vectors(s, words)[..$height].iter().enumerate() {
                        let line = bytemuck::cast_slice(std::slice::from_ref(words));
                        dest(target.offset + (top + row) * pitch + left, $width)
                            .copy_from(&line[..$width]);
                    }
                }};
            }
            match (LANES.min(rows.end - top), (LANES * per_word).min(width - left)) {
                (LANES, width) if width == LANES * per_word => square!(LANES, LANES * per_word),
                (height, width) => square!(height, width),
            }
        }
    }
}

/// Anything that gives the elements in some slots.
pub trait Slotted<T>: Sync {
    fn get(&self, slot: usize) -> T;
    /// Writes all of `dest`.
    fn copy(&self, slots: Slots, dest: Dest<'_, T>);
}

impl<T: Element> Slotted<T> for &[T] {
    fn get(&self, slot: usize) -> T {
        self[slot]
    }

    fn copy(&self, slots: Slots, dest: Dest<'_, T>) {
        slots.copy(self, dest);
    }
}

/// For each position of `indices`, the element of `source` there, but at that index along `axis`.
///
/// # Panics
/// If an index is out of bounds.
pub fn gather<T: Element>(source: View<&[T]>, axis: usize, indices: &View<&[i64]>) -> Values<T> {
    gather_from(source, axis, indices)
}

pub fn gather_from<T: Element>(
    source: View<impl Slotted<T>>,
    axis: usize,
    indices: &View<&[i64]>,
) -> Values<T> {
    let View { buffer, layout: mut rest } = source;
    let mut picks = indices.layout.clone();
    let along = rest.axes[axis];
    rest.axes[axis] = Axis::shared(picks.axes[axis].len);
    collapse(&mut [&mut rest, &mut picks]);
    let step = |slot: usize| along.step(along.checked(indices.buffer[slot], axis));
    // SAFETY: the tiles cover the piece, and both branches fill a tile.
    unsafe {
        build_in_pieces(rest.len(), 1, |piece, mut dest| {
            for (range, tile) in Tile::cover(piece, rest.inner().len) {
                let (mut slots, pick) = (tile.slots(&rest), tile.slots(&picks));
                if pick.axis.is_shared() {
                    slots.first = slots.first.wrapping_add_signed(step(pick.first));
                    buffer.copy(slots, dest.part(range));
                } else {
                    let element = |i| buffer.get(slots.at(i).wrapping_add_signed(step(pick.at(i))));
                    dest.part(range).fill_with(element);
                }
            }
        })
    }
}

/// The elements of `source`, in row-major order.
pub fn read_all<T: Element>(source: View<impl Slotted<T>>) -> Values<T> {
    let View { buffer, layout } = source;
    // SAFETY: the tiles cover the piece, and `copy` fills each.
    unsafe {
        build_in_pieces(layout.len(), 1, |piece, mut dest| {
            for (range, tile) in Tile::cover(piece, layout.inner().len) {
                buffer.copy(tile.slots(&layout), dest.part(range));
            }
        })
    }
}
