//! The report as one self-contained page.

use anyhow::Result;
use minijinja::{Environment, Value, context};
use plotters::prelude::*;
use qtensor::{Distribution, LayerReport, Report};

/// The layers whose inputs are plotted.
const WORST: usize = 6;
const BAR: RGBColor = RGBColor(0x3b, 0x6e, 0xa8);
const LIMIT: RGBColor = RGBColor(0xc4, 0x3c, 0x2f);
const FONT: (&str, i32) = ("sans-serif", 15);

pub fn render(figures: &[(&str, String)], report: &Report) -> Result<String> {
    let plotted =
        report.layers.iter().filter_map(|layer| Some((layer, layer.input.as_ref()?))).take(WORST);
    let worst = plotted.map(|(layer, input)| {
        Ok(context! {
            path => layer.path,
            sqnr => format!("{:.1}", layer.loss().sqnr_db),
            clipped => format!("{:.3}", 100.0 * input.clipped),
            outliers => format!("{:.2}", 100.0 * input.outliers),
            plot => Value::from_safe_string(distribution_plot(input)?),
        })
    });
    let values = context! {
        figures,
        output => report.output.to_string(),
        worst => worst.collect::<Result<Vec<_>>>()?,
        layers => Value::from_safe_string(sqnr_plot(&report.layers)?),
    };
    // The name's ending turns on HTML escaping. The plots escape their own text.
    Ok(Environment::new().render_named_str("page.html", include_str!("page.html"), values)?)
}

fn sqnr_plot(layers: &[LayerReport]) -> Result<String> {
    const ROW: u32 = 16;
    // An exact layer has an infinite SQNR, and gets a bar of the full width.
    let finite = layers.iter().map(|layer| layer.loss().sqnr_db).filter(|sqnr| sqnr.is_finite());
    let (most, count) = (finite.fold(10.0, f64::max) * 1.05, layers.len());
    let layer_at = |row: usize| layers.get(count.wrapping_sub(row + 1));
    let name_width =
        layers.iter().map(|layer| layer.path.len() as u32 * 7 + 20).max().unwrap_or(0).min(420);
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (920, 50 + ROW * count.max(2) as u32))
        .into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin_right(15)
        .top_x_label_area_size(45)
        .y_label_area_size(name_width)
        .build_cartesian_2d(0.0..most, (0..count.max(2) - 1).into_segmented())?;
    let name = |row: &SegmentValue<usize>| match *row {
        SegmentValue::CenterOf(row) => {
            layer_at(row).map(|layer| layer.path.clone()).unwrap_or_default()
        }
        _ => String::new(),
    };
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(FONT)
        .x_desc("SQNR, dB")
        .y_labels(count + 1)
        .y_label_formatter(&name)
        .draw()?;
    let bars =
        (0..count).filter_map(|row| Some((row, layer_at(row)?.loss().sqnr_db.max(0.0).min(most))));
    chart.draw_series(Histogram::horizontal(&chart).style(BAR.filled()).margin(2).data(bars))?;
    drop((chart, area));
    Ok(svg)
}

fn distribution_plot(input: &Distribution) -> Result<String> {
    let (min, max) = (f64::from(input.min), f64::from(input.max).max(f64::from(input.min) + 1e-9));
    let (width, most) = (
        (max - min) / input.counts.len() as f64,
        input.counts.iter().copied().fold(10, u64::max) as f64,
    );
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (440, 200)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .x_label_area_size(25)
        .y_label_area_size(45)
        .build_cartesian_2d(min..max, (0.5..2.0 * most).log_scale())?;
    let mut mesh = chart.configure_mesh();
    mesh.light_line_style(TRANSPARENT)
        .label_style(FONT)
        .x_labels(6)
        .y_labels(6)
        .y_label_formatter(&|count| format!("{count:.0e}"))
        .draw()?;
    let bins = (0..)
        .map(|bin| min + f64::from(bin) * width)
        .zip(&input.counts)
        .filter(|&(_, &count)| count > 0);
    chart.draw_series(bins.map(|(left, &count)| {
        Rectangle::new([(left, 0.5), (left + width, count as f64)], BAR.filled())
    }))?;
    let ends = input.range.into_iter().flat_map(|(low, high)| [low, high]).map(f64::from);
    chart.draw_series(
        ends.map(|end| PathElement::new([(end, 0.5), (end, 2.0 * most)], LIMIT.stroke_width(2))),
    )?;
    drop((chart, area));
    Ok(svg)
}
