//! Arithmetic gives the f32 result on the dequantized inputs.

use burn::tensor::activation;
use qtensor::Output;

use super::prelude::*;

/// The docs' bound for exp and the other functions that are not exact.
const FUNCTION_ERROR: f64 = 4e-6;

#[testgen(mode = MODES, grain = GRAINS)]
fn arithmetic_is_exact<B: QBackend>(mode: Mode, grain: Grain) {
    let a = pair::<B, 3>([3, 7, 21], mode, grain);
    let transposed = pair_with::<B, 3>([21, 7, 3], Mode::Affine, Grain::Boxes, 6, 2);
    let others = [
        pair_with([3, 7, 21], mode, grain, 4, 3),
        pair_with([1, 7, 1], Mode::Symmetric, Grain::RowBlocks, 4, 4),
        apply!(|transposed| transposed.swap_dims(0, 2)),
        float_pair([3, 7, 21], 5),
        float_pair([3, 1, 21], 6),
    ];
    for b in others {
        exact!(|a, b| a + b);
        exact!(|a, b| b - a);
        exact!(|a, b| a * b);
        exact!(|a, b| a / b);
        exact!(|a, b| b / a);
    }
    exact!(|a| a + 0.3);
    exact!(|a| a - 7);
    exact!(|a| a * -1.7);
    exact!(|a| a / 0.3);
    exact!(|a| a.flip([2]).slice(s![.., 1..6;2]) * 3.0);
}

#[testgen(mode = MODES)]
fn arithmetic_on_long_rows_and_both_sides_broadcast<B: QBackend>(mode: Mode) {
    let a = pair_with::<B, 2>([9, 2500], mode, Grain::RowBlocks, 32, 1);
    let (row, column) =
        (pair::<B, 2>([1, 2500], mode, Grain::LastAxis), pair::<B, 2>([9, 1], mode, Grain::Tensor));
    exact!(|a, row| a + row);
    exact!(|row, column| column * row);
}

#[testgen(mode = MODES, grain = GRAINS)]
fn unary_functions<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 2>([9, 35], mode, grain);
    let q = apply!(|q| q.transpose());
    for result in [
        apply!(|q| -q),
        apply!(|q| q.abs()),
        apply!(|q| q.sign()),
        apply!(|q| q.recip()),
        apply!(|q| q.round()),
        apply!(|q| q.floor()),
        apply!(|q| q.ceil()),
        apply!(|q| q.trunc()),
        apply!(|q| q.clamp(-0.25, 0.5)),
        apply!(|q| q.clamp_min(0.1)),
        apply!(|q| q.clamp_max(-0.1)),
        apply!(|q| q.square()),
        apply!(|q| activation::relu(q)),
    ] {
        result.within(0.0, 0.0, "an exact function");
    }
    let input = values(&q.float);
    macro_rules! functions {
        ($($function:expr => $reference:expr,)*) => {$(
            let expected: Vec<f64> = input.iter().map(|&x| $reference(f64::from(x))).collect();
            let bound = |index: usize| FUNCTION_ERROR * expected[index].abs().max(1.0);
            assert_near(&values(&$function(q.ours.clone())), &expected, bound, stringify!($function));
        )*};
    }
    let normal = |x: f64| 0.5 + 0.5 * libm::erf(x / 2f64.sqrt());
    functions! {
        Tensor::sqrt => f64::sqrt,
        Tensor::exp => f64::exp,
        Tensor::log => f64::ln,
        Tensor::log1p => f64::ln_1p,
        Tensor::erf => libm::erf,
        Tensor::sin => f64::sin,
        Tensor::cos => f64::cos,
        Tensor::tan => f64::tan,
        Tensor::asin => f64::asin,
        Tensor::acos => f64::acos,
        Tensor::atan => f64::atan,
        Tensor::sinh => f64::sinh,
        Tensor::cosh => f64::cosh,
        Tensor::tanh => f64::tanh,
        Tensor::asinh => f64::asinh,
        Tensor::acosh => f64::acosh,
        Tensor::atanh => f64::atanh,
        activation::gelu => |x| x * normal(x),
        activation::sigmoid => |x: f64| 1.0 / (1.0 + (-x).exp()),
        |q: Tensor<B, 2>| q.powi_scalar(3) => |x: f64| x.powi(3),
        |q: Tensor<B, 2>| q.powf_scalar(1.5) => |x: f64| x.powf(1.5),
        |q: Tensor<B, 2>| q.powf_scalar(0.0) => |_| 1.0,
        |q: Tensor<B, 2>| q.clone().powf(q) => |x: f64| x.powf(x),
    }
}

