//! Llama, with grouped queries and rotary positions.

use burn::module::Module;
use burn::nn::{
    Embedding, EmbeddingConfig, Linear, LinearConfig, RmsNorm, RmsNormConfig, SwiGlu, SwiGluConfig,
};
use burn::tensor::backend::Backend;
use burn::tensor::{Int, Tensor, TensorData};
use serde::Deserialize;

use crate::checkpoint::Naming;
use crate::decoder::{Step, tied_head};
use crate::error::require;
use crate::{Cache, Checkpoint, Error, LanguageModel, Pretrained};

/// The `config.json` of a Llama model.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs, reason = "the names are the hub's")]
pub struct LlamaConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: Option<usize>,
    pub head_dim: Option<usize>,
    pub hidden_act: String,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    pub rope_theta: Option<f64>,
    #[serde(default)]
    pub rope_scaling: serde_json::Value,
    #[serde(default)]
    pub rope_parameters: serde_json::Value,
    #[serde(default)]
    pub attention_bias: bool,
    #[serde(default)]
    pub mlp_bias: bool,
    #[serde(default)]
    pub tie_word_embeddings: bool,
}

/// A Llama language model.
#[derive(Module, Debug)]
pub struct Llama<B: Backend> {
    embed_tokens: Embedding<B>,
    layers: Vec<Block<B>>,
    norm: RmsNorm<B>,
    lm_head: Linear<B>,
    /// The size of a head, the query heads for each key head, and the base of the rotary angles.
    depth: usize,
    group: usize,
    theta: f64,
}

#[derive(Module, Debug)]
struct Block<B: Backend> {
    input_layernorm: RmsNorm<B>,
    query: Linear<B>,
    key: Linear<B>,
    value: Linear<B>,
    out: Linear<B>,
    post_attention_layernorm: RmsNorm<B>,
    gated: SwiGlu<B>,
    down: Linear<B>,
}

const NAMING: Naming = Naming {
    prefix: "model.",
    renames: &[
        (".query.", ".self_attn.q_proj."),
        (".key.", ".self_attn.k_proj."),
        (".value.", ".self_attn.v_proj."),
        (".out.", ".self_attn.o_proj."),
        (".gated.linear_inner.", ".mlp.gate_proj."),
        (".gated.linear_outer.", ".mlp.up_proj."),
        (".down.", ".mlp.down_proj."),
    ],
    transposes: true,
    tied: None,
};

impl Pretrained for LlamaConfig {
    type Model<B: Backend> = Llama<B>;

    fn init<B: Backend>(&self, device: &B::Device) -> Result<Llama<B>, Error> {
        let (width, heads) = (self.hidden_size, self.num_attention_heads);
        let key_heads = self.num_key_value_heads.unwrap_or(heads);
        require(heads > 0 && heads.is_multiple_of(key_heads), || {
            format!("{heads} heads over {key_heads} key heads")
        })?;
        let depth = self.head_dim.unwrap_or(width / heads);
        require(depth > 0 && depth.is_multiple_of(2), || format!("heads of size {depth}"))?;
        require(self.hidden_act == "silu", || format!("the activation `{}`", self.hidden_act))?;
        let is_plain = self.rope_scaling.is_null()
            && self.rope_parameters["rope_type"].as_str().is_none_or(|it| it == "default");
        require(is_plain, || "scaled rotary positions".into())?;
        let norm = || RmsNormConfig::new(width).with_epsilon(self.rms_norm_eps).init(device);
        let linear =
            |inputs, outputs, bias| LinearConfig::new(inputs, outputs).with_bias(bias).init(device);
        let block = |_| Block {
            input_layernorm: norm(),
            query: linear(width, heads * depth, self.attention_bias),
            key: linear(width, key_heads * depth, self.attention_bias),
            value: linear(width, key_heads * depth, self.attention_bias),
            out: linear(heads * depth, width, self.attention_bias),
            post_attention_layernorm: norm(),
            gated: SwiGluConfig::new(width, self.intermediate_size)
                .with_bias(self.mlp_bias)
                .init(device),
            down: linear(self.intermediate_size, width, self.mlp_bias),
        };
        Ok(Llama {
            embed_tokens: EmbeddingConfig::new(self.vocab_size, width).init(device),
            layers: (0..self.num_hidden_layers).map(block).collect(),
            norm: norm(),
            lm_head: linear(width, self.vocab_size, false),
            depth,
            group: heads / key_heads,
            theta: self
                .rope_theta
                .or(self.rope_parameters["rope_theta"].as_f64())
                .unwrap_or(10_000.0),
        })
    }

