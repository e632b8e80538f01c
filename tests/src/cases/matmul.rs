//! Products: exact integers, and a bounded float error.

use burn::tensor::module::linear;
use qtensor::Activations;

use super::layers::SHAPES;
use super::prelude::*;

fn filled<B: QBackend>(code: i8, zero_point: i8, shape: [usize; 2]) -> Tensor<B, 2> {
    let codes = TensorData::new(vec![code; shape[0] * shape[1]], shape);
    QTensor::from_parts(codes, &[1.0], &[zero_point], &Scheme::affine(), &Default::default())
        .unwrap()
}

fn layer_weight<B: QBackend>(weight: &Tensor<B, 2>) -> Tensor<B, 2> {
    weight.with_activations(Activations::Int8).unwrap()
}

#[testgen(rows = [1, 5])]
fn matmul_never_saturates<B: QBackend>(rows: usize) {
    for (left, right, depth, expected) in [
        (122, 120, 64, 936_960.0),
        (-3, -128, 32, 12_288.0),
        (127, -128, 64, -1_040_384.0),
        (-128, -128, 64, 1_048_576.0),
    ] {
        let product = filled::<B>(left, 0, [rows, depth]).matmul(filled(right, 0, [depth, 3]));
        assert_eq!(values(&product), vec![expected; rows * 3]);
    }
}

#[testgen]
fn matmul_never_overflows<B: QBackend>() {
    let weight = filled::<B>(127, -128, [140_000, 1]);
    let check = |product, ulps: f64| {
        assert_near(&values(&product), &[9_103_500_000.0], |_| ulps * 1024.0, "the sum")
    };
    check(filled::<B>(127, -128, [1, 140_000]).matmul(weight.clone()), 4.0);
    // A GPU multiplies one rounded row in floats, with 274 additions in each lane.
    let ulps = if is_gpu::<B>() { 274.0 / 2.0 } else { 4.0 };
    check(floats::<B, 2>(vec![255.0; 140_000], [1, 140_000]).matmul(layer_weight(&weight)), ulps);
}

#[testgen(depth = [1, 3, 5, 33, 96, 97])]
fn matmul_padding_adds_nothing<B: QBackend>(depth: usize) {
    let codes = |len: usize, seed| -> Vec<i8> {
        noise(len, seed).iter().map(|x| (x * 128.0) as i8).collect()
    };
    let (left, right) = (codes(3 * depth, 1), codes(depth * 19, 2));
    let tensor = |codes: &[i8], shape, zero_point| {
        let codes = TensorData::new(codes.to_vec(), shape);
        QTensor::<B, 2>::from_parts(
            codes,
            &[1.0],
            &[zero_point],
            &Scheme::affine(),
            &Default::default(),
        )
        .unwrap()
    };
    let term = |row: usize, k: usize, column: usize| {
        (i32::from(left[row * depth + k]) + 77) * (i32::from(right[k * 19 + column]) - 101)
    };
    let expected: Vec<_> = (0..57)
        .map(|at| (0..depth).map(|k| term(at / 19, k, at % 19)).sum::<i32>() as f32)
        .collect();
    assert_eq!(
        values(&tensor(&left, [3, depth], -77).matmul(tensor(&right, [depth, 19], 101))),
        expected
    );
}

