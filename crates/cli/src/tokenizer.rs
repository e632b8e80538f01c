//! A model's own tokenizer, with no padding or truncation.

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::{AddedToken, Tokenizer};

use crate::model_files::ModelFiles;
use crate::text;

/// `vocab_size` is the number of tokens that the model has weights for.
pub fn load(files: &ModelFiles, vocab_size: usize) -> Result<Tokenizer> {
    let mut tokenizer = match files.find("tokenizer.json")? {
        Some(_) => files.json("tokenizer.json")?,
        None => from_vocabulary(files)?,
    };
    tokenizer.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;
    let tokens = tokenizer.get_vocab(true).into_values().max().map_or(0, |last| last as usize + 1);
    ensure!(
        tokens <= vocab_size,
        "the tokenizer of {} has {tokens} tokens, but its weights have {vocab_size}",
        files.name
    );
    Ok(tokenizer)
}

/// Many BERT models ship only a list of word pieces.
fn from_vocabulary(files: &ModelFiles) -> Result<Tokenizer> {
    #[derive(Default, Deserialize)]
    struct Settings {
        do_lower_case: Option<bool>,
        strip_accents: Option<bool>,
        tokenize_chinese_chars: Option<bool>,
    }
    let path = files
        .find("vocab.txt")?
        .with_context(|| format!("{} has no tokenizer.json or vocab.txt", files.name))?;
    let settings: Settings = files.optional_json("tokenizer_config.json")?.unwrap_or_default();
    let vocabulary =
        WordPiece::read_bytes(text::decode(&path)?.as_bytes()).map_err(|error| anyhow!(error))?;
    let mut tokenizer = Tokenizer::new(
        WordPiece::builder().vocab(vocabulary).build().map_err(|error| anyhow!(error))?,
    );
    let token = |name: &str| {
        let id = tokenizer
            .token_to_id(name)
            .with_context(|| format!("vocab.txt of {} has no {name}", files.name))?;
        anyhow::Ok((name.to_owned(), id))
    };
    let ends = BertProcessing::new(token("[SEP]")?, token("[CLS]")?);
    let special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        .into_iter()
        .filter(|name| token(name).is_ok());
    let special: Vec<_> = special.map(|name| AddedToken::from(name, true)).collect();
    let Settings { do_lower_case, strip_accents, tokenize_chinese_chars } = settings;
    let normalizer = BertNormalizer::new(
        true,
        tokenize_chinese_chars.unwrap_or(true),
        strip_accents,
        do_lower_case.unwrap_or(true),
    );
    tokenizer.with_normalizer(Some(normalizer)).map_err(|error| anyhow!(error))?;
    tokenizer.with_pre_tokenizer(Some(BertPreTokenizer)).with_post_processor(Some(ends));
    tokenizer.add_special_tokens(special).map_err(|error| anyhow!(error))?;
    Ok(tokenizer)
}
