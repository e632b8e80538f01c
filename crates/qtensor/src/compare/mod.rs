//! Dequantize and compare: what a tensor or a model lost.

mod inputs;
mod metrics;
mod report;

use std::sync::{Arc, Mutex, PoisonError};

use burn_backend::{DType, TensorMetadata};
use burn_core::module::Module;
use burn_core::tensor::Tensor;

pub use self::inputs::Distribution;
use self::inputs::Inputs;
pub use self::metrics::Metrics;
use self::metrics::Sums;
pub(crate) use self::report::table;
pub use self::report::{LayerReport, Report};
use crate::kernels::{Dense, Kernels};
use crate::model::walk::{self, Layer};
use crate::quantized::read;
use crate::quantized::{Call, Observer, Probe, Quantized};
use crate::{Activations, Error, QBackend, Result};

/// Runs `forward` on a float model and on its quantized twin, and reports what the output and each
/// layer lost. See the [crate's example](crate).
pub fn compare<B: QBackend, M: Module<B>, const D: usize>(
    float: &M,
    quantized: &M,
    mut forward: impl FnMut(&M) -> Tensor<B, D>,
) -> Result<Report> {
    let mut twins = walk::sites(float).into_iter();
    let mut layers = Vec::new();
    let probed = walk::replace(quantized.clone(), |site| {
        let twin = twins
            .next()
            .filter(|twin| twin.path == site.path && twin.value.shape() == site.value.shape());
        let twin = twin.ok_or_else(|| Error::ModelsDiffer(site.path.clone()))?.value.dense();
        let Some(weight) = site.value.codes() else { return Ok(None) };
        let mut sums = Sums::default();
        sums.add(
            &read::<B::Kernels>(twin.clone())?,
            &read::<B::Kernels>(site.value.clone().dense())?,
        )?;
        let (activations, by_rows) =
            (weight.activations, !matches!(site.layer, Some(Layer::Conv1d | Layer::Conv2d)));
        let tally = Arc::new(Tally { activations, by_rows, seen: Mutex::default() });
        layers.push((site.path, sums.metrics(), tally.clone()));
        Ok(Some(
            Quantized { probe: Some(Probe { twin, observer: tally }), ..weight.clone() }.into(),
        ))
    })?;
    if let Some(extra) = twins.next() {
        return Err(Error::ModelsDiffer(extra.path));
    }
    let output = Metrics::between(&forward(float), &forward(&probed))?;
    let report = |(path, weight, tally): (String, Metrics, Arc<Tally>)| {
        let seen = tally.seen.lock().unwrap_or_else(PoisonError::into_inner).take().transpose()?;
        let (output, input) =
            seen.map(|(sums, inputs)| (sums.metrics(), inputs.distribution())).unzip();
        Ok(LayerReport { path, weight, output, input })
    };
    let mut layers = layers.into_iter().map(report).collect::<Result<Vec<_>>>()?;
    // A layer that gave NaN is the worst of all.
    let rank = |layer: &LayerReport| layer.loss().sqnr_db.max(f64::NEG_INFINITY);
    layers.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    Ok(Report { output, layers })
}

/// Watches all the calls of one layer.
#[derive(Debug)]
struct Tally {
    activations: Activations,
    by_rows: bool,
    /// The totals so far, or the first error in reading them.
    seen: Mutex<Option<Result<(Sums, Inputs)>>>,
}

impl<K: Kernels> Observer<K> for Tally {
    fn see(&self, call: Call<'_, K>, actual: &dyn Fn() -> Dense<K>) -> Dense<K> {
        let (exact, actual) = ((call.exact)(), actual());
        let add = |(mut sums, mut inputs): (Sums, Inputs)| {
            sums.add(&read::<K>(exact.clone())?, &read::<K>(actual.clone())?)?;
            let activations =
                if call.input.is_some() { self.activations } else { Activations::Float };
            let input = read::<K>(call.input.unwrap_or(exact))?.convert_dtype(DType::F32);
            if input.num_elements() > 0 {
                inputs.add(
                    input.as_slice()?,
                    input.shape.last().copied().filter(|_| self.by_rows),
                    activations,
                );
            }
            Ok((sums, inputs))
        };
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        *seen = Some(seen.take().unwrap_or(Ok(Default::default())).and_then(add));
        actual
    }
}
