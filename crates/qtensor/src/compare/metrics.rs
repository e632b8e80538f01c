//! How far one tensor is from another.

use burn_backend::{Backend, TensorData};
use burn_core::tensor::Tensor;
use serde::Serialize;

use crate::{Error, Result};

/// The distance of a tensor from a reference. In JSON, a figure that is not finite is `null`.
///
/// ```
/// use burn::tensor::Tensor;
/// use qtensor::{Cpu, Metrics, QTensorExt, Scheme};
///
/// let x = Tensor::<Cpu, 1>::from_floats([0.1, -0.7, 1.27], &Default::default());
/// let metrics = Metrics::between(&x, &x.to_int8(&Scheme::affine()))?;
/// assert!(metrics.max_error < 0.004 && metrics.sqnr_db > 45.0);
/// # Ok::<(), qtensor::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The largest absolute difference.
    pub max_error: f64,
    /// The reference's power over the difference's, in decibels. It is infinite if they are equal.
    pub sqnr_db: f64,
    /// The cosine of the angle between the two. It is 1 if both are zero, and 0 if one is.
    pub cosine: f64,
}

impl Metrics {
    /// Dequantizes both tensors, which may be on any backends, and compares them.
    pub fn between<A: Backend, B: Backend, const D: usize>(
        reference: &Tensor<A, D>,
        actual: &Tensor<B, D>,
    ) -> Result<Self> {
        let mut sums = Sums::default();
        sums.add(
            &reference.clone().dequantize().try_into_data()?,
            &actual.clone().dequantize().try_into_data()?,
        )?;
        Ok(sums.metrics())
    }

    /// The same for values in host memory.
    pub fn of_slices(reference: &[f32], actual: &[f32]) -> Result<Self> {
        if reference.len() != actual.len() {
            return Err(Error::Shapes(vec![reference.len()], vec![actual.len()]));
        }
        let mut sums = Sums::default();
        sums.add_pairs(reference.iter().zip(actual).map(|(&x, &y)| (x.into(), y.into())));
        Ok(sums.metrics())
    }
}

impl std::fmt::Display for Metrics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { max_error, sqnr_db, cosine } = self;
        write!(f, "largest error {max_error:.3e}, SQNR {sqnr_db:.1} dB, cosine {cosine:.6}")
    }
}

/// What [`Metrics`] need, over any number of pairs of tensors.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    max_error: f64,
    reference: f64,
    actual: f64,
    product: f64,
    noise: f64,
}

impl Sums {
    pub fn add(&mut self, reference: &TensorData, actual: &TensorData) -> Result<()> {
        if reference.shape != actual.shape {
            return Err(Error::Shapes(reference.shape.to_vec(), actual.shape.to_vec()));
        }
        match (reference.as_slice::<f32>(), actual.as_slice::<f32>()) {
            _ if reference.num_elements() == 0 => {}
            (Ok(x), Ok(y)) => self.add_pairs(x.iter().zip(y).map(|(&x, &y)| (x.into(), y.into()))),
            _ => self.add_pairs(reference.iter().zip(actual.iter())),
        }
        Ok(())
    }

    fn add_pairs(&mut self, pairs: impl Iterator<Item = (f64, f64)>) {
        // An infinity that both agree on, as in masked logits, is no error and no signal.
        for (x, y) in pairs.filter(|(x, y)| x.is_finite() || x != y) {
            let error = (x - y).abs();
            if error > self.max_error || error.is_nan() {
                self.max_error = error;
            }
            self.reference += x * x;
            self.actual += y * y;
            self.product += x * y;
            self.noise += error * error;
        }
    }

    pub fn metrics(self) -> Metrics {
        let Self { max_error, reference, actual, product, noise } = self;
        let lengths = reference.sqrt() * actual.sqrt();
        let (sqnr_db, cosine) = match (noise, lengths) {
            (0.0, _) => (f64::INFINITY, 1.0),
            (_, 0.0) => (10.0 * (reference / noise).log10(), 0.0),
            _ => (10.0 * (reference / noise).log10(), (product / lengths).clamp(-1.0, 1.0)),
        };
        Metrics { max_error, sqnr_db, cosine }
    }
}
