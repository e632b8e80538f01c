//! A matrix's loudest input channels, whose weights stay in float beside the codes.
//!
//! The codes hold 0 for those channels, so the tensor is the sum of both parts. Only what a layer
//! does keeps them apart: products, lookups and transposes. Any other op sees the expanded sum.

use burn_backend::ops::{FloatTensorOps, IntTensorOps, ModuleOps};
use burn_backend::tensor::IntTensor;
use burn_backend::{
    DType, FloatDType, Shape, TensorData, TensorMetadata, get_device_settings, read_sync,
};
use qtensor_core::{Binary, Expr, HostKept, Operand};

use super::cast;
use crate::Result;
use crate::kernels::{Dense, Device, Kernels};

#[derive(Clone, Debug)]
pub(crate) struct Kept<K: Kernels> {
    /// The axis, among the tensor's last two, that the channels lie along.
    pub axis: usize,
    channels: IntTensor<K::Inner>,
    /// One row for each channel.
    values: Dense<K>,
    /// Along the axis: 0 for the kept channels, and 1 for the others.
    mask: Dense<K>,
}

impl<K: Kernels> Kept<K> {
    /// `shape` is that of the matrix.
    pub fn upload(host: HostKept, shape: &[usize], device: &Device<K>) -> Self {
        let mask = host.mask(shape[host.axis]);
        let HostKept { axis, channels, values } = host;
        let (count, int) = (channels.len(), get_device_settings::<K::Inner>(device).int_dtype);
        Self {
            axis,
            channels: K::Inner::int_from_data(
                TensorData::new(channels, [count]).convert_dtype(int.into()),
                device,
            ),
            values: K::Inner::float_from_data(
                TensorData::new(values, [count, shape[1 - axis]]),
                device,
            ),
            mask: K::Inner::float_from_data(TensorData::new(mask, [shape[axis]]), device),
        }
    }

    /// Splits an f32 matrix into the kept channels and the rest.
    pub fn split(matrix: Dense<K>, axis: usize, channels: Vec<i32>) -> (Self, Dense<K>) {
        let (shape, device) = (matrix.shape(), K::Inner::float_device(&matrix));
        let values = vec![0.0; channels.len() * shape[1 - axis]];
        let kept = Self::upload(HostKept { axis, channels, values }, &shape, &device);
        let lines = K::Inner::float_swap_dims(matrix, 0, axis);
        let values = K::Inner::float_select(lines.clone(), 0, kept.channels.clone());
        let rest = kept.masked(K::Inner::float_transpose(lines));
        (Self { values, ..kept }, K::Inner::float_swap_dims(rest, axis, 1))
    }

    pub fn download(&self) -> Result<HostKept> {
        let device = K::Inner::float_device(&self.values);
        let channels = read_sync(K::read(device, K::Inner::int_into_data(self.channels.clone())))?;
        let values = super::read::<K>(self.values.clone())?;
        Ok(HostKept {
            axis: self.axis,
            channels: channels.iter().collect(),
            values: values.into_vec()?,
        })
    }

    pub fn bytes(&self) -> usize {
        let floats = self.values.shape().num_elements() + self.mask.shape().num_elements();
        floats * DType::F32.size()
            + self.channels.shape().num_elements() * self.channels.dtype().size()
    }

    pub fn count(&self) -> usize {
        self.channels.shape()[0]
    }

    pub fn transposed(&self) -> Self {
        Self { axis: 1 - self.axis, ..self.clone() }
    }

    /// `x`, whose last axis is the channels, with 0 in the kept ones.
    pub fn masked(&self, x: Dense<K>) -> Dense<K> {
        let (shape, device) = (x.shape(), K::Inner::float_device(&x));
        let [x, mask] = [cast::<K>(x, FloatDType::F32), self.mask.clone()]
            .map(|it| Operand::Float(K::view(it)));
        K::evaluate(Expr::Binary(Binary::Mul, x, mask), shape, &device)
    }

    /// What the kept channels add to `x @ matrix`, when they lie along its inner axis.
    pub fn product(&self, x: Dense<K>) -> Dense<K> {
        let last = x.rank() - 1;
        let x = K::Inner::float_select(cast::<K>(x, FloatDType::F32), last, self.channels.clone());
        K::Inner::linear(x, self.values.clone(), None)
    }

    /// Adds the kept channels to the expanded codes: to all of them, or to these selected rows.
    pub fn restore(&self, rest: Dense<K>, rows: Option<IntTensor<K::Inner>>) -> Dense<K> {
        let values = K::Inner::float_swap_dims(self.values.clone(), 0, self.axis);
        let values =
            rows.into_iter().fold(values, |values, rows| K::Inner::float_select(values, 0, rows));
        let shape = rest.shape();
        let matrix = K::Inner::float_reshape(rest, Shape::from(&shape[shape.len() - 2..]));
        K::Inner::float_reshape(
            K::Inner::float_select_add(matrix, self.axis, self.channels.clone(), values),
            shape,
        )
    }
}
