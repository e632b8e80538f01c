// The element-wise operations, named as in qtensor-core. WGSL's own functions may be off by 1e-4
// and are undefined outside their domains, so most are built here from exp, log and sqrt.

const HALF_PI = 1.5707963267948966;

fn infinity() -> f32 { return opaque(INFINITY); }
fn with_sign(size: f32, x: f32) -> f32 { return bitcast<f32>(magnitude(size) | (bitcast<u32>(x) & SIGN)); }
fn two_to(n: i32) -> f32 { return opaque(u32(n + 127) << 23u); }

// Ordered as the floats are, subnormals too, with both zeros equal.
fn order(x: f32) -> i32 { return select(i32(magnitude(x)), -i32(magnitude(x)), bitcast<u32>(x) >= SIGN); }
fn are_numbers(x: f32, y: f32) -> bool { return !is_nan(x) && !is_nan(y); }

fn op_Add(x: f32, y: f32) -> f32 { return x + y; }
fn op_Sub(x: f32, y: f32) -> f32 { return x - y; }
fn op_Mul(x: f32, y: f32) -> f32 { return x * y; }
fn op_Div(x: f32, y: f32) -> f32 { return divide(x, y); }
fn op_Equal(x: f32, y: f32) -> f32 { return f32(are_numbers(x, y) && order(x) == order(y)); }
fn op_NotEqual(x: f32, y: f32) -> f32 { return 1.0 - op_Equal(x, y); }
fn op_Lower(x: f32, y: f32) -> f32 { return f32(are_numbers(x, y) && order(x) < order(y)); }
fn op_LowerEqual(x: f32, y: f32) -> f32 { return f32(are_numbers(x, y) && order(x) <= order(y)); }
fn op_Greater(x: f32, y: f32) -> f32 { return op_Lower(y, x); }
fn op_GreaterEqual(x: f32, y: f32) -> f32 { return op_LowerEqual(y, x); }
fn op_AtLeast(x: f32, y: f32) -> f32 { return select(x, y, op_Lower(x, y) != 0.0); }
fn op_AtMost(x: f32, y: f32) -> f32 { return select(x, y, op_Lower(y, x) != 0.0); }

fn op_Pow(x: f32, y: f32) -> f32 {
    if order(y) == 0 || bitcast<u32>(x) == bitcast<u32>(1.0) {
        return 1.0;
    }
    let is_whole = y == round(y);
    if !are_numbers(x, y) || (order(x) < 0 && !is_whole && magnitude(x) != INFINITY) {
        return nan();
    }
    var size = 1.0;
    if is_whole && abs(y) <= 16.0 {
        var power = select(abs(x), op_Recip(abs(x)), y < 0.0);
        #each 5 size *= select(1.0, power, (u32(abs(y)) >> $u) % 2u == 1u); power *= power;
    } else if abs(x) != 1.0 {
        size = op_Exp(y * op_Log(abs(x)));
    }
    return select(size, with_sign(size, x), is_whole && fract(y * 0.5) == 0.5);
}

// Functions of one value are never given NaN.
fn op_Neg(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ SIGN); }
fn op_Abs(x: f32) -> f32 { return bitcast<f32>(magnitude(x)); }
fn op_Sign(x: f32) -> f32 { return f32(sign(order(x))); }
fn op_Square(x: f32) -> f32 { return x * x; }
fn op_Cube(x: f32) -> f32 { return x * x * x; }
fn op_Recip(x: f32) -> f32 { return divide(1.0, x); }
fn op_Sqrt(x: f32) -> f32 { return select(select(sqrt(x), x, magnitude(x) == INFINITY), nan(), order(x) < 0); }
fn op_Round(x: f32) -> f32 { return round(x); }
fn op_Floor(x: f32) -> f32 { return floor(x); }
fn op_Ceil(x: f32) -> f32 { return ceil(x); }
fn op_Trunc(x: f32) -> f32 { return trunc(x); }
fn op_Relu(x: f32) -> f32 { return op_AtLeast(x, 0.0); }
fn op_Sigmoid(x: f32) -> f32 { return op_Recip(1.0 + op_Exp(-x)); }

fn op_Exp(x: f32) -> f32 {
    let held = clamp(x, -105.0, 89.0);
    let whole = round(held * 1.4426950408889634);
    let rest = settled(held - whole * 0.693359375) + whole * 2.1219444005469057e-4;
    let n = i32(whole);
    return settled(exp(rest) * two_to(n >> 1u)) * two_to(n - (n >> 1u));
}

fn op_Log(x: f32) -> f32 {
    if order(x) <= 0 {
        return select(nan(), op_Neg(infinity()), order(x) == 0);
    }
    return select(log(x), x, magnitude(x) == INFINITY);
}

