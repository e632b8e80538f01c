//! Where the tiles of a product put their results.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::finisher::Finisher;
use super::sweep::unrolled;
use crate::output::{Dest, Output};
use crate::simd::{Cache, LANES, Simd};

/// The block of the result that one task owns.
pub struct Block<'a> {
    output: Output<'a, f32>,
    /// The slot of the block's first row, at column 0.
    start: usize,
    columns: usize,
    /// The distance between the starts of two rows.
    pitch: usize,
    pub bias: Option<&'a [f32]>,
    pub finisher: Option<&'a Finisher<'a>>,
}

impl<'a> Block<'a> {
    /// # Safety
    /// No other thread may use the rows and panels that this block is given.
    pub unsafe fn new(output: Output<'a, f32>, start: usize, columns: usize, pitch: usize) -> Self {
        Self { output, start, columns, pitch, bias: None, finisher: None }
    }

    /// The same rows and panels of some of the columns, which are counted from 0 again.
    pub fn part(&self, columns: Range<usize>) -> Self {
        assert!(columns.end <= self.columns);
        let bias = self.bias.map(|bias| &bias[columns.clone()]);
        Self { start: self.start + columns.start, columns: columns.len(), bias, ..*self }
    }

    /// The columns of `P` panels from `panel` on.
    #[inline(always)]
    pub fn span<const P: usize>(&self, panel: usize) -> Range<usize> {
        panel * LANES..self.columns.min((panel + P) * LANES)
    }

    /// The slot at which a panel starts in a row.
    #[inline(always)]
    pub fn slot(&self, row: usize, panel: usize) -> usize {
        self.start + row * self.pitch + panel * LANES
    }

    /// Applies the ops that follow the product, if any, to these rows of `P` panels.
    ///
    /// # Safety
    /// They must have been stored.
    #[inline(always)]
    pub unsafe fn finish<S: Simd, const P: usize>(&self, s: S, rows: Range<usize>, panel: usize) {
        if let Some(finisher) = self.finisher {
            // Tiles of every height share this one copy.
            s.enable(
                #[inline(always)]
                // SAFETY: the caller says that the rows are stored.
                move || unsafe { finisher.tile::<S, P>(s, self, rows, panel) },
            );
        }
    }

    #[inline(always)]
    pub fn bias<S: Simd, const P: usize>(&self, s: S, panel: usize) -> [S::F; P] {
        match self.bias {
            Some(bias) => load_panels(s, &bias[self.span::<P>(panel)]),
            None => [s.splat(0.0); P],
        }
    }

    /// The slots of some rows, in `P` panels from `panel` on.
    #[inline(always)]
    pub fn tile<const P: usize>(
        &self,
        row: usize,
        height: usize,
        panel: usize,
    ) -> TileSlots<'_, P> {
        let (span, pitch) = (self.span::<P>(panel), self.pitch);
        assert!(span.len() > (P - 1) * LANES && height > 0);
        let first = self.slot(row, panel);
        let first = self.output.address(first..first + (height - 1) * pitch + span.len());
        TileSlots { first, height, pitch, last: span.len() - (P - 1) * LANES, block: PhantomData }
    }
}

/// The slots of one tile, whose bounds have been checked.
pub struct TileSlots<'a, const P: usize> {
    first: *mut f32,
    height: usize,
    pub pitch: usize,
    /// The width of the last panel.
    last: usize,
    block: PhantomData<&'a Block<'a>>,
}

impl<const P: usize> TileSlots<'_, P> {
    /// The start and the length of one vector.
    #[inline(always)]
    fn vector(&self, row: usize, panel: usize) -> (*mut f32, usize) {
        assert!(row < self.height && panel < P);
        let len = if panel + 1 < P { LANES } else { self.last };
        (self.first.wrapping_add(row * self.pitch + panel * LANES), len)
    }

    /// Fetches the slots, so that storing to them later does not wait.
    #[inline(always)]
    pub fn prefetch<S: Simd>(&self, s: S) {
        for row in 0..self.height {
            unrolled!(p < P, s.prefetch(Cache::Owned, self.vector(row, p).0.cast()));
        }
    }

    #[inline(always)]
    pub fn store<S: Simd>(&self, s: S, row: usize, values: [S::F; P]) {
        unrolled!(p < P, {
            let (start, len) = self.vector(row, p);
            // SAFETY: the slots are in bounds, and `Block::new`'s caller gave them to this thread.
            let slots = unsafe { std::slice::from_raw_parts_mut(start.cast(), len) };
            s.store(Dest::uninit(slots), values[p]);
        });
    }

    /// # Safety
    /// The same row must have been stored before.
    #[inline(always)]
    pub unsafe fn load<S: Simd>(&self, s: S, row: usize) -> [S::F; P] {
        let mut values = [s.splat(0.0); P];
        unrolled!(p < P, {
            let (start, len) = self.vector(row, p);
            // SAFETY: as for `store`, and the caller says that the slots are written.
            values[p] = s.load(unsafe { std::slice::from_raw_parts(start, len) });
        });
        values
    }
}

/// A value for each column of `P` panels, of which only the last may be short.
#[inline(always)]
pub fn load_panels<S: Simd, const P: usize>(s: S, values: &[f32]) -> [S::F; P] {
    assert!(values.len() > (P - 1) * LANES);
    let mut vectors = [s.splat(0.0); P];
    unrolled!(p < P, vectors[p] = s.load(&values[p * LANES..]));
    vectors
}
