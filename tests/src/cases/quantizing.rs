//! From values to codes: worked cases, and the rules written out a second time.

use super::prelude::*;

fn parts<B: QBackend, const D: usize>(q: &Tensor<B, D>) -> (Vec<i8>, Vec<f32>, Vec<i8>) {
    (list(q.codes().unwrap()), list(q.scales().unwrap()), list(q.zero_points().unwrap()))
}

fn codes_with<B: QBackend>(input: &[f32], scale: f32, zero_point: i8) -> Vec<i8> {
    parts(
        &floats::<B, 1>(input, [input.len()])
            .to_int8_with(&Scheme::affine(), &[scale], &[zero_point])
            .unwrap(),
    )
    .0
}

/// The rules, in f64. A quotient of two f32 that is rounded to f64 and then to f32 is correctly
/// rounded.
fn by_the_rules(
    input: &[f32],
    mode: Mode,
    numbers: &[usize],
    count: usize,
) -> (Vec<i8>, Vec<f32>, Vec<i8>) {
    let divide = |a: f32, b: f32| (f64::from(a) / f64::from(b)) as f32;
    let mut ranges = vec![(0.0f32, 0.0f32); count];
    for (&x, &block) in input.iter().zip(numbers) {
        ranges[block] = (ranges[block].0.min(x), ranges[block].1.max(x));
    }
    let params = ranges.into_iter().map(|(lo, hi)| {
        let scale =
            if mode == Mode::Affine { divide(hi - lo, 255.0) } else { divide(hi.max(-lo), 127.0) };
        let scale = if lo == hi { 1.0 } else { scale.max(f32::MIN_POSITIVE) };
        (
            scale,
            if mode == Mode::Affine {
                (divide(-lo, scale).round_ties_even() - 128.0) as i8
            } else {
                0
            },
        )
    });
    let (scales, zero_points): (Vec<f32>, Vec<i8>) = params.unzip();
    let lowest = if mode == Mode::Affine { -128.0 } else { -127.0 };
    let code = |(&x, &block): (&f32, &usize)| {
        (divide(x, scales[block]).round_ties_even() + f32::from(zero_points[block]))
            .clamp(lowest, 127.0) as i8
    };
    (input.iter().zip(numbers).map(code).collect(), scales, zero_points)
}

#[track_caller]
fn assert_rules<B: QBackend, const D: usize>(
    x: &Tensor<B, D>,
    input: &[f32],
    mode: Mode,
    grain: Grain,
    size: usize,
) {
    let (scheme, block) = grain.scheme(mode, &x.dims(), size);
    let (numbers, count) = block_numbers(&x.dims(), &block);
    let (actual, expected) =
        (parts(&x.to_int8(&scheme)), by_the_rules(input, mode, &numbers, count));
    assert_eq!((actual.1, actual.2), (expected.1, expected.2), "parameters of {:?}", x.dims());
    let difference = actual.0.iter().zip(&expected.0).position(|(a, b)| a != b);
    assert_eq!((difference, actual.0.len()), (None, input.len()), "codes of {:?}", x.dims());
}

#[testgen(mode = MODES, grain = GRAINS)]
fn quantize_follows_the_rules<B: QBackend>(mode: Mode, grain: Grain) {
    fn check<B: QBackend, const D: usize>(
        shape: [usize; D],
        mode: Mode,
        grain: Grain,
        size: usize,
    ) {
        let input = noise(shape.iter().product(), 3);
        assert_rules(&floats::<B, D>(input.clone(), shape), &input, mode, grain, size);
    }
    check::<B, 1>([67], mode, grain, 4);
    check::<B, 2>([6, 40], mode, grain, 32);
    check::<B, 2>([37, 1100], mode, grain, 24);
    check::<B, 3>([3, 1, 19], mode, grain, 5);
    check::<B, 4>([2, 3, 5, 7], mode, grain, 4);
    check::<B, 5>([2, 3, 1, 5, 3], mode, grain, 4);
    check::<B, 6>([3, 2, 3, 2, 3, 5], mode, grain, 4);
}

