//! The methods that burn's `Tensor` lacks.

use burn_backend::{DType, TensorData, TensorMetadata, TensorPrimitive};
use burn_core::tensor::Tensor;
use qtensor_core::{Layout, Params, Ranges};

use crate::backend::{primitive, tensor};
use crate::error::OrPanic;
use crate::kernels::{Kernels, Storage};
use crate::quantized::{Float, Quantized, given_grid, uniform};
use crate::{Activations, Error, Mode, Output, QBackend, Result, Scheme};

/// Quantization methods for burn's [`Tensor`].
///
/// ```
/// use burn::tensor::Tensor;
/// use qtensor::{Cpu, QTensorExt, Scheme};
///
/// let x = Tensor::<Cpu, 2>::from_floats([[1.0, -127.0], [254.0, 2.0]], &Default::default());
/// let q = x.clone().to_int8(&Scheme::symmetric().per_channel(0));
/// assert_eq!(q.scales()?.to_vec::<f32>()?, [1.0, 2.0]);
/// assert_eq!(q.codes()?.to_vec::<i8>()?, [1, -127, 127, 1]);
/// assert!(q.close_to(&x, 1e-6));
/// # Ok::<(), qtensor::Error>(())
/// ```
pub trait QTensorExt<const D: usize>: Sized {
    /// Quantizes, with ranges taken from the values.
    ///
    /// # Panics
    /// Where [`try_to_int8`](Self::try_to_int8) gives an error.
    #[track_caller]
    fn to_int8(&self, scheme: &Scheme) -> Self {
        self.try_to_int8(scheme).or_panic()
    }

    /// Quantizes, with ranges taken from the values. It fails if the scheme does not fit the rank.
    fn try_to_int8(&self, scheme: &Scheme) -> Result<Self>;

    /// Quantizes with one scale that covers `min..=max` and 0. Other values saturate.
    fn to_int8_in_range(&self, mode: Mode, min: f32, max: f32) -> Result<Self>;

    /// Quantizes with a given scale and zero point for each block, in row-major order. Empty
    /// `zero_points` mean that all are 0.
    fn to_int8_with(&self, scheme: &Scheme, scales: &[f32], zero_points: &[i8]) -> Result<Self>;

    /// Expands the codes now. burn's `dequantize` gives the same values, but keeps them as codes
    /// until an op needs them. It also computes float ops that were held back to be fused.
    fn to_float(&self) -> Self;

    /// As [`to_float`](Self::to_float), without a clone.
    fn into_float(self) -> Self;

    /// The same tensor, bit for bit, on another backend.
    fn to_backend<B: QBackend>(&self, device: &B::Device) -> Result<Tensor<B, D>>;

    /// The scheme, or `None` if the tensor holds floats.
    fn int8_scheme(&self) -> Option<Scheme>;

    /// Whether the tensor holds codes.
    fn is_int8(&self) -> bool {
        self.int8_scheme().is_some()
    }

    /// The codes, as i8 data of the tensor's shape. In a channel that calibration keeps in float,
    /// they stand for 0.
    fn codes(&self) -> Result<TensorData>;

    /// The scales, as f32 data with one element for each block.
    fn scales(&self) -> Result<TensorData>;

    /// The zero points, as i8 data with one element for each block.
    fn zero_points(&self) -> Result<TensorData>;

    /// Whether both tensors are views of the same codes.
    fn shares_codes_with<const E: usize, T: QTensorExt<E>>(&self, other: &T) -> bool {
        self.codes_address().is_some_and(|address| other.codes_address() == Some(address))
    }

    #[doc(hidden)]
    fn codes_address(&self) -> Option<usize>;

    /// The memory that the tensor keeps alive, in bytes. A view counts all of what it views.
    fn resident_bytes(&self) -> usize;

    /// Chooses what the next arithmetic on this tensor, or on a view of it, gives.
    fn with_output(&self, output: Output) -> Result<Self>;

    /// Chooses what a matrix product with this tensor does with a float operand.
    fn with_activations(&self, activations: Activations) -> Result<Self>;

    /// Whether the shapes are equal, and `|x - y| <= relative * (|x| + |y|) / 2` everywhere. NaN
    /// is close to nothing, and infinity only to itself.
    fn close_to(&self, other: &Self, relative: f64) -> bool;

    /// burn's display of the values and shape, followed by the scheme.
    fn display(&self) -> impl std::fmt::Display;
}

