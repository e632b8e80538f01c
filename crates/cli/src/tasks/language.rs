//! Text in, more text out.

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, anyhow, bail, ensure};
use burn::tensor::backend::Backend;
use burn::tensor::{Int, Tensor};
use qtensor_models::{Cache, LanguageModel};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenizers::Tokenizer;

use super::{Agreement, Figures, Model, Task, log_total, top};
use crate::arguments::{Inputs, Run};
use crate::model_files::ModelFiles;
use crate::{text, tokenizer};

/// Text is scored in windows of at most this many tokens, whose logits are held at once.
const WINDOW: usize = 256;
/// The tokens that are generated to time a model.
const TIMED: usize = 32;

pub struct Generator<C> {
    config: C,
    tokenizer: Tokenizer,
    /// The tokens that end a text.
    ends: Vec<u32>,
}

impl<C: LanguageModel + DeserializeOwned> Generator<C> {
    pub fn open(files: &ModelFiles) -> Result<Self> {
        let config: C = files.config()?;
        ensure!(
            config.context() >= 2,
            "{} has a context of {} tokens",
            files.name,
            config.context()
        );
        let ends = match files.config::<Value>()?["eos_token_id"].take() {
            Value::Array(all) => all,
            one => vec![one],
        };
        let ends = ends.iter().filter_map(|end| end.as_u64()?.try_into().ok()).collect();
        Ok(Self { tokenizer: tokenizer::load(files, config.vocab_size())?, config, ends })
    }
}

impl<C: LanguageModel> Generator<C> {
    fn window(&self) -> usize {
        WINDOW.min(self.config.context())
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        // A tokenizer takes about 100 times its input's memory, so long text goes in parts.
        const PART: usize = 1 << 16;
        let (mut tokens, mut rest) = (Vec::new(), text);
        while !rest.is_empty() {
            let from = rest.floor_char_boundary(PART);
            let (part, after) = rest
                .split_at(rest[from..].find([' ', '\n']).map_or(rest.len(), |space| from + space));
            tokens.extend(
                self.tokenizer
                    .encode_fast(part, tokens.is_empty())
                    .map_err(|error| anyhow!(error))?
                    .get_ids(),
            );
            rest = after;
        }
        Ok(tokens)
    }

    /// The most likely token after `tokens`, which follow those in `cache`.
    fn next<B: Backend>(
        model: &C::Model<B>,
        tokens: &[u32],
        cache: &mut Cache<B>,
        device: &B::Device,
    ) -> Result<u32> {
        let mut last = None;
        for part in tokens.chunks(WINDOW) {
            let states =
                C::states(model, Tensor::<B, 1, Int>::from_data(part, device).unsqueeze(), cache);
            last = Some(states.narrow(1, part.len() - 1, 1));
        }
        let Some(last) = last else { bail!("the prompt has no tokens") };
        Ok(top(C::logits(model, last).try_into_data()?.as_slice()?) as u32)
    }

    /// Continues `prompt` with the most likely tokens.
    fn generate<B: Backend>(
        &self,
        model: &C::Model<B>,
        prompt: &str,
        most: usize,
        device: &B::Device,
    ) -> Result<String> {
        let (mut tokens, context) = (self.encode(prompt)?, self.config.context());
        let room = context - most.min(context / 2);
        if tokens.len() > room {
            eprintln!(
                "warning: a prompt was cut to its last {room} tokens, to fit the model's limit of {context}"
            );
            tokens.drain(..tokens.len() - room);
        }
        let (mut cache, start) = (Cache::default(), tokens.len());
        while tokens.len() - start < most {
            if tokens.len() > context {
                eprintln!("warning: the text stopped at the model's limit of {context} tokens");
                break;
            }
            match Self::next(model, &tokens[cache.tokens()..], &mut cache, device)? {
                end if self.ends.contains(&end) => break,
                token => tokens.push(token),
            }
        }
        self.tokenizer.decode(&tokens[start..], true).map_err(|error| anyhow!(error))
    }

    fn tokens_per_second<B: Backend>(
        &self,
        model: &C::Model<B>,
        first: u32,
        device: &B::Device,
    ) -> Result<f64> {
        let (mut cache, count) = (Cache::default(), TIMED.min(self.config.context() - 1));
        let mut token = Self::next(model, &[first], &mut cache, device)?;
        let start = Instant::now();
        for _ in 0..count {
            token = Self::next(model, &[token], &mut cache, device)?;
        }
        Ok(count as f64 / start.elapsed().as_secs_f64())
    }
}

