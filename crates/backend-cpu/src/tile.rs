//! Walks a tensor in short pieces of one row, which stay in the first-level cache.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;

use qtensor_core::{Axis, Layout};

use crate::output::Dest;

/// The most elements in a tile that may need scratch.
pub const TILE: usize = 1024;

/// Neighbouring positions along the last axis.
#[derive(Clone, Copy)]
pub struct Tile {
    /// The row-major index among the other axes.
    pub row: usize,
    pub column: usize,
    pub len: usize,
}

impl Tile {
    /// The tiles that cover a range of row-major positions, each with its place in that range.
    #[inline(always)]
    pub fn cover(
        range: Range<usize>,
        row_len: usize,
    ) -> impl Iterator<Item = (Range<usize>, Self)> {
        Self::cover_by(range, row_len, TILE)
    }

    /// As [`cover`](Self::cover), with tiles of up to `most` elements, for work that needs no scratch.
    #[inline(always)]
    pub fn cover_by(
        range: Range<usize>,
        row_len: usize,
        most: usize,
    ) -> impl Iterator<Item = (Range<usize>, Self)> {
        let (mut row, mut column) = (range.start / row_len.max(1), range.start % row_len.max(1));
        let mut done = 0;
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let len = (range.len() - done).min(row_len - column).min(most);
                let item = (done..done + len, Self { row, column, len });
                done += len;
                (row, column) =
                    if column + len == row_len { (row + 1, 0) } else { (row, column + len) };
                (len > 0).then_some(item)
            },
        )
    }

    #[inline(always)]
    pub fn slots(self, layout: &Layout) -> Slots {
        let axis = layout.inner();
        let row = layout.leading_slot(layout.rank().saturating_sub(1), self.row);
        let into_block = if axis.block == 1 { 0 } else { self.column % axis.block };
        Slots {
            first: row.wrapping_add_signed(axis.step(self.column)),
            into_block,
            axis,
            len: self.len,
        }
    }
}

/// Where a tile lives in one buffer.
#[derive(Clone, Copy)]
pub struct Slots {
    pub first: usize,
    into_block: usize,
    pub axis: Axis,
    len: usize,
}

impl Slots {
    /// The slot of the tile's element number `index`.
    #[inline(always)]
    pub fn at(self, index: usize) -> usize {
        self.first.wrapping_add_signed(self.axis.step(self.into_block + index))
    }

    /// The pieces of the tile that share a slot, each with that slot.
    #[inline(always)]
    pub fn runs(self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let run = self.axis.run();
        let (mut start, mut end, mut slot) = (0, run - self.into_block, self.first);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let item = (start < self.len).then_some((start..end.min(self.len), slot));
                (start, end, slot) = (end, end + run, slot.wrapping_add_signed(self.axis.stride));
                item
            },
        )
    }

    #[inline(always)]
    pub fn copy<T: Copy>(self, buffer: &[T], mut dest: Dest<'_, T>) {
        assert_eq!(dest.len(), self.len);
        if self.axis.is_dense() {
            dest.copy_from(&buffer[self.first..][..self.len]);
        } else if self.axis.run() == 1 {
            dest.fill_with(|i| {
                buffer[self.first.wrapping_add_signed(i as isize * self.axis.stride)]
            });
        } else {
            for (range, slot) in self.runs() {
                let value = buffer[slot];
                dest.part(range).fill_with(|_| value);
            }
        }
    }

    /// The tile's elements, copied to `scratch` unless they are neighbours already.
    #[inline(always)]
    pub fn read<'a, T: Copy>(self, buffer: &'a [T], scratch: &'a mut Scratch<T>) -> &'a [T] {
        if self.axis.is_dense() {
            return &buffer[self.first..][..self.len];
        }
        // SAFETY: `copy` writes all of its destination.
        unsafe {
            scratch.filled(
                self.len,
                #[inline(always)]
                |dest| self.copy(buffer, dest),
            )
        }
    }
}

/// Room for one tile. Zeroing it would take as long as a small tensor's whole operation.
#[repr(align(64))]
pub struct Scratch<T>([MaybeUninit<T>; TILE]);

impl<T: Copy> Scratch<T> {
    #[inline(always)]
    pub fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; TILE])
    }

    /// # Safety
    /// `fill` must write all of its destination.
    #[inline(always)]
    pub unsafe fn filled(&mut self, len: usize, fill: impl FnOnce(Dest<'_, T>)) -> &[T] {
        fill(Dest::uninit(&mut self.0[..len]));
        // SAFETY: the caller promises that these slots are written.
        unsafe { self.0[..len].assume_init_ref() }
    }
}
