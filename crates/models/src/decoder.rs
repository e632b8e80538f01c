//! What the language models share: causal attention over a cache, and an output head.
//!
//! burn's stock attention cache recomputes the whole sequence at each step, and has no grouped
//! queries, so these are built from tensor ops.

use burn::nn::{Embedding, Linear};
use burn::tensor::activation::softmax;
use burn::tensor::backend::Backend;
use burn::tensor::{Bool, Int, Tensor, s};

use crate::Pretrained;

/// The configuration of a model that predicts each next token.
pub trait LanguageModel: Pretrained {
    /// The most tokens in one sequence.
    fn context(&self) -> usize;

    /// The number of tokens that it knows.
    fn vocab_size(&self) -> usize;

    /// The last hidden state of each of `tokens`, which follow those that `cache` has seen.
    fn states<B: Backend>(
        model: &Self::Model<B>,
        tokens: Tensor<B, 2, Int>,
        cache: &mut Cache<B>,
    ) -> Tensor<B, 3>;

    /// The logits of the token after each state.
    fn logits<B: Backend>(model: &Self::Model<B>, states: Tensor<B, 3>) -> Tensor<B, 3>;
}

/// The keys and values of the tokens so far.
#[derive(Clone, Debug, Default)]
pub struct Cache<B: Backend> {
    len: usize,
    /// For each layer, keys and values with room to grow: `[batch, heads, room, depth]`.
    layers: Vec<[Option<Tensor<B, 4>>; 2]>,
}

/// One forward pass's view of a [`Cache`].
pub(crate) struct Step<'a, B: Backend> {
    cache: &'a mut Cache<B>,
    /// The position of the first new token.
    pub first: usize,
    /// True where a query must not see a key. One new token sees them all.
    future: Option<Tensor<B, 4, Bool>>,
}

impl<B: Backend> Cache<B> {
    /// The number of tokens seen.
    pub fn tokens(&self) -> usize {
        self.len
    }

    /// Starts a pass over `tokens`, in which `group` query heads share each key head.
    pub(crate) fn step(
        &mut self,
        tokens: &Tensor<B, 2, Int>,
        layers: usize,
        group: usize,
    ) -> Step<'_, B> {
        let (first, [_, count]) = (self.len, tokens.dims());
        self.len += count;
        self.layers.resize(layers, [None, None]);
        let future = (count > 1).then(|| {
            Tensor::<B, 2, Bool>::tril_mask([count, self.len], first as i64, &tokens.device())
                .repeat_dim(0, group)
                .unsqueeze()
        });
        Step { cache: self, first, future }
    }
}

impl<B: Backend> Step<'_, B> {
    /// Attention of one layer. Each input is `[batch, tokens, heads, depth]`, and the result has
    /// the heads side by side.
    pub fn attend(
        &mut self,
        layer: usize,
        queries: Tensor<B, 4>,
        keys: Tensor<B, 4>,
        values: Tensor<B, 4>,
    ) -> Tensor<B, 3> {
        let ([batch, count, heads, depth], key_heads) = (queries.dims(), keys.dims()[2]);
        let [kept_keys, kept_values] = &mut self.cache.layers[layer];
        let (keys, values) =
            (append(kept_keys, keys, self.first), append(kept_values, values, self.first));
        let queries = queries.swap_dims(1, 2);
        let queries = if heads == key_heads {
            queries
        } else {
            queries.reshape([batch, key_heads, heads / key_heads * count, depth])
        };
        let scores = queries.matmul(keys.transpose()) / (depth as f32).sqrt();
        let scores = self
            .future
            .iter()
            .fold(scores, |scores, future| scores.mask_fill(future.clone(), f32::MIN));
        let context = softmax(scores, 3).matmul(values);
        let context = if heads == key_heads {
            context
        } else {
            context.reshape([batch, heads, count, depth])
        };
        context.swap_dims(1, 2).reshape([batch, count, heads * depth])
    }
}

/// Writes `new` after the first `len` tokens of `kept`, and gives all the tokens.
fn append<B: Backend>(
    kept: &mut Option<Tensor<B, 4>>,
    new: Tensor<B, 4>,
    len: usize,
) -> Tensor<B, 4> {
    let new = new.swap_dims(1, 2);
    let [batch, heads, count, depth] = new.dims();
    let Some(mut all) = kept.take() else { return kept.insert(new).clone() };
    if all.dims()[2] < len + count {
        // The room doubles, so that a step nearly always writes in place.
        let roomy = Tensor::zeros([batch, heads, 2 * (len + count), depth], &new.device());
        all = roomy.slice_assign(s![.., .., ..len], all.slice(s![.., .., ..len]));
    }
    kept.insert(all.slice_assign(s![.., .., len..len + count], new)).clone().slice(s![
        ..,
        ..,
        ..len + count
    ])
}

/// The output head that shares its weight with `table`.
pub(crate) fn tied_head<B: Backend>(table: &Embedding<B>) -> Linear<B> {
    Linear { weight: table.weight.clone().map(Tensor::transpose), bias: None }
}
