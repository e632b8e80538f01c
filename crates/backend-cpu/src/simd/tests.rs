//! Every instruction set against the portable one, on all kinds of bits.

use bytemuck::cast;

use super::{LANES, Portable, Simd};
use crate::Isa;
use crate::isa::dispatch;

type Bits = [i32; LANES];

#[inline(always)]
fn results<S: Simd>(s: S, a: Bits, b: Bits) -> Vec<(&'static str, Bits)> {
    let (x, y, i, j): (S::F, S::F, S::I, S::I) = (cast(a), cast(b), cast(a), cast(b));
    // Which NaN arithmetic gives is the hardware's choice.
    let number = |it: S::F| {
        cast(cast::<_, [f32; LANES]>(it).map(|it| if it.is_nan() { f32::NAN } else { it }))
    };
    let (shift, halves) = (s.and(j, s.splat_i(31)), cast(a.map(|it| (it >> 12) as f32 / 2.0)));
    let [low, high] = s.interleave(x, y);
    vec![
        ("add", number(s.add(x, y))),
        ("sub", number(s.sub(x, y))),
        ("mul", number(s.mul(x, y))),
        ("div", number(s.div(x, y))),
        ("mul_add", number(s.mul_add(halves, s.splat(4.0), s.to_float(shift)))),
        ("max", cast(s.max(x, y))),
        ("min", cast(s.min(x, y))),
        ("keep_if_le", cast(s.keep_if_le(x, y, x))),
        ("greater_bits", [s.greater_bits(x, y).cast_signed(); LANES]),
        ("interleave, low", cast(low)),
        ("interleave, high", cast(high)),
        ("round", cast(s.round(halves))),
        ("to_float", cast(s.to_float(i))),
        ("add_i", cast(s.add_i(i, j))),
        ("sub_i", cast(s.sub_i(i, j))),
        ("mul_i", cast(s.mul_i(i, j))),
        ("max_i", cast(s.max_i(i, j))),
        ("max_u", cast(s.max_u(i, j))),
        ("shift_left", cast(s.shift_left(i, shift))),
        ("shift_right", cast(s.shift_right(i, shift))),
        ("dot", cast(s.dot(shift, i, j))),
        ("narrow", s.narrow(i).map(i32::from)),
        ("saturate", cast(s.saturate([i, s.shift_right(i, s.splat_i(22)), j, shift]))),
        ("widen", cast(s.widen(a.map(|it| it as i8)))),
    ]
}

#[test]
fn every_instruction_set_agrees_with_the_portable_one() {
    let edges: [i32; 8] =
        cast([0, !0, 0x8080_8080, 0x7f7f_7f7f, 1 << 31, 0x7f80_0000, 0x7fc0_0000, 1u32]);
    let mut state = 1u64;
    let mut draw = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        edges.get((state >> 60) as usize).copied().unwrap_or((state >> 24) as i32)
    };
    for _ in 0..500 {
        let (a, b) = (std::array::from_fn(&mut draw), std::array::from_fn(&mut draw));
        for isa in Isa::ALL.into_iter().filter(|isa| isa.is_supported()) {
            for (actual, expected) in
                dispatch!(isa, |s| results(s, a, b)).into_iter().zip(results(Portable, a, b))
            {
                assert_eq!(actual, expected, "{isa} on {a:x?} and {b:x?}");
            }
        }
    }
}