#[testgen(mode = MODES, grain = GRAINS)]
fn quantize_reads_views<B: QBackend>(mode: Mode, grain: Grain) {
    let x = float_pair::<B, 3>([5, 12, 18], 2);
    let view = apply!(|x| x.permute([2, 0, 1]).slice(s![1..17, .., 0..12;2]));
    assert_rules(&view.ours, &values(&view.float), mode, grain, 4);
    let q = pair::<B, 3>([5, 12, 18], Mode::Affine, Grain::Boxes);
    let view = apply!(|q| q.swap_dims(1, 2));
    assert_rules(&view.ours, &values(&view.float), mode, grain, 4);
}

#[testgen(mode = MODES)]
fn quantize_at_every_magnitude<B: QBackend>(mode: Mode) {
    let row = |exponent: i32| {
        noise(24, 5).into_iter().map(move |x| (f64::from(x / 20.0) * 2f64.powi(exponent)) as f32)
    };
    let input: Vec<_> = (-149..=126).flat_map(row).collect();
    assert_rules(&floats::<B, 2>(input.clone(), [276, 24]), &input, mode, Grain::FirstAxis, 1);
}

#[testgen]
fn quantize_rounds_near_ties_as_division_does<B: QBackend>() {
    for scale in [0.1f32, 7.0, 15.0 / 255.0, 3.3e-20, 1.234_567e25] {
        let ties = (-128..128).map(|step| (step as f32 + 0.5) * scale);
        let input: Vec<_> = ties
            .flat_map(|tie| {
                (-3..=3).map(move |ulps| f32::from_bits(tie.to_bits().wrapping_add_signed(ulps)))
            })
            .collect();
        let expected: Vec<_> = input.iter().map(|x| (x / scale).round_ties_even() as i8).collect();
        assert_eq!(codes_with::<B>(&input, scale, 0), expected, "scale {scale}");
    }
}

#[testgen]
fn quantize_sixteen_integers_exactly<B: QBackend>() {
    let input: [f32; 16] = std::array::from_fn(|index| index as f32);
    let q = QTensor::<B, 1>::int8_affine(input);
    let (_, scales, zero_points) = parts(&q);
    assert_eq!((scales, zero_points), (vec![15.0 / 255.0], vec![-128]));
    assert_eq!(values(&q), input);
}

#[testgen(mode = MODES, grain = GRAINS)]
fn quantize_zeros<B: QBackend>(mode: Mode, grain: Grain) {
    let q =
        floats::<B, 2>([0.0, -0.0].repeat(15), [5, 6]).to_int8(&grain.scheme(mode, &[5, 6], 4).0);
    assert!(parts(&q).1.iter().all(|&scale| scale == 1.0));
    assert_eq!(values(&q), [0.0; 30]);
}

#[testgen]
fn quantize_worked_ranges<B: QBackend>() {
    let positive = QTensor::<B, 1>::int8_affine([102.0, 204.0, 510.0]);
    assert_eq!(parts(&positive), (vec![-77, -26, 127], vec![2.0], vec![-128]));
    assert_eq!(values(&positive), [102.0, 204.0, 510.0]);
    let negative = QTensor::<B, 1>::int8_affine([-102.0, -510.0]);
    assert_eq!(parts(&negative), (vec![76, -128], vec![2.0], vec![127]));
    let tie = QTensor::<B, 1>::int8_affine([-5.25, 0.0, 122.25]);
    assert_eq!(parts(&tie), (vec![-128, -118, 126], vec![0.5], vec![-118]));
    let tiny = [127.0, -64.0, 1.0, 0.0].map(|x: f32| x * 2f32.powi(-30));
    assert_eq!(values(&QTensor::<B, 1>::int8_symmetric(tiny)), tiny);
}

#[testgen]
fn quantize_ties_to_even<B: QBackend>() {
    assert_eq!(
        codes_with::<B>(&[-0.625, -0.375, -0.125, 0.125, 0.375, 0.625], 0.25, 3),
        [1, 1, 3, 3, 5, 5]
    );
    assert_eq!(codes_with::<B>(&[45.5, 87.5, 101.5], 7.0, 0), [6, 12, 14]);
}

