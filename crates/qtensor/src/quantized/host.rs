//! A quantized tensor's way to and from host memory.

use burn_backend::ops::FloatTensorOps;
use burn_backend::{TensorData, read_sync};
use qtensor_core::{Grid, HostInt8, Int8, Layout, Params, View};

use super::{Kept, Quantized};
use crate::kernels::{Dense, Device, Kernels, Storage};
use crate::{Error, Mode, Result};

impl<K: Kernels> Quantized<K> {
    pub(crate) fn upload(host: HostInt8, device: &Device<K>) -> Result<Self> {
        K::admit(host.codes.len(), device)?;
        let layout = host.grid_layout();
        let HostInt8 { mode, shape, codes, scales, zero_points, kept, .. } = host;
        let grid = upload_grid::<K>(mode, scales, zero_points, layout, device);
        let codes =
            View { buffer: K::Bytes::upload(codes, device), layout: Layout::contiguous(&shape) };
        let kept = kept.map(|kept| Kept::upload(kept, &shape[shape.len() - 2..], device).into());
        Ok(Self { kept, ..Self::new(Int8 { codes, grid }, mode, device.clone()) })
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
        Ok(Quantized::upload(self.download()?, device)?.with_settings_of(self))
    }
}

/// The values of a float tensor.
pub(crate) fn read<K: Kernels>(tensor: Dense<K>) -> Result<TensorData> {
    Ok(read_sync(K::read(K::Inner::float_device(&tensor), K::Inner::float_into_data(tensor)))?)
}
