//! The backend's float tensor, which is either dense or quantized and not yet expanded.
//!
//! burn dequantizes a weight before `linear` or `embedding` sees it. Here that costs nothing, and
//! the op still finds the codes.

mod arithmetic;
mod conv;
mod fusion;
mod host;
mod kept;
mod matmul;
mod moves;
mod patches;
mod probe;

use std::sync::Arc;

use burn_backend::ops::FloatTensorOps;
use burn_backend::{DType, FloatDType, Shape, TensorMetadata};
use qtensor_core::{Expr, Operand, Params, Ranges};

pub(crate) use self::arithmetic::{Plan, broadcast};
pub(crate) use self::conv::CHANNELS_LAST;
pub(crate) use self::fusion::{Step, compute_held_layer};
pub(crate) use self::host::{given_grid, read};
pub(crate) use self::kept::Kept;
pub(crate) use self::probe::{Call, Observer, Probe};
use crate::kernels::{Dense, Device, Input, Kernels, Measured, Storage, Stored};
use crate::{Activations, Mode, Scheme};

/// What element-wise arithmetic and matrix products on a quantized tensor give.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Output {
    /// Floats.
    #[default]
    Float,
    /// Int8 in this tensor's mode, with ranges taken from the result. An element-wise result has
    /// this tensor's block shape, and a product has one scale.
    Int8,
    /// Int8 in this tensor's mode, with one scale that covers this range. Other values saturate.
    Int8InRange {
        /// The lowest value to cover.
        min: f32,
        /// The highest value to cover.
        max: f32,
    },
}

/// A quantized tensor, with the settings that ride on it because ops see no layer.
#[derive(Clone, Debug)]
pub struct Quantized<K: Kernels> {
    pub(crate) data: Stored<K>,
    pub(crate) mode: Mode,
    pub(crate) device: Device<K>,
    /// The type of the floats that it stands for.
    pub(crate) dtype: FloatDType,
    pub(crate) activations: Activations,
    pub(crate) output: Output,
    pub(crate) kept: Option<Arc<Kept<K>>>,
    pub(crate) probe: Option<Probe<K>>,
}

impl<K: Kernels> Quantized<K> {
    pub(crate) fn new(data: Stored<K>, mode: Mode, device: Device<K>) -> Self {
        let (activations, output) = Default::default();
        Self {
            data,
            mode,
            device,
            dtype: FloatDType::F32,
            activations,
            output,
            kept: None,
            probe: None,
        }
    }

    pub(crate) fn shape(&self) -> Shape {
        self.data.codes.layout.axes.iter().map(|axis| axis.len).collect()
    }

    pub(crate) fn scheme(&self) -> Scheme {
        Scheme::describing(self.mode, &self.shape(), &self.data.grid.layout.block_shape())
    }

    pub(crate) fn bytes(&self) -> usize {
        let grid = &self.data.grid;
        let zero_points = grid.zero_points.as_ref().map_or(0, Storage::bytes);
        self.data.codes.buffer.bytes()
            + grid.scales.bytes()
            + zero_points
            + self.kept.as_ref().map_or(0, |kept| kept.bytes())
    }

    fn expand(&self) -> Dense<K> {
        let expr = Expr::Read(Operand::Int8(self.data.clone()));
        let rest = K::evaluate(expr, self.shape(), &self.device);
        cast::<K>(self.kept.iter().fold(rest, |rest, kept| kept.restore(rest, None)), self.dtype)
    }
}

pub(crate) fn cast<K: Kernels>(tensor: Dense<K>, dtype: FloatDType) -> Dense<K> {
    if tensor.dtype() == dtype.into() { tensor } else { K::Inner::float_cast(tensor, dtype) }
}

/// The float tensor primitive of [`Int8Backend`](crate::Int8Backend).
#[derive(Clone, Debug)]
pub enum Float<K: Kernels> {
    /// Floats, in the inner backend's tensor.
    Dense(Dense<K>),
    /// Codes, which stand for the floats that they dequantize to.
    Quantized(Arc<Quantized<K>>),
    /// Floats that are computed when they are needed, perhaps with the ops that follow.
    Pending(Arc<fusion::Pending<K>>),
}