#[testgen]
fn functions_at_the_extremes<B: QBackend>() {
    let input = [-1e30, -200.0, -80.0, -20.0, 0.0, 20.0, 80.0, 200.0, 1e30, f32::NAN];
    let q = floats::<B, 1>(input, [10]).to_int8(&Scheme::symmetric().per_channel(0));
    let input: Vec<_> = values(&q).into_iter().map(f64::from).collect();
    let check = |result: Tensor<B, 1>, reference: fn(f64) -> f64, name| {
        let expected: Vec<_> = input.iter().map(|&x| f64::from(reference(x) as f32)).collect();
        assert_near(
            &values(&result),
            &expected,
            |index| FUNCTION_ERROR * expected[index].abs() + 1e-37,
            name,
        );
    };
    check(q.clone().exp(), f64::exp, "exp");
    check(q.clone().tanh(), f64::tanh, "tanh");
    check(activation::sigmoid(q.clone()), |x| 1.0 / (1.0 + (-x).exp()), "sigmoid");
    check(activation::gelu(q.clone()), |x| if x < 0.0 { 0.0 } else { x }, "gelu");
    check(activation::relu(q.clone()), |x| if x < 0.0 { 0.0 } else { x }, "relu");
    check(q.clamp(-1.0, 1.0), |x| x.clamp(-1.0, 1.0), "clamp");
}

#[testgen(mode = MODES, grain = GRAINS)]
fn comparisons<B: QBackend>(mode: Mode, grain: Grain) {
    let a = pair::<B, 2>([7, 19], mode, grain);
    let (b, pivot) = (apply!(|a| a.slice(s![2])), values(&a.float)[30]);
    macro_rules! each {
        ($($tensor:ident $scalar:ident,)*) => {$(
            exact!(|a, b| a.$tensor(b).float());
            exact!(|a| a.$scalar(pivot).float());
        )*};
    }
    each! {
        equal equal_elem, not_equal not_equal_elem, lower lower_elem, lower_equal lower_equal_elem,
        greater greater_elem, greater_equal greater_equal_elem,
    }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn reductions_and_sorting<B: QBackend>(mode: Mode, grain: Grain) {
    let q = pair::<B, 2>([6, 11], mode, grain);
    // Each of the 66 terms is below 5.1, and each partial sum rounds once.
    let sum_error = 66.0 * 66.0 * 5.1 * f64::from(f32::EPSILON) / 2.0;
    near!(sum_error, 0.0, |q| q.sum());
    near!(sum_error / 66.0, 0.0, |q| q.mean());
    exact!(|q| q.max());
    exact!(|q| q.min());
    exact!(|q| q.max_abs());
    for axis in 0..2 {
        near!(sum_error / 36.0, 0.0, |q| q.sum_dim(axis));
        near!(sum_error / 36.0, 0.0, |q| q.cumsum(axis));
        near!(0.0, 11.0 * f64::from(f32::EPSILON), |q| q.prod_dim(axis));
        exact!(|q| q.max_dim(axis));
        exact!(|q| q.min_dim(axis));
        exact!(|q| q.sort(axis));
        exact!(|q| q.sort_descending(axis));
        exact!(|q| q.topk(3, axis));
        // Ties may break either way, so indices are judged by what they point at.
        exact!(|q| q.clone().gather(axis, q.argmax(axis)));
        exact!(|q| q.clone().gather(axis, q.argmin(axis)));
        exact!(|q| q.clone().gather(axis, q.argsort(axis)));
    }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn a_quantized_result_is_the_float_result_quantized<B: QBackend>(mode: Mode, grain: Grain) {
    let (a, b) = (pair::<B, 2>([10, 23], mode, grain), float_pair::<B, 2>([1, 23], 2));
    let sum = floats::<B, 2>(values(&(a.float.clone() + b.float)), [10, 23]);
    let check = |actual: Tensor<B, 2>, expected: Tensor<B, 2>| {
        assert_eq!(
            (actual.int8_scheme(), values(&actual)),
            (expected.int8_scheme(), values(&expected))
        );
        assert!(!(actual + 1.0).is_int8(), "the request is for one result");
    };
    let fresh = a.ours.with_output(Output::Int8).unwrap();
    check(b.ours.clone() + fresh.clone(), sum.to_int8(&grain.scheme(mode, &[10, 23], 4).0));
    let ranged = a.ours.with_output(Output::Int8InRange { min: -0.5, max: 1.0 }).unwrap();
    check(ranged.clone() + b.ours.clone(), sum.to_int8_in_range(mode, -0.5, 1.0).unwrap());
    check(
        a.ours.clone() * ranged,
        (a.ours.clone() * a.ours.clone()).to_int8_in_range(mode, -0.5, 1.0).unwrap(),
    );
    let product = a.ours.clone().matmul(a.ours.clone().transpose());
    check(fresh.matmul(a.ours.clone().transpose()), product.to_int8(&Scheme::new(mode)));
    assert!(!product.is_int8() && !(a.ours + b.ours).is_int8());
}

#[testgen(panics = "dimension '1' => '3 != 2'")]
fn add_names_both_sizes_and_the_dimension<B: QBackend>() {
    let _ =
        QTensor::<B, 2>::int8_affine([[1.0; 3]; 2]) + QTensor::<B, 2>::int8_affine([[1.0; 2]; 2]);
}
