// The number rules. A GPU may divide inexactly, flush subnormals and ignore NaN, so whatever
// decides a code is settled on the bits.

const MIN_POSITIVE = 0x00800000u;

// `mantissa * 2^(exponent - 150)`, with bit 23 of the mantissa set unless it is 0.
struct Unpacked {
    mantissa: u32,
    exponent: i32,
}

fn unpacked(bits: u32) -> Unpacked {
    if bits >= MIN_POSITIVE {
        return Unpacked((bits & 0x7fffffu) | MIN_POSITIVE, i32(bits >> 23u));
    }
    let shift = min(countLeadingZeros(bits), 31u) - 8u;
    return Unpacked(bits << shift, 1 - i32(shift));
}

// The hardware's quotient. Tests push it off by NUDGE units in the last place.
fn first_quotient(a: f32, b: f32) -> f32 {
    let bits = bitcast<i32>(a / b);
    return bitcast<f32>(select(bits, bits + NUDGE, (bits & 0x7fffffff) >= i32(MIN_POSITIVE)));
}

// The bits of the correctly rounded quotient of two positive, finite numbers.
fn quotient(a: Unpacked, b: Unpacked) -> u32 {
    let is_less = u32(a.mantissa < b.mantissa);
    let top = a.mantissa << is_less;
    let exponent = a.exponent - b.exponent + 127 - i32(is_less);
    // 25 bits of the quotient, from a guess that is at most 64 off, and its exact remainder.
    let guess = u32(first_quotient(f32(top), f32(b.mantissa)) * 16777216.0) - 64u;
    let remainder = (top << 24u) - guess * b.mantissa;
    let bits = guess + remainder / b.mantissa;
    let dropped = u32(clamp(2 - exponent, 1, 27));
    let half = 1u << (dropped - 1u);
    let tail = bits & (2u * half - 1u);
    let kept = bits >> dropped;
    let rounds_up = tail > half || (tail == half && (remainder % b.mantissa != 0u || kept % 2u == 1u));
    return min((u32(clamp(exponent, 1, 255) - 1) << 23u) + kept + u32(rounds_up), INFINITY);
}

fn divide(x: f32, y: f32) -> f32 {
    let a = magnitude(x);
    let b = magnitude(y);
    let sign_bit = (bitcast<u32>(x) ^ bitcast<u32>(y)) & SIGN;
    if max(a, b) > INFINITY || (a == b && (a == 0u || a == INFINITY)) {
        return nan();
    } else if a == INFINITY || b == 0u {
        return opaque(sign_bit | INFINITY);
    } else if b == INFINITY || a == 0u {
        return opaque(sign_bit);
    }
    return opaque(sign_bit | quotient(unpacked(a), unpacked(b)));
}

// `round(x / scale)`, held within 512 of 0. NaN gives 0.
fn steps(x: f32, scale: f32) -> i32 {
    // The first quotient decides, unless it is near a tie or the operands are extreme.
    if magnitude(scale) - 0x20000000u < 0x40000000u && magnitude(x) < 0x5f000000u {
        let rough = clamp(first_quotient(x, scale), -512.0, 512.0);
        if abs(rough - round(rough)) < 0.499 {
            return i32(round(rough));
        }
    }
    let exact = divide(x, scale);
    let size = i32(round(bitcast<f32>(min(magnitude(exact), bitcast<u32>(512.0)))));
    return select(select(size, -size, bitcast<u32>(exact) >= SIGN), 0, is_nan(exact));
}

struct Params {
    scale: f32,
    zero_point: i32,
}

fn code_of(x: f32, params: Params, min_code: i32, max_code: i32) -> i32 {
    return clamp(steps(x, params.scale) + params.zero_point, min_code, max_code);
}

fn value_of(code: i32, params: Params) -> f32 {
    return select(settled(f32(code - params.zero_point) * params.scale), nan(), is_nan(params.scale));
}

// An extent is the bits of how far values reach below 0 and above it.
fn extent_of(x: f32) -> vec2<u32> {
    return select(vec2(0u, magnitude(x)), vec2(magnitude(x), 0u), bitcast<u32>(x) >= SIGN);
}

// `divisor` is the number of steps that span the range: 255 if affine, else about the highest code.
fn covering(extent: vec2<u32>, divisor: f32) -> Params {
    let is_affine = divisor == 255.0;
    let larger = max(extent.x, extent.y);
    if larger >= INFINITY {
        return Params(nan(), 0);
    }
    var scale = 1.0;
    if larger != 0u {
        var width = unpacked(larger);
        if is_affine {
            // The ends are added as mantissas, where nothing overflows or is subnormal.
            let other = unpacked(min(extent.x, extent.y));
            let weight = bitcast<f32>(u32(127 - min(width.exponent - other.exponent, 60)) << 23u);
            let sum = unpacked(bitcast<u32>(f32(width.mantissa) + f32(other.mantissa) * weight));
            width = Unpacked(sum.mantissa, sum.exponent - 150 + width.exponent);
        }
        scale = opaque(max(quotient(width, unpacked(bitcast<u32>(divisor))), MIN_POSITIVE));
    }
    return Params(scale, select(0, steps(bitcast<f32>(extent.x), scale) - 128, is_affine));
}
