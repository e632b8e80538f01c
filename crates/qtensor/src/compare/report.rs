//! The result of a comparison, as data and as a table.

use comfy_table::{Table, presets};
use serde::Serialize;

use super::{Distribution, Metrics};

/// What one quantized weight lost.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LayerReport {
    /// The weight's path.
    pub path: String,
    /// The quantized weight against the float one.
    pub weight: Metrics,
    /// The layer's output against what its float weight gives on the same input, so errors from
    /// earlier layers do not count. It is `None` if no int8 product or lookup used the weight.
    pub output: Option<Metrics>,
    /// What the layer was given, if it ran.
    pub input: Option<Distribution>,
}

impl LayerReport {
    /// The metrics of the output, or of the weight if there are none.
    pub fn loss(&self) -> Metrics {
        self.output.unwrap_or(self.weight)
    }
}

/// What a model lost by quantization. It prints as a table, and serializes with serde.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The quantized model's output against the float model's.
    pub output: Metrics,
    /// Each quantized weight, with the lowest SQNR first.
    pub layers: Vec<LayerReport>,
}

/// A precision limits the number of layers shown: `{report:.5}` prints the five worst.
impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let rows = self.layers.iter().take(f.precision().unwrap_or(usize::MAX)).map(|layer| {
            let of_output =
                |show: fn(Metrics) -> String| layer.output.map_or("not run".into(), show);
            [
                layer.path.clone(),
                of_output(|it| format!("{:.1}", it.sqnr_db)),
                of_output(|it| format!("{:.6}", it.cosine)),
                of_output(|it| format!("{:.2e}", it.max_error)),
                format!("{:.1}", layer.weight.sqnr_db),
            ]
        });
        writeln!(
            f,
            "{}",
            table(["layer", "SQNR dB", "cosine", "largest error", "weight SQNR dB"], rows)
        )?;
        write!(f, "model output: {}", self.output)
    }
}

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table
}
