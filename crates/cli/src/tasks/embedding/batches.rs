//! Lines as batches of tokens, and back to one row for each line.

use anyhow::{Result, anyhow, ensure};
use burn::tensor::backend::Backend;
use burn::tensor::{Bool, Int, Tensor, TensorData};
use qtensor_models::Bert;
use tokenizers::TruncationDirection;

use super::Embedder;

/// The most tokens in a batch, padding included. More would only push activations out of cache.
const BATCH_TOKENS: usize = 1024;

/// Lines of like length, padded to the longest.
pub struct Batch {
    /// The number of each row's line.
    lines: Vec<usize>,
    tokens: TensorData,
    padding: TensorData,
}

#[derive(Default)]
pub struct Tokenized {
    pub batches: Vec<Batch>,
    pub tokens: usize,
    pub truncated: usize,
}

impl Embedder {
    pub fn tokenize(&self, lines: &[String]) -> Result<Tokenized> {
        let mut all = Tokenized::default();
        let room = self.limit - 2;
        let mut rows = Vec::new();
        for (number, line) in lines.iter().enumerate() {
            let line = if self.lower_case { line.to_lowercase() } else { line.into() };
            let mut encoding =
                self.tokenizer.encode_fast(line, false).map_err(|error| anyhow!(error))?;
            all.truncated += usize::from(encoding.len() > room);
            encoding.truncate(room, 0, TruncationDirection::Right);
            encoding.take_overflowing();
            let encoding = self
                .tokenizer
                .post_process(encoding, None, true)
                .map_err(|error| anyhow!(error))?;
            ensure!(
                (1..=self.limit).contains(&encoding.len()),
                "the tokenizer does not frame a line as BERT's do"
            );
            all.tokens += encoding.len();
            rows.push((number, encoding.get_ids().to_vec()));
        }
        rows.sort_by_key(|(_, ids)| std::cmp::Reverse(ids.len()));
        let mut rest = &rows[..];
        while let Some((_, longest)) = rest.first() {
            let len = longest.len();
            let alike = rest
                .iter()
                .take((BATCH_TOKENS / len).max(1))
                .take_while(|(_, ids)| ids.len() * 8 >= len * 7);
            let batch;
            (batch, rest) = rest.split_at(alike.count());
            let cells = || batch.iter().flat_map(|(_, ids)| (0..len).map(|index| ids.get(index)));
            all.batches.push(Batch {
                lines: batch.iter().map(|&(number, _)| number).collect(),
                tokens: TensorData::new(
                    cells().map(|id| id.copied().unwrap_or(0)).collect(),
                    [batch.len(), len],
                ),
                padding: TensorData::new(
                    cells().map(|id| id.is_none()).collect(),
                    [batch.len(), len],
                ),
            });
        }
        Ok(all)
    }

    pub fn warn_of_truncation(&self, lines: usize) {
        if lines > 0 {
            eprintln!(
                "warning: {lines} line(s) were cut to the model's limit of {} tokens",
                self.limit
            );
        }
    }

    /// One row for each line, in the lines' order.
    pub fn embed<B: Backend>(
        &self,
        model: &Bert<B>,
        batches: &[Batch],
        device: &B::Device,
    ) -> Tensor<B, 2> {
        let embed = |batch: &Batch| {
            let padding = Tensor::<B, 2, Bool>::from_data(batch.padding.clone(), device);
            let mask =
                batch.padding.iter::<bool>().any(|is_filler| is_filler).then(|| padding.clone());
            self.pooling.forward(
                model.forward(Tensor::from_data(batch.tokens.clone(), device), mask),
                padding,
            )
        };
        let lines: Vec<_> = batches.iter().flat_map(|batch| &batch.lines).collect();
        let mut rows: Vec<u32> = (0..lines.len() as u32).collect();
        rows.sort_by_key(|&row| lines[row as usize]);
        let rows = Tensor::<B, 1, Int>::from_data(&rows[..], device);
        Tensor::cat(batches.iter().map(embed).collect(), 0).select(0, rows)
    }
}
