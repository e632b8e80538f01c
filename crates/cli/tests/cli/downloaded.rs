//! Real models from the hub. They are opt-in: `cargo test --release --test cli -- --ignored`.

use serde::Deserialize;
use serde_json::Value;

use crate::support::*;

const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";
const GPT2: &str = "distilbert/distilgpt2";
const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const RESNET: &str = "timm/resnet18.a1_in1k";
const PHOTOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/vectors/photos");
const CALIBRATION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/sample.txt");
/// Text that nothing was tuned on.
const HELD_OUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../LICENSE-APACHE");

/// From `tests/vectors/make_minilm.py`.
#[derive(Deserialize)]
struct Embeddings {
    lines: Vec<String>,
    embeddings: Vec<Vec<f32>>,
}

#[test]
#[ignore = "downloads a model"]
fn minilm_matches_onnx_runtime() {
    let expected: Embeddings =
        serde_json::from_str(include_str!("../../../../tests/vectors/minilm.json")).unwrap();
    let folder = Folder::new();
    let text = folder.write("input.txt", expected.lines.join("\n"));
    for (options, least) in [(&["--f32"][..], 0.99999), (&[], 0.99)] {
        let actual = rows(&succeeds(&[&["run", MINILM, "--text", &text], options].concat()).0);
        assert_eq!(actual.len(), expected.embeddings.len());
        for (actual, expected) in actual.iter().zip(&expected.embeddings) {
            assert!(
                cosine(actual, expected) >= least,
                "{} with {options:?}",
                cosine(actual, expected)
            );
        }
    }
}

#[test]
#[ignore = "downloads a model"]
fn minilm_keeps_its_accuracy_in_a_quarter_of_the_memory() {
    let report = compare(&[MINILM, "--text", HELD_OUT]);
    let figure = |name: &str| report[name].as_f64().unwrap();
    assert!(figure("cosine_mean") >= 0.999 && figure("cosine_min") >= 0.99, "{report}");
    assert!(figure("bytes_int8") <= 0.28 * figure("bytes_f32"), "{report}");
}

/// From `tests/vectors/make_torch.py`.
fn torch(key: &str) -> Vec<Value> {
    let all: Value =
        serde_json::from_str(include_str!("../../../../tests/vectors/torch.json")).unwrap();
    all[key].as_array().unwrap().clone()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn perplexity_rise(report: &Value) -> f64 {
    assert!(number(&report["tokens"]) >= 2000.0);
    number(&report["perplexity_int8"]) / number(&report["perplexity_f32"]) - 1.0
}

#[test]
#[ignore = "downloads a model"]
fn language_models_match_transformers() {
    for expected in torch("language") {
        let text = |key: &str| expected[key].as_str().unwrap();
        let perplexity = number(&compare(&[text("model")])["perplexity_f32"]);
        assert!((perplexity / number(&expected["perplexity"]) - 1.0).abs() < 1e-4, "{perplexity}");
        let (actual, _) = succeeds(&[
            "run",
            text("model"),
            "--f32",
            "--prompt",
            text("prompt"),
            "--max-tokens",
            "24",
        ]);
        assert_eq!(actual.trim_end(), text("text"));
    }
}

#[test]
#[ignore = "downloads a model"]
fn language_models_keep_their_perplexity() {
    for (model, most) in [(GPT2, 0.025), (SMOLLM2, 0.015)] {
        let rise = perplexity_rise(&compare(&[model, "--text", HELD_OUT]));
        assert!(rise <= most, "{model} rose by {rise}");
    }
}

#[test]
#[ignore = "downloads a model"]
fn calibrated_gpt2_loses_almost_nothing_in_a_small_file() {
    let folder = Folder::new();
    succeeds(&["quantize", GPT2, "--calibrate", CALIBRATION, "--output", &folder.path("")]);
    let report = compare(&[&folder.path(""), "--text", HELD_OUT]);
    let (rise, agreement) = (perplexity_rise(&report), number(&report["top1_agreement"]));
    assert!(rise <= 0.005 && agreement >= 0.95, "rose by {rise}, with {agreement} agreement");
    let file = std::fs::metadata(folder.path("model.safetensors")).unwrap().len();
    assert!(file as f64 <= 0.3 * number(&report["bytes_f32"]));
}

#[test]
#[ignore = "downloads a model"]
fn resnet_matches_timm_and_keeps_its_logits() {
    let (lines, _) = succeeds(&["run", RESNET, "--f32", "--images", PHOTOS]);
    assert_eq!(lines.lines().count(), torch("photos").len());
    for (line, expected) in lines.lines().zip(torch("photos")) {
        let best = &serde_json::from_str::<Value>(line).unwrap()["top"][0];
        assert_eq!(best["class"], expected["classes"][0]);
        // The two libraries decode and resize an image slightly differently.
        assert!(
            (number(&best["probability"]) - number(&expected["probabilities"][0])).abs() < 0.02,
            "{line}"
        );
    }
    assert!(number(&compare(&[RESNET, "--images", PHOTOS])["cosine_min"]) >= 0.995);
}
