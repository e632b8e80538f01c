//! Quantized folders, language models and the report page.

use safetensors::Dtype;
use serde_json::json;

use crate::support::*;

const TEXT: &str = "the cat sat\nthe dogs sat the cafe\nthe cats sat the dog the cafe sat\n";

fn tiny_gpt2() -> Folder {
    let (folder, mut weights) = (Folder::new(), Weights::new());
    weights.extend([("wte.weight".into(), vec![10, 32]), ("wpe.weight".into(), vec![8, 32])]);
    for name in ["h.0.ln_1", "h.0.ln_2", "ln_f"] {
        layer(&mut weights, name, &[32]);
    }
    let layers = [
        ("attn.c_attn", 32, 96),
        ("attn.c_proj", 32, 32),
        ("mlp.c_fc", 32, 128),
        ("mlp.c_proj", 128, 32),
    ];
    for (name, inputs, outputs) in layers {
        weights.insert(format!("h.0.{name}.weight"), vec![inputs, outputs]);
        weights.insert(format!("h.0.{name}.bias"), vec![outputs]);
    }
    folder.weights("model.safetensors", &weights, "transformer.", Dtype::BF16);
    folder.write("vocab.txt", VOCABULARY);
    folder.json(
        "config.json",
        json!({"model_type": "gpt2", "vocab_size": 10, "n_positions": 8, "n_embd": 32,
        "n_layer": 1, "n_head": 2, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5}),
    );
    folder
}

#[test]
fn a_language_model_is_scored_in_windows() {
    let folder = tiny_gpt2();
    let report = compare(&[&folder.path(""), "--text", &folder.write("input.txt", TEXT)]);
    let figure = |name: &str| report[name].as_f64().unwrap();
    assert_eq!((figure("tokens"), figure("window")), (20.0, 8.0));
    assert!((figure("perplexity_int8") / figure("perplexity_f32") - 1.0).abs() < 0.02, "{report}");
    assert!((0.9..=1.0).contains(&figure("top1_agreement")), "{report}");
}

#[test]
fn a_long_prompt_is_cut_and_the_user_is_told() {
    let folder = tiny_gpt2();
    let (text, warnings) =
        succeeds(&["run", &folder.path(""), "--prompt", TEXT, "--max-tokens", "2"]);
    assert!(text.starts_with(TEXT) && warnings.contains("cut to its last 6 tokens"), "{warnings}");
}

#[test]
fn a_quantized_folder_gives_the_results_of_its_source() {
    for (source, figure) in [(tiny_bert(), "cosine_mean"), (tiny_gpt2(), "perplexity_int8")] {
        let (model, text, saved) =
            (source.path(""), source.write("input.txt", TEXT), source.path("int8"));
        succeeds(&["quantize", &model, "--calibrate", &text, "--output", &saved]);
        let direct = [&model[..], "--calibrate", &text, "--text", &text];
        assert_eq!(
            succeeds(&["run", &saved, "--text", &text]).0,
            succeeds(&[&["run"], &direct[..]].concat()).0
        );
        assert_eq!(
            compare(&[&saved, "--text", &text])[figure].as_f64().unwrap(),
            compare(&direct)[figure]
        );
        fails(
            &mut qtensor(&["quantize", &saved, "--output", &source.path("again")]),
            "quantized already",
        );
    }
}

#[test]
fn no_output_replaces_an_input_or_another_model() {
    let (folder, other) = (tiny_bert(), tiny_gpt2());
    let (model, text) = (folder.path(""), folder.write("input.txt", TEXT));
    let contents = || {
        [folder.path("model.safetensors"), other.path("model.safetensors"), text.clone()]
            .map(|path| std::fs::read(path).unwrap())
    };
    let before = contents();
    fails(&mut qtensor(&["quantize", &model, "--output", &folder.path(".")]), "own folder");
    fails(
        &mut qtensor(&["quantize", &model, "--output", &other.path("")]),
        "not written by qtensor",
    );
    for page in [&text, &folder.path("model.safetensors")] {
        fails(&mut qtensor(&["compare", &model, "--text", &text, "--html", page]), "is an input");
    }
    assert!(contents() == before);
}

#[test]
fn the_page_has_its_plots_and_keeps_a_name_as_text() {
    let (folder, source) = (Folder::new(), tiny_bert());
    for file in ["config.json", "vocab.txt", "model.safetensors"] {
        folder.write(&format!("a&amp;b/{file}"), std::fs::read(source.path(file)).unwrap());
    }
    succeeds(&["compare", &folder.path("a&amp;b"), "--html", &folder.path("report.html")]);
    let page = std::fs::read_to_string(folder.path("report.html")).unwrap();
    assert!(page.contains("a&amp;amp;b") && !page.contains("a&amp;b"));
    assert_eq!(page.matches("<svg").count(), 7);
    assert!(!page.contains("src=") && !page.contains("href="));
}
