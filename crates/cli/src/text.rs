//! Reads the text files that users give.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8};

use crate::arguments::Inputs;

const SAMPLE: &str = include_str!("sample.txt");

/// The contents of a file in UTF-8, or in UTF-16 with a byte-order mark, with `\n` line ends.
pub fn decode(path: &Path) -> Result<String> {
    let name = path.display();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    // UTF-32, and UTF-16 without its mark, decode as text that is full of zeros.
    let text = text.filter(|text| !text.contains('\0')).with_context(|| {
        format!("{name} is not UTF-8, or UTF-16 with a byte-order mark: save it in one of those encodings")
    })?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// As [`decode`], for a file that must hold some text.
pub fn read(path: &Path) -> Result<String> {
    let text = decode(path)?;
    ensure!(!lines(&text).is_empty(), "{} is empty: it has no line with text", path.display());
    Ok(text)
}

/// The text to compare or calibrate on.
pub fn read_or_sample(inputs: &Inputs) -> Result<String> {
    ensure!(inputs.images.is_none(), "this model takes text, not --images");
    inputs.text.as_deref().map_or(Ok(SAMPLE.into()), read)
}

/// The lines that are not blank, without the space around them.
pub fn lines(text: &str) -> Vec<&str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).collect()
}
