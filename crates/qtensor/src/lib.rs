//! An int8 quantization-aware backend for [burn](https://burn.dev).
//!
//! Put a model on [`Cpu`], call [`quantize`], and its layers run in int8:
//!
//! ```
//! use burn::nn::{Linear, LinearConfig};
//! use burn::tensor::{Distribution, Tensor};
//! use qtensor::{Config, Cpu};
//!
//! let device = Default::default();
//! let float: Linear<Cpu> = LinearConfig::new(256, 64).init(&device);
//! let int8 = qtensor::quantize_copy(&float, &Config::default())?;
//!
//! let x = Tensor::<Cpu, 2>::random([8, 256], Distribution::Default, &device);
//! let report = qtensor::compare(&float, &int8, |model| model.forward(x.clone()))?;
//! assert!(report.output.cosine > 0.9999);
//! # Ok::<(), qtensor::Error>(())
//! ```
//!
//! A quantized tensor is burn's own `Tensor`. [`QTensor`] makes one, and [`QTensorExt`] has what
//! burn lacks.

mod backend;
mod calibrate;
mod compare;
mod cpu;
mod error;
mod file;
#[cfg(feature = "gpu")]
mod gpu;
pub mod kernels;
mod model;
mod quantized;
mod tensor;
mod train;

pub use backend::{Int8Backend, QBackend};
pub use calibrate::{Calibration, RangeMethod};
pub use compare::{Distribution, LayerReport, Metrics, Report, compare};
#[cfg(feature = "ndarray")]
pub use cpu::CpuNdArray;
pub use cpu::{Cpu, CpuKernels};
pub use error::{Error, Result};
pub use file::{is_quantized_file, load, save};
#[cfg(feature = "gpu")]
pub use gpu::{Gpu, GpuKernels};
pub use model::{
    Budgeted, Config, Exception, ParamSummary, Spared, Summary, dequantize, quantize,
    quantize_copy, quantize_within, summary, transfer,
};
pub use qtensor_backend_cpu::{Isa, IsaError};
#[cfg(feature = "gpu")]
#[doc(hidden)]
pub use qtensor_backend_gpu::{Tuning, with_tuning};
pub use qtensor_core::{Activations, Bits, Granularity, Mode, Scheme, SchemeError};
pub use quantized::Output;
pub use tensor::{QTensor, QTensorExt};
pub use train::{FakeQuantize, MovingRange, Prepared, Training, prepare};