#[testgen(mode = MODES, grain = GRAINS)]
fn matmul_of_two_quantized<B: QBackend>(mode: Mode, grain: Grain) {
    for ([rows, depth, columns], other) in SHAPES.into_iter().zip(GRAINS) {
        for size in [4, 32] {
            let lhs = pair_with::<B, 2>([rows, depth], Mode::Affine, other, 48, 1);
            let rhs = pair_with::<B, 2>([depth, columns], mode, grain, size, 2);
            let (left, right) = (values(&lhs.float), values(&rhs.float));
            assert_product(
                &values(&lhs.ours.clone().matmul(rhs.ours.clone())),
                &left,
                &right,
                &[],
                depth,
                "q @ q",
            );
            let swapped = rhs.ours.transpose().matmul(lhs.ours.transpose()).transpose();
            assert_product(&values(&swapped), &left, &right, &[], depth, "(q' @ q')'");
        }
    }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn matmul_with_a_float_side_does_not_round_it<B: QBackend>(mode: Mode, grain: Grain) {
    for ([rows, depth, columns], size) in SHAPES.into_iter().zip([32, 4, 18, 32, 4, 16]) {
        let (x, weight) = (
            float_pair::<B, 2>([rows, depth], 1),
            pair_with::<B, 2>([depth, columns], mode, grain, size, 2),
        );
        let (left, right) = (values(&x.float), values(&weight.float));
        assert_product(
            &values(&x.ours.clone().matmul(weight.ours.clone())),
            &left,
            &right,
            &[],
            depth,
            "x @ q",
        );
        let swapped = weight.ours.transpose().matmul(x.ours.transpose()).transpose();
        assert_product(&values(&swapped), &left, &right, &[], depth, "(q' @ x')'");
    }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn matmul_in_batches<B: QBackend>(mode: Mode, grain: Grain) {
    for (left, right) in [([2, 3], [2, 3]), ([2, 3], [1, 1]), ([1, 3], [2, 1])] {
        let rhs = pair_with::<B, 4>([right[0], right[1], 40, 18], mode, grain, 16, 2);
        let shape = [left[0], left[1], 5, 40];
        let swapped = float_pair::<B, 4>([left[0], 5, left[1], 40], 4);
        for lhs in [
            pair_with(shape, Mode::Affine, grain, 16, 1),
            float_pair(shape, 3),
            apply!(|swapped| swapped.swap_dims(1, 2)),
        ] {
            let product = values(&lhs.ours.matmul(rhs.ours.clone()));
            let (lhs, rhs) = (
                values(&lhs.float.expand([2, 3, 5, 40])),
                values(&rhs.float.clone().expand([2, 3, 40, 18])),
            );
            assert_eq!(product.len(), 6 * 90);
            for ((product, lhs), rhs) in
                product.chunks(90).zip(lhs.chunks(200)).zip(rhs.chunks(720))
            {
                assert_product(product, lhs, rhs, &[], 40, "one matrix of a batch");
            }
        }
    }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn a_multiplied_tensor_keeps_its_values<B: QBackend>(mode: Mode, grain: Grain) {
    let tall = pair_with::<B, 2>([96, 80], mode, grain, 32, 1);
    for weight in [apply!(|tall| tall.transpose()), pair_with([80, 96], mode, grain, 32, 2)] {
        let (before, right) = (weight.ours.resident_bytes(), values(&weight.float));
        for _ in 0..2 {
            assert_product(
                &values(&random::<B, 2>([3, 80], 1).matmul(weight.ours.clone())),
                &noise(240, 1),
                &right,
                &[],
                80,
                "x @ q",
            );
        }
        assert!(weight.ours.resident_bytes() <= before + before / 4, "only one copy is kept");
        exact!(|weight| weight);
        exact!(|weight| weight.transpose() * 2.0);
        exact!(|weight| weight.reshape([-1]).slice(s![50..7000;3]));
        exact!(|weight| weight.select(0, ints([79, 2])));
        exact!(|weight| weight.select(1, ints([95, 2])));
        exact!(|weight| weight.gather(1, indices([80, 3], 96)));
        let part = apply!(|weight| weight.slice(s![32..80, 16..50]).transpose());
        assert_product(
            &values(&random::<B, 2>([3, 34], 1).matmul(part.ours)),
            &noise(102, 1),
            &values(&part.float),
            &[],
            34,
            "x @ part",
        );
    }
}

#[testgen]
fn linear_takes_any_rank_and_views<B: QBackend>() {
    let weight = pair::<B, 2>([12, 7], Mode::Symmetric, Grain::LastAxis);
    let (x, bias) = (float_pair::<B, 4>([2, 12, 3, 4], 1), float_pair::<B, 1>([20], 2));
    let (x, bias) = (apply!(|x| x.permute([0, 3, 2, 1])), apply!(|bias| bias.slice(s![3..17;2])));
    let (input, right, added) = (values(&x.float), values(&weight.float), values(&bias.float));
    assert_product(
        &values(&linear(x.ours, weight.ours.clone(), Some(bias.ours.clone()))),
        &input,
        &right,
        &added,
        12,
        "rank 4",
    );
    let y = linear(floats::<B, 1>(&input[..12], [12]), weight.ours, Some(bias.ours));
    assert_product(&values(&y), &input[..12], &right, &added, 12, "rank 1");
}

#[testgen(panics = "[2, 5] and [4, 3]")]
fn linear_names_shapes_that_do_not_fit<B: QBackend>() {
    linear(random::<B, 2>([2, 5], 1), filled(1, 0, [4, 3]), None);
}

#[testgen]
fn matmul_of_empty_tensors<B: QBackend>() {
    assert_eq!(values(&filled::<B>(1, 3, [3, 0]).matmul(filled(1, 3, [0, 4]))), [0.0; 12]);
    let y = linear(
        floats::<B, 2>([], [2, 0]),
        layer_weight(&filled(1, 3, [0, 2])),
        Some(floats([1.0, 2.0], [2])),
    );
    assert_eq!(values(&y), [1.0, 2.0, 1.0, 2.0]);
    assert_eq!(floats::<B, 2>([], [0, 4]).matmul(filled(1, 3, [4, 5])).dims(), [0, 5]);
    assert_eq!(filled::<B>(1, 3, [3, 4]).matmul(filled(1, 3, [4, 0])).dims(), [3, 0]);
}
