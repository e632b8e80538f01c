//! Trains a small network on handwritten digits, and compares quantizing it afterwards with
//! quantization-aware training.
//!
//! The data is the test part of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
//! C. Kaynak (1998), from the UCI Machine Learning Repository, under CC BY 4.0.

use burn::backend::Autodiff;
use burn::module::AutodiffModule;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::activation::relu;
use qtensor::{Bits, Cpu, Scheme, Training};

type Train = Autodiff<Cpu>;

/// Each arm starts from the same float model, and takes this many more steps.
const FIRST_STEPS: usize = 600;
const MORE_STEPS: usize = 300;
const SEEDS: u64 = 5;

#[derive(Module, Debug)]
struct Net<B: Backend> {
    layers: [Linear<B>; 3],
}

impl<B: Backend> Net<B> {
    fn new() -> Self {
        let layer =
            |(inputs, outputs)| LinearConfig::new(inputs, outputs).init(&Default::default());
        Self { layers: [(64, 12), (12, 12), (12, 10)].map(layer) }
    }

    fn forward(&self, images: Tensor<B, 2>) -> Tensor<B, 2> {
        let [first, second, last] = &self.layers;
        last.forward(relu(second.forward(relu(first.forward(images)))))
    }
}

struct Digits<B: Backend> {
    images: Tensor<B, 2>,
    labels: Tensor<B, 1, Int>,
}

impl<B: Backend> Digits<B> {
    /// Every third image is held out.
    fn new(held_out: bool) -> Self {
        let lines = include_str!("data/digits.csv").lines().enumerate();
        let numbers: Vec<f32> = lines
            .filter(|(index, _)| (index % 3 == 0) == held_out)
            .flat_map(|(_, line)| {
                line.split(',').map(|number| number.parse::<f32>().expect("a number"))
            })
            .collect();
        let rows = Tensor::<B, 1>::from_floats(&numbers[..], &Default::default()).reshape([-1, 65]);
        Self {
            images: rows.clone().narrow(1, 0, 64) / 16.0,
            labels: rows.narrow(1, 64, 1).squeeze_dim::<1>(1).int(),
        }
    }

    fn accuracy(&self, net: &Net<B>) -> f64 {
        let guesses = net.forward(self.images.clone()).argmax(1).squeeze_dim::<1>(1);
        100.0 * guesses.equal(self.labels.clone()).float().mean().into_scalar().elem::<f64>()
    }
}

/// Adam on the whole set, with a rate that falls to 0.
fn train<M: AutodiffModule<Train>>(
    model: M,
    digits: &Digits<Train>,
    steps: usize,
    net: impl Fn(&M) -> Net<Train>,
) -> M {
    let (mut optimizer, loss) =
        (AdamConfig::new().init(), CrossEntropyLossConfig::new().init(&Default::default()));
    (0..steps).fold(model, |model, step| {
        let loss = loss.forward(net(&model).forward(digits.images.clone()), digits.labels.clone());
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        optimizer.step(0.01 * (1.0 - step as f64 / steps as f64), model, gradients)
    })
}

fn main() -> qtensor::Result<()> {
    let (digits, held_out) = (Digits::new(false), Digits::<Cpu>::new(true));
    let configs =
        [qtensor::Config::default(), qtensor::Config::default().scheme(Scheme::narrow(Bits::Four))];
    let row = |name: &str, figures: &[f64]| {
        println!("{name:<6}{}", figures.iter().map(|it| format!("{it:>15.2}")).collect::<String>());
    };
    println!("Held-out accuracy, %");
    println!("seed            float   8 bits after 8 bits trained   4 bits after 4 bits trained");
    let mut means = [0.0; 5];
    for seed in 0..SEEDS {
        Train::seed(&Default::default(), seed);
        let net = Net::new();
        // burn draws a parameter at its first use, and each clone would draw its own.
        net.forward(digits.images.clone());
        let start = train(net, &digits, FIRST_STEPS, Net::clone);
        let float = train(start.clone(), &digits, MORE_STEPS, Net::clone).valid();
        let mut figures = vec![held_out.accuracy(&float)];
        for config in &configs {
            figures.push(held_out.accuracy(&qtensor::quantize_copy(&float, config)?));
            let training = Training { learned_scales: true, ..Default::default() };
            let prepared = qtensor::prepare(start.clone(), config, training)?;
            let prepared = train(prepared, &digits, MORE_STEPS, |prepared| prepared.rounded());
            figures.push(held_out.accuracy(&prepared.valid().convert()?));
        }
        row(&seed.to_string(), &figures);
        means.iter_mut().zip(figures).for_each(|(mean, figure)| *mean += figure / SEEDS as f64);
    }
    row("mean", &means);
    let [float, .., after, trained] = means;
    println!(
        "At 4 bits, training wins back {:.0}% of the loss.",
        100.0 * (trained - after) / (float - after)
    );
    Ok(())
}
