//! Runs all-MiniLM-L6-v2 in f32 and in int8, and compares the embeddings.
//!
//! `cargo run --release --example minilm [FILE]`, where FILE is the `model.safetensors` that
//! `qtensor quantize` wrote for this model. Without one, the layers are quantized here.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Error, Result};
use burn::module::{Module, Param};
use burn::nn::{self, LayerNorm, LayerNormConfig};
use burn::tensor::activation::{gelu, softmax};
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use safetensors::SafeTensors;
use tokenizers::{Tokenizer, TruncationParams};

const WIDTH: usize = 384;
const HEADS: usize = 12;
const LAYERS: usize = 6;
/// Where sentence-transformers cuts a text for this model.
const MOST_TOKENS: usize = 256;

const SAMPLE: [&str; 4] = [
    "The ferry leaves at six, unless the wind turns.",
    "Add the flour a spoonful at a time, and stir until no lumps remain.",
    "A cache line that two cores write in turn is slower than main memory.",
    "Nobody in the village could remember who had planted the walnut tree.",
];

/// The stock layers and their int8 twins have the same `forward`, but no trait says so.
trait Project: Module {
    fn project(&self, x: Tensor<3>) -> Tensor<3>;
}

trait LookUp: Module {
    fn look_up(&self, tokens: Tensor<2, Int>) -> Tensor<3>;
}

macro_rules! by_forward {
    ($($layers:ident),*) => {$(
        impl Project for $layers::Linear {
            fn project(&self, x: Tensor<3>) -> Tensor<3> {
                self.forward(x)
            }
        }

        impl LookUp for $layers::Embedding {
            fn look_up(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
                self.forward(tokens)
            }
        }
    )*};
}
by_forward!(nn, qtensor_nn);

// The fields have the names of burn's `TransformerEncoder`, which the `qtensor` command uses.
#[derive(Module, Debug)]
struct Bert<E: Module, L: Module> {
    words: E,
    positions: E,
    token_types: E,
    embedding_norm: LayerNorm,
    encoder: Encoder<L>,
}

#[derive(Module, Debug)]
struct Encoder<L: Module> {
    layers: Vec<Block<L>>,
}

#[derive(Module, Debug)]
struct Block<L: Module> {
    mha: Attention<L>,
    pwff: FeedForward<L>,
    norm_1: LayerNorm,
    norm_2: LayerNorm,
}

#[derive(Module, Debug)]
struct Attention<L: Module> {
    query: L,
    key: L,
    value: L,
    output: L,
}

#[derive(Module, Debug)]
struct FeedForward<L: Module> {
    linear_inner: L,
    linear_outer: L,
}

impl<L: Project> Block<L> {
    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let (Self { mha, pwff, .. }, [batch, count, _]) = (self, x.dims());
        let [queries, keys, values] = [&mha.query, &mha.key, &mha.value].map(|layer| {
            layer.project(x.clone()).reshape([batch, count, HEADS, WIDTH / HEADS]).swap_dims(1, 2)
        });
        let scores = queries.matmul(keys.transpose()) / ((WIDTH / HEADS) as f32).sqrt();
        let context =
            softmax(scores, 3).matmul(values).swap_dims(1, 2).reshape([batch, count, WIDTH]);
        let x = self.norm_1.forward(mha.output.project(context) + x);
        self.norm_2
            .forward(pwff.linear_outer.project(gelu(pwff.linear_inner.project(x.clone()))) + x)
    }
}

impl<E: LookUp, L: Project> Bert<E, L> {
    /// Builds the model from stock layers, each of which goes through `table` or `linear`.
    fn new(
        checkpoint: &SafeTensors<'_>,
        table: impl Fn(nn::Embedding) -> qtensor_nn::Result<E>,
        linear: impl Fn(nn::Linear) -> qtensor_nn::Result<L>,
    ) -> Result<Self> {
        let table = |name: &str| {
            let weight = Param::from_tensor(read(
                checkpoint,
                &format!("embeddings.{name}_embeddings.weight"),
            )?);
            anyhow::Ok(table(nn::Embedding { weight })?)
        };
        let linear = |name: String| {
            let weight =
                Param::from_tensor(read(checkpoint, &format!("{name}.weight"))?.transpose());
            let bias = Some(Param::from_tensor(read(checkpoint, &format!("{name}.bias"))?));
            anyhow::Ok(linear(nn::Linear { weight, bias })?)
        };
        let norm = |name: String| {
            let mut norm = LayerNormConfig::new(WIDTH).with_epsilon(1e-12).init(&Device::flex());
            norm.gamma = Param::from_tensor(read(checkpoint, &format!("{name}.LayerNorm.weight"))?);
            norm.beta =
                Some(Param::from_tensor(read(checkpoint, &format!("{name}.LayerNorm.bias"))?));
            anyhow::Ok(norm)
        };
        let block = |index| {
            let at = |name| format!("encoder.layer.{index}.{name}");
            anyhow::Ok(Block {
                mha: Attention {
                    query: linear(at("attention.self.query"))?,
                    key: linear(at("attention.self.key"))?,
                    value: linear(at("attention.self.value"))?,
                    output: linear(at("attention.output.dense"))?,
                },
                pwff: FeedForward {
                    linear_inner: linear(at("intermediate.dense"))?,
                    linear_outer: linear(at("output.dense"))?,
                },
                norm_1: norm(at("attention.output"))?,
                norm_2: norm(at("output"))?,
            })
        };
        Ok(Self {
            words: table("word")?,
            positions: table("position")?,
            token_types: table("token_type")?,
            embedding_norm: norm("embeddings".into())?,
            encoder: Encoder { layers: (0..LAYERS).map(block).collect::<Result<_>>()? },
        })
    }

