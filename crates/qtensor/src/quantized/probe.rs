//! Watching a layer at work, without changing the model that holds it.

use std::sync::Arc;

use super::Quantized;
use crate::kernels::{Dense, Kernels};

/// One use of a weight.
pub(crate) struct Call<'a, K: Kernels> {
    /// What the weight multiplied. A lookup has none.
    pub input: Option<Dense<K>>,
    /// Computes the result with the float weight.
    pub exact: &'a dyn Fn() -> Dense<K>,
}

pub(crate) trait Observer<K: Kernels>: std::fmt::Debug + Send + Sync {
    /// Returns the result that the model goes on with. `actual` computes the quantized one.
    fn see(&self, call: Call<'_, K>, actual: &dyn Fn() -> Dense<K>) -> Dense<K>;
}

/// A weight's float twin, which follows it through views, and who wants to see both at work.
#[derive(Clone, Debug)]
pub(crate) struct Probe<K: Kernels> {
    pub twin: Dense<K>,
    pub observer: Arc<dyn Observer<K>>,
}

impl<K: Kernels> Quantized<K> {
    /// Runs a layer: `actual` with this weight, and `float` with its twin if anyone is watching.
    pub(super) fn watched(
        &self,
        input: Option<&Dense<K>>,
        float: impl Fn(Dense<K>) -> Dense<K>,
        actual: impl Fn() -> Dense<K>,
    ) -> Dense<K> {
        match &self.probe {
            Some(Probe { twin, observer }) => observer
                .see(Call { input: input.cloned(), exact: &|| float(twin.clone()) }, &actual),
            None => actual(),
        }
    }
}
