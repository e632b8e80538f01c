//! `compare` and `run` on a tiny BERT.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use safetensors::Dtype;
use serde_json::json;

use crate::support::*;

const TEXT: &str = "the cat sat\nDogs\nthe café the dog sat\n";

fn embed(model: &Folder, text: impl AsRef<[u8]>) -> Vec<Vec<f32>> {
    rows(&succeeds(&["run", &model.path(""), "--text", &model.write("input.txt", text)]).0)
}

fn with_pooling(model: &Folder, config: serde_json::Value, last_stage: &str) {
    let stage = |path: &str, kind: &str| json!({"path": path, "type": format!("sentence_transformers.models.{kind}")});
    model.json(
        "modules.json",
        json!([stage("", "Transformer"), stage("1_Pooling", "Pooling"), stage("2", last_stage)]),
    );
    model.json("1_Pooling/config.json", config);
}

#[test]
fn compare_reports_size_speed_accuracy_and_kernel() {
    let model = tiny_bert();
    let report = compare(&[&model.path(""), "--text", &model.write("input.txt", TEXT)]);
    assert_eq!(
        (&report["lines"], &report["tokens"], &report["bytes_f32"]),
        (&json!(3), &json!(16), &json!(33_344))
    );
    assert!(
        report["bytes_int8"].as_u64() < Some(12_000) && report["seconds_int8"].as_f64() > Some(0.0)
    );
    assert!((0.999..1.0).contains(&report["cosine_min"].as_f64().unwrap()));
    assert_eq!(report["layers"].as_array().unwrap().len(), 9);
    let text = qtensor(&["compare", &model.path("")])
        .env("QTENSOR_ISA", "portable")
        .env("RAYON_NUM_THREADS", "3")
        .unwrap()
        .stdout;
    let text = String::from_utf8(text).unwrap();
    assert!(
        ["portable, 3 threads", "x smaller", "x faster", "cosine", "SQNR"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn run_keeps_the_order_of_the_lines() {
    let model = tiny_bert();
    let lines = ["cat", "the dog sat the cat sat the", "dogs", "the cat sat the dog sat"];
    let together = embed(&model, lines.repeat(300).join("\n"));
    assert_eq!(together.len(), 1200);
    for (index, line) in lines.iter().enumerate() {
        let alone = &embed(&model, line)[0];
        assert!(
            together.iter().skip(index).step_by(4).all(|row| cosine(row, alone) > 0.99999),
            "{line}"
        );
    }
    assert!(cosine(&together[0], &together[1]) < 0.999);
}

#[test]
fn text_as_people_save_it_gives_the_same_embeddings() {
    let model = tiny_bert();
    let utf16 = |encode: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{TEXT}").encode_utf16().flat_map(encode).collect::<Vec<_>>()
    };
    let clean = embed(&model, TEXT);
    for text in [
        TEXT.replace('\n', "\r\n"),
        TEXT.replace('\n', "\r"),
        TEXT.replace('\n', " \n\n\t\n"),
        format!("\u{feff}{}", TEXT.trim()),
    ] {
        assert_eq!(embed(&model, text), clean);
    }
    assert_eq!(
        (embed(&model, utf16(u16::to_le_bytes)), embed(&model, utf16(u16::to_be_bytes))),
        (clean.clone(), clean)
    );
    for bytes in [&b"caf\xe9"[..], b"c\0a\0t\0", b"\xff\xfe\0\0c\0\0\0"] {
        fails(
            &mut qtensor(&["run", &model.path(""), "--text", &model.write("input.txt", bytes)]),
            "is not UTF-8",
        );
    }
}

#[test]
fn checkpoints_as_the_hub_holds_them_load() {
    let (model, mut weights) = (tiny_bert(), bert_weights());
    let expected = embed(&model, TEXT);
    for (prefix, dtype) in [("bert.", Dtype::F16), ("", Dtype::BF16)] {
        model.weights("model.safetensors", &weights, prefix, dtype);
        assert_eq!(embed(&model, TEXT), expected);
    }
    std::fs::remove_file(model.path("model.safetensors")).unwrap();
    model.weights("b.safetensors", &weights.split_off("encoder"), "", Dtype::F32);
    model.weights("a.safetensors", &weights, "", Dtype::F32);
    model.json(
        "model.safetensors.index.json",
        json!({"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}}),
    );
    assert_eq!(embed(&model, TEXT), expected);
    model.json("model.safetensors.index.json", json!({"weight_map": {"x": "../a.safetensors"}}));
    fails(&mut qtensor(&["compare", &model.path("")]), "names a file outside itself");
}

#[test]
fn pooling_and_length_come_from_the_model() {
    let model = tiny_bert();
    let mean = embed(&model, "the cat sat").remove(0);
    with_pooling(
        &model,
        json!({"pooling_mode_mean_tokens": true, "pooling_mode_cls_token": true, "pooling_mode_max_tokens": true}),
        "Normalize",
    );
    let all = embed(&model, "the cat sat").remove(0);
    assert!(
        (all.iter().map(|x| x * x).sum::<f32>() - 1.0).abs() < 1e-5
            && cosine(&all[64..], &mean) > 0.999_999
    );
    assert!((0..32).all(|index| all[32 + index] >= all[index].max(all[64 + index])));
    with_pooling(&model, json!({"pooling_mode": "cls"}), "Normalize");
    assert!(
        cosine(&embed(&model, "the cat sat")[0], &all[..32]) > 0.999_999
            && cosine(&all[..32], &mean) < 0.999
    );

    let long = model.write("long.txt", "the cat sat ".repeat(2000));
    for (limit, same) in [(12, "the cat sat the cat sat the cat sat the"), (5, "the cat sat")] {
        let (stdout, stderr) = succeeds(&["run", &model.path(""), "--text", &long]);
        assert_eq!(rows(&stdout), embed(&model, same));
        assert!(stderr.contains(&format!("limit of {limit} tokens")), "{stderr}");
        model.json("sentence_bert_config.json", json!({"max_seq_length": 5}));
    }
}

#[test]
fn a_bad_model_or_file_gets_one_clear_line() {
    let check = |spoil: &dyn Fn(&Folder), expected| {
        let model = tiny_bert();
        let text = model.write("input.txt", TEXT);
        spoil(&model);
        fails(&mut qtensor(&["run", &model.path(""), "--text", &text]), expected);
    };
    let config = |key: &'static str, value: serde_json::Value| {
        move |model: &Folder| {
            let mut config = bert_config();
            config[key] = value.clone();
            model.json("config.json", config);
        }
    };
    check(&|model| _ = model.write("input.txt", " \n\n"), "is empty");
    check(&|model| std::fs::remove_file(model.path("input.txt")).unwrap(), "cannot read");
    check(
        &|model| std::fs::remove_file(model.path("model.safetensors")).unwrap(),
        "has no model.safetensors",
    );
    check(
        &|model| _ = model.write("model.safetensors", "junk"),
        "model.safetensors: it is too short to be a safetensors file",
    );
    check(&|model| _ = model.write("config.json", "{"), "cannot use config.json");
    check(&config("model_type", json!("t5")), "architecture `t5`, which is not supported");
    check(
        &config("num_hidden_layers", json!(2)),
        "no tensor `encoder.layer.1.attention.self.query.weight`",
    );
    check(
        &config("intermediate_size", json!(64)),
        "has shape [48, 32], but the configuration needs [64, 32]",
    );
    check(&config("num_attention_heads", json!(0)), "0 heads in a width of 32");
    check(&config("position_embedding_type", json!("relative_key")), "relative_key");
    check(&config("vocab_size", json!(4)), "has 10 tokens, but its weights have 4");
    check(
        &|model| with_pooling(model, json!({"pooling_mode_lasttoken": true}), "Normalize"),
        "lasttoken",
    );
    check(
        &|model| with_pooling(model, json!({"pooling_mode": "mean"}), "Dense"),
        "models.Dense, which is not supported",
    );
    fails(&mut qtensor(&["compare", "./no/such/folder"]), "neither a folder nor a hub id");
    fails(
        qtensor(&["compare", "x"]).env("QTENSOR_ISA", "sse9"),
        "unknown instruction set \"sse9\"",
    );
}

/// A hub on this machine that gives every request the same reply.
fn mock_hub(reply: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = stream.write_all(reply.as_bytes());
        }
    });
    address
}

#[test]
fn an_unknown_model_and_a_dead_network_get_one_clear_line() {
    let cache = Folder::new();
    for (reply, expected) in [
        ("HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n", "unknown model `owner/name`"),
        ("HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n", "unknown model `owner/name`"),
        ("", "the hub cannot be reached"),
    ] {
        let mut command = qtensor(&["compare", "owner/name"]);
        command
            .env("HF_ENDPOINT", mock_hub(reply))
            .env("HF_HOME", cache.path(""))
            .env("NO_PROXY", "127.0.0.1");
        fails(command.env_remove("HF_HUB_CACHE").env_remove("HF_TOKEN"), expected);
    }
}
