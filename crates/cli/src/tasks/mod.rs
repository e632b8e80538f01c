//! What each kind of model is for, and how its accuracy is judged.

mod classification;
mod embedding;
mod language;

use std::io::Write;
use std::time::Instant;

use anyhow::Result;
use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use qtensor::Metrics;
use qtensor_models::Pretrained;
use serde_json::{Map, Value};

pub use self::classification::Classifier;
pub use self::embedding::Embedder;
pub use self::language::Generator;
use crate::arguments::{Inputs, Run};

pub type Model<T, B> = <<T as Task>::Config as Pretrained>::Model<B>;

pub trait Task {
    type Config: Pretrained;
    /// What the model is calibrated or compared on.
    type Data;
    /// Whether its input is a folder of images, and not text.
    const TAKES_IMAGES: bool = false;

    fn config(&self) -> &Self::Config;

    fn data(&self, inputs: &Inputs) -> Result<Self::Data>;

    /// The number of pieces of `data`, each of which takes a bounded amount of memory.
    fn pieces(&self, data: &Self::Data) -> usize;

    /// The input of the model for one piece. This is outside all timings.
    fn prepare(&self, data: &Self::Data, piece: usize) -> Result<Self::Piece>;
    type Piece;

    /// The model's output for a piece, with one row for each item.
    fn forward<B: Backend>(
        &self,
        model: &Model<Self, B>,
        piece: &Self::Piece,
        device: &B::Device,
    ) -> Tensor<B, 2>;

    /// The accuracy of `models[1]` against `models[0]`, and the speed of both.
    fn measure<B: Backend>(
        &self,
        models: [&Model<Self, B>; 2],
        data: &Self::Data,
        device: &B::Device,
    ) -> Result<Figures>;

    /// Prints the model's results. The model is loaded only once the input is known to be good.
    fn run<B: Backend>(
        &self,
        model: impl FnOnce() -> Result<Model<Self, B>>,
        arguments: &Run,
        out: &mut impl Write,
        device: &B::Device,
    ) -> Result<()>;
}

/// Figures for programs, and the same in words.
#[derive(Default)]
pub struct Figures {
    pub values: Map<String, Value>,
    pub lines: Vec<(&'static str, String)>,
}

impl Figures {
    pub fn add<const N: usize>(
        &mut self,
        label: &'static str,
        text: String,
        values: [(&str, Value); N],
    ) {
        self.lines.push((label, text));
        self.values.extend(values.map(|(name, value)| (name.into(), value)));
    }
}

/// What all tasks measure: the time of both models, and how well their rows agree.
#[derive(Default)]
struct Agreement {
    seconds: [f64; 2],
    rows: usize,
    cosine_sum: f64,
    cosine_min: Option<f64>,
    same_top: usize,
}

impl Agreement {
    /// Runs both models on every piece, and shows `also` the piece and both outputs.
    fn measure<T: Task, B: Backend>(
        task: &T,
        models: [&Model<T, B>; 2],
        data: &T::Data,
        device: &B::Device,
        mut also: impl FnMut(&T::Piece, [&[f32]; 2]),
    ) -> Result<Self> {
        let (mut all, bar) =
            (Self::default(), crate::progress::items("comparing", task.pieces(data)));
        for index in bar.wrap_iter(0..task.pieces(data)) {
            let piece = task.prepare(data, index)?;
            let mut timed = |which: usize| {
                let start = Instant::now();
                let output = task.forward(models[which], &piece, device).try_into_data();
                all.seconds[which] += start.elapsed().as_secs_f64();
                output
            };
            let (expected, actual) = (timed(0)?, timed(1)?);
            let (width, outputs) =
                (expected.shape[1], [expected.as_slice::<f32>()?, actual.as_slice()?]);
            for (x, y) in outputs[0].chunks(width).zip(outputs[1].chunks(width)) {
                let cosine = Metrics::of_slices(x, y)?.cosine;
                all.rows += 1;
                all.cosine_sum += cosine;
                all.cosine_min = Some(
                    all.cosine_min
                        .filter(|&least| least < cosine || least.is_nan())
                        .unwrap_or(cosine),
                );
                all.same_top += usize::from(top(x) == top(y));
            }
            also(&piece, outputs);
        }
        Ok(all)
    }

    fn add_time(&self, figures: &mut Figures) {
        let [float, int8] = self.seconds;
        let text = format!(
            "f32 {:.1} ms, int8 {:.1} ms ({:.2}x faster)",
            float * 1e3,
            int8 * 1e3,
            float / int8
        );
        figures.add("time", text, [("seconds_f32", float.into()), ("seconds_int8", int8.into())]);
    }

    fn add_cosine(&self, figures: &mut Figures) {
        let (mean, least) =
            (self.cosine_sum / self.rows as f64, self.cosine_min.unwrap_or(f64::NAN));
        figures.add(
            "cosine",
            format!("mean {mean:.5}, least {least:.5}"),
            [("cosine_mean", mean.into()), ("cosine_min", least.into())],
        );
    }

    fn add_top1(&self, figures: &mut Figures) {
        let share = self.same_top as f64 / self.rows as f64;
        figures.add(
            "top-1",
            format!("{:.1}% agree with f32", 100.0 * share),
            [("top1_agreement", share.into())],
        );
    }
}

/// The index of the first largest value.
fn top(values: &[f32]) -> usize {
    (0..values.len()).fold(0, |best, index| if values[index] > values[best] { index } else { best })
}

/// The logarithm of the sum of the exponentials.
fn log_total(logits: &[f32]) -> f64 {
    let largest = logits[top(logits)];
    f64::from(largest)
        + logits.iter().map(|logit| f64::from((logit - largest).exp())).sum::<f64>().ln()
}
