//! Calibration and accuracy budgets.

use burn::module::Param;
use burn::nn::{Embedding, Linear};
use qtensor::{
    Activations, Calibration, Config, Metrics, RangeMethod, Spared, compare, quantize_copy,
    quantize_within, summary,
};
use qtensor_core::{Params, Rounding};

use super::models::Net;
use super::prelude::*;

/// Channels 5 and 70 are 100 times as loud as the rest.
fn loud<B: Backend>(seed: u64) -> Tensor<B, 2> {
    let gain = |at: usize| if [5, 70].contains(&(at % 128)) { 100.0 } else { 1.0 };
    floats(
        noise(40 * 128, seed)
            .iter()
            .enumerate()
            .map(|(at, x)| x.fract() * gain(at))
            .collect::<Vec<_>>(),
        [40, 128],
    )
}

fn layer<B: Backend>() -> Linear<B> {
    Linear {
        weight: Param::from_tensor(random([128, 48], 1)),
        bias: Some(Param::from_tensor(random([48], 2))),
    }
}

/// An embedding and its tied head, calibrated to keep channels 5 and 70, with a fixed range.
pub fn protected<B: QBackend>() -> [(Embedding<B>, Linear<B>); 2] {
    let table = Embedding { weight: Param::from_tensor(random::<B, 2>([96, 128], 1)) };
    let float = (table.clone(), Linear { weight: table.weight.map(Tensor::transpose), bias: None });
    let calibration =
        Calibration { static_ranges: Some(RangeMethod::MinMax), ..Default::default() };
    let config = Config::default()
        .calibrate(&float, calibration, |(_, head)| _ = head.forward(loud(1)))
        .unwrap();
    [quantize_copy(&float, &config).unwrap(), float]
}

#[testgen]
fn calibration_keeps_the_loud_channels_exact<B: QBackend>() {
    let float = layer::<B>();
    let config = Config::default()
        .calibrate(&float, Calibration::default(), |model| _ = model.forward(loud(1)))
        .unwrap();
    let [plain, int8] =
        [Config::default(), config].map(|config| quantize_copy(&float, &config).unwrap());
    let (weight, original) = (values(&int8.weight.val()), values(&float.weight.val()));
    assert!(
        (0..128).all(|row| (weight[row * 48..][..48] == original[row * 48..][..48])
            == [5, 70].contains(&row))
    );
    let sqnr = |model: &Linear<B>| {
        Metrics::between(&float.forward(loud(2)), &model.forward(loud(2))).unwrap().sqnr_db
    };
    assert!(sqnr(&int8) > sqnr(&plain) + 10.0, "{} and {}", sqnr(&int8), sqnr(&plain));
    assert!(summary(&int8).to_string().contains("with 2 channels in float"));

    // The loud values meet their float weights unrounded, and do not count in their row's range.
    let round = |row: &[f32]| {
        let mut quiet = row.to_vec();
        (quiet[5], quiet[70]) = (0.0, 0.0);
        let mut rounded = Rounding::PerRow.apply(&quiet);
        (rounded[5], rounded[70]) = (row[5], row[70]);
        rounded
    };
    let input: Vec<_> = values(&loud::<B>(2)).chunks(128).flat_map(round).collect();
    assert_product(
        &values(&int8.forward(loud::<B>(2))),
        &input,
        &weight,
        &noise(48, 2),
        128,
        "protected",
    );
    assert_product(
        &values(&loud::<B>(2).unsqueeze::<3>().matmul(int8.weight.val().unsqueeze())),
        &input,
        &weight,
        &[],
        128,
        "by matmul",
    );
    let q = Pair { ours: int8.weight.val(), float: floats(weight, [128, 48]) };
    exact!(|q| q.transpose());
    exact!(|q| q.slice(s![3..72, 1..]) * 2.0);
    exact!(|q| Tensor::cat(vec![q.clone(), q], 0).reshape([-1]));
    exact!(|q| q.reshape([2, 64, 48]));
}

