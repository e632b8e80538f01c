//! GPT-2. The fields have the names of its checkpoints.

use burn::module::Module;
use burn::nn::activation::{Activation, ActivationConfig};
use burn::nn::{Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::tensor::backend::Backend;
use burn::tensor::{Int, Tensor};
use serde::Deserialize;

use crate::checkpoint::Naming;
use crate::decoder::{Step, tied_head};
use crate::error::require;
use crate::{ActivationName, Cache, Checkpoint, Error, LanguageModel, Pretrained};

/// The `config.json` of a GPT-2 model.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs, reason = "the names are the hub's")]
pub struct Gpt2Config {
    pub vocab_size: usize,
    pub n_positions: usize,
    pub n_embd: usize,
    pub n_layer: usize,
    pub n_head: usize,
    pub n_inner: Option<usize>,
    pub activation_function: ActivationName,
    pub layer_norm_epsilon: f64,
    pub scale_attn_weights: Option<bool>,
    pub scale_attn_by_inverse_layer_idx: Option<bool>,
    pub tie_word_embeddings: Option<bool>,
}

/// A GPT-2 language model.
#[derive(Module, Debug)]
pub struct Gpt2<B: Backend> {
    wte: Embedding<B>,
    wpe: Embedding<B>,
    h: Vec<Block<B>>,
    ln_f: LayerNorm<B>,
    lm_head: Linear<B>,
}

#[derive(Module, Debug)]
struct Block<B: Backend> {
    ln_1: LayerNorm<B>,
    qkv: Linear<B>,
    out: Linear<B>,
    ln_2: LayerNorm<B>,
    up: Linear<B>,
    activation: Activation<B>,
    down: Linear<B>,
    heads: usize,
}

const NAMING: Naming = Naming {
    prefix: "transformer.",
    renames: &[
        (".qkv.", ".attn.c_attn."),
        (".out.", ".attn.c_proj."),
        (".up.", ".mlp.c_fc."),
        (".down.", ".mlp.c_proj."),
    ],
    transposes: false,
    tied: Some("lm_head.weight"),
};

impl Pretrained for Gpt2Config {
    type Model<B: Backend> = Gpt2<B>;

    fn init<B: Backend>(&self, device: &B::Device) -> Result<Gpt2<B>, Error> {
        let (width, heads, inner) =
            (self.n_embd, self.n_head, self.n_inner.unwrap_or(4 * self.n_embd));
        require(width > 0 && width.is_multiple_of(heads), || {
            format!("{heads} heads in a width of {width}")
        })?;
        let is_usual = self.scale_attn_weights != Some(false)
            && self.scale_attn_by_inverse_layer_idx != Some(true);
        require(is_usual, || "attention scores that are not scaled as GPT-2's are".into())?;
        require(self.tie_word_embeddings != Some(false), || "GPT-2 with a head of its own".into())?;
        let norm =
            || LayerNormConfig::new(width).with_epsilon(self.layer_norm_epsilon).init(device);
        let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(device);
        let block = |_| Block {
            ln_1: norm(),
            qkv: linear(width, 3 * width),
            out: linear(width, width),
            ln_2: norm(),
            up: linear(width, inner),
            activation: ActivationConfig::from(self.activation_function).init(device),
            down: linear(inner, width),
            heads,
        };
        Ok(Gpt2 {
            wte: EmbeddingConfig::new(self.vocab_size, width).init(device),
            wpe: EmbeddingConfig::new(self.n_positions, width).init(device),
            h: (0..self.n_layer).map(block).collect(),
            ln_f: norm(),
            lm_head: LinearConfig::new(width, self.vocab_size).with_bias(false).init(device),
        })
    }

    fn load<B: Backend>(
        &self,
        checkpoint: &Checkpoint,
        device: &B::Device,
    ) -> Result<Gpt2<B>, Error> {
        let model = checkpoint.fill(self.init(device)?, &NAMING)?;
        Ok(Gpt2 { lm_head: tied_head(&model.wte), ..model })
    }
}

impl LanguageModel for Gpt2Config {
    fn context(&self) -> usize {
        self.n_positions
    }

    fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    fn states<B: Backend>(
        model: &Gpt2<B>,
        tokens: Tensor<B, 2, Int>,
        cache: &mut Cache<B>,
    ) -> Tensor<B, 3> {
        let mut step = cache.step(&tokens, model.h.len(), 1);
        let positions = Tensor::arange(
            step.first as i64..(step.first + tokens.dims()[1]) as i64,
            &tokens.device(),
        );
        let x = model.wte.forward(tokens) + model.wpe.forward(positions.unsqueeze());
        model.ln_f.forward(
            model
                .h
                .iter()
                .enumerate()
                .fold(x, |x, (layer, block)| block.forward(x, layer, &mut step)),
        )
    }

    fn logits<B: Backend>(model: &Gpt2<B>, states: Tensor<B, 3>) -> Tensor<B, 3> {
        model.lm_head.forward(states)
    }
}

impl<B: Backend> Block<B> {
    fn forward(&self, x: Tensor<B, 3>, layer: usize, step: &mut Step<'_, B>) -> Tensor<B, 3> {
        let [batch, count, width] = x.dims();
        let qkv = self.qkv.forward(self.ln_1.forward(x.clone())).reshape([
            batch,
            count,
            3 * self.heads,
            width / self.heads,
        ]);
        let [queries, keys, values] =
            [0, 1, 2].map(|part| qkv.clone().narrow(2, part * self.heads, self.heads));
        let x = x + self.out.forward(step.attend(layer, queries, keys, values));
        x.clone()
            + self.down.forward(self.activation.forward(self.up.forward(self.ln_2.forward(x))))
    }
}
