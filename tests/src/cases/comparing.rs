//! Reports of what was lost.

use qtensor::{Config, Metrics, compare, quantize_copy};

use super::models::Net;
use super::prelude::*;

fn between<B: QBackend>(reference: [f32; 2], actual: [f32; 2]) -> [f64; 3] {
    let metrics = Metrics::between(
        &floats::<B, 1>(reference, [2]),
        &floats::<burn_flex::Flex, 1>(actual, [2]),
    )
    .unwrap();
    [metrics.max_error, metrics.sqnr_db, metrics.cosine]
}

#[testgen]
fn metrics_of_worked_cases<B: QBackend>() {
    let [max_error, sqnr_db, cosine] = between::<B>([3.0, 4.0], [3.0, 4.5]);
    assert!(
        max_error == 0.5
            && (sqnr_db - 20.0).abs() < 1e-12
            && (cosine - 27.0 / (5.0 * 29.25f64.sqrt())).abs() < 1e-12
    );
    assert_eq!(between::<B>([0.0, 0.0], [0.0, 0.0]), [0.0, f64::INFINITY, 1.0]);
    assert_eq!(between::<B>([3.0, 4.0], [0.0, 0.0]), [4.0, 0.0, 0.0]);
    assert_eq!(between::<B>([f32::NEG_INFINITY, 2.0], [f32::NEG_INFINITY, -2.0])[2], -1.0);
    assert!(between::<B>([1.0, 2.0], [f32::NAN, 9.0]).iter().all(|figure| figure.is_nan()));
    assert_error(
        Metrics::between(&random::<B, 2>([2, 3], 1), &random::<B, 2>([3, 2], 1)),
        "[2, 3] and [3, 2]",
    );
}

#[testgen]
fn the_report_finds_the_layer_that_lost_most<B: QBackend>() {
    let mut float = Net::<B>::new();
    // One huge weight leaves its layer's single scale too coarse for the others.
    float.layers[1].weight =
        float.layers[1].weight.clone().map(|weight| weight.slice_fill(s![0, 0], 10.0));
    let config = Config::default()
        .scheme_for("layers.1", Scheme::symmetric())
        .include("head", Scheme::affine().per_channel(1));
    let int8 = quantize_copy(&float, &config).unwrap();
    let report = compare(&float, &int8, Net::forward).unwrap();
    assert_eq!((report.layers.len(), &report.layers[0].path[..]), (4, "layers.1.weight"));
    assert_eq!(report.output, Metrics::between(&float.forward(), &int8.forward()).unwrap());
    assert_eq!(
        report.layers[0].weight,
        Metrics::between(&float.layers[1].weight.val(), &int8.layers[1].weight.val()).unwrap()
    );
    let x = int8.layers[0].forward(int8.table.forward(indices([2, 9], 50)));
    let own_loss =
        Metrics::between(&float.layers[1].forward(x.clone()), &int8.layers[1].forward(x)).unwrap();
    assert!((report.layers[0].output.unwrap().sqnr_db - own_loss.sqnr_db).abs() < 1e-3);
    assert!(report.layers.iter().all(|layer| layer.output.is_some()));

    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(
        (&json["layers"][0]["path"], &json["output"]["cosine"]),
        (&"layers.1.weight".into(), &report.output.cosine.into())
    );
    let table = format!("{report:.1}");
    assert!(
        table.contains("layers.1.weight")
            && !table.contains("table.weight")
            && report.to_string().contains("table.weight")
    );
}

#[testgen]
fn the_report_marks_layers_that_did_not_run<B: QBackend>() {
    let float = Net::<B>::new();
    let int8 = quantize_copy(&float, &Config::default()).unwrap();
    let report = compare(&float, &int8, |model| model.table.forward(ints([[1]]))).unwrap();
    assert!(
        report.layers.iter().all(|layer| layer.output.is_some() == (layer.path == "table.weight"))
    );
    let shorter = Net { layers: float.layers[..1].to_vec(), ..float.clone() };
    assert_error(compare(&shorter, &int8, Net::forward), "differ at parameter `layers.1.weight`");
}
