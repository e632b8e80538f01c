//! Transposes small squares in registers.

use bytemuck::cast;
use qtensor_core::Layout;

use crate::simd::{LANES, Simd};

/// For a layout that is read across its rows, the axis along which its slots are neighbours.
pub fn dense_axis(layout: &Layout) -> Option<usize> {
    const LEAST: usize = 8;
    let inner = layout.inner();
    if inner.len < LEAST || inner.block != 1 || inner.stride.unsigned_abs() < LEAST {
        return None;
    }
    layout.axes.iter().position(|axis| axis.len >= LEAST && axis.is_dense())
}

/// What a copy can move: `i8` or `f32`.
pub trait Element: bytemuck::Pod + Send + Sync + Words {}
impl Element for i8 {}
impl Element for f32 {}

pub trait Words: Sized {
    /// A vector whose lane `i` holds element `i` of as many lines as fit in a word.
    fn words<'a, S: Simd>(s: S, line: impl Fn(usize) -> &'a [Self]) -> S::F
    where
        Self: 'a;
}

impl Words for f32 {
    #[inline(always)]
    fn words<'a, S: Simd>(s: S, line: impl Fn(usize) -> &'a [f32]) -> S::F {
        s.load(line(0))
    }
}

impl Words for i8 {
    #[inline(always)]
    fn words<'a, S: Simd>(s: S, line: impl Fn(usize) -> &'a [i8]) -> S::F {
        let mut words = s.splat_i(0);
        for byte in 0..4 {
            let bytes = s.and(s.load_bytes(line(byte)), s.splat_i(0xff));
            words = s.add_i(words, s.shift_left(bytes, s.splat_i(8 * byte as i32)));
        }
        cast(words)
    }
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
