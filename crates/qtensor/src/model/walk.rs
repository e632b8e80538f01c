//! Visits a module's float parameters by path, with their rank erased.

use burn_backend::{Backend, TensorMetadata};
use burn_core::module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn_core::tensor::Tensor;

use crate::backend::{primitive, tensor};
use crate::quantized::Float;
use crate::{QBackend, Result};

/// The kinds of layer whose weights are quantized by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layer {
    Linear,
    Embedding,
}

impl Layer {
    /// The axes of its weight, with the outputs first.
    pub fn order(self) -> &'static [usize] {
        match self {
            Self::Linear => &[1, 0],
            Self::Embedding => &[0, 1],
        }
    }
}

/// A float parameter, and where it sits in its module.
pub(crate) struct Site<B: QBackend> {
    pub path: String,
    pub id: ParamId,
    /// The kind of layer that this is the weight of.
    pub layer: Option<Layer>,
    pub value: Float<B::Kernels>,
}

struct Walker<F> {
    /// The field names from the root, each with the type that has the field.
    fields: Vec<(String, String)>,
    action: F,
}

impl<F> Walker<F> {
    fn site<B: QBackend, const D: usize>(&self, param: &Param<Tensor<B, D>>) -> Site<B> {
        let value = primitive(&param.val());
        let layer =
            match self.fields.last().map(|(field, owner)| (&field[..], &owner[..], value.rank())) {
                Some(("weight", "Struct:Linear", 2)) => Some(Layer::Linear),
                Some(("weight", "Struct:Embedding", 2)) => Some(Layer::Embedding),
                _ => None,
            };
        let names: Vec<_> = self.fields.iter().map(|(field, _)| &field[..]).collect();
        Site { path: names.join("."), id: param.id, layer, value }
    }
}

macro_rules! track_fields {
    () => {
        fn enter_module(&mut self, name: &str, container_type: &str) {
            self.fields.push((name.into(), container_type.into()));
        }

        fn exit_module(&mut self, _name: &str, _container_type: &str) {
            self.fields.pop();
        }
    };
}

impl<B: QBackend, F: FnMut(Site<B>)> ModuleVisitor<B> for Walker<F> {
    track_fields!();

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        let site = self.site(param);
        (self.action)(site);
    }
}

impl<B: QBackend, F: FnMut(Site<B>) -> Option<Float<B::Kernels>>> ModuleMapper<B> for Walker<F> {
    track_fields!();

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let site = self.site(&param);
        match (self.action)(site) {
            Some(value) => param.map(|_| trainable_if_float(value)),
            None => param,
        }
    }
}

fn trainable_if_float<B: QBackend, const D: usize>(value: Float<B::Kernels>) -> Tensor<B, D> {
    let is_float = value.quantized().is_none();
    tensor::<B, D>(value)
        .set_require_grad(is_float && <B as Backend>::ad_enabled(&Default::default()))
}

/// All the float parameters of `module`, in its own order. Lazy ones are made now.
pub(crate) fn sites<B: QBackend>(module: &impl Module<B>) -> Vec<Site<B>> {
    let mut sites = Vec::new();
    module.visit(&mut Walker { fields: Vec::new(), action: |site| sites.push(site) });
    sites
}

/// Replaces each parameter for which `change` gives a value, and stops at the first error.
pub(crate) fn replace<B: QBackend, M: Module<B>>(
    module: M,
    mut change: impl FnMut(Site<B>) -> Result<Option<Float<B::Kernels>>>,
) -> Result<M> {
    let mut outcome = Ok(());
    let action = |site| {
        outcome.as_ref().ok()?;
        change(site).map_err(|error| outcome = Err(error)).ok()?
    };
    let module = module.map(&mut Walker { fields: Vec::new(), action });
    outcome.map(|()| module)
}