#[testgen]
fn a_protected_head_still_shares_its_codes<B: QBackend>() {
    let [(table, head), (float, _)] = protected::<B>();
    assert!(head.weight.val().shares_codes_with(&table.weight.val()));
    let (rows, original) =
        (values(&table.forward(ints([[95, 0]]))), values(&float.forward(ints([[95, 0]]))));
    assert_eq!(rows, values(&head.weight.val().transpose().select(0, ints([95, 0]))));
    assert!([5, 70, 133, 198].iter().all(|&at| rows[at] == original[at]) && rows != original);
    // The fixed range is that of the quiet channels.
    let report = compare(&head, &head, |head| head.forward(loud::<B>(1))).unwrap();
    let (min, max) = report.layers[0].input.as_ref().unwrap().range.unwrap();
    assert!((-1.0..-0.99).contains(&min) && (0.99..1.0).contains(&max), "{min} to {max}");
}

#[testgen]
fn static_ranges_follow_their_method<B: QBackend>() {
    // Even from -1 to 3, but for one value of 40.
    let mut input: Vec<_> = (0..128_000).map(|at| (at % 4001) as f32 / 1000.0 - 1.0).collect();
    input[77] = 40.0;
    let (float, x) = (layer::<B>(), floats::<B, 2>(input, [1000, 128]));
    let range = |method| {
        let calibration = Calibration { protect: 0.0, static_ranges: Some(method) };
        let config = Config::default()
            .calibrate(&float, calibration, |model| _ = model.forward(x.clone()))
            .unwrap();
        let report = compare(&float, &quantize_copy(&float, &config).unwrap(), |model| {
            model.forward(x.clone().slice(s![..40]))
        })
        .unwrap();
        let input = report.layers[0].input.clone().unwrap();
        assert_eq!((input.counts.iter().sum::<u64>(), input.min, input.max), (5120, -1.0, 40.0));
        (input.range.unwrap(), input.clipped)
    };
    assert_eq!(range(RangeMethod::MinMax), ((-1.0, 40.0), 0.0));
    let ((min, max), clipped) = range(RangeMethod::Percentile(90.0));
    assert!(
        (-0.62..=-0.6).contains(&min)
            && (2.6..2.68).contains(&max)
            && (0.2..0.25).contains(&clipped),
        "{min} {max} {clipped}"
    );
    // Clipping at h costs (40 - h)^2, and rounding 128,000 * ((h + 1) / 255)^2 / 12: least at 34.
    let ((min, max), clipped) = range(RangeMethod::LeastError);
    assert!(
        (-1.0..-0.9).contains(&min) && (31.0..37.0).contains(&max) && clipped > 0.0,
        "{min} {max}"
    );
}

#[testgen(rows = [3, 20])]
fn a_fixed_range_saturates_and_keeps_nan<B: QBackend>(rows: usize) {
    let weight = pair::<B, 2>([50, 19], Mode::Affine, Grain::LastAxis);
    let ours =
        weight.ours.with_activations(Activations::Int8InRange { min: -0.5, max: 0.75 }).unwrap();
    let mut input = noise(rows * 50, 1);
    (input[3], input[60], input[61]) = (f32::NAN, f32::INFINITY, f32::NEG_INFINITY);
    let rounding = Rounding::Fixed(Params { scale: 1.25 / 255.0, zero_point: -26 });
    let rounded: Vec<_> = input.chunks(50).flat_map(|row| rounding.apply(row)).collect();
    let y = values(&floats::<B, 2>(input, [rows, 50]).matmul(ours));
    assert!(y.iter().enumerate().all(|(at, y)| y.is_nan() == (at < 19)));
    assert_product(&y, &rounded, &values(&weight.float), &[], 50, "fixed");
}

#[testgen]
fn calibration_names_what_is_wrong<B: QBackend>() {
    let (float, default) = (layer::<B>(), Calibration::default());
    let attempt = |calibration, x: Tensor<B, 2>| {
        Config::default().calibrate(&float, calibration, |model| _ = model.forward(x.clone()))
    };
    assert_error(attempt(Calibration { protect: 1.0, ..default }, loud(1)), "not in 0..1");
    assert_error(
        attempt(
            Calibration { static_ranges: Some(RangeMethod::Percentile(0.99)), ..default },
            loud(1),
        ),
        "percentile 0.99",
    );
    assert_error(
        attempt(default, loud(1) / 0.0),
        "`weight`: a calibration sample gave this layer NaN or infinity",
    );
    assert_error(Config::default().calibrate(&float, default, |_| ()), "reached no layer");
    assert_error(
        quantize_copy(&Net::<B>::new(), &attempt(default, loud(1)).unwrap()),
        "calibrated on another model",
    );
}

