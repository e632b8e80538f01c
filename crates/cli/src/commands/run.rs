//! `qtensor run`.

use std::io::{BufWriter, Write};

use anyhow::Result;
use qtensor::{Config, QBackend};
use qtensor_models::Pretrained;

use crate::model_files::ModelFiles;
use crate::{RunArgs, progress, text};

/// Lines are embedded and printed this many at a time, so memory does not grow with the file.
const WINDOW: usize = 1024;

pub fn execute<B: QBackend>(args: &RunArgs, device: &B::Device) -> Result<()> {
    let text = text::read(&args.text)?;
    let files = ModelFiles::open(&args.model)?;
    let embedder = super::open_embedder(&files)?;
    let model = embedder.config.load::<B>(&files.checkpoint()?, device)?;
    let model = if args.f32 { model } else { qtensor::quantize(model, &Config::default())? };

    let lines = text::lines(&text);
    let bar = progress::items("embedding", lines.len());
    let mut out = BufWriter::new(std::io::stdout().lock());
    let mut truncated = 0;
    for window in lines.chunks(WINDOW) {
        let input = embedder.tokenize(window)?;
        truncated += input.truncated;
        let embeddings = embedder.embed(&model, &input.batches, device).try_into_data()?;
        bar.suspend(|| {
            for row in embeddings.as_slice::<f32>()?.chunks(embeddings.shape[1]) {
                writeln!(out, "{}", serde_json::to_string(row)?)?;
            }
            anyhow::Ok(out.flush()?)
        })?;
        bar.inc(window.len() as u64);
    }
    bar.finish_and_clear();
    embedder.warn_of_truncation(truncated);
    Ok(())
}