    /// The mean of the last states of one text's tokens.
    fn embed(&self, tokens: &[u32]) -> Vec<f32> {
        let device = &Device::flex();
        let x =
            self.words.look_up(Tensor::from_data(
                TensorData::new(tokens.to_vec(), [1, tokens.len()]),
                device,
            )) + self.positions.look_up(Tensor::arange(0..tokens.len() as i64, device).unsqueeze())
                + self.token_types.look_up(Tensor::zeros([1, 1], device));
        let states =
            self.encoder.layers.iter().fold(self.embedding_norm.forward(x), |x, it| it.forward(x));
        states.mean_dim(1).into_data().iter().collect()
    }
}

fn read<const D: usize>(checkpoint: &SafeTensors<'_>, name: &str) -> Result<Tensor<D>> {
    let view = checkpoint.tensor(name)?;
    let data = TensorData::new(bytemuck::pod_collect_to_vec::<_, f32>(view.data()), view.shape());
    Ok(Tensor::from_data(data, (&Device::flex(), DType::F32)))
}

fn cosine(x: &[f32], y: &[f32]) -> f64 {
    let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(&x, &y)| f64::from(x * y)).sum::<f64>();
    dot(x, y) / (dot(x, x) * dot(y, y)).sqrt()
}

struct Models {
    tokenizer: Tokenizer,
    float: Bert<nn::Embedding, nn::Linear>,
    int8: Bert<qtensor_nn::Embedding, qtensor_nn::Linear>,
}

impl Models {
    fn download() -> Result<Self> {
        let hub = hf_hub::HFClientSync::new()?.model("sentence-transformers", "all-MiniLM-L6-v2");
        let fetch = |file: &str| hub.download_file().filename(file).send();
        let mut tokenizer = Tokenizer::from_file(fetch("tokenizer.json")?).map_err(Error::msg)?;
        let truncation = TruncationParams { max_length: MOST_TOKENS, ..Default::default() };
        tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(Error::msg)?;
        let bytes = std::fs::read(fetch("model.safetensors")?)?;
        let checkpoint = SafeTensors::deserialize(&bytes)?;
        Ok(Self {
            tokenizer,
            float: Bert::new(&checkpoint, Ok, Ok)?,
            int8: Bert::new(
                &checkpoint,
                qtensor_nn::Embedding::quantize,
                qtensor_nn::Linear::quantize,
            )?,
        })
    }

    fn tokens(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode(text, true).map_err(Error::msg)?.get_ids().to_vec())
    }
}

fn main() -> Result<()> {
    let mut models = Models::download()?;
    if let Some(file) = std::env::args_os().nth(1).map(PathBuf::from) {
        models.int8 = qtensor_nn::load(models.int8, file)?;
    }
    // The first product of each layer packs its weight.
    models.int8.embed(&models.tokens("")?);
    println!("cosine       f32      int8");
    for text in SAMPLE {
        let tokens = models.tokens(text)?;
        let timed = |embed: &dyn Fn() -> Vec<f32>| (Instant::now(), embed(), Instant::now());
        let (start, float, middle) = timed(&|| models.float.embed(&tokens));
        let (_, int8, end) = timed(&|| models.int8.embed(&tokens));
        println!(
            "{:.5} {:8.1?}  {:8.1?}  {text}",
            cosine(&float, &int8),
            middle - start,
            end - middle
        );
    }
    Ok(())
}

#[test]
#[ignore = "downloads a model"]
fn it_matches_onnx_runtime_and_keeps_its_accuracy() -> Result<()> {
    let (models, root) = (Models::download()?, concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let expected: serde_json::Value =
        serde_json::from_slice(&std::fs::read(format!("{root}/tests/vectors/minilm.json"))?)?;
    let lines: Vec<String> = serde_json::from_value(expected["lines"].clone())?;
    let embeddings: Vec<Vec<f32>> = serde_json::from_value(expected["embeddings"].clone())?;
    for (line, expected) in lines.iter().zip(&embeddings) {
        assert!(cosine(&models.float.embed(&models.tokens(line)?), expected) >= 0.99999, "{line}");
    }
    let mut cosines = Vec::new();
    for line in std::fs::read_to_string(format!("{root}/LICENSE-APACHE"))?
        .lines()
        .filter(|it| !it.trim().is_empty())
    {
        let tokens = models.tokens(line)?;
        cosines.push(cosine(&models.float.embed(&tokens), &models.int8.embed(&tokens)));
    }
    let (mean, least) = (
        cosines.iter().sum::<f64>() / cosines.len() as f64,
        cosines.into_iter().fold(1.0, f64::min),
    );
    println!("mean cosine {mean:.5}, least {least:.5}");
    assert!(mean >= 0.999 && least >= 0.99);
    Ok(())
}
