//! What burn's own `quantize` gives: our tensor, and burn's scheme for as long as that describes it.
//!
//! burn's schemes are symmetric, and their blocks are row-major runs. Once a move breaks those, the
//! tensor reports a float type and hands burn exact floats.

use burn_backend::quantization::{QuantLevel, QuantScheme, QuantStore, QuantValue};
use burn_backend::{DType, FloatDType, QTensorPrimitive, Shape, TensorData, TensorMetadata};
use qtensor_core::{HostInt8, Layout, Params, Ranges};

use crate::kernels::{Device, Kernels, Storage};
use crate::quantized::{Float, Quantized, cast, given_grid};
use crate::{Error, Mode, Result};

/// The quantized tensor primitive of [`Int8Backend`](super::Int8Backend).
#[derive(Clone, Debug)]
pub struct BurnQuantized<K: Kernels> {
    /// If `runs_of` is set, a matrix with a row for each block.
    pub(super) values: Float<K>,
    pub(super) scheme: QuantScheme,
    /// The tensor's shape, while it is still in the blocks that `scheme` names.
    pub(super) runs_of: Option<Shape>,
}

pub(super) fn mode(scheme: &QuantScheme) -> Result<Mode> {
    match scheme.value {
        QuantValue::Q8S => Ok(Mode::Symmetric),
        QuantValue::Q8F => Ok(Mode::SymmetricFull),
        other => {
            Err(Error::BurnScheme(format!("value type {other:?} is not supported: use Q8S or Q8F")))
        }
    }
}

/// The layout of the scales that `scheme` gives a tensor of this shape.
fn grid(scheme: &QuantScheme, shape: &Shape) -> Result<Layout> {
    let QuantLevel::Block(block) = scheme.level else {
        return Ok(Layout::shared(shape));
    };
    let (run, len) = (block.num_elements(), shape.num_elements());
    if run == 0 || !len.is_multiple_of(run) {
        return Err(Error::BurnScheme(format!(
            "blocks of {run} do not divide a tensor of shape {shape}"
        )));
    }
    Ok(Layout::blocked(&[len / run, run], &[1, run]))
}

/// burn passes 0 for a block of zeros, and may pass less than the smallest normal f32.
fn usable(scale: f32) -> f32 {
    match scale {
        0.0 => 1.0,
        0.0..f32::MIN_POSITIVE => f32::MIN_POSITIVE,
        _ => scale,
    }
}

impl<K: Kernels> BurnQuantized<K> {
    fn new(values: Float<K>, scheme: &QuantScheme, shape: Shape) -> Self {
        let runs_of = matches!(scheme.level, QuantLevel::Block(_)).then_some(shape);
        Self { values, scheme: scheme.with_store(QuantStore::Native), runs_of }
    }

    /// The result of an op on a tensor that had this scheme.
    pub(super) fn holding(values: Float<K>, scheme: QuantScheme) -> Self {
        Self { values, scheme, runs_of: None }
    }

    pub(super) fn quantize(
        tensor: Float<K>,
        scheme: &QuantScheme,
        scales: Option<Float<K>>,
    ) -> Result<Self> {
        let (mode, shape) = (mode(scheme)?, tensor.shape());
        let layout = grid(scheme, &shape)?;
        let tensor = tensor.reshaped(layout.shape()[..].into());
        let ranges = match scales.filter(|_| !layout.is_empty()) {
            None => Ranges::Fresh(layout),
            Some(scales) => {
                let scales =
                    Storage::download(&K::view(cast::<K>(scales.dense(), FloatDType::F32)))?;
                let scales: Vec<_> = scales.into_iter().map(usable).collect();
                Ranges::Given(given_grid::<K>(mode, &scales, &[], layout, &tensor.device())?)
            }
        };
        let mut values = tensor.to_int8(mode, ranges);
        // burn names the float type when it dequantizes.
        values.dtype = FloatDType::F32;
        Ok(Self::new(values.into(), scheme, shape))
    }

    pub(super) fn from_data(data: &TensorData, device: &Device<K>) -> Result<Self> {
        let DType::QFloat(scheme) = data.dtype else {
            return Err(Error::NotQuantized);
        };
        let (mode, layout) = (mode(&scheme)?, grid(&scheme, &data.shape)?);
        let stored = if layout.is_empty() && scheme.level != QuantLevel::Tensor {
            0
        } else {
            layout.blocks()
        };
        // The codes come first and the scales last, with up to three bytes of padding between.
        let (expected, actual) = (layout.len() + 4 * stored, data.bytes.len());
        if !(expected..expected + 4).contains(&actual) {
            return Err(Error::Count { what: "bytes of codes and scales", expected, actual });
        }
        let mut scales: Vec<f32> = bytemuck::pod_collect_to_vec(&data.bytes[actual - 4 * stored..]);
        scales.resize(layout.blocks(), 1.0);
        for scale in scales.iter_mut().filter(|scale| !scale.is_nan()) {
            *scale = Params::new(mode, usable(*scale), 0)?.scale;
        }
        let codes = bytemuck::cast_slice(&data.bytes[..layout.len()]).to_vec();
        let (shape, block) = (layout.shape(), layout.block_shape());
        let host =
            HostInt8 { mode, shape, block, codes, scales, zero_points: Vec::new(), kept: None };
        Ok(Self::new(Quantized::upload(host, device)?.into(), &scheme, data.shape.clone()))
    }

    /// burn's quantized data, if its scheme still describes this tensor.
    pub(super) fn to_data(&self) -> Result<Option<TensorData>> {
        let Some(values) = self.values.quantized().filter(|_| self.is_described()) else {
            return Ok(None);
        };
        let (codes, mut scales) = (values.codes()?, values.scales()?);
        if codes.is_empty() && self.runs_of.is_some() {
            scales.clear();
        }
        Ok(Some(TensorData::quantized(codes, self.shape(), self.scheme, &scales)))
    }

    fn is_described(&self) -> bool {
        self.runs_of.is_some()
            || self.values.quantized().is_some_and(|values| {
                self.scheme.level == QuantLevel::Tensor
                    && values.data.grid.layout.blocks() == 1
                    && mode(&self.scheme).is_ok_and(|mode| mode == values.mode)
            })
    }

    pub(super) fn reshaped(self, shape: Shape) -> Self {
        match self.runs_of {
            Some(_) => Self { runs_of: Some(shape), ..self },
            None => Self { values: self.values.reshaped(shape), ..self },
        }
    }

    pub(super) fn into_float(self) -> Float<K> {
        match self.runs_of {
            Some(shape) => self.values.reshaped(shape),
            None => self.values,
        }
    }
}

impl<K: Kernels> TensorMetadata for BurnQuantized<K> {
    fn dtype(&self) -> DType {
        if self.is_described() { DType::QFloat(self.scheme) } else { self.values.dtype() }
    }

    fn shape(&self) -> Shape {
        self.runs_of.clone().unwrap_or_else(|| self.values.shape())
    }
}

impl<K: Kernels> QTensorPrimitive for BurnQuantized<K> {
    fn scheme(&self) -> &QuantScheme {
        &self.scheme
    }

    fn default_scheme() -> QuantScheme {
        QuantScheme::default().with_store(QuantStore::Native)
    }
}
