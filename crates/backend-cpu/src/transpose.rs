//! Transposes small squares in registers.

use qtensor_core::Layout;

use crate::simd::{LANES, Simd};

/// The side of the squares that a transposing copy moves.
pub const SIDE: usize = 8;

/// For a layout that is read across its rows, the axis along which its slots are neighbours.
pub fn dense_axis(layout: &Layout) -> Option<usize> {
    let inner = layout.inner();
    if inner.len < SIDE || inner.block != 1 || inner.stride.unsigned_abs() < SIDE {
        return None;
    }
    layout.axes.iter().position(|axis| axis.len >= SIDE && axis.is_dense())
}

#[inline(always)]
pub fn square<T: bytemuck::Pod>(rows: [[T; SIDE]; SIDE]) -> [[T; SIDE]; SIDE] {
    let Ok(words) = bytemuck::try_cast::<_, [u64; SIDE]>(rows) else {
        return std::array::from_fn(|row| std::array::from_fn(|column| rows[column][row]));
    };
    // Bytes: swap the off-diagonal blocks of size 1, 2 and 4, a whole row at a time.
    let mut words = words.map(u64::from_le);
    for (size, mask) in [(1, 0x00ff_00ff_00ff_00ff), (2, 0x0000_ffff_0000_ffff), (4, 0xffff_ffff)] {
        for row in 0..SIDE {
            if row & size == 0 {
                let moved = ((words[row] >> (8 * size)) ^ words[row + size]) & mask;
                words[row + size] ^= moved;
                words[row] ^= moved << (8 * size);
            }
        }
    }
    bytemuck::cast(words.map(u64::to_le))
}

/// Transposes 16 x 16 words by four perfect shuffles.
#[inline(always)]
pub fn vectors<S: Simd>(s: S, mut rows: [S::F; LANES]) -> [S::F; LANES] {
    for _ in 0..4 {
        let before = rows;
        for row in 0..LANES / 2 {
            [rows[2 * row], rows[2 * row + 1]] = s.interleave(before[row], before[row + LANES / 2]);
        }
    }
    rows
}
