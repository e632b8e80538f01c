//! Reads a file one tensor at a time, and believes nothing that it claims until that is checked.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use burn_backend::TensorData;
use bytemuck::Pod;
use qtensor_core::{Layout, Scheme};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use super::format::{self, Manifest, Weight};
use crate::quantized::{HostInt8, HostKept};
use crate::{Error, Mode, Result};

/// The length of the header of a file of `file_len` bytes that starts with `prefix`.
pub fn header_len(prefix: &[u8], file_len: u64) -> Result<u64> {
    let len = prefix
        .try_into()
        .map(u64::from_le_bytes)
        .map_err(|_| Error::Invalid("it is too short to be a safetensors file".into()))?;
    if len > format::MOST_HEADER_BYTES.min(file_len.saturating_sub(8)) {
        let limit = format::MOST_HEADER_BYTES;
        return Err(Error::Invalid(format!(
            "its header claims {len} bytes, but the file has {file_len} and the limit is {limit}"
        )));
    }
    Ok(len)
}

pub fn check_shape(shape: &[usize]) -> Result<()> {
    // An empty tensor could claim any other sizes.
    let size = shape.iter().try_fold(1u64, |size, &len| size.checked_mul(len.max(1) as u64));
    if shape.len() > format::MOST_AXES || size.is_none_or(|size| size > 1 << 48) {
        return Err(Error::Invalid(format!(
            "its shape is past the limit of {} axes and 2^48 values",
            format::MOST_AXES
        )));
    }
    Ok(())
}

pub struct Reader {
    file: File,
    data_start: u64,
    header: Metadata,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let (file_len, mut prefix, mut header) = (file.metadata()?.len(), Vec::new(), Vec::new());
        (&file).take(8).read_to_end(&mut prefix)?;
        let len = header_len(&prefix, file_len)?;
        (&file).take(len).read_to_end(&mut header)?;
        let header: Metadata = serde_json::from_slice(&header)
            .map_err(|error| Error::Invalid(format!("its header is not valid: {error}")))?;
        let held = file_len - 8 - len;
        if header.data_len() as u64 != held {
            let cut = header
                .offset_keys()
                .into_iter()
                .find(|name| header.info(name).is_some_and(|it| it.data_offsets.1 as u64 > held));
            let error = Error::Invalid(format!(
                "the file holds {held} bytes of data, but its header claims {}",
                header.data_len()
            ));
            return Err(cut.into_iter().fold(error, |error, name| error.at(&name)));
        }
        Ok(Self { file, data_start: 8 + len, header })
    }

    pub fn manifest_text(&self) -> Option<&String> {
        self.header.metadata().as_ref()?.get(format::KEY)
    }

    pub fn manifest(&self) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let text = self
            .manifest_text()
            .ok_or_else(|| Error::Invalid("it was not written by qtensor".into()))?;
        let invalid = |error| Error::Invalid(format!("its metadata is not valid: {error}"));
        match serde_json::from_str::<Versioned>(text).map_err(invalid)?.version {
            format::VERSION => serde_json::from_str(text).map_err(invalid),
            other => Err(Error::Invalid(format!(
                "it has format version {other}, and this qtensor reads version {}",
                format::VERSION
            ))),
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub fn bytes_of(&self, name: &str) -> usize {
        self.header.info(name).map_or(0, |info| info.data_offsets.1 - info.data_offsets.0)
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        let info = self.header.info(name).ok_or(Error::Missing)?;
        check_shape(&info.shape).map(|()| info)
    }

    fn elements<T: Pod>(&self, info: &TensorInfo) -> Result<Vec<T>> {
        let (start, end) = info.data_offsets;
        let mut elements = bytemuck::zeroed_vec((end - start) / size_of::<T>());
        (&self.file).seek(SeekFrom::Start(self.data_start + start as u64))?;
        (&self.file).read_exact(bytemuck::cast_slice_mut(&mut elements))?;
        Ok(elements)
    }

    /// A tensor that must have this type and shape.
    fn exact<T: Pod>(&self, name: &str, dtype: Dtype, shape: &[usize]) -> Result<Vec<T>> {
        let read = |info: &TensorInfo| match (info.dtype, &info.shape[..]) {
            found if found == (dtype, shape) => self.elements(info),
            (found, theirs) => Err(Error::Invalid(format!(
                "it is {found} of shape {theirs:?}, not {dtype} of shape {shape:?}"
            ))),
        };
        self.info(name).and_then(read).map_err(|error| error.at(name))
    }

    /// A tensor of any type.
    pub fn data(&self, name: &str) -> Result<TensorData> {
        let info = self.info(name)?;
        let dtype = format::from_file(info.dtype)
            .ok_or_else(|| Error::Invalid(format!("type {} is not supported", info.dtype)))?;
        // Elements of the right size give the bytes their alignment.
        let bytes = match dtype.size() {
            8 => burn_backend::Bytes::from_elems(self.elements::<u64>(info)?),
            4 => burn_backend::Bytes::from_elems(self.elements::<u32>(info)?),
            2 => burn_backend::Bytes::from_elems(self.elements::<u16>(info)?),
            _ => burn_backend::Bytes::from_elems(self.elements::<u8>(info)?),
        };
        Ok(TensorData::from_bytes(bytes, info.shape.clone(), dtype))
    }

    /// A quantized weight, and the names of the tensors that it came from.
    pub fn weight(&self, path: &str, weight: &Weight) -> Result<(HostInt8, Vec<String>)> {
        let shape = &self.info(path).map_err(|error| error.at(path))?.shape;
        let block = Scheme::new(weight.mode)
            .per_box(&weight.block[..])
            .block_shape(shape)
            .map_err(|error| Error::from(error).at(path))?;
        let grid = Layout::blocked(shape, &block).per_block(&block).shape();
        let names = [format::SCALE, format::ZERO_POINT, format::KEPT_CHANNELS, format::KEPT_VALUES]
            .map(|suffix| path.to_owned() + suffix);
        let [scale, zero_point, channels, values] = &names;
        let is_affine = weight.mode == Mode::Affine;
        let kept = self.header.info(channels).filter(|_| shape.len() == 2).map(|info| {
            let count = info.shape.first().copied().unwrap_or(1);
            Ok::<_, Error>(HostKept {
                axis: 1,
                channels: self.exact(channels, Dtype::I32, &[count])?,
                values: self.exact(values, Dtype::F32, &[count, shape[0]])?,
            })
        });
        let host = HostInt8 {
            mode: weight.mode,
            scales: self.exact(scale, Dtype::F32, &grid)?,
            zero_points: if is_affine {
                self.exact(zero_point, Dtype::I8, &grid)?
            } else {
                Vec::new()
            },
            kept: kept.transpose()?,
            codes: self.exact(path, Dtype::I8, shape)?,
            shape: shape[..].into(),
            block,
        };
        host.check().map_err(|error| error.at(path))?;
        let used = [true, is_affine, host.kept.is_some(), host.kept.is_some()];
        Ok((
            host,
            names
                .into_iter()
                .zip(used)
                .filter_map(|(name, is_used)| is_used.then_some(name))
                .chain([path.into()])
                .collect(),
        ))
    }
}
