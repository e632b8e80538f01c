//! Quantization-aware training under burn's `Learner`.

use burn::backend::Autodiff;
use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::InMemDataset;
use burn::module::Param;
use burn::nn::Linear;
use burn::optim::AdamConfig;
use burn::prelude::*;
use burn::record::{FullPrecisionSettings, NamedMpkFileRecorder};
use burn::tensor::backend::AutodiffBackend;
use burn::train::metric::LossMetric;
use burn::train::{
    ExecutionStrategy, InferenceStep, Learner, MultiDeviceOptim, RegressionOutput,
    SupervisedTraining, TrainOutput, TrainStep,
};
use qtensor::{Cpu, Prepared, QBackend, QTensorExt, Training};

#[derive(Module, Debug)]
struct Model<B: Backend> {
    prepared: Prepared<B, Linear<B>>,
}

impl<B: QBackend> InferenceStep for Model<B> {
    type Input = Tensor<B, 2>;
    type Output = RegressionOutput<B>;

    fn step(&self, x: Tensor<B, 2>) -> RegressionOutput<B> {
        let (y, target) = (self.prepared.rounded().forward(x.clone()), x.sum_dim(1));
        RegressionOutput::new((y.clone() - target.clone()).square().mean(), y, target)
    }
}

impl<B: QBackend + AutodiffBackend> TrainStep for Model<B> {
    type Input = Tensor<B, 2>;
    type Output = RegressionOutput<B>;

    fn step(&self, x: Tensor<B, 2>) -> TrainOutput<RegressionOutput<B>> {
        let output = InferenceStep::step(self, x);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

struct Rows;

impl<B: Backend> Batcher<B, usize, Tensor<B, 2>> for Rows {
    fn batch(&self, items: Vec<usize>, device: &B::Device) -> Tensor<B, 2> {
        let values =
            items.iter().flat_map(|item| [1, 2, 3].map(|rate| ((item * rate) as f32).sin()));
        Tensor::from_data(TensorData::new(values.collect(), [items.len(), 3]), device)
    }
}

/// Trains a layer to add its three inputs, and gives the converted layer.
fn train(
    folder: &std::path::Path,
    workers: usize,
    from: Option<usize>,
    epochs: usize,
) -> Linear<Cpu> {
    let device = Default::default();
    let weight = Tensor::<Autodiff<Cpu>, 2>::from_floats([[0.2], [-0.5], [2.0]], &device);
    let layer = Linear { weight: Param::from_tensor(weight), bias: None };
    let training = Training { learned_scales: true, moving_ranges: Some(0.1) };
    let model = Model { prepared: qtensor::prepare(layer, &Default::default(), training).unwrap() };
    let items = || InMemDataset::new((0..256).collect());
    let strategy = match workers {
        1 => ExecutionStrategy::SingleDevice(device),
        _ => {
            ExecutionStrategy::MultiDevice(vec![device; workers], MultiDeviceOptim::OptimMainDevice)
        }
    };
    let mut run = SupervisedTraining::new(
        folder,
        DataLoaderBuilder::new(Rows).batch_size(8).build(items()),
        DataLoaderBuilder::new(Rows).batch_size(256).build(items()),
    )
    .metric_valid_numeric(LossMetric::new())
    .with_application_logger(None)
    .with_file_checkpointer(NamedMpkFileRecorder::<FullPrecisionSettings>::new())
    .with_training_strategy(strategy.into())
    .num_epochs(epochs);
    if let Some(epoch) = from {
        run = run.checkpoint(epoch);
    }
    run.launch(Learner::new(model, AdamConfig::new().init(), 0.05))
        .model
        .prepared
        .convert()
        .unwrap()
}

/// The last row is far outside the range that training saw.
fn results(layer: &Linear<Cpu>) -> Vec<f32> {
    let x = Tensor::<Cpu, 2>::from_floats(
        [[0.5, 0.25, -0.5], [0.0, 0.5, 0.25], [50.0, 0.0, 0.0]],
        &Default::default(),
    );
    layer.forward(x).into_data().into_vec().unwrap()
}

#[test]
fn one_worker_and_two_on_one_device_both_learn() {
    for workers in [1, 2] {
        let layer = train(tempfile::tempdir().unwrap().path(), workers, None, 8);
        assert!(layer.weight.val().is_int8());
        let results = results(&layer);
        let is_near =
            results.iter().zip([0.25, 0.75, 1.0]).all(|(y, expected)| (y - expected).abs() < 0.1);
        assert!(is_near, "{results:?} with {workers} workers");
    }
}

#[test]
fn a_checkpoint_resumes_as_if_training_had_not_stopped() {
    let [whole, parts] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let first = results(&train(parts.path(), 1, None, 1));
    let resumed = results(&train(parts.path(), 1, Some(1), 2));
    assert_ne!(resumed, first);
    assert_eq!(resumed, results(&train(whole.path(), 1, None, 2)));
}
