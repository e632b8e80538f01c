//! A model's files, from a folder or from the Hugging Face hub through its usual cache.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::ProgressBar;
use qtensor_models::Checkpoint;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{progress, text};

const CONFIG: &str = "config.json";
pub const WEIGHTS: &str = "model.safetensors";

pub struct ModelFiles {
    pub name: String,
    /// Without one, `name` is a folder.
    hub: Option<HFRepositorySync<RepoTypeModel>>,
    /// The files that have been asked for and exist.
    used: RefCell<BTreeMap<String, PathBuf>>,
}

impl ModelFiles {
    pub fn open(name: &str) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self { name: name.into(), hub: None, used: RefCell::default() });
        }
        let is_word = |word: &str| {
            word.starts_with(|it: char| it.is_ascii_alphanumeric())
                && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        };
        ensure!(
            name.splitn(2, '/').all(is_word),
            "`{name}` is neither a folder nor a hub id such as owner/model"
        );
        let (owner, model) = hf_hub::split_id(name);
        let hub = HFClientSync::new()?.model(owner, model);
        // This finds the latest revision. The other files then come from the cache if they can.
        match hub.download_file().filename(CONFIG).send() {
            Ok(_) => Ok(Self { name: name.into(), hub: Some(hub), used: RefCell::default() }),
            Err(
                HFError::EntryNotFound { .. }
                | HFError::RepoNotFound { .. }
                | HFError::AuthRequired { .. }
                | HFError::Forbidden { .. },
            ) => Err(anyhow!(
                "unknown model `{name}`: no such folder, and no such model on the hub (a private one needs HF_TOKEN)"
            )),
            Err(error) => Err(download_error(name, CONFIG, error)),
        }
    }

    /// The local path of a file that the model may not have.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let found = self.fetch(file)?;
        self.used.borrow_mut().extend(found.clone().map(|path| (file.into(), path)));
        Ok(found)
    }

    /// The name and local path of each file that has been found so far.
    pub fn used(&self) -> BTreeMap<String, PathBuf> {
        self.used.borrow().clone()
    }

    /// The folder, if the model is not from the hub.
    pub fn folder(&self) -> Option<&Path> {
        self.hub.is_none().then_some(Path::new(&self.name))
    }

    /// The weights, if qtensor wrote them.
    pub fn quantized_weights(&self) -> Result<Option<PathBuf>> {
        let Some(path) = self.fetch(WEIGHTS)? else { return Ok(None) };
        Ok(qtensor::is_quantized_file(&path)?.then_some(path))
    }

    fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        // Some names come from the model's own files.
        let is_inside = Path::new(file).components().all(|it| matches!(it, Component::Normal(_)));
        ensure!(is_inside, "{} names a file outside itself: {file}", self.name);
        let Some(hub) = &self.hub else {
            return Ok(Some(Path::new(&self.name).join(file)).filter(|path| path.exists()));
        };
        let found = match hub.download_file().filename(file).local_files_only(true).send() {
            Err(HFError::LocalEntryNotFound { .. }) => {
                hub.download_file().filename(file).progress(Download(progress::bytes(file))).send()
            }
            cached => cached,
        };
        match found {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(error) => Err(download_error(&self.name, file, error)),
        }
    }

    pub fn path(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.with_context(|| format!("{} has no {file}", self.name))
    }

    pub fn optional_json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        self.find(file)?.map(|_| self.json(file)).transpose()
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        serde_json::from_str(&text::decode(&self.path(file)?)?)
            .with_context(|| format!("cannot use {file} of {}", self.name))
    }

    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        self.json(CONFIG)
    }

    /// The float weights, from one file or from shards.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        if let Some(path) = self.find(WEIGHTS)? {
            return Ok(Checkpoint::open(&[path])?);
        }
        let index = self.optional_json::<Index>("model.safetensors.index.json")?;
        let index = index.with_context(|| format!("{} has no {WEIGHTS}", self.name))?;
        let shards: BTreeSet<_> = index.weight_map.into_values().collect();
        Ok(Checkpoint::open(
            &shards.iter().map(|shard| self.path(shard)).collect::<Result<Vec<_>>>()?,
        )?)
    }
}

fn download_error(model: &str, file: &str, error: HFError) -> anyhow::Error {
    let problem = match error {
        HFError::Request { .. } => "it is not cached, and the hub cannot be reached",
        _ => "the download failed",
    };
    anyhow!("cannot get {file} of {model}: {problem} ({})", anyhow!(error).root_cause())
}

struct Download(ProgressBar);

impl ProgressHandler for Download {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                self.0.set_position(files.iter().map(|it| it.bytes_completed).sum())
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed)
            }
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
