//! The burn 0.22 side of `benches/run --suites burn22`. Its cases are those of the main worker.

#[path = "../../benches/worker/serve.rs"]
mod serve;

use std::hint::black_box;
use std::path::PathBuf;

use anyhow::Result;
use burn::nn::conv::Conv2dConfig;
use burn::nn::{EmbeddingConfig, LinearConfig, PaddingConfig2d};
use burn::tensor::{Device, Distribution, Tensor, TensorData};
use qtensor_nn::{Conv2d, Embedding, Linear};
use serde::Deserialize;

use crate::serve::{Work, serve};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", tag = "task")]
enum Task {
    Linear { shape: [usize; 3], input: PathBuf },
    Conv { channels: usize, side: usize, groups: usize },
    Embedding { shape: [usize; 3] },
}

fn work<T>(call: impl Fn() -> T + 'static) -> Result<Work> {
    Ok(Box::new(move || {
        black_box(call());
        1
    }))
}

fn prepare(task: Task) -> Result<Work> {
    let device = &Device::flex();
    match task {
        Task::Linear { shape: [rows, inputs, outputs], input } => {
            let values = bytemuck::pod_collect_to_vec::<u8, f32>(&std::fs::read(input)?);
            let x = Tensor::<2>::from_data(TensorData::new(values, [rows, inputs]), device);
            let layer = Linear::quantize(LinearConfig::new(inputs, outputs).init(device))?;
            work(move || layer.forward(x.clone()))
        }
        Task::Conv { channels, side, groups } => {
            let config = Conv2dConfig::new([channels; 2], [3, 3]).with_groups(groups);
            let layer = Conv2d::quantize(config.with_padding(PaddingConfig2d::Same).init(device))?;
            let x =
                Tensor::random([1, channels, side, side], Distribution::Normal(0.0, 1.0), device);
            work(move || layer.forward(x.clone()))
        }
        Task::Embedding { shape: [tokens, rows, features] } => {
            let layer = Embedding::quantize(EmbeddingConfig::new(rows, features).init(device))?;
            let x = Tensor::<2>::random(
                [1, tokens],
                Distribution::Uniform(0.0, rows as f64 - 1.0),
                device,
            )
            .int();
            work(move || layer.forward(x.clone()))
        }
    }
}

fn main() -> Result<()> {
    serve(prepare)
}
