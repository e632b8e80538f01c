//! AVX-512 with VNNI: a vector is one register.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;

use super::{LANES, Simd};
use crate::output::Dest;

#[derive(Clone, Copy)]
pub struct Avx512(());

macro_rules! intrinsics {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has these instructions, and none reads memory.
            unsafe { $body }
        }
    )*};
}

#[inline(always)]
fn first_lanes(count: usize) -> u16 {
    ((1u32 << count.min(LANES)) - 1) as u16
}

impl Simd for Avx512 {
    type F = __m512;
    type I = __m512i;
    // 24 sums, 4 weight vectors and a broadcast take 29 of the 32 registers.
    const TILE: (usize, usize) = (6, 4);

    #[inline]
    fn new() -> Option<Self> {
        let supported = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni")
            && super::has_bit_instructions();
        supported.then_some(Self(()))
    }

    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,bmi1,bmi2,popcnt")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `new` saw each of these features.
        unsafe { enabled(work) }
    }

    intrinsics! {
        fn add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        fn sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        fn mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fn div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        fn max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        fn min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
        fn keep_if_le(a: __m512, b: __m512, value: __m512) -> __m512 =
            _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b), value);
        fn greater_bits(a: __m512, b: __m512) -> u32 = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, b).into();
        fn interleave(a: __m512, b: __m512) -> [__m512; 2] = {
            let low = cast([0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23]);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b)]
        };
        fn round(a: __m512) -> __m512i = _mm512_cvtps_epi32(a);
        fn to_float(a: __m512i) -> __m512 = _mm512_cvtepi32_ps(a);
        fn add_i(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi32(a, b);
        fn sub_i(a: __m512i, b: __m512i) -> __m512i = _mm512_sub_epi32(a, b);
        fn mul_i(a: __m512i, b: __m512i) -> __m512i = _mm512_mullo_epi32(a, b);
        fn and(a: __m512i, b: __m512i) -> __m512i = _mm512_and_si512(a, b);
        fn max_i(a: __m512i, b: __m512i) -> __m512i = _mm512_max_epi32(a, b);
        fn max_u(a: __m512i, b: __m512i) -> __m512i = _mm512_max_epu32(a, b);
        fn shift_left(a: __m512i, bits: __m512i) -> __m512i = _mm512_sllv_epi32(a, bits);
        fn shift_right(a: __m512i, bits: __m512i) -> __m512i = _mm512_srav_epi32(a, bits);
        fn raw_dot(sum: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i =
            _mm512_dpbusd_epi32(sum, unsigned, signed);
        fn widen(bytes: [i8; LANES]) -> __m512i = _mm512_cvtepi8_epi32(cast(bytes));
        fn narrow(a: __m512i) -> [i8; LANES] = cast(_mm512_cvtepi32_epi8(a));
        fn saturate(a: [__m512i; 4]) -> [u8; 4 * LANES] = {
            // Packing works within 128-bit quarters, which the permutation undoes.
            let bytes = _mm512_packus_epi16(_mm512_packs_epi32(a[0], a[1]), _mm512_packs_epi32(a[2], a[3]));
            let order = cast([0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]);
            cast(_mm512_permutexvar_epi32(order, bytes))
        };
    }

    #[inline(always)]
    fn in_order(self, a: __m512) -> __m512 {
        #[inline]
        #[target_feature(enable = "avx512f")]
        fn through_assembly(mut a: __m512) -> __m512 {
            // SAFETY: there is no instruction.
            unsafe { asm!("/* {} */", inout(zmm_reg) a, options(nomem, nostack, preserves_flags)) };
            a
        }
        // SAFETY: `self` proves that the CPU has AVX-512.
        unsafe { through_assembly(a) }
    }

    #[inline(always)]
    fn load_short(self, values: &[f32]) -> __m512 {
        // SAFETY: the mask stops at the slice's end.
        unsafe { _mm512_maskz_loadu_ps(first_lanes(values.len()), values.as_ptr()) }
    }

    #[inline(always)]
    fn load_short_bytes(self, bytes: &[i8]) -> [i8; LANES] {
        // SAFETY: the mask stops at the slice's end.
        cast(unsafe { _mm_maskz_loadu_epi8(first_lanes(bytes.len()), bytes.as_ptr()) })
    }

    #[inline(always)]
    fn store_short(self, mut dest: Dest<'_, f32>, a: __m512) {
        // SAFETY: the mask stops at the destination's end.
        unsafe { _mm512_mask_storeu_ps(dest.as_mut_ptr(), first_lanes(dest.len()), a) }
    }

    #[inline(always)]
    fn store_short_bytes(self, mut dest: Dest<'_, i8>, bytes: [i8; LANES]) {
        // SAFETY: the mask stops at the destination's end.
        unsafe { _mm_mask_storeu_epi8(dest.as_mut_ptr(), first_lanes(dest.len()), cast(bytes)) }
    }
}