// The series of atanh (with `square` positive) or of atan (with it negative), for |t| < 0.42.
fn odd_series(t: f32, square: f32) -> f32 {
    var sum = 0.0;
    for (var power = 17.0; power > 0.0; power -= 2.0) {
        sum = sum * square + 1.0 / power;
    }
    return sum * t;
}

fn op_Log1p(x: f32) -> f32 {
    let t = x / (2.0 + x);
    return select(op_Log(1.0 + x), 2.0 * odd_series(t, t * t), abs(x) < 0.5);
}

// The sine and the cosine, to 1e-6 for |x| up to 1e4.
fn circle(x: f32) -> vec2<f32> {
    if magnitude(x) == INFINITY {
        return vec2(nan());
    }
    let quarters = round(x / HALF_PI);
    let near = settled(settled(x - quarters * 1.5703125) - quarters * 4.837512969970703e-4);
    let r = clamp(near - quarters * 7.549789954891882e-8, -1.0, 1.0);
    var sums = vec2(1.0);
    for (var n = 10.0; n > 0.0; n -= 2.0) {
        sums = 1.0 - sums * r * r / vec2(n * (n + 1.0), n * (n - 1.0));
    }
    let turn = u32(fract(quarters * 0.25) * 4.0);
    let pair = select(vec2(sums.x * r, sums.y), vec2(sums.y, -sums.x * r), turn % 2u == 1u);
    return select(pair, -pair, turn >= 2u);
}

fn op_Sin(x: f32) -> f32 { return circle(x).x; }
fn op_Cos(x: f32) -> f32 { return circle(x).y; }
fn op_Tan(x: f32) -> f32 { return divide(circle(x).x, circle(x).y); }

fn op_Atan(x: f32) -> f32 {
    let small = select(abs(x), op_Recip(abs(x)), abs(x) > 1.0);
    let is_far = small > 0.4142;
    let t = select(small, (small - 1.0) / (small + 1.0), is_far);
    let angle = odd_series(t, -t * t) + select(0.0, 0.5 * HALF_PI, is_far);
    return with_sign(select(angle, HALF_PI - angle, abs(x) > 1.0), x);
}

fn op_Asin(x: f32) -> f32 { return select(op_Atan(divide(x, sqrt(abs((1.0 - x) * (1.0 + x))))), nan(), abs(x) > 1.0); }
fn op_Acos(x: f32) -> f32 { return select(2.0 * op_Atan(op_Sqrt(divide(1.0 - x, 1.0 + x))), nan(), abs(x) > 1.0); }

fn op_Cosh(x: f32) -> f32 {
    let root = op_Exp(0.5 * abs(x));
    return settled(0.5 * root) * root + 0.5 * op_Exp(-abs(x));
}

fn op_Sinh(x: f32) -> f32 {
    let s = x * x;
    let near = x * (1.0 + s / 6.0 * (1.0 + s / 20.0 * (1.0 + s / 42.0)));
    return select(with_sign(op_Cosh(x) - op_Exp(-abs(x)), x), near, abs(x) < 0.5);
}

fn op_Tanh(x: f32) -> f32 { return select(op_Sinh(x) / op_Cosh(x), with_sign(1.0, x), abs(x) > 10.0); }
fn op_Atanh(x: f32) -> f32 { return select(with_sign(0.5 * op_Log1p(divide(2.0 * abs(x), 1.0 - abs(x))), x), nan(), abs(x) > 1.0); }

fn op_Asinh(x: f32) -> f32 {
    let near = op_Log1p(abs(x) + x * x / (1.0 + sqrt(1.0 + x * x)));
    return with_sign(select(near, op_Log(abs(x)) + log(2.0), abs(x) > 1e4), x);
}

fn op_Acosh(x: f32) -> f32 {
    let near = op_Log1p(x - 1.0 + sqrt(abs((x - 1.0) * (x + 1.0))));
    return select(select(near, op_Log(x) + log(2.0), x > 1e4), nan(), x < 1.0);
}

// P(Z > z) for a standard normal Z and 0 <= z <= 11, by the same fit as the CPU's GELU.
fn normal_tail(z: f32) -> f32 {
    let high = -1.9170686e-4 + z * (-1.6129235e-4 + z * (3.373748e-5 + z * -2.334919e-6));
    let power = -1.0 + z * (-1.151106 + z * (-0.45919827 + z * (-0.052533615 + z * (7.126869e-3 + z * high))));
    return select(exp2(power), 0.0, power < -126.0);
}

fn op_Gelu(x: f32) -> f32 {
    let z = min(abs(x), 11.0);
    return op_Relu(x) - z * normal_tail(z);
}

fn op_Erf(x: f32) -> f32 {
    let near = 1.1283791671 * x * (1.0 - x * x / 3.0 * (1.0 - 0.3 * x * x));
    return select(with_sign(1.0 - 2.0 * normal_tail(min(abs(x) * sqrt(2.0), 11.0)), x), near, abs(x) < 0.1);
}