#[testgen]
fn a_budget_spares_only_what_it_must<B: QBackend>() {
    let (float, config) = (Net::<B>::new(), Config::default());
    // The first layer costs 5 in any int8 form, the second 2 if it rounds its input, the table 0.5.
    let score = |model: &Net<B>| {
        let x = random::<B, 2>([1, 64], 1);
        let rounds = |layer: &Linear<B>| {
            let exact =
                Linear { weight: layer.weight.clone().map(|it| it.to_float()), ..layer.clone() };
            Metrics::between(&exact.forward(x.clone()), &layer.forward(x.clone())).unwrap().sqnr_db
                < 80.0
        };
        let costs = [
            (model.layers[0].weight.val().is_int8(), 5.0),
            (rounds(&model.layers[1]), 2.0),
            (model.table.weight.val().is_int8(), 0.5),
        ];
        100.0 - costs.iter().filter(|(applies, _)| *applies).map(|(_, cost)| cost).sum::<f64>()
    };
    for (budget, loss, expected) in [
        (7.5, 7.5, &[][..]),
        (3.0, 2.5, &[("layers.0.weight", Spared::Float)]),
        (1.0, 0.5, &[("layers.0.weight", Spared::Float), ("layers.1.weight", Spared::WeightOnly)]),
    ] {
        let result = quantize_within(&float, &config, budget, score).unwrap();
        assert_eq!(
            result.exceptions.iter().map(|it| (&it.path[..], it.spared)).collect::<Vec<_>>(),
            expected
        );
        assert_eq!(
            (
                result.loss,
                score(&result.model),
                score(&quantize_copy(&float, &result.config).unwrap())
            ),
            (loss, 100.0 - loss, 100.0 - loss)
        );
        assert!(
            result.exceptions.iter().all(|it| it.extra_bytes
                == if it.spared == Spared::Float { 64 * 64 * 3 - 256 } else { 0 }),
            "{result}"
        );
    }
    let exact = quantize_within(&float, &config, 0.0, score).unwrap();
    assert_eq!((exact.loss, exact.exceptions.len()), (0.0, 3));
    let sqnr = |model: &Net<B>| {
        Metrics::between(&float.forward(), &model.forward()).unwrap().sqnr_db.min(100.0)
    };
    assert_error(quantize_within(&float, &config, 1.0, sqnr), "the budget of 1 cannot be met");
}

#[testgen]
fn float_channels_survive_any_permutation_or_lookup<B: QBackend>() {
    let [(table, head), _] = protected::<B>();
    for weight in [table.weight.val(), head.weight.val()] {
        let both = Pair { float: floats(values(&weight), weight.dims()), ours: weight };
        exact!(|both| both.unsqueeze::<3>().permute([1, 0, 2]));
        exact!(|both| burn::tensor::module::embedding(both, ints([[5, 70, 1]])));
    }
}

#[testgen]
fn kept_channels_count_in_the_size<B: QBackend>() {
    let [(kept, _), (float, _)] = protected::<B>();
    let plain = quantize_copy(&float, &Config::default()).unwrap();
    // Two channels of 96 floats, their positions, and a mask over the 128 features.
    let positions = 2 * ints::<B, 1>([0]).dtype().size();
    let added = kept.weight.val().resident_bytes() - plain.weight.val().resident_bytes();
    assert_eq!(added, (2 * 96 + 128) * 4 + positions);
}

#[testgen]
fn kept_channels_follow_a_matrix_with_leading_axes<B: QBackend>() {
    let weight = protected::<B>()[0].1.weight.val();
    let q = Pair { float: floats(values(&weight), [128, 96]), ours: weight };
    let lifted = exact!(|q| q.reshape([1, 1, 1, 128, 96]));
    assert!(exact!(|lifted| lifted.transpose()).ours.is_int8());
    exact!(|lifted| lifted.permute([3, 1, 2, 4, 0]));
    exact!(|lifted| lifted.permute([4, 1, 2, 0, 3]));
}
