//! Copies that move elements without changing them.
#![allow(unsafe_code)]

use std::ops::Range;

use qtensor_core::{Axis, Layout, Part, View, collapse};

use crate::output::{Dest, Output, build_in_pieces};
use crate::pool;
use crate::tile::{Slots, Tile};
use crate::transpose::{self, SIDE};

/// What a copy can move.
pub trait Element: bytemuck::Pod + Send + Sync {}
impl<T: bytemuck::Pod + Send + Sync> Element for T {}

/// The elements of `view`, in row-major order.
pub fn copy<T: Element>(view: &View<&[T]>) -> Vec<T> {
    let target = Layout::contiguous(&view.layout.shape());
    // SAFETY: a contiguous target reaches each slot exactly once.
    unsafe { Output::build(target.len(), |output| write(view.clone(), target, output)) }
}

/// A buffer of `len` zeros, with each part written over it.
///
/// # Panics
/// If a part's target is not a box of a contiguous layout.
pub fn assemble<T: Element>(len: usize, parts: &[Part<&[T]>]) -> Vec<T> {
    let mut buffer = vec![T::zeroed(); len];
    for Part { source, target } in parts {
        let mut extent = 1;
        for axis in target.axes.iter().rev().filter(|axis| axis.len > 1 && !target.is_empty()) {
            assert!(axis.block == 1 && axis.stride >= extent, "a part overlaps itself");
            extent += axis.step(axis.len - 1);
        }
        // SAFETY: each stride steps over all the inner axes, so no slot is reached twice.
        unsafe { write(source.clone(), target.clone(), Output::new(&mut buffer)) };
    }
    buffer
}

/// Writes every position of `target`.
///
/// # Safety
/// No two positions of `target` may share a slot.
unsafe fn write<T: Element>(mut source: View<&[T]>, mut target: Layout, output: Output<'_, T>) {
    collapse(&mut [&mut source.layout, &mut target]);
    if !target.inner().is_dense() {
        source.layout.axes.push(Axis::shared(1));
        target.axes.push(Axis::shared(1));
    }
    let row_len = target.inner().len;
    // SAFETY: each position is visited once, and the caller promises it a slot of its own.
    let dest = |start, len| unsafe { output.dest(start, len) };
    if let Some(axis) = transpose::dense_axis(&source.layout) {
        let rows = target.rank() - 2;
        let (from, to) = (source.layout.swapped(axis, rows), target.swapped(axis, rows));
        let height = to.axes[rows].len;
        let pieces = pool::Pieces::new(to.len(), STRIP * row_len);
        return pool::for_each(pieces.count(), |index| {
            let piece = pieces.get(index);
            let (mut row, end) = (piece.start / row_len, piece.end / row_len);
            while row < end {
                let (batch, top) = (row / height, row % height);
                let count = STRIP.min(height - top).min(end - row);
                let source = View { buffer: source.buffer, layout: from.matrix(batch) };
                write_strip(&source, &to.matrix(batch), top..top + count, dest);
                row += count;
            }
        });
    }
    let pieces = pool::Pieces::new(target.len(), 1);
    pool::for_each(pieces.count(), |index| {
        for (_, tile) in Tile::cover(pieces.get(index), row_len) {
            tile.slots(&source.layout)
                .copy(source.buffer, dest(tile.slots(&target).first, tile.len));
        }
    });
}

/// The rows that a transposing copy writes together, so that it uses whole source cache lines.
const STRIP: usize = 64;

fn write_strip<'a, T: Element>(
    source: &View<&[T]>,
    target: &Layout,
    rows: Range<usize>,
    dest: impl Fn(usize, usize) -> Dest<'a, T>,
) {
    let Axis { len: width, stride, .. } = source.layout.inner();
    let pitch = target.axes[0].stride as usize;
    let from = |row: usize, column: usize| {
        (source.layout.offset + row).wrapping_add_signed(column as isize * stride)
    };
    let (bottom, right) = (rows.end - rows.len() % SIDE, width - width % SIDE);
    for band in (0..right).step_by(STRIP) {
        for top in (rows.start..bottom).step_by(SIDE) {
            for left in (band..right.min(band + STRIP)).step_by(SIDE) {
                let mut square = [[T::zeroed(); SIDE]; SIDE];
                for (column, line) in square.iter_mut().enumerate() {
                    line.copy_from_slice(&source.buffer[from(top, left + column)..][..SIDE]);
                }
                for (row, line) in transpose::square(square).iter().enumerate() {
                    dest(target.offset + (top + row) * pitch + left, SIDE).copy_from(line);
                }
            }
        }
    }
    for row in rows {
        let left = if row < bottom { right } else { 0 };
        dest(target.offset + row * pitch + left, width - left)
            .fill_with(|column| source.buffer[from(row, left + column)]);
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
pub fn gather<T: Element>(source: View<&[T]>, axis: usize, indices: &View<&[i64]>) -> Vec<T> {
    gather_from(source, axis, indices)
}

pub fn gather_from<T: Element>(
    source: View<impl Slotted<T>>,
    axis: usize,
    indices: &View<&[i64]>,
) -> Vec<T> {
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
pub fn read_all<T: Element>(source: View<impl Slotted<T>>) -> Vec<T> {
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
