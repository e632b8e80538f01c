//! Quantizing within an accuracy budget: finding the few layers that must be spared.

use burn_core::module::Module;
use serde::Serialize;

use super::{Config, quantize_copy, summary, walk};
use crate::{Error, QBackend, Result};

/// How a layer is spared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Spared {
    /// Its weight is int8, and its input stays in f32.
    WeightOnly,
    /// It is not quantized.
    Float,
}

/// A layer that had to be spared.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Exception {
    /// The weight's path.
    pub path: String,
    /// How it is spared.
    pub spared: Spared,
    /// What that adds to the model's size.
    pub extra_bytes: usize,
}

/// A model that meets its budget. It prints as a short report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Budgeted<M> {
    /// The quantized model.
    pub model: M,
    /// The config that gives this model.
    pub config: Config,
    /// The float model's score less this model's.
    pub loss: f64,
    /// The layers that were spared, the most harmful first.
    pub exceptions: Vec<Exception>,
}

/// Quantizes `model` so that its `score`, where more is better, falls by at most `budget`.
///
/// If `config` alone misses the budget, each layer is tried in float, the most harmful are spared
/// until the budget holds, and then as many as possible are taken back. That scores about one model
/// for each layer, and three for each that is spared. It fails if only a model with no quantized
/// layer would do.
///
/// ```
/// # use burn::nn::{Linear, LinearConfig};
/// # use burn::tensor::{Distribution, Tensor};
/// use qtensor::{Config, Cpu, Metrics};
///
/// # let model: Linear<Cpu> = LinearConfig::new(64, 32).init(&Default::default());
/// # let x = Tensor::<Cpu, 2>::random([8, 64], Distribution::Default, &Default::default());
/// let expected = model.forward(x.clone());
/// let cosine = |model: &Linear<Cpu>| Metrics::between(&expected, &model.forward(x.clone())).unwrap().cosine;
/// let result = qtensor::quantize_within(&model, &Config::default(), 0.001, cosine)?;
/// println!("{result}");
/// # Ok::<(), qtensor::Error>(())
/// ```
pub fn quantize_within<B: QBackend, M: Module<B>>(
    model: &M,
    config: &Config,
    budget: f64,
    mut score: impl FnMut(&M) -> f64,
) -> Result<Budgeted<M>> {
    let sites = walk::sites(model);
    let chosen = sites.iter().zip(config.plan(&sites)?).filter_map(|(site, choice)| {
        let rounds = choice?.rounds_input(site.layer);
        Some((&site.path[..], rounds))
    });
    let layers: Vec<_> = chosen.collect();
    let best = score(model);
    if !(best.is_finite() && budget >= 0.0) {
        return Err(Error::Setting(format!(
            "a budget needs a finite float score and a loss of 0 or more, not {best} and {budget}"
        )));
    }
    let sparing = |spared: &[(usize, Spared)]| {
        spared.iter().fold(config.clone(), |config, &(layer, how)| match how {
            Spared::WeightOnly => config.weight_only_for(layers[layer].0),
            Spared::Float => config.skip(layers[layer].0),
        })
    };
    let mut least = f64::INFINITY;
    let mut loss = |spared: &[(usize, Spared)]| -> Result<f64> {
        if spared.iter().filter(|(_, how)| *how == Spared::Float).count() == layers.len() {
            return Ok(f64::INFINITY);
        }
        // NaN is the worst score.
        let loss = (best - score(&quantize_copy(model, &sparing(spared))?)).min(f64::INFINITY);
        least = least.min(loss);
        Ok(loss)
    };

    let (mut spared, mut reached) = (Vec::new(), loss(&[])?);
    if reached > budget {
        let mut harm = (0..layers.len())
            .map(|layer| Ok((loss(&[(layer, Spared::Float)])?, layer)))
            .collect::<Result<Vec<_>>>()?;
        harm.sort_by(|a, b| a.0.total_cmp(&b.0));
        for &(_, layer) in &harm {
            spared.push((layer, Spared::Float));
            reached = loss(&spared)?;
            if reached <= budget {
                break;
            }
        }
        // If all layers are in float now, the loss counts as infinite until one is taken back.
        for index in (0..spared.len()).rev() {
            let (layer, _) = spared[index];
            let weight_only = layers[layer].1.then_some(Some((layer, Spared::WeightOnly)));
            for lighter in std::iter::once(None).chain(weight_only) {
                let mut trial = spared.clone();
                trial.splice(index..=index, lighter);
                let trial_loss = loss(&trial)?;
                if trial_loss <= budget {
                    (spared, reached) = (trial, trial_loss);
                    break;
                }
            }
        }
    }
    if reached > budget {
        return Err(Error::Budget { budget, least });
    }

    let mut size = summary(&quantize_copy(model, config)?).bytes();
    let mut exceptions = Vec::new();
    for (index, &(layer, how)) in spared.iter().enumerate() {
        let before = std::mem::replace(
            &mut size,
            summary(&quantize_copy(model, &sparing(&spared[..=index]))?).bytes(),
        );
        exceptions.push(Exception {
            path: layers[layer].0.into(),
            spared: how,
            extra_bytes: size.saturating_sub(before),
        });
    }
    let config = sparing(&spared);
    Ok(Budgeted { model: quantize_copy(model, &config)?, config, loss: reached, exceptions })
}

impl<M> std::fmt::Display for Budgeted<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the loss is {:.3e}, with {} layer(s) spared", self.loss, self.exceptions.len())?;
        self.exceptions.iter().try_for_each(|Exception { path, spared, extra_bytes }| {
            let how = if *spared == Spared::Float { "float" } else { "weight-only" };
            write!(f, "\n{path}: {how}, {extra_bytes} more bytes")
        })
    }
}
