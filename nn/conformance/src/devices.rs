//! The devices under test, and how the layer cases reach them.

use burn::module::Param;
use burn::nn::PaddingConfig2d;
use burn::tensor::{Device, DeviceKind, Tensor, TensorData};
use qtensor_nn::{Activations, Conv2d, Embedding, HostInt8, Linear, Mode, Weight};

use crate::cases::layers::{Images, Layers, Sliding};
use crate::harness::{Target, panic_message};
use crate::numbers::{Parts, noise};

/// A device. The name is the one that `#[testgen]` looks for.
pub trait QBackend: 'static {
    /// Whether qtensor's kernels run.
    const HAS_KERNELS: bool = false;

    fn device() -> Device;
}

pub use QBackend as Backend;

pub struct Flex;
pub struct FlexWithGradients;
pub struct Gpu;

impl QBackend for Flex {
    const HAS_KERNELS: bool = true;

    fn device() -> Device {
        Device::flex()
    }
}

impl QBackend for FlexWithGradients {
    fn device() -> Device {
        Device::flex().autodiff()
    }
}

impl QBackend for Gpu {
    fn device() -> Device {
        Device::wgpu(DeviceKind::DefaultDevice)
    }
}

pub fn target<B: QBackend>(name: &'static str) -> Target {
    let lists = Target::named(name)
        .with(crate::cases::burn_cases::<B>)
        .with(crate::cases::qtensor_cases::<B>);
    lists.needs(|| panic_message(|| drop(values(floats::<B, 1>([0.0], [1])))).map_or(Ok(()), Err))
}

pub fn floats<B: QBackend, const D: usize>(
    values: impl Into<Vec<f32>>,
    shape: [usize; D],
) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values.into(), shape), &B::device())
}

pub fn random<B: QBackend, const D: usize>(shape: [usize; D], seed: u64) -> Tensor<D> {
    floats::<B, D>(noise(shape.iter().product(), seed), shape)
}

pub fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    if tensor.shape().num_elements() == 0 {
        Vec::new()
    } else {
        tensor.into_data().iter().collect()
    }
}

pub fn host<const D: usize>(parts: &Parts<D>) -> HostInt8 {
    let Parts { shape, scheme, codes, scales, zero_points, .. } = parts;
    HostInt8 {
        mode: scheme.mode,
        shape: shape[..].into(),
        block: scheme.block_shape(shape).unwrap(),
        codes: codes.clone(),
        scales: scales.clone(),
        zero_points: if scheme.mode == Mode::Affine { zero_points.clone() } else { Vec::new() },
        kept: None,
    }
}

fn weight<B: QBackend, const D: usize>(parts: &Parts<D>, activations: Activations) -> Weight {
    Weight::new(host(parts), &B::device()).unwrap().with_activations(activations).unwrap()
}

fn bias<B: QBackend>(values: &[f32]) -> Param<Tensor<1>> {
    Param::from_tensor(floats::<B, 1>(values, [values.len()]))
}

impl<B: QBackend> Layers for B {
    const ROUNDS: bool = B::HAS_KERNELS;

    fn is_deterministic() -> bool {
        B::HAS_KERNELS
    }

    fn linear(
        parts: &Parts<2>,
        activations: Activations,
        added: Option<Vec<f32>>,
    ) -> impl Fn(&[f32], usize) -> Vec<f32> + Sync {
        let layer = Linear {
            weight: weight::<B, 2>(parts, activations),
            bias: added.as_deref().map(bias::<B>),
        };
        move |x, rows| values(layer.forward(floats::<B, 2>(x, [rows, layer.weight.shape()[1]])))
    }

    fn embedding(parts: &Parts<2>, tokens: &[i32]) -> Vec<f32> {
        let tokens =
            Tensor::from_data(TensorData::new(tokens.to_vec(), [1, tokens.len()]), &B::device());
        values(Embedding { weight: weight::<B, 2>(parts, Activations::Int8) }.forward(tokens))
    }

    fn conv2d(
        parts: &Parts<4>,
        activations: Activations,
        added: &[f32],
        how: Sliding,
        x: Images<'_>,
    ) -> Vec<f32> {
        let Sliding { stride, padding: [top, left], dilation, groups } = how;
        let (weight, bias) = (weight::<B, 4>(parts, activations), Some(bias::<B>(added)));
        let padding = PaddingConfig2d::Explicit(top, left, top, left);
        let layer = Conv2d { weight, bias, stride, dilation, groups, padding };
        values(layer.forward(floats::<B, 4>(x.stored(), x.stored_shape()).permute(x.axes())))
    }
}
