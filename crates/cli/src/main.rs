//! The `qtensor` command: run a model in int8, and see what it lost.

mod arguments;
mod commands;
mod images;
mod model_files;
mod page;
mod progress;
mod tasks;
mod text;
mod tokenizer;

use std::process::ExitCode;

use clap::Parser;

/// burn's traits can only panic, so qtensor's own panics are errors that a user can act on.
fn report_refusals_in_one_line() {
    let default = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        match panic.payload_as_str().and_then(|it| it.strip_prefix("qtensor: ")) {
            Some(message) => eprintln!("error: {}", message.replace('\n', " ")),
            None => default(panic),
        }
    }));
}

fn main() -> ExitCode {
    report_refusals_in_one_line();
    let Err(error) = commands::execute(arguments::Cli::parse().command) else {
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
