//! The command, as users run it.

mod downloaded;
mod embedding;
mod saved;
mod support;
