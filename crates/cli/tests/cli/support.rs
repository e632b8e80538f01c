//! Tiny models in a temporary folder, and ways to run the command on them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use assert_cmd::Command;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;

pub type Weights = BTreeMap<String, Vec<usize>>;

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) -> String {
        let path = PathBuf::from(self.path(file));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
        self.path(file)
    }

    pub fn json(&self, file: &str, value: Value) {
        self.write(file, value.to_string());
    }

    /// Each value follows from its tensor's name without `prefix`, and is exact in f16 and bf16.
    pub fn weights(&self, file: &str, weights: &Weights, prefix: &str, dtype: Dtype) {
        let bytes = |name: &str, shape: &[usize]| -> Vec<u8> {
            let seed = name
                .bytes()
                .fold(1u32, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
            let states = std::iter::successors(Some(seed), |state| {
                Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
            });
            let is_gain = shape.len() == 1 && (name.ends_with("weight") || name.ends_with("var"));
            let values = states
                .skip(1)
                .map(|state| (state >> 26) as f32 / 128.0 + if is_gain { 0.75 } else { -0.25 });
            let encode = |value: f32| match dtype {
                Dtype::F16 => burn::tensor::f16::from_f32(value).to_le_bytes().to_vec(),
                Dtype::BF16 => burn::tensor::bf16::from_f32(value).to_le_bytes().to_vec(),
                _ => value.to_le_bytes().to_vec(),
            };
            values.take(shape.iter().product()).flat_map(encode).collect()
        };
        let data: Vec<_> =
            weights.iter().map(|(name, shape)| (name, shape, bytes(name, shape))).collect();
        let views = data.iter().map(|(name, shape, bytes)| {
            (format!("{prefix}{name}"), TensorView::new(dtype, shape.to_vec(), bytes).unwrap())
        });
        self.write(file, safetensors::serialize(views, None).unwrap());
    }
}

/// A weight of this shape, and a bias for its first axis.
pub fn layer(weights: &mut Weights, name: &str, shape: &[usize]) {
    weights.insert(format!("{name}.weight"), shape.into());
    weights.insert(format!("{name}.bias"), shape[..1].into());
}

pub const VOCABULARY: &str = "[PAD]\n[UNK]\n[CLS]\n[SEP]\nthe\ncat\nsat\ndog\n##s\ncafe\n";

pub fn bert_weights() -> Weights {
    let mut weights = Weights::new();
    for (name, rows) in [("word", 10), ("position", 12), ("token_type", 2)] {
        weights.insert(format!("embeddings.{name}_embeddings.weight"), vec![rows, 32]);
    }
    layer(&mut weights, "embeddings.LayerNorm", &[32]);
    let mut add = |name: &str, shape: &[usize]| {
        layer(&mut weights, &format!("encoder.layer.0.{name}"), shape)
    };
    for name in ["self.query", "self.key", "self.value", "output.dense"] {
        add(&format!("attention.{name}"), &[32, 32]);
    }
    add("intermediate.dense", &[48, 32]);
    add("output.dense", &[32, 48]);
    add("attention.output.LayerNorm", &[32]);
    add("output.LayerNorm", &[32]);
    weights
}

pub fn bert_config() -> Value {
    json!({"model_type": "bert", "vocab_size": 10, "hidden_size": 32, "num_hidden_layers": 1,
        "num_attention_heads": 2, "intermediate_size": 48, "max_position_embeddings": 12})
}

pub fn tiny_bert() -> Folder {
    let folder = Folder::new();
    folder.json("config.json", bert_config());
    folder.write("vocab.txt", VOCABULARY);
    folder.weights("model.safetensors", &bert_weights(), "", Dtype::F32);
    folder
}

pub fn qtensor(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_qtensor"));
    command.args(args);
    command
}

/// The stdout and stderr of a run that must succeed.
#[track_caller]
pub fn succeeds(args: &[&str]) -> (String, String) {
    let output = qtensor(args).assert().success().get_output().clone();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
pub fn fails(command: &mut Command, expected: &str) {
    let output = command.assert().code(1).stdout("").get_output().clone();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        message.contains(expected) && message.lines().count() == 1,
        "expected one line with {expected:?}: {message}"
    );
}

#[track_caller]
pub fn compare(args: &[&str]) -> Value {
    serde_json::from_str(&succeeds(&[&["compare", "--json"], args].concat()).0).unwrap()
}

pub fn rows(stdout: &str) -> Vec<Vec<f32>> {
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn cosine(x: &[f32], y: &[f32]) -> f64 {
    let dot = |x: &[f32], y: &[f32]| {
        x.iter().zip(y).map(|(&x, &y)| f64::from(x) * f64::from(y)).sum::<f64>()
    };
    assert_eq!(x.len(), y.len());
    dot(x, y) / (dot(x, x) * dot(y, y)).sqrt()
}
