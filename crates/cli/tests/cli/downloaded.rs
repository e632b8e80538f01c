//! Real models from the hub. They are opt-in: `cargo test --release --test cli -- --ignored`.

use serde::Deserialize;

use crate::support::*;

const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";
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
