//! Progress bars, on stderr and only if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn styled(label: &str, len: u64, counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counts}"));
    ProgressBar::new(len)
        .with_style(style.expect("the template is valid"))
        .with_message(label.to_owned())
        .with_finish(ProgressFinish::AndClear)
}

pub fn items(label: &str, len: usize) -> ProgressBar {
    styled(label, len as u64, "{pos}/{len}")
}

pub fn bytes(label: &str) -> ProgressBar {
    styled(label, 0, "{bytes}/{total_bytes}")
}
