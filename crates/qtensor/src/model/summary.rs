//! What a module's parameters are stored as.

use std::collections::HashSet;

use burn_backend::TensorMetadata;
use burn_core::module::Module;
use serde::Serialize;

use super::walk::{self, Site};
use crate::QBackend;
use crate::compare::table;
use crate::kernels::Storage;

/// One float parameter of a module.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ParamSummary {
    /// Its path, as [`Config`](crate::Config)'s patterns see it.
    pub path: String,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Its scheme in words, or `None` if it is in float.
    pub scheme: Option<String>,
    /// The memory that it holds now. It is 0 if an earlier parameter holds the same.
    pub bytes: usize,
    /// The memory that it would hold in f32, counted in the same way.
    pub f32_bytes: usize,
}

/// The storage of a module's parameters. It prints as a table.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Every float parameter, in the module's order.
    pub params: Vec<ParamSummary>,
}

/// Says what each parameter of `module` is stored as, and how much memory it holds.
///
/// ```
/// # use burn::nn::{Linear, LinearConfig};
/// # use qtensor::{Config, Cpu};
/// let model: Linear<Cpu> = LinearConfig::new(256, 256).init(&Default::default());
/// let summary = qtensor::summary(&qtensor::quantize(model, &Config::default())?);
/// assert!(summary.bytes() * 3 < summary.f32_bytes());
/// assert_eq!(summary.large_floats().count(), 0);
/// # Ok::<(), qtensor::Error>(())
/// ```
pub fn summary<B: QBackend>(module: &impl Module<B>) -> Summary {
    let mut seen = HashSet::new();
    let describe = |Site { path, id, value, .. }: Site<B>| {
        let (shape, codes) = (value.shape(), value.codes());
        let is_new = seen.insert(codes.map(|it| it.data.codes.buffer.address()).ok_or(id));
        let bytes = codes.map_or(shape.num_elements() * value.dtype().size(), |it| it.bytes());
        ParamSummary {
            path,
            scheme: codes.map(|it| match &it.kept {
                Some(kept) => format!("{}, with {} channels in float", it.scheme(), kept.count()),
                None => it.scheme().to_string(),
            }),
            bytes: bytes * usize::from(is_new),
            f32_bytes: shape.num_elements() * size_of::<f32>() * usize::from(is_new),
            shape: shape.to_vec(),
        }
    };
    Summary { params: walk::sites(module).into_iter().map(describe).collect() }
}

impl Summary {
    /// The memory that all parameters hold now.
    pub fn bytes(&self) -> usize {
        self.params.iter().map(|param| param.bytes).sum()
    }

    /// The memory that they would hold in f32.
    pub fn f32_bytes(&self) -> usize {
        self.params.iter().map(|param| param.f32_bytes).sum()
    }

    /// The float parameters worth a look for [`Config::include`](crate::Config::include): those
    /// with two or more axes and at least 4,096 values.
    pub fn large_floats(&self) -> impl Iterator<Item = &ParamSummary> {
        self.params.iter().filter(|param| {
            param.scheme.is_none() && param.shape.len() >= 2 && param.f32_bytes >= 4 * 4096
        })
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let rows = self.params.iter().map(|ParamSummary { path, shape, scheme, bytes, .. }| {
            [
                path.clone(),
                format!("{shape:?}"),
                scheme.as_deref().unwrap_or("float").into(),
                bytes.to_string(),
            ]
        });
        writeln!(f, "{}", table(["parameter", "shape", "stored as", "bytes"], rows))?;
        write!(f, "{} bytes, of {} in f32", self.bytes(), self.f32_bytes())
    }
}
