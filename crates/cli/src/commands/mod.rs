//! The subcommands.

mod compare;
mod run;

use anyhow::{Context, Result, bail};
use qtensor::{Cpu, Isa};
use serde::Deserialize;

use crate::Command;
use crate::embedding::Embedder;
use crate::model_files::ModelFiles;

pub fn execute(command: Command) -> Result<()> {
    Isa::try_current().context("QTENSOR_ISA")?;
    match command {
        Command::Compare(args) => compare::execute::<Cpu>(&args, &Default::default()),
        Command::Run(args) => run::execute::<Cpu>(&args, &Default::default()),
    }
}

fn open_embedder(files: &ModelFiles) -> Result<Embedder> {
    #[derive(Deserialize)]
    struct Kind {
        #[serde(alias = "architecture")]
        model_type: String,
    }
    match &files.config::<Kind>()?.model_type[..] {
        "bert" => Embedder::open(files),
        other => bail!(
            "{} has the architecture `{other}`, which is not supported: use a BERT encoder",
            files.name
        ),
    }
}
