//! The command, as users run it.

mod downloaded;
mod embedding;
mod support;
