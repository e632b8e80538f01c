//! The `qtensor` command: run a model in int8, and see what it lost.

mod commands;
mod embedding;
mod model_files;
mod progress;
mod text;
mod tokenizer;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

/// Run a model in int8, and see what it lost.
#[derive(Parser)]
#[command(name = "qtensor", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a model in f32 and in int8, and report size, speed and accuracy.
    Compare(CompareArgs),
    /// Print the int8 embedding of each non-empty line of a file, as one JSON array a line.
    Run(RunArgs),
}

#[derive(Args)]
struct CompareArgs {
    /// A Hugging Face model id, or a folder with the same files.
    model: String,
    /// Text to compare on, one item a line [default: a built-in sample].
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// Print the report as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct RunArgs {
    /// A Hugging Face model id, or a folder with the same files.
    model: String,
    /// Text to embed, one item a line.
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// Run the float model instead, for reference.
    #[arg(long)]
    f32: bool,
}

fn main() -> ExitCode {
    let Err(error) = commands::execute(Cli::parse().command) else {
        return ExitCode::SUCCESS;
    };
    // A reader such as `head` that has seen enough is not a failure.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {}", format!("{error:#}").replace('\n', " "));
    ExitCode::FAILURE
}
