//! The subcommands, for any task on any backend.

mod compare;
mod quantize;

use std::io::{BufWriter, Write};

use anyhow::{Result, bail, ensure};
use qtensor::{Calibration, Config, Cpu, Gpu, QBackend};
use qtensor_models::{Gpt2Config, LlamaConfig, Pretrained};
use serde_json::Value;

use crate::arguments::{self, BackendName, Command, Inputs, Run};
use crate::model_files::ModelFiles;
use crate::progress;
use crate::tasks::{Classifier, Embedder, Generator, Model, Task};

pub fn execute(command: Command) -> Result<()> {
    match model_of(&command).backend {
        BackendName::Cpu => on_backend::<Cpu>(&command),
        BackendName::Gpu => on_backend::<Gpu>(&command),
    }
}

fn model_of(command: &Command) -> &arguments::Model {
    match command {
        Command::Compare(arguments) => &arguments.model,
        Command::Run(arguments) => &arguments.model,
        Command::Quantize(arguments) => &arguments.model,
    }
}

fn on_backend<B: QBackend>(command: &Command) -> Result<()> {
    B::kernel_name(&Default::default())?;
    let files = ModelFiles::open(&model_of(command).name)?;
    let config: Value = files.config()?;
    match config["model_type"].as_str().or(config["architecture"].as_str()).unwrap_or("unnamed") {
        "bert" => for_task::<B, _>(command, &files, &Embedder::open(&files)?),
        "gpt2" => for_task::<B, _>(command, &files, &Generator::<Gpt2Config>::open(&files)?),
        "llama" => for_task::<B, _>(command, &files, &Generator::<LlamaConfig>::open(&files)?),
        "resnet18" | "resnet34" => {
            for_task::<B, _>(command, &files, &files.config::<Classifier>()?)
        }
        other => bail!(
            "{} has the architecture `{other}`, which is not supported: use BERT, GPT-2, Llama or timm's ResNet-18 or -34",
            files.name
        ),
    }
}

fn for_task<B: QBackend, T: Task>(command: &Command, files: &ModelFiles, task: &T) -> Result<()> {
    let source = Source { files, task, arguments: model_of(command) };
    match command {
        Command::Compare(arguments) => compare::execute::<B, T>(&source, arguments),
        Command::Run(arguments) => run::<B, T>(&source, arguments),
        Command::Quantize(arguments) => quantize::execute::<B, T>(&source, arguments),
    }
}

fn run<B: QBackend, T: Task>(source: &Source<'_, T>, arguments: &Run) -> Result<()> {
    let model = || if arguments.f32 { source.float::<B>(source.files) } else { source.int8::<B>() };
    let mut out = BufWriter::new(std::io::stdout().lock());
    source.task.run(model, arguments, &mut out, &Default::default())?;
    Ok(out.flush()?)
}

/// Where a task's models come from.
struct Source<'a, T> {
    files: &'a ModelFiles,
    task: &'a T,
    arguments: &'a arguments::Model,
}

impl<T: Task> Source<'_, T> {
    fn float<B: QBackend>(&self, files: &ModelFiles) -> Result<Model<T, B>> {
        ensure!(
            files.quantized_weights()?.is_none(),
            "{} is quantized already, and has no float weights",
            files.name
        );
        Ok(self.task.config().load(&files.checkpoint()?, &Default::default())?)
    }

    /// The model that qtensor saved, if this is one.
    fn saved<B: QBackend>(&self) -> Result<Option<Model<T, B>>> {
        let (Some(path), device) = (self.files.quantized_weights()?, Default::default()) else {
            return Ok(None);
        };
        ensure!(
            self.arguments.calibrate.is_none(),
            "{} is quantized already, so it cannot be calibrated",
            self.files.name
        );
        Ok(Some(qtensor::load(self.task.config().init::<B>(&device)?, path, &device)?))
    }

    /// The float weights stay on the CPU, where there is most room for them.
    fn int8<B: QBackend>(&self) -> Result<Model<T, B>> {
        if let Some(saved) = self.saved::<B>()? {
            return Ok(saved);
        }
        let (on_cpu, device) =
            (self.quantized::<Cpu>(&self.float::<Cpu>(self.files)?)?, Default::default());
        Ok(qtensor::transfer(&on_cpu, self.task.config().init::<B>(&device)?, &device)?)
    }

    fn quantized<B: QBackend>(&self, float: &Model<T, B>) -> Result<Model<T, B>> {
        let mut config = Config::default();
        if let Some(path) = self.arguments.calibrate.clone() {
            let inputs = if T::TAKES_IMAGES {
                Inputs { images: Some(path), text: None }
            } else {
                Inputs { text: Some(path), images: None }
            };
            let (task, data, mut outcome) = (self.task, self.task.data(&inputs)?, Ok(()));
            let calibrated = config.calibrate(float, Calibration::default(), |model| {
                let mut pieces = progress::items("calibrating", task.pieces(&data))
                    .wrap_iter(0..task.pieces(&data));
                outcome = pieces.try_for_each(|index| {
                    task.prepare(&data, index)
                        .map(|piece| drop(task.forward(model, &piece, &Default::default())))
                });
            });
            outcome?;
            config = calibrated?;
        }
        Ok(qtensor::quantize_copy(float, &config)?)
    }
}
