//! From token states to one embedding for each text.

use burn::tensor::backend::Backend;
use burn::tensor::linalg::l2_norm;
use burn::tensor::{Bool, Tensor};
use serde::Deserialize;

/// One way to reduce a text's token states.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Pool {
    /// The first token's.
    #[serde(alias = "cls_token")]
    Cls,
    /// The largest in each feature.
    #[serde(alias = "max_tokens")]
    Max,
    /// The mean.
    #[serde(alias = "mean_tokens")]
    Mean,
    /// The sum, over the root of the number of tokens.
    MeanSqrtLenTokens,
}

/// The pooling of a sentence-transformers model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pooling {
    /// The reductions, whose results stand side by side. There must be at least one.
    pub pools: Vec<Pool>,
    /// Whether the embedding is scaled to length 1.
    pub normalize: bool,
}

impl Pooling {
    /// The embedding of each text. `padding` is true where a token is filler.
    pub fn forward<B: Backend>(
        &self,
        states: Tensor<B, 3>,
        padding: Tensor<B, 2, Bool>,
    ) -> Tensor<B, 2> {
        let is_token = padding.clone().bool_not().float().unsqueeze_dim::<3>(1);
        let sum = || is_token.clone().matmul(states.clone());
        let count = || is_token.clone().sum_dim(2);
        let pool = |pool: &Pool| match pool {
            Pool::Cls => states.clone().narrow(1, 0, 1),
            Pool::Max => {
                let padding = padding.clone().unsqueeze_dim::<3>(2).expand(states.shape());
                states.clone().mask_fill(padding, f32::MIN).max_dim(1)
            }
            Pool::Mean => sum() / count(),
            Pool::MeanSqrtLenTokens => sum() / count().sqrt(),
        };
        let pooled = Tensor::cat(self.pools.iter().map(pool).collect(), 2).squeeze_dim(1);
        if self.normalize { pooled.clone() / l2_norm(pooled, 1).clamp_min(1e-12) } else { pooled }
    }
}
