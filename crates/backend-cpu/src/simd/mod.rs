//! Vectors of 16 lanes, whatever the registers hold. An instruction set is one file here.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod math;
#[cfg(target_arch = "aarch64")]
pub mod neon;
mod portable;
mod several;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, cast};

pub use portable::Portable;
pub use several::{Function, Several};
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

use crate::output::Dest;

pub const LANES: usize = 16;

/// Runs `$body` for each vector's range of `0..$len`. The body is written out twice, so that only
/// the copy for the tail has to deal with a short range.
macro_rules! vectors {
    ($len:expr, |$lanes:ident| $body:expr) => {{
        let len: usize = $len;
        let mut at = 0;
        while len - at >= $crate::simd::LANES {
            let $lanes = || at..at + $crate::simd::LANES;
            $body;
            at += $crate::simd::LANES;
        }
        if at < len {
            let $lanes = || at..len;
            $body;
        }
    }};
}
pub(crate) use vectors;

/// A level of the data cache.
#[derive(Clone, Copy)]
pub enum Cache {
    First,
    Second,
    /// The first level, and no other core's, so that a store need not wait.
    Owned,
}

/// An instruction set. A value of the type is the proof that the CPU has it.
pub trait Simd: Copy {
    /// 16 f32.
    type F: Pod;
    /// 16 i32.
    type I: Pod;
    /// The rows and the 16-column panels of the matmul tile that fills the registers.
    const TILE: (usize, usize);
    /// Whether [`raw_dot`](Self::raw_dot) has an excess. All that do on one CPU have the same.
    const HAS_EXCESS: bool = false;

