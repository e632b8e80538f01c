//! The parts of the file that are ours: its metadata, the names of a weight's tensors, and limits.

use std::collections::BTreeMap;

use qtensor_core::{Activations, HostInt8, HostKept, Mode, Params, Scheme};
use safetensors::Dtype;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Error, Result};

/// The key, in the safetensors metadata, of a [`Manifest`] in JSON.
pub const KEY: &str = "qtensor";
pub const VERSION: u64 = 1;
const MOST_HEADER_BYTES: u64 = 16 << 20;
const MOST_AXES: usize = 8;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub version: u64,
    /// The quantized parameters, by path.
    pub weights: BTreeMap<String, Weight>,
}

/// What the metadata says of one quantized parameter.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Weight {
    /// How its codes were chosen.
    pub mode: Mode,
    /// The shape of a block, in the file's order of axes.
    pub block: Vec<usize>,
    /// What its layer does with its input.
    pub activations: Activations,
    /// The float type that it stands for.
    pub dtype: Dtype,
    /// The path of the weight whose tensors it shares, if it has none of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tied_to: Option<String>,
}

impl Weight {
    /// The path of the weight whose tensors the one at `path` has.
    pub fn owner<'a>(&'a self, path: &'a str) -> &'a str {
        self.tied_to.as_deref().unwrap_or(path)
    }

    /// The float type that it stands for, as burn's `DType`.
    pub fn float_type<T: DeserializeOwned>(&self) -> Result<T> {
        match self.dtype {
            Dtype::F64 | Dtype::F32 | Dtype::F16 | Dtype::BF16 => from_file(self.dtype),
            other => Err(Error::Invalid(format!("{other} is not a float type"))),
        }
    }
}

/// The names of a weight's scales, zero points, kept channels and kept values.
pub fn names(path: &str) -> [String; 4] {
    ["_scale", "_zero_point", "_kept_channels", "_kept_values"]
        .map(|suffix| format!("{path}{suffix}"))
}

// burn and safetensors serialize their number types under the same names, so neither is listed here.
pub fn to_file(dtype: impl Serialize) -> Result<Dtype> {
    match json!(dtype) {
        name if name == json!({"Bool": "U8"}) => Ok(Dtype::BOOL),
        name => Dtype::deserialize(&name)
            .map_err(|_| Error::Invalid(format!("type {name} cannot be stored"))),
    }
}

/// burn's `DType` for a type in a file.
pub fn from_file<T: DeserializeOwned>(dtype: Dtype) -> Result<T> {
    let name = if dtype == Dtype::BOOL { json!({"Bool": "U8"}) } else { json!(dtype) };
    T::deserialize(name).map_err(|_| Error::Invalid(format!("type {dtype} is not supported")))
}

/// The length of the header of a file of `file_len` bytes that starts with `prefix`.
pub fn header_len(prefix: &[u8], file_len: u64) -> Result<u64> {
    let len = prefix
        .try_into()
        .map(u64::from_le_bytes)
        .map_err(|_| Error::Invalid("it is too short to be a safetensors file".into()))?;
    if len > MOST_HEADER_BYTES.min(file_len.saturating_sub(8)) {
        let limit = MOST_HEADER_BYTES;
        return Err(Error::Invalid(format!(
            "its header claims {len} bytes, but the file has {file_len} and the limit is {limit}"
        )));
    }
    Ok(len)
}

pub fn check_shape(shape: &[usize]) -> Result<()> {
    // An empty tensor could claim any other sizes.
    let size = shape.iter().try_fold(1u64, |size, &len| size.checked_mul(len.max(1) as u64));
    if shape.len() > MOST_AXES || size.is_none_or(|size| size > 1 << 48) {
        return Err(Error::Invalid(format!(
            "its shape is past the limit of {} axes and 2^48 values",
            MOST_AXES
        )));
    }
    Ok(())
}

/// Fails unless a weight's lists fit its shape, any float channels are a matrix's inputs, and every
/// value that it stands for is finite.
pub fn check(weight: &HostInt8) -> Result<()> {
    let HostInt8 { mode, shape, block, codes, scales, zero_points, kept } = weight;
    check_shape(shape)?;
    Scheme::new(*mode).per_box(&block[..]).block_shape(shape)?;
    let blocks = weight.grid_layout().blocks();
    let lens = [shape.iter().product(), blocks, if *mode == Mode::Affine { blocks } else { 0 }];
    if [codes.len(), scales.len(), zero_points.len()] != lens {
        return Err(Error::Invalid(format!(
            "its shape needs {lens:?} codes, scales and zero points"
        )));
    }
    scales.iter().try_for_each(|&scale| Params::new(*mode, scale, 0).map(drop))?;
    let Some(HostKept { axis, channels, values }) = kept else { return Ok(()) };
    let (&[width, len], 1) = (&shape[..], axis) else {
        return Err(Error::invalid("its float channels do not lie along its inputs"));
    };
    if channels.is_empty()
        || !channels.is_sorted_by(|a, b| a < b)
        || channels.iter().any(|&it| it as usize >= len)
    {
        return Err(Error::Invalid(format!(
            "its float channels are not ascending numbers below {len}"
        )));
    }
    if values.len() != channels.len() * width {
        return Err(Error::Invalid(format!("each of its float channels needs {width} values")));
    }
    match values.iter().find(|value| !value.is_finite()) {
        Some(value) => Err(Error::Invalid(format!("its float channels hold {value}"))),
        None => Ok(()),
    }
}
