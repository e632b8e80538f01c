//! Text in, one embedding a line out, through a BERT encoder.

mod batches;
mod settings;

use std::io::Write;

use anyhow::{Result, ensure};
use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use qtensor_models::{Bert, BertConfig, Pooling};
use tokenizers::Tokenizer;

use self::batches::Tokenized;
use super::{Agreement, Figures, Task};
use crate::arguments::{Inputs, Run};
use crate::model_files::ModelFiles;
use crate::{progress, text, tokenizer};

/// Lines are embedded this many at a time, so that memory does not grow with the file.
const WINDOW: usize = 256;

pub struct Embedder {
    config: BertConfig,
    tokenizer: Tokenizer,
    pooling: Pooling,
    lower_case: bool,
    /// The most tokens of a line, with the special ones.
    limit: usize,
}

impl Embedder {
    pub fn open(files: &ModelFiles) -> Result<Self> {
        let config: BertConfig = files.config()?;
        let (pooling, text) = settings::read(files)?;
        let limit = text.max_seq_length.unwrap_or(usize::MAX).min(config.max_position_embeddings);
        ensure!(
            limit > 2,
            "{} has a length limit of {limit} tokens, which leaves no room for text",
            files.name
        );
        let tokenizer = tokenizer::load(files, config.vocab_size)?;
        Ok(Self { config, tokenizer, pooling, lower_case: text.do_lower_case, limit })
    }
}

impl Task for Embedder {
    type Config = BertConfig;
    type Data = Vec<String>;
    type Piece = Tokenized;

    fn config(&self) -> &BertConfig {
        &self.config
    }

    fn data(&self, inputs: &Inputs) -> Result<Vec<String>> {
        Ok(text::lines(&text::read_or_sample(inputs)?).into_iter().map(Into::into).collect())
    }

    fn pieces(&self, lines: &Vec<String>) -> usize {
        lines.len().div_ceil(WINDOW)
    }

    fn prepare(&self, lines: &Vec<String>, piece: usize) -> Result<Tokenized> {
        self.tokenize(&lines[piece * WINDOW..lines.len().min((piece + 1) * WINDOW)])
    }

    fn forward<B: Backend>(
        &self,
        model: &Bert<B>,
        piece: &Tokenized,
        device: &B::Device,
    ) -> Tensor<B, 2> {
        self.embed(model, &piece.batches, device)
    }

    fn measure<B: Backend>(
        &self,
        models: [&Bert<B>; 2],
        lines: &Vec<String>,
        device: &B::Device,
    ) -> Result<Figures> {
        let (mut tokens, mut truncated, mut figures) = (0, 0, Figures::default());
        let agreement = Agreement::measure(self, models, lines, device, |piece, _| {
            tokens += piece.tokens;
            truncated += piece.truncated;
        })?;
        self.warn_of_truncation(truncated);
        figures.add(
            "input",
            format!("{} line(s), {tokens} tokens", lines.len()),
            [("lines", lines.len().into()), ("tokens", tokens.into())],
        );
        agreement.add_time(&mut figures);
        agreement.add_cosine(&mut figures);
        Ok(figures)
    }

    fn run<B: Backend>(
        &self,
        model: impl FnOnce() -> Result<Bert<B>>,
        arguments: &Run,
        out: &mut impl Write,
        device: &B::Device,
    ) -> Result<()> {
        ensure!(arguments.inputs.text.is_some(), "this model embeds text: give it --text FILE");
        let lines = self.data(&arguments.inputs)?;
        let (model, bar, mut truncated) =
            (model()?, progress::items("embedding", self.pieces(&lines)), 0);
        for index in bar.wrap_iter(0..self.pieces(&lines)) {
            let piece = self.prepare(&lines, index)?;
            truncated += piece.truncated;
            let embeddings = self.forward(&model, &piece, device).try_into_data()?;
            bar.suspend(|| {
                for row in embeddings.as_slice::<f32>()?.chunks(embeddings.shape[1]) {
                    writeln!(out, "{}", serde_json::to_string(row)?)?;
                }
                anyhow::Ok(out.flush()?)
            })?;
        }
        self.warn_of_truncation(truncated);
        Ok(())
    }
}
