//! Functions on vectors. The polynomials are minimax fits, with the lowest power first.

use std::f32::consts::LOG2_E;

use bytemuck::cast;

use super::{Function, Several, Simd};

#[inline(always)]
fn polynomial<S: Simd, const N: usize, const TERMS: usize>(
    s: Several<S, N>,
    x: [S::F; N],
    coefficients: [f32; TERMS],
) -> [S::F; N] {
    let mut sum = s.splat(coefficients[TERMS - 1]);
    for power in (0..TERMS - 1).rev() {
        sum = s.in_order(s.mul_add(sum, x, s.splat(coefficients[power])));
    }
    sum
}

/// 2^n for n in -126..=127, and 0 for -127.
#[inline(always)]
fn power_of_two<S: Simd, const N: usize>(s: Several<S, N>, n: [S::I; N]) -> [S::F; N] {
    cast(s.shift_left(s.add_i(n, s.splat_i(127)), s.splat_i(23)))
}

/// 2^x for x <= 0, to a relative error of 2e-7. Results too small to be normal are 0.
#[inline(always)]
pub fn decay<S: Simd, const N: usize>(s: Several<S, N>, x: [S::F; N]) -> [S::F; N] {
    let x = s.max(s.splat(-127.0), x);
    let whole = s.round(x);
    let fraction = s.sub(x, s.to_float(whole));
    let terms = [1.0, 0.693_146_97, 0.240_222_42, 0.055_507_336, 0.009_671_518, 0.001_326_474_2];
    s.mul(polynomial(s, fraction, terms), power_of_two(s, whole))
}

/// e^x, to 2 ULP.
#[inline(always)]
fn exp<S: Simd, const N: usize>(s: Several<S, N>, x: [S::F; N]) -> [S::F; N] {
    // ln 2 in two parts, of which the first has few enough bits for exact products.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let x = s.min(s.splat(89.0), s.max(s.splat(-105.0), x));
    let whole = s.round(s.mul(x, s.splat(LOG2_E)));
    let rest = s.mul_add(s.to_float(whole), s.splat(-LN_2_HIGH), x);
    let rest = s.mul_add(s.to_float(whole), s.splat(-LN_2_LOW), rest);
    let terms =
        [1.0, 1.0, 0.499_999_94, 0.166_664_21, 0.041_668_057, 0.008_374_959, 0.001_384_273_4];
    // Scaling in two steps reaches both infinity and the subnormals.
    let half = s.shift_right(whole, s.splat_i(1));
    let scaled = s.mul(polynomial(s, rest, terms), power_of_two(s, half));
    s.mul(scaled, power_of_two(s, s.sub_i(whole, half)))
}

#[inline(always)]
fn sigmoid<S: Simd, const N: usize>(s: Several<S, N>, x: [S::F; N]) -> [S::F; N] {
    let one = s.splat(1.0);
    s.div(one, s.add(one, exp(s, s.sub(s.splat(0.0), x))))
}

/// tanh, to 4 ULP.
#[inline(always)]
fn tanh<S: Simd, const N: usize>(s: Several<S, N>, x: [S::F; N]) -> [S::F; N] {
    const NEAR: f32 = 0.4;
    let (size, one) = (s.abs(x), s.splat(1.0));
    let series = [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0, -1382.0 / 155_925.0];
    let near = s.mul(x, polynomial(s, s.mul(x, x), series));
    let decayed = decay(s, s.mul(size, s.splat(-2.0 * LOG2_E)));
    let sign = s.and(cast(x), s.splat_i(i32::MIN));
    let far = cast(s.add_i(cast(s.div(s.sub(one, decayed), s.add(one, decayed))), sign));
    // The difference is 0 where the series applies, and keeps NaN, which is neither near nor far.
    s.add(
        s.keep_if_le(size, s.splat(NEAR), near),
        s.sub(far, s.keep_if_le(size, s.splat(NEAR), far)),
    )
}

/// The exact (erf) GELU, as `max(x, 0) - |x| * P(Z > |x|)`, to 1e-7 and one rounding.
#[inline(always)]
fn gelu<S: Simd, const N: usize>(s: Several<S, N>, x: [S::F; N]) -> [S::F; N] {
    let size = s.min(s.abs(x), s.splat(11.0));
    let log2_tail = [
        -1.0,
        -1.151_106,
        -0.459_198_27,
        -0.052_533_615,
        7.126_869e-3,
        -1.917_068_6e-4,
        -1.612_923_5e-4,
        3.373_748e-5,
        -2.334_919e-6,
    ];
    let tail = decay(s, polynomial(s, size, log2_tail));
    s.mul_add(s.sub(s.splat(0.0), size), tail, s.max(s.splat(0.0), x))
}

macro_rules! functions {
    ($($name:ident = $function:ident;)*) => {$(
        #[derive(Clone, Copy)]
        pub struct $name;

        impl Function for $name {
            #[inline(always)]
            fn at<S: Simd, const N: usize>(self, s: Several<S, N>, x: [S::F; N]) -> [S::F; N] {
                $function(s, x)
            }
        }
    )*};
}

functions! {
    Exp = exp;
    Gelu = gelu;
    Sigmoid = sigmoid;
    Tanh = tanh;
}