impl<C: LanguageModel> Task for Generator<C> {
    type Config = C;
    type Data = Vec<u32>;
    /// A window, and the token after it.
    type Piece = Vec<u32>;

    fn config(&self) -> &C {
        &self.config
    }

    fn data(&self, inputs: &Inputs) -> Result<Vec<u32>> {
        let tokens = self.encode(&text::read_or_sample(inputs)?)?;
        ensure!(tokens.len() >= 2, "the text is one token long, which leaves nothing to predict");
        Ok(tokens)
    }

    fn pieces(&self, tokens: &Vec<u32>) -> usize {
        (tokens.len() - 1).div_ceil(self.window())
    }

    fn prepare(&self, tokens: &Vec<u32>, piece: usize) -> Result<Vec<u32>> {
        Ok(tokens.iter().skip(piece * self.window()).take(self.window() + 1).copied().collect())
    }

    fn forward<B: Backend>(
        &self,
        model: &Model<Self, B>,
        piece: &Vec<u32>,
        device: &B::Device,
    ) -> Tensor<B, 2> {
        let tokens = Tensor::<B, 1, Int>::from_data(&piece[..piece.len() - 1], device).unsqueeze();
        C::logits(model, C::states(model, tokens, &mut Cache::default())).squeeze_dim(0)
    }

    fn measure<B: Backend>(
        &self,
        models: [&Model<Self, B>; 2],
        tokens: &Vec<u32>,
        device: &B::Device,
    ) -> Result<Figures> {
        let mut surprise = [0.0; 2];
        let agreement = Agreement::measure(self, models, tokens, device, |piece, outputs| {
            for (total, logits) in surprise.iter_mut().zip(outputs) {
                let rows = logits.chunks(self.config.vocab_size()).zip(&piece[1..]);
                *total += rows
                    .map(|(logits, &next)| log_total(logits) - f64::from(logits[next as usize]))
                    .sum::<f64>();
            }
        })?;
        let mut figures = Figures::default();
        let text = format!("{} tokens, in windows of {}", tokens.len(), self.window());
        figures.add(
            "input",
            text,
            [("tokens", tokens.len().into()), ("window", self.window().into())],
        );
        agreement.add_time(&mut figures);
        let [float, int8] = [
            self.tokens_per_second(models[0], tokens[0], device)?,
            self.tokens_per_second(models[1], tokens[0], device)?,
        ];
        let text = format!(
            "f32 {float:.0} tokens/s, int8 {int8:.0} tokens/s ({:.2}x faster)",
            int8 / float
        );
        figures.add(
            "decoding",
            text,
            [("tokens_per_second_f32", float.into()), ("tokens_per_second_int8", int8.into())],
        );
        let [float, int8] = surprise.map(|total| (total / agreement.rows as f64).exp());
        let text =
            format!("f32 {float:.3}, int8 {int8:.3} ({:+.2}%)", 100.0 * (int8 / float - 1.0));
        figures.add(
            "perplexity",
            text,
            [("perplexity_f32", float.into()), ("perplexity_int8", int8.into())],
        );
        agreement.add_top1(&mut figures);
        Ok(figures)
    }

    fn run<B: Backend>(
        &self,
        model: impl FnOnce() -> Result<Model<Self, B>>,
        arguments: &Run,
        out: &mut impl Write,
        device: &B::Device,
    ) -> Result<()> {
        let continued =
            |model: &_, prompt: &str| self.generate(model, prompt, arguments.max_tokens, device);
        match (&arguments.prompt, &arguments.inputs.text) {
            (Some(prompt), _) => Ok(writeln!(out, "{prompt}{}", continued(&model()?, prompt)?)?),
            (None, Some(path)) => {
                let (text, model) = (text::read(path)?, model()?);
                text::lines(&text).into_iter().try_for_each(|prompt| {
                    writeln!(out, "{}", Value::from(continued(&model, prompt)?))?;
                    Ok(out.flush()?)
                })
            }
            (None, None) => {
                bail!("this model continues text: give it --prompt TEXT or --text FILE")
            }
        }
    }
}
