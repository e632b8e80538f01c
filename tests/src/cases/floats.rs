//! Ordinary float, int and bool work gives what burn-flex gives, with or without our fast paths.

use burn::tensor::module::{avg_pool2d, conv2d, max_pool2d_with_indices};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, Transaction, activation};

use super::prelude::*;

#[testgen]
fn float_int_and_bool_ops_are_forwarded<B: QBackend>() {
    let (x, y) = (float_pair::<B, 4>([2, 3, 6, 8], 1), float_pair::<B, 4>([2, 3, 6, 8], 2));
    exact!(|x, y| (x + y).transpose().reshape([6, -1]).abs());
    exact!(|x| (x.int() * 3 - 1).cumsum(2).float());
    exact!(|x, y| x.clone().greater(y).bool_and(x.lower_elem(0.5).bool_not()).float());
    exact!(|x| max_pool2d_with_indices(x, [2, 2], [2, 2], [0, 0], [1, 1], false).0);
    exact!(|x| max_pool2d_with_indices(x, [2, 2], [2, 2], [0, 0], [1, 1], false).1.float());
    near!(1e-5, 0.0, |x| avg_pool2d(x, [2, 2], [1, 1], [0, 0], true, false));
    near!(1e-3, 0.0, |x, y| conv2d(
        x,
        y.slice(s![.., .., ..2, ..2]),
        None,
        ConvOptions::new([1, 1], [1, 1], [1, 1], 1)
    ));
}

#[testgen(len = [1, 7, 16, 45, 1300])]
fn softmax_and_layer_norm<B: QBackend>(len: usize) {
    let input = noise(14 * len, 1);
    let x = floats::<B, 3>(input.clone(), [2, 7, len]);
    let (gamma, beta) = (noise(len, 2), noise(len, 3));
    let (mut softmax, mut normalized) = (Vec::new(), Vec::new());
    for row in input.chunks(len) {
        let row = || row.iter().copied().map(f64::from);
        let (total, mean) = (row().map(f64::exp).sum::<f64>(), row().sum::<f64>() / len as f64);
        let deviation = (row().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64 + 1e-5).sqrt();
        softmax.extend(row().map(|x| x.exp() / total));
        normalized.extend(
            row()
                .enumerate()
                .map(|(i, x)| (x - mean) / deviation * f64::from(gamma[i]) + f64::from(beta[i])),
        );
    }
    // An exponent of up to 40 is rounded twice, and then `len` terms are summed.
    let relative = (80 + len) as f64 * f64::from(f32::EPSILON) / 2.0;
    assert_near(
        &values(&activation::softmax(x.clone(), 2)),
        &softmax,
        |index| relative * softmax[index],
        "softmax",
    );
    let mut norm = burn::nn::LayerNormConfig::new(len).init::<B>(&Default::default());
    norm.gamma = norm.gamma.map(|_| floats(gamma, [len]));
    norm.beta = norm.beta.map(|param| param.map(|_| floats(beta, [len])));
    let y = norm.forward(x.swap_dims(0, 1)).swap_dims(0, 1);
    assert_near(
        &values(&y),
        &normalized,
        |index| 1e-5 * (1.0 + normalized[index].abs()),
        "layer norm",
    );
}

#[testgen]
fn softmax_of_masked_scores<B: QBackend>() {
    let x =
        floats::<B, 2>([-1e4, 3.0, f32::NEG_INFINITY, 3.0, -500.0, -500.0, -500.0, -500.0], [2, 4]);
    assert_near(
        &values(&activation::softmax(x, 1)),
        &[0.0, 0.5, 0.0, 0.5, 0.25, 0.25, 0.25, 0.25],
        |_| 1e-7,
        "softmax",
    );
}

#[testgen]
fn gelu_of_floats<B: QBackend>() {
    let input: Vec<_> = (-1500..1500).map(|step| step as f32 / 100.0).collect();
    let expected: Vec<_> = input
        .iter()
        .map(|&x| f64::from(x) * 0.5 * libm::erfc(-f64::from(x) / 2f64.sqrt()))
        .collect();
    let actual = values(&activation::gelu(floats::<B, 1>(input, [3000])));
    assert_near(&actual, &expected, |index| 1e-6 * (1.0 + expected[index].abs()), "gelu");
}

#[testgen]
fn float_matmul_in_batches<B: QBackend>() {
    for [rows, depth, columns] in [[1, 64, 9], [17, 32, 17], [50, 150, 70]] {
        let heads = |shape, seed| {
            let x = float_pair::<B, 4>(shape, seed);
            apply!(|x| x.swap_dims(1, 2))
        };
        let (lhs, keys) = (heads([2, rows, 3, depth], 1), heads([2, columns, 3, depth], 2));
        for rhs in [apply!(|keys| keys.transpose()), heads([2, depth, 3, columns], 3)] {
            let (product, left, right) = (
                values(&lhs.ours.clone().matmul(rhs.ours)),
                values(&lhs.float),
                values(&rhs.float),
            );
            assert_eq!(product.len(), 6 * rows * columns);
            for ((product, left), right) in product
                .chunks(rows * columns)
                .zip(left.chunks(rows * depth))
                .zip(right.chunks(depth * columns))
            {
                assert_product(product, left, right, &[], depth, "one head");
            }
        }
    }
}

