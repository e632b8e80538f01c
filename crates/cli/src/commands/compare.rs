//! `qtensor compare`.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use qtensor::QBackend;
use serde_json::Value;

use super::Source;
use super::quantize::Origin;
use crate::arguments::Compare;
use crate::model_files::ModelFiles;
use crate::page;
use crate::tasks::{Figures, Task};

pub fn execute<B: QBackend, T: Task>(source: &Source<'_, T>, arguments: &Compare) -> Result<()> {
    let (Source { files, task, .. }, device) = (source, Default::default());
    let data = task.data(&arguments.inputs)?;
    let (float, int8) = match source.saved::<B>()? {
        Some(saved) => (source.float::<B>(&reference(files, arguments)?)?, saved),
        None => {
            ensure!(
                arguments.reference.is_none(),
                "--reference is for a folder that `qtensor quantize` wrote"
            );
            let float = source.float::<B>(files)?;
            let int8 = source.quantized::<B>(&float)?;
            (float, int8)
        }
    };
    if let Some(page) = &arguments.html {
        let mut inputs = files
            .used()
            .into_values()
            .chain(arguments.inputs.text.clone())
            .chain(arguments.model.calibrate.clone());
        let is_input = inputs.any(|input| same_file::is_same_file(input, page).unwrap_or(false));
        ensure!(!is_input, "{} is an input, and the page would replace it", page.display());
    }
    // This also warms both models up before they are timed.
    let first = task.prepare(&data, 0)?;
    let report = qtensor::compare(&float, &int8, |model| task.forward(model, &first, &device))?;

    let mut figures = Figures::default();
    let kernel = B::kernel_name(&device)?;
    figures.add("model", files.name.clone(), [("model", files.name.clone().into())]);
    figures.add("kernel", kernel.clone(), [("kernel", kernel.into())]);
    let [before, after] = [&float, &int8].map(|model| qtensor::summary(model).bytes());
    let text = format!(
        "f32 {:.1} MB, int8 {:.1} MB ({:.2}x smaller)",
        before as f64 / 1e6,
        after as f64 / 1e6,
        before as f64 / after as f64
    );
    figures.add("size", text, [("bytes_f32", before.into()), ("bytes_int8", after.into())]);
    let Figures { values, lines } = task.measure([&float, &int8], &data, &device)?;
    figures.values.extend(values);
    figures.lines.extend(lines);

    if let Some(path) = &arguments.html {
        std::fs::write(path, page::render(&figures.lines, &report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let mut out = std::io::stdout().lock();
    if arguments.json {
        figures.values.extend([
            ("output".into(), serde_json::to_value(report.output)?),
            ("layers".into(), serde_json::to_value(report.layers)?),
        ]);
        return Ok(writeln!(out, "{:#}", Value::Object(figures.values))?);
    }
    figures.lines.iter().try_for_each(|(label, text)| writeln!(out, "{label:<11} {text}"))?;
    Ok(writeln!(out, "\nThe layers that lost most:\n{report:.5}")?)
}

/// The float model that a quantized folder is compared with.
fn reference(files: &ModelFiles, arguments: &Compare) -> Result<ModelFiles> {
    let origin = || Ok(files.json::<Origin>(Origin::FILE)?.source);
    let opened = arguments
        .reference
        .clone()
        .map_or_else(origin, anyhow::Ok)
        .and_then(|name| ModelFiles::open(&name));
    opened.with_context(|| {
        format!(
            "{} holds no float weights, so --reference must name the model that it came from",
            files.name
        )
    })
}
