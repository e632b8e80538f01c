//! Activation functions, as the hub's configurations name them.

use burn::nn::activation::ActivationConfig;
use serde::Deserialize;

/// An activation function.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActivationName {
    /// The exact GELU.
    #[default]
    Gelu,
    /// GELU by its tanh formula.
    #[serde(alias = "gelu_pytorch_tanh", alias = "gelu_fast")]
    GeluNew,
    /// `max(x, 0)`.
    Relu,
}

impl From<ActivationName> for ActivationConfig {
    fn from(name: ActivationName) -> Self {
        match name {
            ActivationName::Gelu => Self::Gelu,
            ActivationName::GeluNew => Self::GeluApproximate,
            ActivationName::Relu => Self::Relu,
        }
    }
}
