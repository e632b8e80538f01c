//! Which cases a backend gets, and how the layer cases reach it.

use burn::tensor::TensorData;
use burn::tensor::backend::Backend;
use burn::tensor::module::{conv2d, embedding, linear};
use burn::tensor::ops::ConvOptions;
use qtensor::{Activations, QBackend, QTensorExt};

use crate::cases;
use crate::cases::layers::{Images, Layers, Sliding};
use crate::harness::Target;
use crate::support::{Parts, floats, ints, is_gpu, tensor_of, values};

impl Target {
    /// Any burn backend, on the tests that use only burn's API.
    pub fn burn<B: Backend>(name: &'static str) -> Self {
        Self::named(name).with(cases::burn_cases::<B>)
    }

    /// A qtensor backend, on all tests. They are ignored if its device is missing.
    pub fn qtensor<B: QBackend>(name: &'static str) -> Self {
        let target = Self::burn::<B>(name).with(cases::qtensor_cases::<B>);
        target.needs(|| B::kernel_name(&Default::default()))
    }
}

impl<B: QBackend> Layers for B {
    const ROUNDS: bool = true;

    fn is_deterministic() -> bool {
        !is_gpu::<B>()
    }

    fn linear(
        weight: &Parts<2>,
        activations: Activations,
        bias: Option<Vec<f32>>,
    ) -> impl Fn(&[f32], usize) -> Vec<f32> + Sync {
        let [outputs, inputs] = weight.shape;
        let weight = tensor_of::<B, 2>(weight).with_activations(activations).unwrap().transpose();
        let bias = bias.map(|bias| floats(bias, [outputs]));
        move |x, rows| values(&linear(floats(x, [rows, inputs]), weight.clone(), bias.clone()))
    }

    fn embedding(weight: &Parts<2>, tokens: &[i32]) -> Vec<f32> {
        let tokens = ints(TensorData::new(tokens.to_vec(), [1, tokens.len()]));
        values(&embedding(tensor_of::<B, 2>(weight), tokens))
    }

    fn conv2d(
        weight: &Parts<4>,
        activations: Activations,
        bias: &[f32],
        how: Sliding,
        x: Images<'_>,
    ) -> Vec<f32> {
        values(&conv2d(
            floats(x.stored(), x.stored_shape()).permute(x.axes()),
            tensor_of::<B, 4>(weight).with_activations(activations).unwrap(),
            Some(floats(bias, [bias.len()])),
            ConvOptions::new(how.stride, how.padding, how.dilation, how.groups),
        ))
    }
}