#[testgen]
fn a_transaction_reads_every_kind<B: QBackend>() {
    let (q, x) = (pair::<B, 1>([5], Mode::Affine, Grain::Tensor), random::<B, 1>([3], 1));
    let theirs = x.clone().quantize_dynamic(&Default::default());
    let data = Transaction::default()
        .register(q.ours)
        .register(theirs.clone())
        .register(ints::<B, 1>([4, 5]))
        .register(x)
        .execute();
    assert_eq!((list::<f32>(data[0].clone()), &data[1]), (values(&q.float), &theirs.into_data()));
    assert_eq!(
        (list::<i32>(data[2].clone()), list::<f32>(data[3].clone())),
        (vec![4, 5], noise(3, 1))
    );
}

#[testgen]
fn other_float_types_are_honoured<B: QBackend>() {
    let device = Default::default();
    let q = QTensor::<B, 2>::int8_symmetric([[127.0, 1.0], [-3.0, 64.0]]);
    for dtype in [DType::F32, DType::F16, DType::F64]
        .into_iter()
        .filter(|&dtype| B::supports_dtype(&device, dtype))
    {
        let (cast, x) =
            (q.clone().cast(dtype), Tensor::<B, 2>::from_data([[1.0, 2.0]], (&device, dtype)));
        let results = [
            cast.clone(),
            cast.clone() + x.clone(),
            x.matmul(cast.clone()),
            cast.to_float().to_int8(&Scheme::symmetric()),
        ];
        let expected: [&[f32]; 4] = [
            &[127.0, 1.0, -3.0, 64.0],
            &[128.0, 3.0, -2.0, 66.0],
            &[121.0, 129.0],
            &[127.0, 1.0, -3.0, 64.0],
        ];
        for (result, expected) in results.into_iter().zip(expected) {
            assert_eq!(
                (result.dtype(), result.to_data().dtype, &values(&result)[..]),
                (dtype, dtype, expected)
            );
        }
    }
}

#[testgen]
fn broadcasts_and_joins_of_strided_floats_are_exact<B: QBackend>() {
    let (x, turns) = (float_pair::<B, 4>([2, 5, 3, 24], 1), float_pair::<B, 4>([1, 5, 1, 24], 2));
    let column = float_pair::<B, 4>([2, 1, 3, 1], 3);
    exact!(|x, turns| x * turns);
    exact!(|x, turns| turns - x.flip([3]));
    exact!(|turns, column| column + turns);
    exact!(|x, column| x.permute([3, 1, 0, 2]) * column.permute([3, 1, 0, 2]));
    exact!(|x| Tensor::cat(vec![x.clone().narrow(3, 12, 12), x.narrow(3, 0, 11)], 3));
    exact!(|x, turns| Tensor::cat(vec![turns.expand([2, 5, 2, 24]), x.flip([0])], 2));
}

#[testgen]
fn writing_floats_changes_no_other_tensor<B: QBackend>() {
    let (x, patch) = (float_pair::<B, 3>([3, 9, 8], 1), float_pair::<B, 3>([3, 4, 4], 2));
    // A sum is a tensor that nothing else shares, which may be written in place.
    exact!(|x, patch| (x + 1.0).slice_assign(s![.., 2..6, 4..], patch.transpose()));
    exact!(|x, patch| (x + 1.0).slice_assign(s![.., 1..;2, ..;2], patch));
    exact!(|x, patch| (x + 1.0).slice_assign(s![.., 5..;-1, ..4], patch));
    exact!(|x, patch| (x + 1.0).transpose().slice_assign(s![.., ..4, 5..], patch));
    exact!(|x, patch| (x + 1.0)
        .narrow(0, 1, 2)
        .slice_assign(s![.., 5.., 1..5], patch.narrow(0, 0, 2)));
    exact!(|x, patch| {
        let shared = x + 1.0;
        let view = shared.clone().flip([1]);
        Tensor::cat(vec![shared.slice_assign(s![.., ..4, ..4], patch), view], 0)
    });
}

#[testgen]
fn forwarded_ops_take_images_with_their_channels_last<B: QBackend>() {
    let x = float_pair::<B, 4>([2, 24, 20, 19], 1);
    let x = apply!(|x| x.permute([0, 3, 1, 2]));
    exact!(|x| x.clamp(0.0, 6.0));
    exact!(|x| x.max_dim(3));
    exact!(|x| x.clone().mask_fill(x.lower_elem(0.0), 7.0));
    // No value passes 20, and each result is the mean of at most 24.
    let bound = 20.0 * 24.0 * f64::from(f32::EPSILON);
    near!(bound, 0.0, |x| x.mean_dim(2));
    near!(bound, 0.0, |x| avg_pool2d(x, [4, 2], [4, 2], [0, 0], true, false));
}
