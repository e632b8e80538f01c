//! `qtensor quantize`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use qtensor::QBackend;
use serde::{Deserialize, Serialize};

use super::Source;
use crate::arguments::Quantize;
use crate::model_files::{ModelFiles, WEIGHTS};
use crate::tasks::Task;

/// Where a quantized folder came from.
#[derive(Deserialize, Serialize)]
pub struct Origin {
    /// A hub id, or the absolute path of a folder.
    pub source: String,
    /// The files that were copied from there.
    files: Vec<String>,
}

impl Origin {
    pub const FILE: &str = "qtensor.json";
}

pub fn execute<B: QBackend, T: Task>(source: &Source<'_, T>, arguments: &Quantize) -> Result<()> {
    let (files, output) = (source.files, &arguments.output);
    // So far only the configuration and the tokenizer have been read.
    let read = |(name, path)| std::fs::read(&path).map(|bytes| (name, bytes));
    let copies: BTreeMap<String, Vec<u8>> =
        files.used().into_iter().map(read).collect::<Result<_, _>>()?;
    let is_input = files
        .folder()
        .is_some_and(|folder| same_file::is_same_file(folder, output).unwrap_or(false));
    ensure!(!is_input, "{} is the model's own folder: give another --output", output.display());
    let weights = output.join(WEIGHTS);
    let is_ours =
        output.join(Origin::FILE).exists() || qtensor::is_quantized_file(&weights).unwrap_or(false);
    let foreign = copies
        .keys()
        .map(|name| output.join(name))
        .chain([weights.clone()])
        .find(|path| !is_ours && path.exists());
    if let Some(path) = foreign {
        anyhow::bail!(
            "{} was not written by qtensor, and would be replaced: give another --output",
            path.display()
        );
    }

    let model = source.quantized::<B>(&source.float::<B>(files)?)?;
    std::fs::create_dir_all(output)
        .with_context(|| format!("cannot create {}", output.display()))?;
    qtensor::save(&model, &weights)?;
    remove_earlier_copies(output, &copies)?;
    let name = match files.folder() {
        Some(folder) => std::path::absolute(folder)?.display().to_string(),
        None => files.name.clone(),
    };
    let origin = serde_json::to_vec_pretty(&Origin {
        source: name,
        files: copies.keys().cloned().collect(),
    })?;
    for (name, bytes) in [(Origin::FILE.to_owned(), origin)].into_iter().chain(copies) {
        let path = output.join(name);
        write(&path, &bytes).with_context(|| format!("cannot write {}", path.display()))?;
    }
    eprintln!("wrote {} ({:.1} MB)", weights.display(), weights.metadata()?.len() as f64 / 1e6);
    Ok(())
}

fn write(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut file = atomic_write_file::AtomicWriteFile::open(path)?;
    std::io::Write::write_all(&mut file, bytes)?;
    file.commit()
}

/// Another model's pooling or tokenizer, left in the folder, would be taken for this one's.
fn remove_earlier_copies(output: &Path, copies: &BTreeMap<String, Vec<u8>>) -> Result<()> {
    let earlier = ModelFiles::open(&output.display().to_string())?;
    let names = earlier
        .optional_json::<Origin>(Origin::FILE)?
        .map(|origin| origin.files)
        .unwrap_or_default();
    for name in names.iter().filter(|&name| !copies.contains_key(name) && name != WEIGHTS) {
        earlier.find(name)?.map_or(Ok(()), std::fs::remove_file)?;
    }
    Ok(())
}
