//! The parts of the file that are ours: its metadata, and the names of a weight's tensors.
//! `docs/file-format.md` describes them.

use std::collections::BTreeMap;

use burn_backend::{BoolStore, DType};
use safetensors::Dtype;
use serde::{Deserialize, Serialize};

use crate::{Activations, Mode};

/// The key, in the safetensors metadata, of a [`Manifest`] in JSON.
pub const KEY: &str = "qtensor";
pub const VERSION: u64 = 1;
pub const MOST_HEADER_BYTES: u64 = 16 << 20;
pub const MOST_AXES: usize = 8;

pub const SCALE: &str = "_scale";
pub const ZERO_POINT: &str = "_zero_point";
pub const KEPT_CHANNELS: &str = "_kept_channels";
pub const KEPT_VALUES: &str = "_kept_values";

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub version: u64,
    /// The quantized parameters, by path.
    pub weights: BTreeMap<String, Weight>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Weight {
    pub mode: Mode,
    /// The shape of a block, in the file's order of axes.
    pub block: Vec<usize>,
    pub activations: Activations,
    /// The float type that it stands for.
    pub dtype: Dtype,
    /// The path of the weight whose tensors it shares, if it has none of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tied_to: Option<String>,
}

const TYPES: [(Dtype, DType); 13] = [
    (Dtype::F64, DType::F64),
    (Dtype::F32, DType::F32),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::I64, DType::I64),
    (Dtype::I32, DType::I32),
    (Dtype::I16, DType::I16),
    (Dtype::I8, DType::I8),
    (Dtype::U64, DType::U64),
    (Dtype::U32, DType::U32),
    (Dtype::U16, DType::U16),
    (Dtype::U8, DType::U8),
    (Dtype::BOOL, DType::Bool(BoolStore::U8)),
];

pub fn to_file(dtype: DType) -> Option<Dtype> {
    TYPES.into_iter().find(|&(_, ours)| ours == dtype).map(|(theirs, _)| theirs)
}

pub fn from_file(dtype: Dtype) -> Option<DType> {
    TYPES.into_iter().find(|&(theirs, _)| theirs == dtype).map(|(_, ours)| ours)
}
