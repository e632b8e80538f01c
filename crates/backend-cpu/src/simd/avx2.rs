//! AVX2, with or without AVX-VNNI: a vector is two registers.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{LANES, Simd};
use crate::output::Dest;

#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

type F = [__m256; 2];
type I = [__m256i; 2];

/// Methods that apply one expression to each half of their arguments.
macro_rules! halves {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has these instructions, and none reads memory.
            unsafe { [{ $(let $arg = $arg[0];)* $body }, { $(let $arg = $arg[1];)* $body }] }
        }
    )*};
}

/// A mask of the first `count` lanes.
#[inline(always)]
fn first_lanes(count: usize) -> I {
    cast(std::array::from_fn::<_, LANES, _>(|lane| {
        -i32::from((lane as i32) < count.min(LANES) as i32)
    }))
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type F = F;
    type I = I;
    // Of 16 registers, the sums take 12 with VNNI. Without it, the weights need 4 of those.
    const TILE: (usize, usize) = (if VNNI { 6 } else { 4 }, 1);
    const HAS_EXCESS: bool = !VNNI;

    #[inline]
    fn new() -> Option<Self> {
        let supported = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && super::has_bit_instructions()
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        supported.then_some(Self(()))
    }

    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt,avxvnni")]
        fn with_vnni<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt")]
        fn without_vnni<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `new` saw each of these features.
        unsafe { if VNNI { with_vnni(work) } else { without_vnni(work) } }
    }

    halves! {
        fn add(a: F, b: F) -> F = _mm256_add_ps(a, b);
        fn sub(a: F, b: F) -> F = _mm256_sub_ps(a, b);
        fn mul(a: F, b: F) -> F = _mm256_mul_ps(a, b);
        fn div(a: F, b: F) -> F = _mm256_div_ps(a, b);
        fn mul_add(a: F, b: F, c: F) -> F = _mm256_fmadd_ps(a, b, c);
        fn max(a: F, b: F) -> F = _mm256_max_ps(a, b);
        fn min(a: F, b: F) -> F = _mm256_min_ps(a, b);
        fn keep_if_le(a: F, b: F, value: F) -> F =
            _mm256_and_ps(_mm256_cmp_ps::<_CMP_LE_OQ>(a, b), value);
        fn round(a: F) -> I = _mm256_cvtps_epi32(a);
        fn to_float(a: I) -> F = _mm256_cvtepi32_ps(a);
        fn add_i(a: I, b: I) -> I = _mm256_add_epi32(a, b);
        fn sub_i(a: I, b: I) -> I = _mm256_sub_epi32(a, b);
        fn mul_i(a: I, b: I) -> I = _mm256_mullo_epi32(a, b);
        fn and(a: I, b: I) -> I = _mm256_and_si256(a, b);
        fn max_i(a: I, b: I) -> I = _mm256_max_epi32(a, b);
        fn max_u(a: I, b: I) -> I = _mm256_max_epu32(a, b);
        fn shift_left(a: I, bits: I) -> I = _mm256_sllv_epi32(a, bits);
        fn shift_right(a: I, bits: I) -> I = _mm256_srav_epi32(a, bits);
        fn raw_dot(sum: I, unsigned: I, signed: I) -> I = if VNNI {
            _mm256_dpbusd_avx_epi32(sum, unsigned, signed)
        } else {
            // Unsigned bytes would saturate `vpmaddubsw`. So the weights lose their sign, and the
            // bytes, less 128, are complemented where it was negative: a pair's sum then fits.
            let negative = _mm256_cmpgt_epi8(_mm256_setzero_si256(), signed);
            let flips = _mm256_xor_si256(negative, _mm256_set1_epi8(i8::MIN));
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(signed), _mm256_xor_si256(unsigned, flips));
            _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        };
    }

    #[inline(always)]
    fn greater_bits(self, a: F, b: F) -> u32 {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let low = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(a[0], b[0]));
            let high = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(a[1], b[1]));
            (low | high << 8).cast_unsigned()
        }
    }

    #[inline(always)]
    fn interleave(self, a: F, b: F) -> [F; 2] {
        let mut result = [a, b];
        for half in 0..2 {
            // SAFETY: `self` proves that the CPU has AVX2.
            result[half] = unsafe {
                let low = _mm256_unpacklo_ps(a[half], b[half]);
                let high = _mm256_unpackhi_ps(a[half], b[half]);
                [
                    _mm256_permute2f128_ps::<0x20>(low, high),
                    _mm256_permute2f128_ps::<0x31>(low, high),
                ]
            };
        }
        result
    }

    #[inline(always)]
    fn widen(self, bytes: [i8; LANES]) -> I {
        let [low, high]: [i64; 2] = cast(bytes);
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            [
                _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(low)),
                _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(high)),
            ]
        }
    }

    #[inline(always)]
    fn load_short(self, values: &[f32]) -> F {
        let ([low, high], start) = (first_lanes(values.len()), values.as_ptr());
        // SAFETY: the masks stop at the slice's end.
        unsafe { [_mm256_maskload_ps(start, low), _mm256_maskload_ps(start.wrapping_add(8), high)] }
    }

    #[inline(always)]
    fn store_short(self, mut dest: Dest<'_, f32>, a: F) {
        let ([low, high], start) = (first_lanes(dest.len()), dest.as_mut_ptr());
        // SAFETY: the masks stop at the destination's end.
        unsafe {
            _mm256_maskstore_ps(start, low, a[0]);
            _mm256_maskstore_ps(start.wrapping_add(8), high, a[1]);
        }
    }

    #[inline(always)]
    fn saturate(self, a: [I; 4]) -> [u8; 4 * LANES] {
        let mut halves = self.splat_i(0);
        for (half, [a, b]) in halves.iter_mut().zip([[a[0], a[1]], [a[2], a[3]]]) {
            // SAFETY: `self` proves that the CPU has AVX2.
            *half = unsafe {
                let bytes = _mm256_packus_epi16(
                    _mm256_packs_epi32(a[0], a[1]),
                    _mm256_packs_epi32(b[0], b[1]),
                );
                _mm256_permutevar8x32_epi32(bytes, cast([0, 4, 1, 5, 2, 6, 3, 7]))
            };
        }
        cast(halves)
    }

    #[inline(always)]
    fn narrow(self, a: I) -> [i8; LANES] {
        let [low, high] = self.and(a, self.splat_i(0xff));
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            // Packing works within 128-bit halves, which the permutation undoes.
            let words = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(low, high));
            cast(_mm_packus_epi16(
                _mm256_castsi256_si128(words),
                _mm256_extracti128_si256::<1>(words),
            ))
        }
    }
}