/// Runs `read` on the codes of `tensor`, if it has any.
fn with_codes<B: QBackend, const D: usize, T>(
    tensor: &Tensor<B, D>,
    read: impl FnOnce(&Quantized<B::Kernels>) -> Result<T>,
) -> Result<T> {
    read(primitive(tensor).codes().ok_or(Error::NotQuantized)?)
}

impl<B: QBackend, const D: usize> QTensorExt<D> for Tensor<B, D> {
    fn try_to_int8(&self, scheme: &Scheme) -> Result<Self> {
        let layout = Layout::blocked(&self.dims(), &scheme.block_shape(&self.dims())?);
        Ok(tensor(primitive(self).to_int8(scheme.mode, Ranges::Fresh(layout))))
    }

    fn to_int8_in_range(&self, mode: Mode, min: f32, max: f32) -> Result<Self> {
        let params = Params::for_range(mode, min, max)?;
        Ok(tensor(
            primitive(self)
                .to_int8(mode, uniform::<B::Kernels>(mode, params, &self.dims(), &self.device())),
        ))
    }

    fn to_int8_with(&self, scheme: &Scheme, scales: &[f32], zero_points: &[i8]) -> Result<Self> {
        let layout = Layout::blocked(&self.dims(), &scheme.block_shape(&self.dims())?);
        let grid =
            given_grid::<B::Kernels>(scheme.mode, scales, zero_points, layout, &self.device())?;
        Ok(tensor(primitive(self).to_int8(scheme.mode, Ranges::Given(grid))))
    }

    fn to_float(&self) -> Self {
        self.clone().into_float()
    }

    #[inline]
    fn into_float(self) -> Self {
        let computed = B::map_value(self.into_primitive().tensor(), |it| Float::Dense(it.dense()));
        Self::from_primitive(TensorPrimitive::Float(computed))
    }

    fn to_backend<C: QBackend>(&self, device: &C::Device) -> Result<Tensor<C, D>> {
        if let Some(codes) = primitive(self).codes() {
            return Ok(tensor(codes.transfer::<C::Kernels>(device)?));
        }
        let data = self.clone().dequantize().try_into_data()?;
        C::Kernels::admit(data.bytes.len(), device)?;
        let dtype = data.dtype;
        Ok(Tensor::from_data(data, (device, dtype)))
    }

    fn int8_scheme(&self) -> Option<Scheme> {
        primitive(self).codes().map(Quantized::scheme)
    }

    fn codes(&self) -> Result<TensorData> {
        with_codes(self, |it| Ok(TensorData::new(it.codes()?, it.shape())))
    }

    fn scales(&self) -> Result<TensorData> {
        with_codes(self, |it| Ok(TensorData::new(it.scales()?, &it.per_block().shape()[..])))
    }

    fn zero_points(&self) -> Result<TensorData> {
        with_codes(self, |it| Ok(TensorData::new(it.zero_points()?, &it.per_block().shape()[..])))
    }

    fn codes_address(&self) -> Option<usize> {
        primitive(self).codes().map(|it| it.data.codes.buffer.address())
    }

    fn resident_bytes(&self) -> usize {
        let values = primitive(self);
        values
            .codes()
            .map_or_else(|| values.shape().num_elements() * values.dtype().size(), Quantized::bytes)
    }

    fn with_output(&self, output: Output) -> Result<Self> {
        with_codes(self, |it| {
            if let Output::Int8InRange { min, max } = output {
                Params::for_range(it.mode, min, max)?;
            }
            Ok(tensor(Quantized { output, ..it.clone() }))
        })
    }

    fn with_activations(&self, activations: Activations) -> Result<Self> {
        with_codes(self, |it| {
            Ok(tensor(Quantized { activations: activations.checked()?, ..it.clone() }))
        })
    }

    fn close_to(&self, other: &Self, relative: f64) -> bool {
        let [ours, theirs] =
            [self, other].map(|it| it.clone().dequantize().into_data().convert_dtype(DType::F64));
        let is_close = |(x, y): (f64, f64)| {
            x == y
                || (x.is_finite()
                    && y.is_finite()
                    && (x - y).abs() <= relative * (x.abs() + y.abs()) / 2.0)
        };
        ours.shape == theirs.shape
            && (ours.num_elements() == 0 || ours.iter().zip(theirs.iter()).all(is_close))
    }

    fn display(&self) -> impl std::fmt::Display {
        std::fmt::from_fn(|f| {
            std::fmt::Display::fmt(&self.clone().dequantize(), f)?;
            self.int8_scheme().map_or(Ok(()), |scheme| write!(f, " {scheme}"))
        })
    }
}
