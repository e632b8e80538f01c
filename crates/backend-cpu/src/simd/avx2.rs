//! AVX2, with or without AVX-VNNI: a vector is two registers.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{LANES, Simd};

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

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type F = F;
    type I = I;
    // Of 16 registers, the sums take 12 with VNNI. Without it, the widened inputs need 4 of those.
    const TILE: (usize, usize) = (if VNNI { 6 } else { 4 }, 1);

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
        fn dot(sum: I, unsigned: I, signed: I) -> I = if VNNI {
            _mm256_dpbusd_avx_epi32(sum, unsigned, signed)
        } else {
            // `vpmaddubsw` would saturate at 16 bits, so even and odd bytes are widened first.
            let even = _mm256_madd_epi16(
                _mm256_and_si256(unsigned, _mm256_set1_epi16(0xff)),
                _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(signed)),
            );
            let odd =
                _mm256_madd_epi16(_mm256_srli_epi16::<8>(unsigned), _mm256_srai_epi16::<8>(signed));
            _mm256_add_epi32(_mm256_add_epi32(sum, even), odd)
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
