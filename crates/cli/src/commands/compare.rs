//! `qtensor compare`.

use std::io::Write;
use std::time::Instant;

use anyhow::Result;
use qtensor::{Config, Metrics, QBackend, Report};
use qtensor_models::Pretrained;
use serde::Serialize;

use crate::model_files::ModelFiles;
use crate::{CompareArgs, text};

#[derive(Serialize)]
struct Comparison {
    model: String,
    kernel: String,
    lines: usize,
    tokens: usize,
    bytes_f32: usize,
    bytes_int8: usize,
    seconds_f32: f64,
    seconds_int8: f64,
    cosine_mean: f64,
    cosine_min: f64,
    #[serde(flatten)]
    report: Report,
}

pub fn execute<B: QBackend>(args: &CompareArgs, device: &B::Device) -> Result<()> {
    let text = args.text.as_deref().map_or(Ok(text::SAMPLE.into()), text::read)?;
    let files = ModelFiles::open(&args.model)?;
    let embedder = super::open_embedder(&files)?;
    let float = embedder.config.load::<B>(&files.checkpoint()?, device)?;
    let int8 = qtensor::quantize_copy(&float, &Config::default())?;

    let lines = text::lines(&text);
    let input = embedder.tokenize(&lines)?;
    embedder.warn_of_truncation(input.truncated);
    let embed = |model: &_| embedder.embed(model, &input.batches, device);
    let report = qtensor::compare(&float, &int8, embed)?;
    let timed = |model| {
        let start = Instant::now();
        let embeddings = embed(model);
        B::sync(device).map(|()| (embeddings, start.elapsed().as_secs_f64()))
    };
    let ((expected, seconds_f32), (actual, seconds_int8)) = (timed(&float)?, timed(&int8)?);
    let cosines = expected
        .iter_dim(0)
        .zip(actual.iter_dim(0))
        .map(|(x, y)| Ok(Metrics::between(&x, &y)?.cosine));
    let cosines = cosines.collect::<Result<Vec<_>>>()?;
    let comparison = Comparison {
        model: files.name,
        kernel: B::kernel_name(device)?,
        lines: lines.len(),
        tokens: input.tokens,
        bytes_f32: qtensor::summary(&float).bytes(),
        bytes_int8: qtensor::summary(&int8).bytes(),
        seconds_f32,
        seconds_int8,
        cosine_mean: cosines.iter().sum::<f64>() / cosines.len() as f64,
        cosine_min: cosines.into_iter().fold(1.0, f64::min),
        report,
    };
    let text =
        if args.json { serde_json::to_string_pretty(&comparison)? } else { comparison.to_string() };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

impl std::fmt::Display for Comparison {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { bytes_f32, bytes_int8, seconds_f32, seconds_int8, .. } = *self;
        let [mb_f32, mb_int8] = [bytes_f32, bytes_int8].map(|bytes| bytes as f64 / 1e6);
        writeln!(f, "model   {}", self.model)?;
        writeln!(f, "kernel  {}", self.kernel)?;
        writeln!(f, "input   {} lines, {} tokens", self.lines, self.tokens)?;
        writeln!(
            f,
            "size    f32 {mb_f32:.1} MB, int8 {mb_int8:.1} MB ({:.2}x smaller)",
            mb_f32 / mb_int8
        )?;
        writeln!(
            f,
            "time    f32 {:.1} ms, int8 {:.1} ms ({:.2}x faster)",
            seconds_f32 * 1e3,
            seconds_int8 * 1e3,
            seconds_f32 / seconds_int8
        )?;
        writeln!(f, "cosine  mean {:.5}, least {:.5}", self.cosine_mean, self.cosine_min)?;
        write!(f, "\nThe layers that lost most:\n{:.5}", self.report)
    }
}
