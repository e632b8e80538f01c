//! Covers a block of a product with the largest tiles that the registers hold.

use std::ops::Range;

use crate::simd::Simd;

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
        let width = match panels.end - panel {
            // A last strip of one panel would wait on its loads.
            left if left == wide + 1 && wide > 2 => wide - 1,
            left => wide.min(left),
        };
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
            shapes!(1: 1 2 3 4; 2: 1 2 3 4; 3: 1 2 3 4; 4: 1 2 3 4; 5: 1 2 3 4; 6: 1 2 3 4;);
            row += height;
        }
        panel += width;
    }
}

const fn fits<S: Simd>(height: usize, width: usize) -> bool {
    height == 1 || (height <= S::TILE.0 && width <= S::TILE.1)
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
