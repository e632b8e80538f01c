//! Quantized tensors from host data.

use std::marker::PhantomData;

use burn_backend::{DType, TensorData};
use burn_core::tensor::Tensor;
use qtensor_core::{Int8, Layout, View};

use crate::backend::tensor;
use crate::error::OrPanic;
use crate::kernels::{Kernels, Storage};
use crate::quantized::{Quantized, given_grid};
use crate::{Error, QBackend, QTensorExt, Result, Scheme};

/// Makes quantized tensors of rank `D` on backend `B`. They are burn's own [`Tensor`].
///
/// ```
/// use qtensor::{Cpu, QTensor, QTensorExt};
///
/// let q = QTensor::<Cpu, 1>::int8_affine([0., 1., 2., 3., 4., 5.]).reshape([2, 3]);
/// let transposed = q.clone().permute([-1, 0]);
/// assert!(transposed.shares_codes_with(&q));
/// assert_eq!(transposed.into_data().to_vec::<f32>().unwrap(), [0., 3., 1., 4., 2., 5.]);
/// ```
///
/// For `zeros`, `arange`, `random` and their kin, make the tensor with burn and call
/// [`to_int8`](QTensorExt::to_int8).
#[derive(Debug)]
pub struct QTensor<B, const D: usize>(PhantomData<B>);

impl<B: QBackend, const D: usize> QTensor<B, D> {
    /// `data` in affine int8 with one scale, on the default device.
    ///
    /// # Panics
    /// Where [`from_data`](Self::from_data) gives an error.
    #[track_caller]
    pub fn int8_affine(data: impl Into<TensorData>) -> Tensor<B, D> {
        Self::from_data(data, &Scheme::affine(), &Default::default()).or_panic()
    }

    /// `data` in symmetric int8 with one scale, on the default device.
    ///
    /// # Panics
    /// Where [`from_data`](Self::from_data) gives an error.
    #[track_caller]
    pub fn int8_symmetric(data: impl Into<TensorData>) -> Tensor<B, D> {
        Self::from_data(data, &Scheme::symmetric(), &Default::default()).or_panic()
    }

    /// Quantizes nested arrays, or anything else that converts to [`TensorData`].
    pub fn from_data(
        data: impl Into<TensorData>,
        scheme: &Scheme,
        device: &B::Device,
    ) -> Result<Tensor<B, D>> {
        let data = data.into();
        check_rank::<D>(&data.shape)?;
        B::Kernels::admit(data.num_elements() * size_of::<f32>(), device)?;
        Tensor::from_data(data, (device, DType::F32)).try_to_int8(scheme)
    }

    /// Quantizes row-major `values`.
    pub fn from_flat(
        values: Vec<f32>,
        shape: [usize; D],
        scheme: &Scheme,
        device: &B::Device,
    ) -> Result<Tensor<B, D>> {
        let (expected, actual) =
            (shape.iter().fold(1, |all, &len| len.saturating_mul(all)), values.len());
        if expected != actual {
            return Err(Error::Count { what: "values for this shape", expected, actual });
        }
        Self::from_data(TensorData::new(values, shape), scheme, device)
    }

    /// Quantizes one of ndarray's arrays or views, in any memory order.
    #[cfg(feature = "ndarray")]
    pub fn from_ndarray(
        array: &ndarray::ArrayRef<f32, impl ndarray::Dimension>,
        scheme: &Scheme,
        device: &B::Device,
    ) -> Result<Tensor<B, D>> {
        Self::from_data(
            TensorData::new(array.iter().copied().collect(), array.shape()),
            scheme,
            device,
        )
    }

    /// The tensor with these codes, and one scale and zero point for each block, in row-major
    /// order. Empty `zero_points` mean that all are 0.
    ///
    /// ```
    /// # use qtensor::{Cpu, QTensor, Scheme};
    /// let scheme = Scheme::affine().per_channel(0);
    /// let q = QTensor::<Cpu, 2>::from_parts([[1, 2], [3, 4]], &[0.5, 2.0], &[0, 3], &scheme, &Default::default())?;
    /// assert_eq!(q.into_data().to_vec::<f32>()?, [0.5, 1.0, 0.0, 2.0]);
    /// # Ok::<(), qtensor::Error>(())
    /// ```
    pub fn from_parts(
        codes: impl Into<TensorData>,
        scales: &[f32],
        zero_points: &[i8],
        scheme: &Scheme,
        device: &B::Device,
    ) -> Result<Tensor<B, D>> {
        let codes = codes.into();
        let shape = &codes.shape;
        check_rank::<D>(shape)?;
        B::Kernels::admit(shape.num_elements(), device)?;
        let layout = Layout::blocked(shape, &scheme.block_shape(shape)?);
        let grid = given_grid::<B::Kernels>(scheme.mode, scales, zero_points, layout, device)?;
        let code = |value: f64| {
            Some(value as i8).filter(|&code| f64::from(code) == value).ok_or(Error::Code(value))
        };
        let buffer = match codes.dtype {
            _ if shape.num_elements() == 0 => Vec::new(),
            DType::I8 => codes.to_vec()?,
            _ => codes.iter().map(code).collect::<Result<_>>()?,
        };
        let codes =
            View { buffer: Storage::upload(buffer, device), layout: Layout::contiguous(shape) };
        Ok(tensor(Quantized::new(Int8 { codes, grid }, scheme.mode, device.clone())))
    }
}

fn check_rank<const D: usize>(shape: &[usize]) -> Result<()> {
    if shape.len() == D { Ok(()) } else { Err(Error::Rank { shape: shape.to_vec(), rank: D }) }
}