impl<K: Kernels> From<Quantized<K>> for Float<K> {
    fn from(tensor: Quantized<K>) -> Self {
        Self::Quantized(Arc::new(tensor))
    }
}

impl<K: Kernels> Float<K> {
    /// The values, expanded if they are still codes.
    #[inline(always)]
    pub(crate) fn dense(self) -> Dense<K> {
        match self {
            Self::Dense(tensor) => tensor,
            Self::Quantized(tensor) => tensor.expand(),
            Self::Pending(pending) => pending.into_value().tensor,
        }
    }

    /// As [`dense`](Self::dense), with what is known of the values.
    fn measured(self) -> Measured<K::Inner> {
        match self {
            Self::Pending(pending) => pending.into_value(),
            _ => Measured::unknown(self.dense()),
        }
    }

    /// The quantized form, which may keep some channels in float.
    pub(crate) fn codes(&self) -> Option<&Quantized<K>> {
        match self {
            Self::Quantized(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The quantized form, if its codes alone give the values.
    pub(crate) fn quantized(&self) -> Option<&Quantized<K>> {
        self.codes().filter(|tensor| tensor.kept.is_none())
    }

    pub(crate) fn device(&self) -> Device<K> {
        match self {
            Self::Dense(tensor) => K::Inner::float_device(tensor),
            Self::Quantized(tensor) => tensor.device.clone(),
            Self::Pending(pending) => pending.device.clone(),
        }
    }

    /// The same tensor, standing for floats of another type.
    pub(crate) fn cast(self, dtype: FloatDType) -> Self {
        match self.codes() {
            _ if self.dtype() == dtype.into() => self,
            // Values that were narrowed once must stay narrowed.
            Some(tensor) if tensor.dtype == FloatDType::F32 => {
                Quantized { dtype, probe: None, ..tensor.clone() }.into()
            }
            _ => Self::Dense(cast::<K>(self.dense(), dtype)),
        }
    }

    fn input(self) -> Input<K> {
        match self.quantized() {
            Some(tensor) => Operand::Int8(tensor.data.clone()),
            None => Operand::Float(K::view(cast::<K>(self.dense(), FloatDType::F32))),
        }
    }

    /// These values, quantized.
    pub(crate) fn to_int8(&self, mode: Mode, ranges: Ranges<K::Bytes, K::Floats>) -> Quantized<K> {
        let (device, dtype) = (self.device(), self.dtype().into());
        let data = K::quantize(Expr::Read(self.clone().input()), mode, ranges, &device);
        Quantized { dtype, ..Quantized::new(data, mode, device) }
    }
}

/// Ranges that give a whole tensor the same, given, parameters.
pub(crate) fn uniform<K: Kernels>(
    mode: Mode,
    params: Params,
    shape: &[usize],
    device: &Device<K>,
) -> Ranges<K::Bytes, K::Floats> {
    let layout = qtensor_core::Layout::shared(shape);
    Ranges::Given(host::upload_grid::<K>(
        mode,
        vec![params.scale],
        vec![params.zero_point],
        layout,
        device,
    ))
}

impl<K: Kernels> TensorMetadata for Float<K> {
    fn dtype(&self) -> DType {
        match self {
            Self::Dense(tensor) => tensor.dtype(),
            Self::Quantized(tensor) => tensor.dtype.into(),
            Self::Pending(_) => DType::F32,
        }
    }

    fn shape(&self) -> Shape {
        match self {
            Self::Dense(tensor) => tensor.shape(),
            Self::Quantized(tensor) => tensor.shape(),
            Self::Pending(pending) => pending.shape.clone(),
        }
    }

    fn rank(&self) -> usize {
        match self {
            Self::Dense(tensor) => tensor.rank(),
            Self::Quantized(tensor) => tensor.data.codes.layout.rank(),
            Self::Pending(pending) => pending.shape.len(),
        }
    }
}
