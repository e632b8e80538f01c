//! A layer's int8 weight. Its axes are those of the file: the outputs or tokens come first.

mod host;
mod module;
mod words;

use std::sync::{Arc, LazyLock};

use burn::module::{Param, ParamId};
use burn::tensor::{DType, Device, IndexingUpdateOp, Int, Tensor, TensorData};
use qtensor_backend_cpu as cpu;
use qtensor_core::{Dims, Expr, Layout, Operand};

pub(crate) use self::host::OnHost;
use self::words::Words;
use crate::flex::{self, Floats, cast};
use crate::{Activations, Error, HostInt8, HostKept, Mode, Result, Scheme};

/// An int8 weight on any device, with what its layer does with its input. Clones share the codes.
#[derive(Clone)]
pub struct Weight {
    id: ParamId,
    shape: Dims,
    device: Device,
    activations: Activations,
    /// The float type that it stands for, if not that of the floats that it was made from.
    dtype: Option<DType>,
    stored: Arc<LazyLock<Stored, Box<dyn FnOnce() -> Stored + Send>>>,
}

struct Stored {
    mode: Mode,
    block: Dims,
    dtype: DType,
    codes: Codes,
    kept: Option<Kept>,
}

enum Codes {
    Host(Box<OnHost>),
    Device(Box<Words>),
}

/// The input channels whose weights stay in float. Their codes stand for 0.
pub(crate) struct Kept {
    pub channels: Tensor<1, Int>,
    /// One row for each channel.
    pub values: Tensor<2>,
    /// For each input: 0 if it is kept, and else 1.
    pub mask: Tensor<1>,
}

fn floats<const D: usize>(values: Vec<f32>, shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values, shape), (device, DType::F32))
}

fn list<E: burn::tensor::Element>(data: TensorData) -> Vec<E> {
    if data.num_elements() == 0 { Vec::new() } else { data.iter().collect() }
}

/// `param`, with zeros in place of a lazy value. That shows its shape without making the value: a
/// lazy parameter knows only the shape that burn stores it in.
pub(crate) fn with_stand_in<const D: usize>(param: Param<Tensor<D>>) -> Param<Tensor<D>> {
    if param.is_initialized() {
        return param;
    }
    let (id, zeros) = (param.id, Tensor::<D>::zeros([1; D], &param.lazy_device()));
    param.clone().transform_for_load(zeros.expand(param.lazy_shape()), id)
}

impl Stored {
    fn new(mut host: HostInt8, dtype: DType, device: &Device) -> Self {
        let kept = host.kept.take().map(|kept| {
            let (count, [outputs, inputs]) = (kept.channels.len(), [host.shape[0], host.shape[1]]);
            Kept {
                mask: floats(kept.mask(inputs), [inputs], device),
                channels: Tensor::from_data(TensorData::new(kept.channels, [count]), device),
                values: floats(kept.values, [count, outputs], device),
            }
        });
        let (mode, block) = (host.mode, host.block.clone());
        // There is nothing to put on a device for an empty weight, and some cannot hold one.
        let codes = match flex::is_flex(device) || host.codes.is_empty() {
            true => Codes::Host(OnHost::new(host).into()),
            false => Codes::Device(Words::new(&host, device).into()),
        };
        Self { mode, block, dtype, codes, kept }
    }

    fn quantize<const D: usize>(values: Tensor<D>, mode: Mode, block: Dims) -> Result<Self> {
        let (device, values) =
            (values.device().without_autodiff(), values.without_autodiff().dequantize());
        let (dtype, shape) = (values.dtype(), Dims::from_slice(&values.dims()));
        let values = Floats::of(values.to_device(&Device::flex()));
        let expr = || Expr::Read(Operand::Float(values.view()));
        let grid = cpu::fit(expr(), mode, Layout::blocked(&shape, &block));
        if grid.scales.iter().any(|scale| scale.is_nan()) {
            return Err(Error::invalid("the weight holds NaN or infinity"));
        }
        let codes = cpu::quantize(expr(), mode, &grid.map(Vec::as_slice, Vec::as_slice)).into_vec();
        let (scales, zero_points) = (grid.scales, grid.zero_points.unwrap_or_default());
        let host = HostInt8 { mode, shape, block, codes, scales, zero_points, kept: None };
        Ok(Self::new(host, dtype, &device))
    }
}

impl Weight {
    /// A weight with the given codes. Its layer rounds its input, until
    /// [`with_activations`](Self::with_activations) says otherwise.
    pub fn new(host: HostInt8, device: &Device) -> Result<Self> {
        qtensor_file::check(&host)?;
        if host.shape.is_empty() {
            return Err(Error::invalid("a weight needs at least one axis"));
        }
        let (shape, device) = (host.shape.clone(), device.clone().without_autodiff());
        let stored = Stored::new(host, DType::F32, &device);
        Ok(Self::of(ParamId::new(), shape, device, move || stored))
    }

    fn of(
        id: ParamId,
        shape: Dims,
        device: Device,
        make: impl FnOnce() -> Stored + Send + 'static,
    ) -> Self {
        let stored = Arc::new(LazyLock::new(Box::new(make) as Box<_>));
        Self { id, shape, device, activations: Activations::Int8, dtype: None, stored }
    }

