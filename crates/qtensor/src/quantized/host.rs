//! A quantized tensor's way to and from host memory.

use burn_backend::ops::FloatTensorOps;
use burn_backend::{TensorData, read_sync};
use qtensor_core::{Dims, Grid, Int8, Layout, Params, View};

use super::{HostKept, Kept, Quantized};
use crate::kernels::{Dense, Device, Kernels, Storage};
use crate::{Error, Mode, Result};

/// A quantized tensor in host memory. All three lists are row-major.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HostInt8 {
    pub mode: Mode,
    pub shape: Dims,
    pub block: Dims,
    pub codes: Vec<i8>,
    pub scales: Vec<f32>,
    /// Empty unless the mode is affine.
    pub zero_points: Vec<i8>,
    pub kept: Option<HostKept>,
}

impl HostInt8 {
    /// Fails unless every value that it stands for is finite and well defined.
    pub fn check(&self) -> Result<()> {
        self.scales.iter().try_for_each(|&scale| Params::new(self.mode, scale, 0).map(drop))?;
        let Some(HostKept { axis, channels, values }) = &self.kept else { return Ok(()) };
        let len = self.shape[self.shape.len() - 2 + axis];
        if channels.is_empty()
            || !channels.is_sorted_by(|a, b| a < b)
            || channels.iter().any(|&it| it as usize >= len)
        {
            return Err(Error::Invalid(format!(
                "its float channels are not ascending numbers below {len}"
            )));
        }
        match values.iter().find(|value| !value.is_finite()) {
            Some(value) => Err(Error::Invalid(format!("its float channels hold {value}"))),
            None => Ok(()),
        }
    }

    pub fn upload<K: Kernels>(self, device: &Device<K>) -> Result<Quantized<K>> {
        K::admit(self.codes.len(), device)?;
        let layout = Layout::blocked(&self.shape, &self.block);
        let grid = upload_grid::<K>(self.mode, self.scales, self.zero_points, layout, device);
        let codes = View {
            buffer: K::Bytes::upload(self.codes, device),
            layout: Layout::contiguous(&self.shape),
        };
        let kept =
            self.kept.map(|kept| kept.upload(&self.shape[self.shape.len() - 2..], device).into());
        Ok(Quantized { kept, ..Quantized::new(Int8 { codes, grid }, self.mode, device.clone()) })
    }
}

pub(super) fn upload_grid<K: Kernels>(
    mode: Mode,
    scales: Vec<f32>,
    zero_points: Vec<i8>,
    layout: Layout,
    device: &Device<K>,
) -> Grid<K::Bytes, K::Floats> {
    let zero_points = (mode == Mode::Affine).then(|| K::Bytes::upload(zero_points, device));
    Grid { scales: K::Floats::upload(scales, device), zero_points, layout }
}

/// A grid of scales and zero points that a user gave. No zero points means that all are 0.
pub(crate) fn given_grid<K: Kernels>(
    mode: Mode,
    scales: &[f32],
    zero_points: &[i8],
    layout: Layout,
    device: &Device<K>,
) -> Result<Grid<K::Bytes, K::Floats>> {
    let expected = layout.blocks();
    let zero_points =
        if zero_points.is_empty() { vec![0; scales.len()] } else { zero_points.to_vec() };
    for (what, actual) in [("scales", scales.len()), ("zero points", zero_points.len())] {
        if actual != expected {
            return Err(Error::Count { what, expected, actual });
        }
    }
    for (&scale, &zero_point) in scales.iter().zip(&zero_points) {
        Params::new(mode, scale, zero_point)?;
    }
    Ok(upload_grid::<K>(mode, scales.to_vec(), zero_points, layout, device))
}

impl<K: Kernels> Quantized<K> {
    /// A layout with one position for each block.
    pub(crate) fn per_block(&self) -> Layout {
        let layout = &self.data.grid.layout;
        layout.per_block(&layout.block_shape())
    }

    pub(crate) fn codes(&self) -> Result<Vec<i8>> {
        Ok(K::Bytes::download(&self.data.codes)?)
    }

    pub(crate) fn scales(&self) -> Result<Vec<f32>> {
        let buffer = self.data.grid.scales.clone();
        Ok(K::Floats::download(&View { buffer, layout: self.per_block() })?)
    }

    pub(crate) fn zero_points(&self) -> Result<Vec<i8>> {
        let layout = self.per_block();
        Ok(match self.data.grid.zero_points.clone() {
            Some(buffer) => K::Bytes::download(&View { buffer, layout })?,
            None => vec![0; layout.len()],
        })
    }

    pub(crate) fn download(&self) -> Result<HostInt8> {
        Ok(HostInt8 {
            mode: self.mode,
            shape: self.data.codes.layout.shape(),
            block: self.data.grid.layout.block_shape(),
            codes: self.codes()?,
            scales: self.scales()?,
            zero_points: if self.mode == Mode::Affine { self.zero_points()? } else { Vec::new() },
            kept: self.kept.as_deref().map(Kept::download).transpose()?,
        })
    }

    /// The same bits and settings, on a device of any backend.
    pub(crate) fn transfer<L: Kernels>(&self, device: &Device<L>) -> Result<Quantized<L>> {
        Ok(self.download()?.upload(device)?.with_settings_of(self))
    }
}

/// The values of a float tensor.
pub(crate) fn read<K: Kernels>(tensor: Dense<K>) -> Result<TensorData> {
    Ok(read_sync(K::read(K::Inner::float_device(&tensor), K::Inner::float_into_data(tensor)))?)
}
