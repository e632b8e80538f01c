//! Images in, classes out.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};
use qtensor_models::{ResNet, ResNetConfig};
use serde::Deserialize;
use serde_json::json;

use super::{Agreement, Figures, Task, log_total};
use crate::arguments::{Inputs, Run};
use crate::images::{self, Preprocessing};
use crate::progress;

#[derive(Deserialize)]
pub struct Classifier {
    #[serde(flatten)]
    config: ResNetConfig,
    pretrained_cfg: Preprocessing,
    #[serde(default)]
    label_names: Vec<String>,
}

impl Task for Classifier {
    type Config = ResNetConfig;
    type Data = Vec<PathBuf>;
    type Piece = TensorData;
    const TAKES_IMAGES: bool = true;

    fn config(&self) -> &ResNetConfig {
        &self.config
    }

    fn data(&self, inputs: &Inputs) -> Result<Vec<PathBuf>> {
        images::list(
            inputs.images.as_ref().context("this model classifies images: give it --images DIR")?,
        )
    }

    fn pieces(&self, paths: &Vec<PathBuf>) -> usize {
        paths.len()
    }

    fn prepare(&self, paths: &Vec<PathBuf>, piece: usize) -> Result<TensorData> {
        self.pretrained_cfg.read(&paths[piece])
    }

    fn forward<B: Backend>(
        &self,
        model: &ResNet<B>,
        image: &TensorData,
        device: &B::Device,
    ) -> Tensor<B, 2> {
        model.forward(Tensor::from_data(image.clone(), device))
    }

    fn measure<B: Backend>(
        &self,
        models: [&ResNet<B>; 2],
        paths: &Vec<PathBuf>,
        device: &B::Device,
    ) -> Result<Figures> {
        let (agreement, mut figures) =
            (Agreement::measure(self, models, paths, device, |_, _| ())?, Figures::default());
        figures.add("input", format!("{} image(s)", paths.len()), [("images", paths.len().into())]);
        agreement.add_time(&mut figures);
        agreement.add_cosine(&mut figures);
        agreement.add_top1(&mut figures);
        Ok(figures)
    }

    fn run<B: Backend>(
        &self,
        model: impl FnOnce() -> Result<ResNet<B>>,
        arguments: &Run,
        out: &mut impl Write,
        device: &B::Device,
    ) -> Result<()> {
        let paths = self.data(&arguments.inputs)?;
        let (model, bar) = (model()?, progress::items("classifying", paths.len()));
        for path in bar.wrap_iter(paths.iter()) {
            let logits: Vec<f32> = self
                .forward(&model, &self.pretrained_cfg.read(path)?, device)
                .try_into_data()?
                .into_vec()?;
            let (mut classes, total) = (Vec::from_iter(0..logits.len()), log_total(&logits));
            classes.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            let describe = |&class: &usize| json!({"class": class, "label": self.label_names.get(class), "probability": (f64::from(logits[class]) - total).exp()});
            let line = json!({"image": path.display().to_string(), "top": classes.iter().take(5).map(describe).collect::<Vec<_>>()});
            bar.suspend(|| writeln!(out, "{line}").and_then(|()| out.flush()))?;
        }
        Ok(())
    }
}