    /// Quantizes a stock layer's weight, with its axes in the given order. A lazy one stays lazy.
    pub(crate) fn quantize<const D: usize>(
        param: Param<Tensor<D>>,
        order: [usize; D],
        scheme: &Scheme,
    ) -> Result<Self> {
        let (id, device, is_made) =
            (param.id, param.lazy_device().without_autodiff(), param.is_initialized());
        let dims = with_stand_in(param.clone()).dims();
        let shape: Dims = order.iter().map(|&axis| dims[axis]).collect();
        let (mode, block) = (scheme.mode, scheme.block_shape(&shape)?);
        let quantize = move || Stored::quantize(param.val().permute(order), mode, block);
        Ok(if is_made {
            let stored = quantize()?;
            Self::of(id, shape, device, move || stored)
        } else {
            Self::of(id, shape, device, || {
                quantize().unwrap_or_else(|error| panic!("qtensor: {error}"))
            })
        })
    }

    /// Chooses what its layer does with its input. It fails on a range that is not finite.
    pub fn with_activations(self, activations: Activations) -> Result<Self> {
        Ok(Self { activations: activations.checked()?, ..self })
    }

    pub(crate) fn standing_for(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// What its layer does with its input.
    pub fn activations(&self) -> Activations {
        self.activations
    }

    /// The length of each axis, with the outputs or tokens first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How it is quantized.
    pub fn scheme(&self) -> Scheme {
        Scheme::describing(self.stored.mode, &self.shape, &self.stored.block)
    }

    /// The float type that it stands for.
    pub fn dtype(&self) -> DType {
        self.dtype.unwrap_or_else(|| self.stored.dtype)
    }

    /// Where it is stored.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The memory that it holds on its device, in bytes.
    pub fn resident_bytes(&self) -> usize {
        let kept = self.kept().map_or(0, |it| it.values.shape().num_elements() + it.mask.dims()[0]);
        kept * size_of::<f32>()
            + match &self.stored.codes {
                Codes::Host(codes) => codes.bytes(),
                Codes::Device(codes) => codes.bytes(),
            }
    }

    /// Whether both are one parameter with the same codes, as a tied embedding and head are.
    pub fn is_tied_to(&self, other: &Self) -> bool {
        // Moving a module gives each of the two a copy, which only their values show.
        Arc::ptr_eq(&self.stored, &other.stored)
            || (self.id == other.id && self.to_host() == other.to_host())
    }

    /// A copy of its codes, scales and zero points.
    pub fn to_host(&self) -> HostInt8 {
        let Stored { mode, block, codes, kept, .. } = &**self.stored;
        let (codes, scales, zero_points) = match codes {
            Codes::Host(codes) => codes.lists(),
            Codes::Device(codes) => codes.lists(),
        };
        let kept = kept.as_ref().map(|kept| HostKept {
            axis: 1,
            channels: list(kept.channels.to_data()),
            values: list(kept.values.to_data()),
        });
        HostInt8 {
            mode: *mode,
            shape: self.shape.clone(),
            block: block.clone(),
            codes,
            scales,
            zero_points,
            kept,
        }
    }

    /// The same parameter and settings, with other codes or on another device.
    fn replaced(
        &self,
        device: Device,
        host: impl FnOnce(&Self) -> HostInt8 + Send + 'static,
    ) -> Self {
        let (old, there) = (self.clone(), device.clone());
        let make = move || Stored::new(host(&old), old.dtype(), &there);
        let new = Self::of(self.id, self.shape.clone(), device, make);
        // What is made already moves now, so that its old memory goes.
        if LazyLock::get(&self.stored).is_some() {
            LazyLock::force(&new.stored);
        }
        Self { activations: self.activations, dtype: self.dtype, ..new }
    }

    /// The values that it stands for.
    ///
    /// # Panics
    /// If it does not have `D` axes.
    pub fn dequantize<const D: usize>(&self) -> Tensor<D> {
        cast(self.lines(None).reshape(self.dims()), self.dtype())
    }

    pub(crate) fn dims<const D: usize>(&self) -> [usize; D] {
        let shape = self.shape();
        shape.try_into().unwrap_or_else(|_| {
            panic!("qtensor: a weight of shape {shape:?} does not have {D} axes")
        })
    }

    /// In f32, one row for each index along axis 0: for all of them, or for the chosen ones.
    pub(crate) fn lines(&self, chosen: Option<Tensor<1, Int>>) -> Tensor<2> {
        let chosen = chosen.map(Tensor::without_autodiff);
        let rest = match &self.stored.codes {
            Codes::Host(codes) => codes.lines(chosen.clone()).to_device(&self.device),
            Codes::Device(codes) => codes.lines(chosen.clone()),
        };
        self.kept().into_iter().fold(rest, |rest, kept| {
            let values = kept.values.clone().transpose();
            let values = chosen.iter().fold(values, |all, chosen| all.select(0, chosen.clone()));
            rest.select_assign(1, kept.channels.clone(), values, IndexingUpdateOp::Add)
        })
    }

    pub(crate) fn kept(&self) -> Option<&Kept> {
        self.stored.kept.as_ref()
    }

    /// The codes, if the kernels can take this input and bias: on burn-flex, with no gradients.
    pub(crate) fn for_kernels<const D: usize>(
        &self,
        x: &Tensor<D>,
        bias: Option<&Tensor<1>>,
    ) -> Option<&OnHost> {
        let wants_gradient = x.is_autodiff() || bias.is_some_and(Tensor::is_autodiff);
        match &self.stored.codes {
            Codes::Host(codes) if !wants_gradient && flex::is_flex(&self.device) => Some(codes),
            _ => None,
        }
    }

    /// `x`, held to the calibrated range if there is one. That is the part of rounding that a model
    /// may have come to rely on.
    pub(crate) fn saturated<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        let Some(params) = self.activations.params() else { return x };
        let held = x.clone().clamp(params.dequantize(i8::MIN), params.dequantize(i8::MAX));
        held.mask_where(x.clone().is_nan(), x)
    }
}
