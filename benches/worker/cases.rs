//! What can be timed. Everything goes through the public API, with default settings.

use std::hint::black_box;
use std::path::{Path, PathBuf};

use anyhow::Result;
use burn::module::Module;
use burn::nn::conv::Conv2dConfig;
use burn::nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{EmbeddingConfig, LinearConfig, PaddingConfig2d};
use burn::tensor::backend::Backend;
use burn::tensor::ops::QuantizedTensor;
use burn::tensor::quantization::{QTensorPrimitive, QuantLevel, QuantScheme, QuantValue};
use burn::tensor::{Distribution, Tensor, TensorData, activation};
use burn_flex::Flex;
use qtensor::{Config, Cpu, QBackend, QTensorExt, Training};
use qtensor_backend_cpu::limits;
use qtensor_models::{
    BertConfig, Cache, Checkpoint, LanguageModel, LlamaConfig, Pretrained, ResNetConfig,
};
use serde::Deserialize;

use crate::serve::Work;

#[derive(Deserialize)]
pub struct Case {
    backend: BackendName,
    precision: Precision,
    #[serde(flatten)]
    task: Task,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum BackendName {
    Cpu,
    Flex,
    Gpu,
    Wgpu,
}

type Wgpu = burn_wgpu::CubeBackend<burn_wgpu::WgpuRuntime, f32, i32, u32>;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Precision {
    F32,
    Int8,
    WeightOnly,
    /// burn's own quantization, of both sides of a product.
    Q8s,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", tag = "task")]
enum Task {
    /// `copies` layers in turn, so that enough of them push each other out of the cache.
    Linear {
        shape: [usize; 3],
        copies: usize,
        calls: usize,
        input: PathBuf,
    },
    /// A 3x3 convolution that keeps the channels and the size of one square image.
    Conv {
        channels: usize,
        side: usize,
        groups: usize,
    },
    /// The tokens that are looked up, and the table's rows and features.
    Embedding {
        shape: [usize; 3],
    },
    Bert {
        folder: PathBuf,
        shape: [usize; 2],
    },
    /// One call is one forward pass of a MiniLM that this many threads share.
    Callers {
        folder: PathBuf,
        tokens: usize,
        callers: usize,
    },
    /// burn's stock encoder, of MiniLM's size.
    Encoder {
        shape: [usize; 2],
    },
    Resnet {
        folder: PathBuf,
    },
    /// One call is one generated token, of a run of this many from an empty cache.
    Decode {
        folder: PathBuf,
        tokens: usize,
    },
    /// From a saved model, which this writes, to its first result.
    Load {
        folder: PathBuf,
        file: PathBuf,
    },
    /// One call is one product of two bytes.
    Peak,
    /// One call is one byte read.
    Bandwidth {
        bytes: usize,
    },
    Train {
        shape: [usize; 2],
        #[serde(default)]
        adaptive: bool,
    },
    Tensor {
        op: TensorOp,
        size: usize,
        block: Option<u8>,
    },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TensorOp {
    Quantize,
    Dequantize,
    TransposedDequantize,
    Add,
    Matmul,
    Exp,
    Gelu,
    Softmax,
    Sum,
}

/// How one backend quantizes a model, and makes sure that a result is really computed.
trait Subject: Backend {
    fn convert<M: Module<Self>>(model: M, precision: Precision) -> Result<M> {
        anyhow::ensure!(precision == Precision::F32, "models run on plain burn in f32 only");
        Ok(model)
    }

    fn expand<const D: usize>(tensor: Tensor<Self, D>) -> Tensor<Self, D> {
        tensor.dequantize()
    }
}

impl<K: qtensor::kernels::Kernels> Subject for qtensor::Int8Backend<K> {
    fn convert<M: Module<Self>>(model: M, precision: Precision) -> Result<M> {
        quantized(model, precision)
    }

    fn expand<const D: usize>(tensor: Tensor<Self, D>) -> Tensor<Self, D> {
        tensor.into_float()
    }
}

impl Subject for Flex {}
impl Subject for Wgpu {}

fn quantized<B: QBackend, M: Module<B>>(model: M, precision: Precision) -> Result<M> {
    Ok(match precision {
        Precision::F32 | Precision::Q8s => model,
        Precision::Int8 => qtensor::quantize(model, &Config::default())?,
        Precision::WeightOnly => qtensor::quantize(model, &Config::default().weight_only())?,
    })
}

fn burn_scheme<B: Backend>(block: Option<u8>) -> QuantScheme {
    let level = block.map_or(QuantLevel::Tensor, |size| QuantLevel::block([size]));
    QuantizedTensor::<B>::default_scheme().with_value(QuantValue::Q8S).with_level(level)
}

fn config<C: serde::de::DeserializeOwned>(folder: &Path) -> Result<C> {
    Ok(serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?)
}

fn pretrained<C: Pretrained + serde::de::DeserializeOwned, B: Backend>(
    folder: &Path,
) -> Result<C::Model<B>> {
    Ok(config::<C>(folder)?
        .load(&Checkpoint::open(&[folder.join("model.safetensors")])?, &Default::default())?)
}

/// Makes `calls` calls, and then waits for the device.
fn work<B: Backend, T>(calls: usize, mut call: impl FnMut(usize) -> T + 'static) -> Result<Work> {
    Ok(Box::new(move || {
        (0..calls).for_each(|index| drop(black_box(call(index))));
        B::sync(&Default::default()).expect("the device works");
        calls
    }))
}

pub fn random<B: Backend, const D: usize>(shape: [usize; D]) -> Tensor<B, D> {
    Tensor::random(shape, Distribution::Normal(0.0, 1.0), &Default::default())
}

impl Case {
    pub fn prepare(self) -> Result<Work> {
        match self.backend {
            BackendName::Cpu => self.on::<Cpu>(),
            BackendName::Flex => self.on::<Flex>(),
            BackendName::Gpu => self.on::<qtensor::Gpu>(),
            BackendName::Wgpu => self.on::<Wgpu>(),
        }
    }

    fn on<B: Subject>(self) -> Result<Work> {
        let (device, precision) = (Default::default(), self.precision);
        match self.task {
            Task::Linear { shape: [rows, inputs, outputs], copies, calls, input } => {
                let values = bytemuck::pod_collect_to_vec::<u8, f32>(&std::fs::read(input)?);
                let x = Tensor::<B, 2>::from_data(TensorData::new(values, [rows, inputs]), &device);
                let float = LinearConfig::new(inputs, outputs).init::<B>(&device);
                let weight = float.weight.val();
                if precision == Precision::Q8s {
                    let [x, weight] =
                        [x, weight].map(|it| it.quantize_dynamic(&burn_scheme::<B>(None)));
                    return work::<B, _>(calls, move |_| x.clone().matmul(weight.clone()));
                }
                let copy = |index: usize| {
                    let weight = float.weight.clone().map(|_| weight.clone() * (1 + index) as f32);
                    B::convert(burn::nn::Linear { weight, ..float.clone() }, precision)
                };
                let layers = (0..copies).map(copy).collect::<Result<Vec<_>>>()?;
                work::<B, _>(calls, move |index| {
                    B::expand(layers[index % copies].forward(x.clone()))
                })
            }
            Task::Conv { channels, side, groups } => {
                let config = Conv2dConfig::new([channels; 2], [3, 3]).with_groups(groups);
                let layer = B::convert(
                    config.with_padding(PaddingConfig2d::Same).init::<B>(&device),
                    precision,
                )?;
                let x = random([1, channels, side, side]);
                work::<B, _>(1, move |_| B::expand(layer.forward(x.clone())))
            }
            Task::Embedding { shape: [tokens, rows, features] } => {
                let layer =
                    B::convert(EmbeddingConfig::new(rows, features).init::<B>(&device), precision)?;
                let x = Tensor::<B, 2>::random(
                    [1, tokens],
                    Distribution::Uniform(0.0, rows as f64 - 1.0),
                    &device,
                )
                .int();
                work::<B, _>(1, move |_| B::expand(layer.forward(x.clone())))
            }
            Task::Bert { folder, shape } => {
                let model = B::convert(pretrained::<BertConfig, B>(&folder)?, precision)?;
                let tokens =
                    Tensor::<B, 2>::random(shape, Distribution::Uniform(1000.0, 28000.0), &device)
                        .int();
                work::<B, _>(1, move |_| B::expand(model.forward(tokens.clone(), None)))
            }
            Task::Callers { folder, tokens, callers } => {
                const EACH: usize = 32;
                let model = quantized(pretrained::<BertConfig, Cpu>(&folder)?, precision)?;
                let tokens =
                    Tensor::arange(1000..1000 + tokens as i64, &Default::default()).unsqueeze();
                Ok(Box::new(move || {
                    let call = || {
                        (0..EACH).for_each(|_| drop(black_box(model.forward(tokens.clone(), None))))
                    };
                    std::thread::scope(|scope| (0..callers).for_each(|_| drop(scope.spawn(call))));
                    callers * EACH
                }))
            }
            Task::Encoder { shape: [batch, tokens] } => {
                let model = B::convert(
                    TransformerEncoderConfig::new(384, 1536, 12, 6).init::<B>(&device),
                    precision,
                )?;
                let x = random([batch, tokens, 384]);
                work::<B, _>(1, move |_| {
                    B::expand(model.forward(TransformerEncoderInput::new(x.clone())))
                })
            }
            Task::Resnet { folder } => {
                let (model, image) = (
                    B::convert(pretrained::<ResNetConfig, B>(&folder)?, precision)?,
                    random([1, 3, 224, 224]),
                );
                work::<B, _>(1, move |_| B::expand(model.forward(image.clone())))
            }
            Task::Decode { folder, tokens } => {
                let (model, mut cache) = (
                    B::convert(pretrained::<LlamaConfig, B>(&folder)?, precision)?,
                    Cache::default(),
                );
                work::<B, _>(tokens, move |index| {
                    if index == 0 {
                        cache = Cache::default();
                    }
                    let token = Tensor::from_data([[1000 + index as i32]], &device);
                    LlamaConfig::logits(&model, LlamaConfig::states(&model, token, &mut cache))
                        .into_data()
                })
            }
            Task::Load { folder, file } => {
                qtensor::save(
                    &quantized(pretrained::<BertConfig, Cpu>(&folder)?, precision)?,
                    &file,
                )?;
                work::<Cpu, _>(1, move |_| {
                    let device = Default::default();
                    let model = config::<BertConfig>(&folder).and_then(|it| {
                        Ok(qtensor::load(it.init::<Cpu>(&device)?, &file, &device)?)
                    });
                    model
                        .expect("the saved model loads")
                        .forward(Tensor::ones([1, 16], &device), None)
                        .into_data()
                })
            }
            Task::Peak => Ok(Box::new(limits::multiply)),
            Task::Bandwidth { bytes } => {
                let lines = vec![[1; 16]; bytes / 64];
                Ok(Box::new(move || limits::read(&lines)))
            }
            Task::Train { shape, adaptive } => {
                let training =
                    Training { learned_scales: adaptive, moving_ranges: adaptive.then_some(0.01) };
                crate::training::step(shape, (precision != Precision::F32).then_some(training))
            }
            Task::Tensor { op, size, block } => {
                tensor_op::<B>(op, size, burn_scheme::<B>(block), precision)
            }
        }
    }
}

fn tensor_op<B: Subject>(
    op: TensorOp,
    size: usize,
    scheme: QuantScheme,
    precision: Precision,
) -> Result<Work> {
    let operand = || {
        let x = random::<B, 2>([size, size]);
        if precision == Precision::F32 { x } else { x.quantize_dynamic(&scheme) }
    };
    let (float, x, y) = (random::<B, 2>([size, size]), operand(), operand());
    // The clock is too coarse for one small call.
    work::<B, _>(if size <= 128 { 64 } else { 1 }, move |_| match op {
        TensorOp::Quantize => float.clone().quantize_dynamic(&scheme),
        TensorOp::Dequantize => B::expand(x.clone()),
        TensorOp::TransposedDequantize => B::expand(x.clone().transpose()),
        TensorOp::Add => B::expand(x.clone() + y.clone()),
        TensorOp::Matmul => B::expand(x.clone().matmul(y.clone())),
        TensorOp::Exp => B::expand(x.clone().exp()),
        TensorOp::Gelu => B::expand(activation::gelu(x.clone())),
        TensorOp::Softmax => B::expand(activation::softmax(x.clone(), 1)),
        TensorOp::Sum => B::expand(x.clone().sum_dim(0)),
    })
}
