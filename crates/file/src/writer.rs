//! Collects tensors, and writes them in one step. It refuses what the reader would refuse.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use bytemuck::{Pod, cast_slice};
use qtensor_core::{Activations, HostInt8};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde::Serialize;

use crate::format::{self, Manifest, Weight};
use crate::{Error, Result};

/// The contents of a file.
#[derive(Default)]
pub struct Writer {
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
    weights: BTreeMap<String, Weight>,
}

impl Writer {
    /// Adds a tensor as it is. `dtype` is burn's `DType`, with bools stored as bytes.
    pub fn add(
        &mut self,
        name: &str,
        dtype: impl Serialize,
        shape: &[usize],
        bytes: &[u8],
    ) -> Result<()> {
        self.insert(name.into(), format::to_file(dtype)?, shape, bytes)
    }

    fn insert(
        &mut self,
        name: String,
        dtype: Dtype,
        shape: &[usize],
        values: &[impl Pod],
    ) -> Result<()> {
        format::check_shape(shape)?;
        match self.tensors.insert(name.clone(), (dtype, shape.into(), cast_slice(values).into())) {
            Some(_) => Err(Error::Invalid(format!("two tensors would be named `{name}`"))),
            None => Ok(()),
        }
    }

    /// Adds a quantized weight, in the file's order of axes, that stands for floats of `dtype`.
    pub fn add_weight(
        &mut self,
        path: &str,
        weight: &HostInt8,
        activations: Activations,
        dtype: impl Serialize,
    ) -> Result<()> {
        format::check(weight)?;
        let HostInt8 { mode, shape, block, codes, scales, zero_points, kept } = weight;
        let (block, dtype) = (block.to_vec(), format::to_file(dtype)?);
        self.weights
            .insert(path.into(), Weight { mode: *mode, block, activations, dtype, tied_to: None });
        let ([scale, zero_point, channels, values], grid) =
            (format::names(path), weight.grid_shape());
        self.insert(path.into(), Dtype::I8, shape, codes)?;
        self.insert(scale, Dtype::F32, &grid, scales)?;
        if !zero_points.is_empty() {
            self.insert(zero_point, Dtype::I8, &grid, zero_points)?;
        }
        let Some(kept) = kept else { return Ok(()) };
        self.insert(channels, Dtype::I32, &[kept.channels.len()], &kept.channels)?;
        self.insert(values, Dtype::F32, &[kept.channels.len(), shape[0]], &kept.values)
    }

    /// Adds a weight that shares the tensors of the one at `owner`.
    pub fn add_tie(
        &mut self,
        path: &str,
        owner: &str,
        activations: Activations,
        dtype: impl Serialize,
    ) -> Result<()> {
        let shared = self.weights.get(owner).ok_or_else(|| Error::Missing.at(owner))?.clone();
        let (dtype, tied_to) = (format::to_file(dtype)?, Some(owner.into()));
        self.weights.insert(path.into(), Weight { activations, dtype, tied_to, ..shared });
        Ok(())
    }

    /// Replaces the file at `path` in one step.
    pub fn write(self, path: &Path) -> Result<()> {
        let manifest = Manifest { version: format::VERSION, weights: self.weights };
        let manifest = serde_json::to_string(&manifest).map_err(Error::invalid)?;
        let views = self.tensors.iter().map(|(name, (dtype, shape, bytes))| {
            Ok((name, TensorView::new(*dtype, shape.clone(), bytes)?))
        });
        let bytes = views.collect::<Result<Vec<_>, _>>().and_then(|views| {
            safetensors::serialize(views, Some(HashMap::from([(format::KEY.into(), manifest)])))
        });
        let bytes = bytes.map_err(Error::invalid)?;
        format::header_len(&bytes[..8], bytes.len() as u64)?;
        let mut file = AtomicWriteFile::open(path)?;
        file.write_all(&bytes)?;
        Ok(file.commit()?)
    }
}
