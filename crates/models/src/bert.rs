//! BERT encoders, on burn's stock `TransformerEncoder`.

use burn::module::Module;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig};
use burn::tensor::backend::Backend;
use burn::tensor::{Bool, Int, Tensor};
use serde::Deserialize;

use crate::checkpoint::Naming;
use crate::error::require;
use crate::{ActivationName, Checkpoint, Error, Pretrained};

/// The `config.json` of a BERT model. Missing keys have bert-base's values.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "the names are the hub's")]
pub struct BertConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub intermediate_size: usize,
    pub hidden_act: ActivationName,
    pub max_position_embeddings: usize,
    pub type_vocab_size: usize,
    pub layer_norm_eps: f64,
    pub position_embedding_type: String,
    pub is_decoder: bool,
}

impl Default for BertConfig {
    fn default() -> Self {
        Self {
            vocab_size: 30522,
            hidden_size: 768,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            intermediate_size: 3072,
            hidden_act: ActivationName::Gelu,
            max_position_embeddings: 512,
            type_vocab_size: 2,
            layer_norm_eps: 1e-12,
            position_embedding_type: "absolute".into(),
            is_decoder: false,
        }
    }
}

/// A BERT encoder, without a task's head.
#[derive(Module, Debug)]
pub struct Bert<B: Backend> {
    words: Embedding<B>,
    positions: Embedding<B>,
    token_types: Embedding<B>,
    embedding_norm: LayerNorm<B>,
    encoder: TransformerEncoder<B>,
}

const NAMING: Naming = Naming {
    prefix: "bert.",
    renames: &[
        ("words.", "embeddings.word_embeddings."),
        ("positions.", "embeddings.position_embeddings."),
        ("token_types.", "embeddings.token_type_embeddings."),
        ("embedding_norm.", "embeddings.LayerNorm."),
        (".layers.", ".layer."),
        (".mha.output.", ".attention.output.dense."),
        (".mha.", ".attention.self."),
        (".norm_1.", ".attention.output.LayerNorm."),
        (".pwff.linear_inner.", ".intermediate.dense."),
        (".pwff.linear_outer.", ".output.dense."),
        (".norm_2.", ".output.LayerNorm."),
    ],
    transposes: true,
    tied: None,
};

impl Pretrained for BertConfig {
    type Model<B: Backend> = Bert<B>;

    fn init<B: Backend>(&self, device: &B::Device) -> Result<Bert<B>, Error> {
        let (width, heads, positions) =
            (self.hidden_size, self.num_attention_heads, &self.position_embedding_type);
        require(positions == "absolute", || format!("position embeddings of type `{positions}`"))?;
        require(!self.is_decoder, || "BERT as a decoder".into())?;
        require(width > 0 && width.is_multiple_of(heads), || {
            format!("{heads} heads in a width of {width}")
        })?;
        let table = |rows| EmbeddingConfig::new(rows, width).init(device);
        Ok(Bert {
            words: table(self.vocab_size),
            positions: table(self.max_position_embeddings),
            token_types: table(self.type_vocab_size),
            embedding_norm: LayerNormConfig::new(width)
                .with_epsilon(self.layer_norm_eps)
                .init(device),
            encoder: TransformerEncoderConfig::new(
                width,
                self.intermediate_size,
                heads,
                self.num_hidden_layers,
            )
            .with_dropout(0.0)
            .with_activation(self.hidden_act.into())
            .with_layer_norm_eps(self.layer_norm_eps)
            .init(device),
        })
    }

    fn load<B: Backend>(
        &self,
        checkpoint: &Checkpoint,
        device: &B::Device,
    ) -> Result<Bert<B>, Error> {
        checkpoint.fill(self.init(device)?, &NAMING)
    }
}

impl<B: Backend> Bert<B> {
    /// The last hidden state of each token. `padding` is true where `tokens` is filler.
    pub fn forward(
        &self,
        tokens: Tensor<B, 2, Int>,
        padding: Option<Tensor<B, 2, Bool>>,
    ) -> Tensor<B, 3> {
        let (device, [_, len]) = (tokens.device(), tokens.dims());
        let positions = self.positions.forward(Tensor::arange(0..len as i64, &device).unsqueeze());
        let first_type = self.token_types.forward(Tensor::zeros([1, 1], &device));
        let embedded =
            self.embedding_norm.forward(self.words.forward(tokens) + (positions + first_type));
        let input = TransformerEncoderInput::new(embedded);
        self.encoder.forward(match padding {
            Some(padding) => input.mask_pad(padding),
            None => input,
        })
    }
}
