//! NEON, with the best dot product that the CPU has: a vector is four registers.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::{LANES, Simd};

/// `DOT` is one of the three constants below.
#[derive(Clone, Copy)]
pub struct Neon<const DOT: u8>(());

pub const PLAIN: u8 = 0;
pub const DOTPROD: u8 = 1;
pub const I8MM: u8 = 2;

type F = [float32x4_t; 4];
type I = [int32x4_t; 4];

/// Methods that apply one expression to each quarter of their arguments.
macro_rules! quarters {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has these instructions, and none reads memory.
            unsafe {[
                { $(let $arg = $arg[0];)* $body },
                { $(let $arg = $arg[1];)* $body },
                { $(let $arg = $arg[2];)* $body },
                { $(let $arg = $arg[3];)* $body },
            ]}
        }
    )*};
}

/// Rust has no stable intrinsics for these instructions.
macro_rules! dot_instruction {
    ($name:ident, $feature:literal) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
            // SAFETY: it uses only its operands, and the function requires its feature.
            unsafe {
                asm!(
                    concat!(stringify!($name), " {0:v}.4s, {1:v}.16b, {2:v}.16b"),
                    inout(vreg) sum, in(vreg) a, in(vreg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum
        }
    };
}
dot_instruction!(sdot, "dotprod");
dot_instruction!(usdot, "i8mm");

/// What `sdot` does, for CPUs without it. The sum of two products would not fit 16 bits.
#[inline]
#[target_feature(enable = "neon")]
fn widening_dot(sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    let (a, b) = (vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
    let low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
    vaddq_s32(sum, vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(a, b))))
}

impl<const DOT: u8> Simd for Neon<DOT> {
    type F = F;
    type I = I;
    // Of 32 registers, the sums take 24 and the weights 4. Widening needs room for its products.
    const TILE: (usize, usize) = (if DOT == PLAIN { 5 } else { 6 }, 1);
    // Without i8mm both sides are signed, so each unsigned byte counts as 128 less.
    const HAS_EXCESS: bool = DOT != I8MM;

    #[inline]
    fn new() -> Option<Self> {
        let supported = match DOT {
            I8MM => is_aarch64_feature_detected!("i8mm"),
            DOTPROD => is_aarch64_feature_detected!("dotprod"),
            _ => is_aarch64_feature_detected!("neon"),
        };
        supported.then_some(Self(()))
    }

    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        macro_rules! with {
            ($feature:literal) => {{
                #[inline(never)]
                #[target_feature(enable = $feature)]
                fn enabled<T>(work: impl FnOnce() -> T) -> T {
                    work()
                }
                // SAFETY: `new` saw this feature.
                unsafe { enabled(work) }
            }};
        }
        match DOT {
            I8MM => with!("i8mm"),
            DOTPROD => with!("dotprod"),
            _ => with!("neon"),
        }
    }

    quarters! {
        fn add(a: F, b: F) -> F = vaddq_f32(a, b);
        fn sub(a: F, b: F) -> F = vsubq_f32(a, b);
        fn mul(a: F, b: F) -> F = vmulq_f32(a, b);
        fn div(a: F, b: F) -> F = vdivq_f32(a, b);
        fn mul_add(a: F, b: F, c: F) -> F = vfmaq_f32(c, a, b);
        // NEON's own maximum and minimum treat NaN differently.
        fn max(a: F, b: F) -> F = vbslq_f32(vcgtq_f32(a, b), a, b);
        fn min(a: F, b: F) -> F = vbslq_f32(vcltq_f32(a, b), a, b);
        fn keep_if_le(a: F, b: F, value: F) -> F = cast(vandq_u32(vcleq_f32(a, b), cast(value)));
        fn round(a: F) -> I = vcvtnq_s32_f32(a);
        fn to_float(a: I) -> F = vcvtq_f32_s32(a);
        fn add_i(a: I, b: I) -> I = vaddq_s32(a, b);
        fn sub_i(a: I, b: I) -> I = vsubq_s32(a, b);
        fn mul_i(a: I, b: I) -> I = vmulq_s32(a, b);
        fn and(a: I, b: I) -> I = vandq_s32(a, b);
        fn max_i(a: I, b: I) -> I = vmaxq_s32(a, b);
        fn max_u(a: I, b: I) -> I = cast(vmaxq_u32(cast(a), cast(b)));
        fn shift_left(a: I, bits: I) -> I = vshlq_s32(a, bits);
        fn shift_right(a: I, bits: I) -> I = vshlq_s32(a, vnegq_s32(bits));
        fn raw_dot(sum: I, unsigned: I, signed: I) -> I = {
            let centered = veorq_s32(unsigned, cast([i8::MIN; 16]));
            match DOT {
                I8MM => usdot(sum, unsigned, signed),
                DOTPROD => sdot(sum, centered, signed),
                _ => widening_dot(sum, centered, signed),
            }
        };
    }

    #[inline(always)]
    fn greater_bits(self, a: F, b: F) -> u32 {
        const BITS: [u32; 4] = [1, 2, 4, 8];
        let mut bits = 0;
        for quarter in 0..4 {
            // SAFETY: `self` proves that the CPU has NEON.
            let four =
                unsafe { vaddvq_u32(vandq_u32(vcgtq_f32(a[quarter], b[quarter]), cast(BITS))) };
            bits |= four << (4 * quarter);
        }
        bits
    }

    #[inline(always)]
    fn interleave(self, a: F, b: F) -> [F; 2] {
        // SAFETY: `self` proves that the CPU has NEON.
        let zip = |at: usize| unsafe { [vzip1q_f32(a[at], b[at]), vzip2q_f32(a[at], b[at])] };
        cast([zip(0), zip(1), zip(2), zip(3)])
    }

    #[inline(always)]
    fn widen(self, bytes: [i8; LANES]) -> I {
        // SAFETY: `self` proves that the CPU has NEON.
        unsafe {
            let (low, high) = (vmovl_s8(vget_low_s8(cast(bytes))), vmovl_high_s8(cast(bytes)));
            [
                vmovl_s16(vget_low_s16(low)),
                vmovl_high_s16(low),
                vmovl_s16(vget_low_s16(high)),
                vmovl_high_s16(high),
            ]
        }
    }

    #[inline(always)]
    fn saturate(self, vectors: [I; 4]) -> [u8; 4 * LANES] {
        // SAFETY: `self` proves that the CPU has NEON.
        cast(vectors.map(|a| unsafe {
            let low = vqmovn_high_s32(vqmovn_s32(a[0]), a[1]);
            vqmovun_high_s16(vqmovun_s16(low), vqmovn_high_s32(vqmovn_s32(a[2]), a[3]))
        }))
    }

    #[inline(always)]
    fn narrow(self, a: I) -> [i8; LANES] {
        // SAFETY: `self` proves that the CPU has NEON.
        unsafe {
            let (low, high) =
                (vuzp1q_s16(cast(a[0]), cast(a[1])), vuzp1q_s16(cast(a[2]), cast(a[3])));
            cast(vuzp1q_s8(cast(low), cast(high)))
        }
    }
}
