//! Visits a module's float parameters by path, with their rank erased.

use burn_core::module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn_core::tensor::Tensor;
pub(crate) use qtensor_file::{Fields, Layer};

use crate::backend::{primitive, tensor};
use crate::quantized::Float;
use crate::{QBackend, Result};

/// A float parameter, and where it sits in its module.
pub(crate) struct Site<B: QBackend> {
    pub path: String,
    pub id: ParamId,
    /// The kind of layer that this is the weight of.
    pub layer: Option<Layer>,
    pub value: Float<B::Kernels>,
}

macro_rules! track_fields {
    () => {
        fn enter_module(&mut self, name: &str, container_type: &str) {
            self.fields.enter(name, container_type);
        }

        fn exit_module(&mut self, _name: &str, _container_type: &str) {
            self.fields.exit();
        }
    };
}
pub(crate) use track_fields;

struct Walker<F> {
    fields: Fields,
    action: F,
}

impl<F> Walker<F> {
    fn site<B: QBackend, const D: usize>(&self, param: &Param<Tensor<B, D>>) -> Site<B> {
        Site {
            path: self.fields.path(),
            id: param.id,
            layer: self.fields.layer(D),
            value: primitive(&param.val()),
        }
    }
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
            Some(value) => param.map(|_| parameter(value, true)),
            None => param,
        }
    }
}

/// A parameter's tensor. A quantized one is never trained.
pub(super) fn parameter<B: QBackend, const D: usize>(
    value: Float<B::Kernels>,
    wants_gradient: bool,
) -> Tensor<B, D> {
    let is_float = value.codes().is_none();
    tensor::<B, D>(value).set_require_grad(is_float && wants_gradient)
}

/// All the float parameters of `module`, in its own order. Lazy ones are made now.
pub(crate) fn sites<B: QBackend>(module: &impl Module<B>) -> Vec<Site<B>> {
    let mut sites = Vec::new();
    module.visit(&mut Walker { fields: Fields::default(), action: |site| sites.push(site) });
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
    let module = module.map(&mut Walker { fields: Fields::default(), action });
    outcome.map(|()| module)
}
