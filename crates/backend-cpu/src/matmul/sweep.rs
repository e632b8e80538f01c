//! Covers a block of a product with the largest tiles that the registers hold.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::output::Output;
use crate::simd::{LANES, Simd};

/// The most panels in a tile on any instruction set.
pub const STRIP: usize = 4;

pub trait TileKernel {
    /// Computes `R` rows from `row` on, in `P` panels from `panel` on.
    fn tile<S: Simd, const R: usize, const P: usize>(&self, s: S, row: usize, panel: usize);
}

/// Runs each panel's tiles one after another, so that the panel stays in the nearest cache.
#[inline(always)]
pub fn sweep<S: Simd>(s: S, kernel: &impl TileKernel, rows: usize, panels: Range<usize>) {
    let (tall, wide) = S::TILE;
    // One row has few sums, and needs several panels to keep the multipliers busy.
    let wide = if rows == 1 { STRIP } else { wide };
    let tiles = rows.div_ceil(tall);
    // Tiles of nearly equal height: a last one of a row or two would wait on its loads.
    let (short, taller) = (rows / tiles, rows % tiles);
    let mut panel = panels.start;
    while panel < panels.end {
        let width = 1 << wide.min(panels.end - panel).ilog2();
        let mut row = 0;
        for tile in 0..tiles {
            let height = short + usize::from(tile < taller);
            macro_rules! shapes {
                ($($height:literal: $($width:literal)*;)*) => {
                    match (height, width) {
                        $($(($height, $width) if const { fits::<S>($height, $width) } => s.enable(
                            #[inline(always)]
                            move || kernel.tile::<S, $height, $width>(s, row, panel),
                        ),)*)*
                        _ => unreachable!("no tile has {height} rows and {width} panels"),
                    }
                };
            }
            shapes!(1: 1 2 4; 2: 1 2 4; 3: 1 2 4; 4: 1 2 4; 5: 1 2 4; 6: 1 2 4;);
            row += height;
        }
        panel += width;
    }
}

const fn fits<S: Simd>(height: usize, width: usize) -> bool {
    height == 1 || (height <= S::TILE.0 && width <= S::TILE.1)
}

/// The block of the result that one task owns.
pub struct Block<'a> {
    output: Output<'a, f32>,
    /// The slot of the block's first row, at column 0.
    start: usize,
    columns: usize,
    /// The distance between the starts of two rows.
    pitch: usize,
    bias: Option<&'a [f32]>,
}

impl<'a> Block<'a> {
    /// # Safety
    /// No other thread may use the rows and panels that this block is given.
    pub unsafe fn new(
        output: Output<'a, f32>,
        start: usize,
        columns: usize,
        pitch: usize,
        bias: Option<&'a [f32]>,
    ) -> Self {
        Self { output, start, columns, pitch, bias }
    }

    #[inline(always)]
    pub fn lanes(&self, panel: usize) -> Range<usize> {
        panel * LANES..self.columns.min((panel + 1) * LANES)
    }

    #[inline(always)]
    pub fn bias<S: Simd>(&self, s: S, panel: usize) -> S::F {
        match self.bias {
            Some(bias) => s.load(&bias[self.lanes(panel)]),
            None => s.splat(0.0),
        }
    }

    #[inline(always)]
    pub fn store<S: Simd>(&self, s: S, row: usize, panel: usize, values: S::F) {
        let lanes = self.lanes(panel);
        // SAFETY: `new`'s caller gave these slots to this block alone.
        s.store(
            unsafe { self.output.dest(self.start + row * self.pitch + lanes.start, lanes.len()) },
            values,
        );
    }

    /// # Safety
    /// The same vector must have been stored before.
    #[inline(always)]
    pub unsafe fn load<S: Simd>(&self, s: S, row: usize, panel: usize) -> S::F {
        let lanes = self.lanes(panel);
        // SAFETY: the slots are this block's, and the caller says that they are written.
        s.load(unsafe {
            self.output.written(self.start + row * self.pitch + lanes.start, lanes.len())
        })
    }
}

/// Repeats `$body` for each `$index` below the constant `$count`, at most 6. A loop might stay
/// rolled, and arrays that it indexes would then leave the registers.
macro_rules! unrolled {
    ($index:ident < $count:ident, $body:expr) => {
        unrolled!($index < $count, $body, 0 1 2 3 4 5)
    };
    ($index:ident < $count:ident, $body:expr, $($value:literal)*) => {{
        $(if const { $value < $count } {
            let $index = const { $value % $count };
            $body;
        })*
    }};
}
pub(super) use unrolled;
