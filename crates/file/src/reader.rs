//! Reads a file one tensor at a time, and believes nothing that it claims until that is checked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use bytemuck::Pod;
use qtensor_core::{HostInt8, HostKept, Layout, Mode, Scheme};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use crate::format::{self, Manifest, Weight};
use crate::{Error, Result};

/// The parameters in a file, by path.
pub struct Index {
    /// The quantized ones.
    pub weights: BTreeMap<String, Weight>,
    /// Those that are stored as they are.
    pub plain: BTreeSet<String>,
}

/// An open safetensors file.
pub struct Reader {
    file: File,
    data_start: u64,
    header: Metadata,
}

impl Reader {
    /// Reads and checks the header.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let (file_len, mut prefix, mut header) = (file.metadata()?.len(), Vec::new(), Vec::new());
        (&file).take(8).read_to_end(&mut prefix)?;
        let len = format::header_len(&prefix, file_len)?;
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

    /// Whether qtensor wrote it, as opposed to its being a float checkpoint.
    pub fn is_quantized(&self) -> bool {
        self.manifest_text().is_some()
    }

    fn manifest_text(&self) -> Option<&String> {
        self.header.metadata().as_ref()?.get(format::KEY)
    }

    fn manifest(&self) -> Result<Manifest> {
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

    /// Its parameters, once their ties and settings are checked.
    pub fn index(&self) -> Result<Index> {
        let weights = self.manifest()?.weights;
        let mut plain = BTreeSet::from_iter(self.header.offset_keys());
        for (path, weight) in &weights {
            weight.activations.checked().map_err(|error| Error::from(error).at(path))?;
            let owner = weight.owner(path);
            let is_alike = |it: &Weight| (it.mode, &it.block) == (weight.mode, &weight.block);
            if !weights.get(owner).is_some_and(|it| it.tied_to.is_none() && is_alike(it)) {
                let cause = format!("it is tied to `{owner}`, which has no codes of its scheme");
                return Err(Error::Invalid(cause).at(path));
            }
            let (has_kept, is_affine) =
                (self.kept_count(owner).is_some(), weight.mode == Mode::Affine);
            for (name, is_used) in
                format::names(owner).iter().zip([true, is_affine, has_kept, has_kept])
            {
                if is_used {
                    plain.remove(name);
                }
            }
            plain.remove(owner);
        }
        Ok(Index { weights, plain })
    }

    fn kept_count(&self, path: &str) -> Option<usize> {
        let [_, _, channels, _] = format::names(path);
        self.header.info(path).filter(|info| info.shape.len() == 2)?;
        Some(self.header.info(&channels)?.shape.first().copied().unwrap_or(1))
    }

    /// The size of a tensor, or 0 if there is none.
    pub fn bytes_of(&self, name: &str) -> usize {
        self.header.info(name).map_or(0, |info| info.data_offsets.1 - info.data_offsets.0)
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        let info = self.header.info(name).ok_or(Error::Missing)?;
        format::check_shape(&info.shape).map(|()| info)
    }

    /// The type and the shape of a tensor.
    pub fn describe(&self, name: &str) -> Result<(Dtype, &[usize])> {
        self.info(name).map(|info| (info.dtype, &info.shape[..]))
    }

    /// Fills `bytes`, which has the size of the tensor, with its elements.
    pub fn read(&self, name: &str, bytes: &mut [u8]) -> Result<()> {
        let (start, end) = self.info(name)?.data_offsets;
        assert_eq!(bytes.len(), end - start);
        (&self.file).seek(SeekFrom::Start(self.data_start + start as u64))?;
        Ok((&self.file).read_exact(bytes)?)
    }

    /// A tensor that must have this type and shape.
    fn exact<T: Pod>(&self, name: &str, dtype: Dtype, shape: &[usize]) -> Result<Vec<T>> {
        let read = |found: (Dtype, &[usize])| {
            if found != (dtype, shape) {
                let (found, theirs) = found;
                let cause =
                    format!("it is {found} of shape {theirs:?}, not {dtype} of shape {shape:?}");
                return Err(Error::Invalid(cause));
            }
            let mut elements = bytemuck::zeroed_vec(self.bytes_of(name) / size_of::<T>());
            self.read(name, bytemuck::cast_slice_mut(&mut elements)).map(|()| elements)
        };
        self.describe(name).and_then(read).map_err(|error| error.at(name))
    }

    /// The tensors of the quantized parameter at `path`, in the file's order of axes.
    pub fn weight(&self, path: &str, weight: &Weight) -> Result<HostInt8> {
        let path = weight.owner(path);
        let shape = &self.info(path).map_err(|error| error.at(path))?.shape;
        let block = Scheme::new(weight.mode)
            .per_box(&weight.block[..])
            .block_shape(shape)
            .map_err(|error| Error::from(error).at(path))?;
        let grid = Layout::blocked(shape, &block).per_block(&block).shape();
        let [scale, zero_point, channels, values] = &format::names(path);
        let kept = self.kept_count(path).map(|count| {
            Ok::<_, Error>(HostKept {
                axis: 1,
                channels: self.exact(channels, Dtype::I32, &[count])?,
                values: self.exact(values, Dtype::F32, &[count, shape[0]])?,
            })
        });
        let host = HostInt8 {
            mode: weight.mode,
            scales: self.exact(scale, Dtype::F32, &grid)?,
            zero_points: match weight.mode {
                Mode::Affine => self.exact(zero_point, Dtype::I8, &grid)?,
                _ => Vec::new(),
            },
            kept: kept.transpose()?,
            codes: self.exact(path, Dtype::I8, shape)?,
            shape: shape[..].into(),
            block,
        };
        format::check(&host).map_err(|error| error.at(path))?;
        Ok(host)
    }
}
