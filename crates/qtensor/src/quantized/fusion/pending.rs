//! A tensor that is computed when its values are needed.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use burn_backend::Shape;

use super::{Float, Pattern};
use crate::kernels::{Device, Kernels, Measured};

/// A float tensor whose ops are held back.
#[derive(Debug)]
pub struct Pending<K: Kernels> {
    pub(in crate::quantized) shape: Shape,
    pub(in crate::quantized) device: Device<K>,
    /// It goes once there is a value, so that its operands are freed.
    pattern: Mutex<Option<Box<Pattern<K>>>>,
    value: OnceLock<Measured<K::Inner>>,
}

trait Compute {
    fn compute(&self);
}

impl<K: Kernels> Compute for Pending<K> {
    /// Threads that ask at once each compute it. Waiting could deadlock: while a rayon thread waits
    /// for a kernel it runs other jobs, which may ask for this very tensor.
    fn compute(&self) {
        if let Some(pattern) = self.pattern() {
            _ = self.value.set(pattern.compute());
            *self.locked() = None;
        }
    }
}

thread_local! {
    static HELD_LAYER: Cell<Option<Weak<dyn Compute>>> = const { Cell::new(None) };
}

/// Computes the one layer that this thread may be holding back, unless its result was dropped.
pub(crate) fn compute_held_layer() {
    if let Some(layer) = HELD_LAYER.take().and_then(|it| it.upgrade()) {
        layer.compute();
    }
}

impl<K: Kernels> Pending<K> {
    pub(super) fn hold(pattern: Pattern<K>, shape: Shape, device: Device<K>) -> Float<K> {
        let is_layer = pattern.has_weights();
        let pattern = Mutex::new(Some(Box::new(pattern)));
        let pending = Arc::new(Self { shape, device, pattern, value: OnceLock::new() });
        if is_layer {
            HELD_LAYER.set(Some(Arc::<Self>::downgrade(&pending)));
        }
        Float::Pending(pending)
    }

    /// The tensor with a longer pattern. `extend` must change nothing if it fails.
    pub(super) fn continued(
        self: &Arc<Self>,
        extend: impl FnOnce(&mut Pattern<K>) -> Option<()>,
    ) -> Option<Float<K>> {
        let mut locked = self.locked();
        // Counted under the lock, so that `compute_held_layer` cannot start on the shorter pattern.
        if Arc::strong_count(self) > 1 {
            // Another holder may ask for a layer's own result, and the layer would then run twice.
            let mut pattern = locked.as_deref().filter(|it| !it.has_weights())?.clone();
            drop(locked);
            extend(&mut pattern)?;
            return Some(Self::hold(pattern, self.shape.clone(), self.device.clone()));
        }
        let mut pattern = locked.take()?;
        drop(locked);
        let outcome = extend(&mut pattern);
        *self.locked() = Some(pattern);
        outcome.map(|()| Float::Pending(self.clone()))
    }

    fn locked(&self) -> MutexGuard<'_, Option<Box<Pattern<K>>>> {
        self.pattern.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The pattern so far, unless someone has needed its values already.
    pub(super) fn pattern(&self) -> Option<Pattern<K>> {
        self.locked().as_deref().cloned()
    }

    pub(in crate::quantized) fn value(&self) -> &Measured<K::Inner> {
        self.compute();
        self.value.get().expect("the pattern only goes once there is a value")
    }

    /// The value. If nothing else holds it, the inner backend can then write to it in place.
    pub(in crate::quantized) fn into_value(self: Arc<Self>) -> Measured<K::Inner> {
        let Self { pattern, value, .. } = match Arc::try_unwrap(self) {
            Ok(own) => own,
            Err(shared) => return shared.value().clone(),
        };
        let pattern = pattern.into_inner().unwrap_or_else(PoisonError::into_inner);
        (value.into_inner().or_else(|| pattern.map(|it| it.compute())))
            .expect("the pattern only goes once there is a value")
    }
}
