//! One training step of a stack of `Linear` layers: forward, backward and Adam.

use anyhow::Result;
use burn::backend::Autodiff;
use burn::module::AutodiffModule;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::tensor::activation::relu;
use qtensor::{Config, Cpu, Training};

use crate::cases::random;
use crate::serve::Work;

type Train = Autodiff<Cpu>;
type Layers = Vec<Linear<Train>>;

/// Without `training`, the step is a plain float one.
pub fn step([rows, width]: [usize; 2], training: Option<Training>) -> Result<Work> {
    let layers: Layers =
        (0..4).map(|_| LinearConfig::new(width, width).init(&Default::default())).collect();
    let x = random([rows, width]);
    let loss = move |layers: &Layers| {
        layers.iter().fold(x.clone(), |x, layer| relu(layer.forward(x))).square().mean().backward()
    };
    Ok(match training {
        Some(training) => {
            steps(qtensor::prepare(layers, &Config::default(), training)?, move |it| {
                loss(&it.rounded())
            })
        }
        None => steps(layers, loss),
    })
}

type Gradients = <Train as burn::tensor::backend::AutodiffBackend>::Gradients;

fn steps<M: AutodiffModule<Train> + 'static>(
    mut model: M,
    backward: impl Fn(&M) -> Gradients + 'static,
) -> Work {
    let mut optimizer = AdamConfig::new().init();
    Box::new(move || {
        let gradients = GradientsParams::from_grads(backward(&model), &model);
        // A real rate would soon drive the loss to subnormal numbers, which are slow.
        model = optimizer.step(1e-8, model.clone(), gradients);
        1
    })
}
