//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Run a model in int8, and see what it lost.
#[derive(Parser)]
#[command(name = "qtensor", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a model in f32 and in int8, and report size, speed and accuracy.
    Compare(Compare),
    /// Embed, continue or classify with the int8 model, and print one JSON value for each item.
    Run(Run),
    /// Write the int8 model to a folder, which `run` and `compare` then take as MODEL.
    Quantize(Quantize),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum BackendName {
    Cpu,
    Gpu,
}

#[derive(Args)]
pub struct Model {
    /// A Hugging Face model id, or a folder with the same files.
    #[arg(value_name = "MODEL")]
    pub name: String,
    /// Text (or, for a classifier, a folder of images) whose loud channels to protect.
    #[arg(long, value_name = "FILE")]
    pub calibrate: Option<PathBuf>,
    /// Where the model runs.
    #[arg(long, default_value = "cpu")]
    pub backend: BackendName,
}

#[derive(Args, Default)]
#[group(multiple = false)]
pub struct Inputs {
    /// A text file. An encoder takes each line as one item.
    #[arg(long, value_name = "FILE")]
    pub text: Option<PathBuf>,
    /// A folder of JPEG, PNG or WebP images, for a classifier.
    #[arg(long, value_name = "DIR")]
    pub images: Option<PathBuf>,
}

#[derive(Args)]
pub struct Compare {
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    pub inputs: Inputs,
    /// The float model to compare a quantized folder with [default: the one that it came from].
    #[arg(long, value_name = "MODEL")]
    pub reference: Option<String>,
    /// Print the report as JSON.
    #[arg(long)]
    pub json: bool,
    /// Also write the report as one self-contained page.
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Text for a language model to continue, which is then printed plainly. With --text, each line
    /// is a prompt.
    #[arg(long, conflicts_with_all = ["text", "images"])]
    pub prompt: Option<String>,
    /// The most tokens to generate for a prompt.
    #[arg(long, default_value_t = 64)]
    pub max_tokens: usize,
    /// Run the float model instead, for reference.
    #[arg(long, conflicts_with = "calibrate")]
    pub f32: bool,
}

#[derive(Args)]
pub struct Quantize {
    #[command(flatten)]
    pub model: Model,
    /// The folder to write.
    #[arg(long, value_name = "DIR")]
    pub output: PathBuf,
}