    fn load<B: Backend>(
        &self,
        checkpoint: &Checkpoint,
        device: &B::Device,
    ) -> Result<Llama<B>, Error> {
        let naming =
            Naming { tied: self.tie_word_embeddings.then_some("lm_head.weight"), ..NAMING };
        let model = checkpoint.fill(self.init(device)?, &naming)?;
        Ok(if self.tie_word_embeddings {
            Llama { lm_head: tied_head(&model.embed_tokens), ..model }
        } else {
            model
        })
    }
}

impl LanguageModel for LlamaConfig {
    fn context(&self) -> usize {
        self.max_position_embeddings
    }

    fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    fn states<B: Backend>(
        model: &Llama<B>,
        tokens: Tensor<B, 2, Int>,
        cache: &mut Cache<B>,
    ) -> Tensor<B, 3> {
        let mut step = cache.step(&tokens, model.layers.len(), model.group);
        let rotary = Rotary::new(
            step.first..step.first + tokens.dims()[1],
            model.depth,
            model.theta,
            &tokens.device(),
        );
        let layers = model.layers.iter().enumerate();
        model.norm.forward(layers.fold(model.embed_tokens.forward(tokens), |x, (layer, block)| {
            block.forward(x, layer, &mut step, &rotary)
        }))
    }

    fn logits<B: Backend>(model: &Llama<B>, states: Tensor<B, 3>) -> Tensor<B, 3> {
        model.lm_head.forward(states)
    }
}

impl<B: Backend> Block<B> {
    fn forward(
        &self,
        x: Tensor<B, 3>,
        layer: usize,
        step: &mut Step<'_, B>,
        rotary: &Rotary<B>,
    ) -> Tensor<B, 3> {
        let ([batch, count, _], depth) = (x.dims(), rotary.cosines.dims()[3]);
        let normed = self.input_layernorm.forward(x.clone());
        let [queries, keys, values] = [&self.query, &self.key, &self.value].map(|linear| {
            linear.forward(normed.clone()).reshape([batch as i32, count as i32, -1, depth as i32])
        });
        let x = x + self.out.forward(step.attend(
            layer,
            rotary.turn(queries),
            rotary.turn(keys),
            values,
        ));
        x.clone() + self.down.forward(self.gated.forward(self.post_attention_layernorm.forward(x)))
    }
}

/// Turns each feature with its partner half a head away. burn's own encoding pairs neighbours.
struct Rotary<B: Backend> {
    cosines: Tensor<B, 4>,
    /// Negated in the first half.
    sines: Tensor<B, 4>,
}

impl<B: Backend> Rotary<B> {
    fn new(
        positions: std::ops::Range<usize>,
        depth: usize,
        theta: f64,
        device: &B::Device,
    ) -> Self {
        let speeds: Vec<_> =
            (0..depth / 2).map(|pair| theta.powf(-2.0 * pair as f64 / depth as f64)).collect();
        let shape = [1, positions.len(), 1, depth];
        let angles = positions.flat_map(|position| {
            [-1.0, 1.0].map(|sign| speeds.iter().map(move |speed| sign * position as f64 * speed))
        });
        let (sines, cosines): (Vec<_>, Vec<_>) = angles.flatten().map(f64::sin_cos).unzip();
        let [sines, cosines] = [sines, cosines]
            .map(|values| Tensor::from_data(TensorData::new(values, shape), device));
        Self { cosines, sines }
    }

    fn turn(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        let half = x.dims()[3] / 2;
        let partners =
            Tensor::cat(vec![x.clone().narrow(3, half, half), x.clone().narrow(3, 0, half)], 3);
        x * self.cosines.clone() + partners * self.sines.clone()
    }
}
