//! Plain arrays, which the compiler vectorizes for the target's baseline.

use super::{LANES, Simd};

#[derive(Clone, Copy)]
pub struct Portable;

type F = [f32; LANES];
type I = [i32; LANES];

/// Methods that apply one expression to each lane of their arguments.
macro_rules! lanes {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline]
        fn $name(self, $($arg: $type),*) -> $result {
            let mut result = <$result>::default();
            for lane in 0..LANES {
                $(let $arg = $arg[lane];)*
                result[lane] = $body;
            }
            result
        }
    )*};
}

impl Simd for Portable {
    type F = F;
    type I = I;
    // Two rows of sums take half of 16 four-lane registers.
    const TILE: (usize, usize) = (2, 1);

    fn new() -> Option<Self> {
        Some(Self)
    }

    #[inline(never)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    lanes! {
        fn add(a: F, b: F) -> F = a + b;
        fn sub(a: F, b: F) -> F = a - b;
        fn mul(a: F, b: F) -> F = a * b;
        fn div(a: F, b: F) -> F = a / b;
        fn mul_add(a: F, b: F, c: F) -> F = a * b + c;
        fn max(a: F, b: F) -> F = if a > b { a } else { b };
        fn min(a: F, b: F) -> F = if a < b { a } else { b };
        fn keep_if_le(a: F, b: F, value: F) -> F = if a <= b { value } else { 0.0 };
        fn round(a: F) -> I = {
            // Floats near this one are whole numbers apart, so the addition does the rounding.
            const SHIFT: f32 = (3 << 22) as f32;
            (a + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()).cast_signed()
        };
        fn to_float(a: I) -> F = a as f32;
        fn add_i(a: I, b: I) -> I = a.wrapping_add(b);
        fn sub_i(a: I, b: I) -> I = a.wrapping_sub(b);
        fn mul_i(a: I, b: I) -> I = a.wrapping_mul(b);
        fn and(a: I, b: I) -> I = a & b;
        fn max_i(a: I, b: I) -> I = a.max(b);
        fn max_u(a: I, b: I) -> I = a.cast_unsigned().max(b.cast_unsigned()).cast_signed();
        fn shift_left(a: I, bits: I) -> I = a.wrapping_shl(bits.cast_unsigned());
        fn shift_right(a: I, bits: I) -> I = a.wrapping_shr(bits.cast_unsigned());
        fn raw_dot(sum: I, unsigned: I, signed: I) -> I = {
            let term = |shift: i32| ((unsigned << shift) as u32 >> 24) as i32 * (signed << shift >> 24);
            sum.wrapping_add(term(0) + term(8) + term(16) + term(24))
        };
        fn widen(bytes: [i8; LANES]) -> I = bytes.into();
        fn narrow(a: I) -> [i8; LANES] = a as i8;
    }

    #[inline]
    fn saturate(self, vectors: [I; 4]) -> [u8; 4 * LANES] {
        std::array::from_fn(|lane| vectors.as_flattened()[lane].clamp(0, 255) as u8)
    }

    #[inline]
    fn greater_bits(self, a: F, b: F) -> u32 {
        (0..LANES).map(|lane| u32::from(a[lane] > b[lane]) << lane).sum()
    }

    #[inline]
    fn interleave(self, a: F, b: F) -> [F; 2] {
        [0, LANES / 2].map(|from| std::array::from_fn(|lane| [a, b][lane % 2][from + lane / 2]))
    }
}
