//! What a sentence-transformers model says about its pooling and its length limit.

use anyhow::{Context, Result, bail, ensure};
use qtensor_models::{Pool, Pooling};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model_files::ModelFiles;

#[derive(Default, Deserialize)]
pub struct TextSettings {
    pub max_seq_length: Option<usize>,
    #[serde(default)]
    pub do_lower_case: bool,
}

/// A plain encoder, which has none of these files, gets the mean of its tokens.
pub fn read(files: &ModelFiles) -> Result<(Pooling, TextSettings)> {
    #[derive(Deserialize)]
    struct Stage {
        path: String,
        r#type: String,
    }
    #[derive(Deserialize)]
    struct TokenizerSettings {
        // "No limit" is written as 1e30.
        model_max_length: Option<f64>,
    }
    let mut pooling = Pooling { pools: vec![Pool::Mean], normalize: false };
    for stage in files.optional_json::<Vec<Stage>>("modules.json")?.unwrap_or_default() {
        match stage.r#type.rsplit('.').next() {
            Some("Transformer") => {}
            Some("Pooling") => {
                let file = format!("{}/config.json", stage.path);
                pooling.pools = pools(files.json(&file)?)
                    .with_context(|| format!("cannot use {file} of {}", files.name))?;
            }
            Some("Normalize") => pooling.normalize = true,
            _ => {
                bail!("{} has a stage of type {}, which is not supported", files.name, stage.r#type)
            }
        }
    }
    let mut text: TextSettings =
        files.optional_json("sentence_bert_config.json")?.unwrap_or_default();
    if text.max_seq_length.is_none() {
        let tokenizer = files.optional_json::<TokenizerSettings>("tokenizer_config.json")?;
        text.max_seq_length =
            tokenizer.and_then(|it| it.model_max_length).map(|limit| limit as usize);
    }
    Ok((pooling, text))
}

/// The modes are given by name, or as one flag each.
fn pools(mut config: Map<String, Value>) -> Result<Vec<Pool>> {
    let pools: Vec<Pool> = match config.remove("pooling_mode") {
        Some(name @ Value::String(_)) => vec![serde_json::from_value(name)?],
        Some(names @ Value::Array(_)) => serde_json::from_value(names)?,
        _ => {
            let set = config.iter().filter(|(_, value)| value.as_bool() == Some(true));
            let mut pools: Vec<Pool> = serde_json::from_value(
                set.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect(),
            )?;
            pools.sort_by_key(|&pool| pool as u8);
            pools
        }
    };
    ensure!(!pools.is_empty(), "it names no pooling mode");
    Ok(pools)
}