    fn new() -> Option<Self>;
    /// Calls `work` in a function that is compiled for this instruction set.
    fn enable<T>(self, work: impl FnOnce() -> T) -> T;

    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`, fused where the hardware can.
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// The larger, or `b` if either is NaN.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// The smaller, or `b` if either is NaN.
    fn min(self, a: Self::F, b: Self::F) -> Self::F;
    /// `value` where `a <= b`, and 0 elsewhere, NaN included.
    fn keep_if_le(self, a: Self::F, b: Self::F, value: Self::F) -> Self::F;
    /// One bit for each lane where `a > b`.
    fn greater_bits(self, a: Self::F, b: Self::F) -> u32;
    /// The lanes of `a` and `b` in turn: `a0 b0 a1 b1 ...`.
    fn interleave(self, a: Self::F, b: Self::F) -> [Self::F; 2];
    /// The nearest integer, ties to even, of values below 2^22 in size.
    fn round(self, a: Self::F) -> Self::I;
    fn to_float(self, a: Self::I) -> Self::F;

    fn add_i(self, a: Self::I, b: Self::I) -> Self::I;
    fn sub_i(self, a: Self::I, b: Self::I) -> Self::I;
    fn mul_i(self, a: Self::I, b: Self::I) -> Self::I;
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn max_i(self, a: Self::I, b: Self::I) -> Self::I;
    fn max_u(self, a: Self::I, b: Self::I) -> Self::I;
    fn shift_left(self, a: Self::I, bits: Self::I) -> Self::I;
    /// An arithmetic shift.
    fn shift_right(self, a: Self::I, bits: Self::I) -> Self::I;
    /// As [`dot`](Self::dot), perhaps with an excess that depends on `signed` alone.
    fn raw_dot(self, sum: Self::I, unsigned: Self::I, signed: Self::I) -> Self::I;
    fn widen(self, bytes: [i8; LANES]) -> Self::I;
    /// The low byte of each lane.
    fn narrow(self, a: Self::I) -> [i8; LANES];
    /// The lanes of four vectors as unsigned bytes, held to `0..=255`.
    fn saturate(self, vectors: [Self::I; 4]) -> [u8; 4 * LANES];

    /// Asks for the cache line at `address`, which need not be valid.
    #[inline(always)]
    fn prefetch(self, _cache: Cache, _address: *const u8) {
        // SAFETY: a prefetch never faults.
        #[cfg(target_arch = "x86_64")]
        #[allow(unsafe_code)]
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
            match _cache {
                Cache::First => _mm_prefetch::<_MM_HINT_T0>(_address.cast()),
                Cache::Second => _mm_prefetch::<_MM_HINT_T1>(_address.cast()),
                // The intrinsic needs a feature that is not stable. Older CPUs ignore the instruction.
                Cache::Owned => std::arch::asm!(
                    "prefetchw [{}]",
                    in(reg) _address,
                    options(readonly, nostack, preserves_flags)
                ),
            }
        }
    }

    /// `a`. Calls stay in their order, where the compiler would gain by changing it and we would not.
    #[inline(always)]
    fn in_order(self, a: Self::F) -> Self::F {
        a
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F {
        cast([value; LANES])
    }

    #[inline(always)]
    fn splat_i(self, value: i32) -> Self::I {
        cast([value; LANES])
    }

    /// `sum` plus, in each lane, the exact dot product of 4 unsigned bytes and 4 signed ones.
    #[inline(always)]
    fn dot(self, sum: Self::I, unsigned: Self::I, signed: Self::I) -> Self::I {
        let (zero, raw) = (self.splat_i(0), self.raw_dot(sum, unsigned, signed));
        if Self::HAS_EXCESS { self.sub_i(raw, self.raw_dot(zero, zero, signed)) } else { raw }
    }

    #[inline(always)]
    fn abs(self, a: Self::F) -> Self::F {
        cast(self.and(cast(a), self.splat_i(i32::MAX)))
    }

    /// The first 16 values, with zeros for any that are missing.
    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::F {
        match values.first_chunk::<LANES>() {
            Some(full) => cast(*full),
            None => self.load_short(values),
        }
    }

    #[inline(always)]
    fn load_bytes(self, bytes: &[i8]) -> Self::I {
        self.widen(match bytes.first_chunk() {
            Some(full) => *full,
            None => self.load_short_bytes(bytes),
        })
    }

    /// Stores as many lanes as `dest` has room for.
    #[inline(always)]
    fn store(self, mut dest: Dest<'_, f32>, a: Self::F) {
        if dest.len() >= LANES {
            dest.part(0..LANES).copy_from(&cast::<_, [f32; LANES]>(a));
        } else {
            self.store_short(dest, a);
        }
    }

    #[inline(always)]
    fn store_bytes(self, mut dest: Dest<'_, i8>, a: Self::I) {
        if dest.len() >= LANES {
            dest.part(0..LANES).copy_from(&self.narrow(a));
        } else {
            self.store_short_bytes(dest, self.narrow(a));
        }
    }

    #[inline(always)]
    fn load_short(self, values: &[f32]) -> Self::F {
        cast(padded(values))
    }

    #[inline(always)]
    fn load_short_bytes(self, bytes: &[i8]) -> [i8; LANES] {
        padded(bytes)
    }

    #[inline(always)]
    fn store_short(self, mut dest: Dest<'_, f32>, a: Self::F) {
        dest.copy_from(&cast::<_, [f32; LANES]>(a)[..dest.len()]);
    }

    #[inline(always)]
    fn store_short_bytes(self, mut dest: Dest<'_, i8>, bytes: [i8; LANES]) {
        dest.copy_from(&bytes[..dest.len()]);
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn has_bit_instructions() -> bool {
    is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

#[inline(always)]
fn padded<T: Copy + Default>(values: &[T]) -> [T; LANES] {
    let mut lanes = [T::default(); LANES];
    // A plain copy would be a call, around which the caller's vectors leave their registers.
    for (lane, slot) in lanes.iter_mut().enumerate() {
        *slot = values.get(lane).copied().unwrap_or_default();
    }
    lanes
}

/// A way to combine lanes. Each reduction goes in the same order on every instruction set.
#[derive(Clone, Copy)]
pub enum Reduce {
    Sum,
    Max,
    IntSum,
    IntMax,
    UnsignedMax,
}

impl Reduce {
    /// Combines lanes `i` and `i + 8` of `a` into the even lanes, and those of `b` into the odd.
    #[inline(always)]
    fn halve<S: Simd>(self, s: S, a: S::F, b: S::F) -> S::F {
        let [low, high] = s.interleave(a, b);
        match self {
            Self::Sum => s.add(low, high),
            Self::Max => s.max(low, high),
            Self::IntSum => cast(s.add_i(cast(low), cast(high))),
            Self::IntMax => cast(s.max_i(cast(low), cast(high))),
            Self::UnsignedMax => cast(s.max_u(cast(low), cast(high))),
        }
    }

    /// The result for each of 16 vectors.
    #[inline(always)]
    pub fn each<S: Simd, V: Pod, T: Pod>(self, s: S, vectors: &[V; LANES]) -> [T; LANES] {
        let mut rows: [S::F; LANES] = cast(*vectors);
        for half in [8, 4, 2, 1] {
            for row in 0..half {
                rows[row] = self.halve(s, rows[row], rows[row + half]);
            }
        }
        cast(rows[0])
    }
}