#[testgen]
fn quantize_saturates_with_a_given_scale<B: QBackend>() {
    let input = [f32::INFINITY, f32::NEG_INFINITY, 3e9, -3e9, 61.0, 61.5, -66.5, -67.0].repeat(9);
    assert_eq!(
        codes_with::<B>(&input[..67], 0.5, 5),
        [127, -128, 127, -128, 127, 127, -128, -128].repeat(9)[..67]
    );
    assert_eq!(codes_with::<B>(&[f32::NAN, -f32::NAN, f32::MAX, 1e-45], 1e-30, 5), [5, 5, 127, 5]);
    let x = floats::<B, 1>([-9.0, 9.0, 0.5], [3]);
    assert_eq!(
        parts(&x.to_int8_in_range(Mode::Symmetric, -127.0 / 64.0, 1.0).unwrap()),
        (vec![-127, 127, 32], vec![1.0 / 64.0], vec![0])
    );
    assert_eq!(
        parts(&x.to_int8_in_range(Mode::Affine, 1.0, 255.0 / 64.0).unwrap()),
        (vec![-128, 127, -96], vec![1.0 / 64.0], vec![-128])
    );
}

#[testgen(mode = MODES)]
fn quantize_keeps_huge_values_finite<B: QBackend>(mode: Mode) {
    for (input, ends_are_finite) in [([1e38, -1e38, 0.0], true), ([f32::MAX, f32::MIN, 0.0], false)]
    {
        let q = floats::<B, 1>(input, [3]).to_int8(&Scheme::new(mode));
        let (scale, output) = (parts(&q).1[0], values(&q));
        assert!(scale.is_finite() && output[2] == 0.0);
        assert!(
            !ends_are_finite
                || output.iter().zip(input).all(|(y, x)| (y - x).abs() <= 0.51 * scale)
        );
    }
}

#[testgen(mode = MODES, bad = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY])]
fn quantize_keeps_nan_in_its_block<B: QBackend>(mode: Mode, bad: f32) {
    let scheme = Scheme::new(mode).per_block(0, 20);
    let clean = values(&floats::<B, 1>(noise(67, 1), [67]).to_int8(&scheme));
    for place in [0, 19, 20, 37, 66] {
        let mut input = noise(67, 1);
        input[place] = bad;
        for (index, value) in
            values(&floats::<B, 1>(input, [67]).to_int8(&scheme)).into_iter().enumerate()
        {
            assert!(
                if index / 20 == place / 20 { value.is_nan() } else { value == clean[index] },
                "{index}"
            );
        }
    }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn quantize_empty_tensors<B: QBackend>(mode: Mode, grain: Grain) {
    for shape in [[0, 4], [3, 0]] {
        let q = floats::<B, 2>([], shape).to_int8(&grain.scheme(mode, &shape, 4).0);
        assert!(q.is_int8());
        assert_eq!((q.dims(), values(&q), parts(&q).0), (shape, vec![], vec![]));
    }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn dequantize_follows_the_rules<B: QBackend>(mode: Mode, grain: Grain) {
    for (shape, size) in [([5, 7], 4), ([70, 300], 32), ([3, 2100], 9)] {
        let q = pair_with::<B, 2>(shape, mode, grain, size, 1);
        exact!(|q| q);
        exact!(|q| q.transpose());
        assert!(!q.ours.to_float().is_int8());
        assert_eq!(values(&q.ours.to_float()), values(&q.float));
    }
}

#[testgen(threads = [1, 3, 8])]
fn quantize_on_any_number_of_threads<B: QBackend>(threads: usize) {
    let (isa, input) = (qtensor::Isa::current(), noise(301 * 257, 4));
    let check = || {
        for grain in GRAINS {
            assert_rules(
                &floats::<B, 2>(input.clone(), [301, 257]),
                &input,
                Mode::Affine,
                grain,
                32,
            );
        }
    };
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .unwrap()
        .install(|| isa.force(check))
        .unwrap();
}
