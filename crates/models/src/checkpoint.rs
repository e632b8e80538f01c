//! Loads safetensors checkpoints, as the hub holds them, into burn modules.

use std::collections::HashMap;
use std::path::Path;

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::backend::Backend;
use burn::tensor::{DType, Tensor, TensorData};
use safetensors::{Dtype, SafeTensors};

use crate::Error;

/// The configuration of an architecture whose weights are published.
pub trait Pretrained {
    /// The architecture on backend `B`.
    type Model<B: Backend>: Module<B>;

    /// Builds the model. Its parameters take no memory until they are loaded or used.
    fn init<B: Backend>(&self, device: &B::Device) -> Result<Self::Model<B>, Error>;

    /// Builds the model with the weights of `checkpoint`.
    fn load<B: Backend>(
        &self,
        checkpoint: &Checkpoint,
        device: &B::Device,
    ) -> Result<Self::Model<B>, Error>;
}

/// The tensors of one or more safetensors files.
#[derive(Debug, Default)]
pub struct Checkpoint {
    tensors: HashMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
}

impl Checkpoint {
    /// Reads every shard.
    pub fn open(shards: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut checkpoint = Self::default();
        for path in shards.iter().map(AsRef::as_ref) {
            let bytes =
                std::fs::read(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
            let file = SafeTensors::deserialize(&bytes)
                .map_err(|cause| Error::Format { path: path.into(), cause })?;
            for (name, view) in file.iter() {
                // Early checkpoints give norm parameters TensorFlow's names.
                let name = name
                    .replace("LayerNorm.gamma", "LayerNorm.weight")
                    .replace("LayerNorm.beta", "LayerNorm.bias");
                checkpoint
                    .tensors
                    .insert(name, (view.dtype(), view.shape().into(), view.data().into()));
            }
        }
        Ok(checkpoint)
    }

    /// The tensor with this name, with or without the prefix that a task's wrapper model adds.
    fn get(&self, prefix: &str, name: &str, expected: &[usize]) -> Result<TensorData, Error> {
        let found = self.tensors.get(name).or_else(|| self.tensors.get(&format!("{prefix}{name}")));
        let (dtype, shape, bytes) = found.ok_or_else(|| Error::MissingTensor(name.into()))?;
        if shape != expected {
            return Err(Error::Shape {
                name: name.into(),
                expected: expected.into(),
                actual: shape.clone(),
            });
        }
        let dtype = match dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            &dtype => return Err(Error::Type { name: name.into(), dtype }),
        };
        Ok(TensorData::from_bytes_vec(bytes.clone(), shape.clone(), dtype))
    }

    /// Fills every parameter of `module`.
    pub(crate) fn fill<B: Backend, M: Module<B>>(
        &self,
        module: M,
        naming: &Naming,
    ) -> Result<M, Error> {
        let mut loader = Loader { checkpoint: self, naming, fields: Vec::new(), outcome: Ok(()) };
        let module = module.map(&mut loader);
        loader.outcome.map(|()| module)
    }
}

/// How an architecture's checkpoints name its parameters.
pub(crate) struct Naming {
    pub prefix: &'static str,
    /// Replacements, made in order on a parameter's path.
    pub renames: &'static [(&'static str, &'static str)],
    /// Whether linear weights are stored as [out, in], as PyTorch's are.
    pub transposes: bool,
    /// A parameter that is not loaded, because it will share another's weight.
    pub tied: Option<&'static str>,
}

struct Loader<'a> {
    checkpoint: &'a Checkpoint,
    naming: &'a Naming,
    /// The field names from the root, each with the type that has the field.
    fields: Vec<(String, String)>,
    outcome: Result<(), Error>,
}

impl<B: Backend> ModuleMapper<B> for Loader<'_> {
    fn enter_module(&mut self, name: &str, container_type: &str) {
        self.fields.push((name.into(), container_type.into()));
    }

    fn exit_module(&mut self, _name: &str, _container_type: &str) {
        self.fields.pop();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let Naming { prefix, renames, transposes, tied } = *self.naming;
        let path = self.fields.iter().map(|(field, _)| &field[..]).collect::<Vec<_>>().join(".");
        if tied == Some(&path) {
            return param;
        }
        let renames = renames.iter().chain(&[(".gamma", ".weight"), (".beta", ".bias")]);
        let name = renames.fold(path, |name, (ours, theirs)| name.replace(ours, theirs));
        let transpose = transposes
            && D == 2
            && self.fields.last().is_some_and(|(_, owner)| owner == "Struct:Linear");
        let mut shape = param.lazy_shape().to_vec();
        if transpose {
            shape.reverse();
        }
        match self.checkpoint.get(prefix, &name, &shape) {
            _ if self.outcome.is_err() => param,
            Err(error) => {
                self.outcome = Err(error);
                param
            }
            Ok(data) => {
                let (id, device) = (param.id, param.lazy_device());
                let mut tensor = Tensor::from_data(data, &device);
                if transpose {
                    // Row-major, as burn makes its own weights.
                    tensor = Tensor::from_data(tensor.transpose().into_data(), &device);
                }
                param.transform_for_load(tensor, id)
            }
        }
    }
}
