//! ResNets with basic blocks, as timm publishes them. The fields have the names of its checkpoints.

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::pool::{AdaptiveAvgPool2d, AdaptiveAvgPool2dConfig, MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::tensor::Tensor;
use burn::tensor::activation::relu;
use burn::tensor::backend::Backend;
use serde::Deserialize;

use crate::checkpoint::Naming;
use crate::{Checkpoint, Error, Pretrained};

/// The `config.json` of a timm ResNet.
#[derive(Clone, Debug, Deserialize)]
pub struct ResNetConfig {
    /// `resnet18` or `resnet34`.
    pub architecture: String,
    /// The number of logits.
    pub num_classes: usize,
}

/// An image classifier.
#[derive(Module, Debug)]
pub struct ResNet<B: Backend> {
    conv1: Conv2d<B>,
    bn1: BatchNorm<B>,
    max_pool: MaxPool2d,
    layer1: Vec<Block<B>>,
    layer2: Vec<Block<B>>,
    layer3: Vec<Block<B>>,
    layer4: Vec<Block<B>>,
    average: AdaptiveAvgPool2d,
    fc: Linear<B>,
}

#[derive(Module, Debug)]
struct Block<B: Backend> {
    conv1: Conv2d<B>,
    bn1: BatchNorm<B>,
    conv2: Conv2d<B>,
    bn2: BatchNorm<B>,
    downsample: Option<(Conv2d<B>, BatchNorm<B>)>,
}

const NAMING: Naming = Naming { prefix: "timm_model.", renames: &[], transposes: true, tied: None };

fn padding(kernel: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(kernel / 2, kernel / 2, kernel / 2, kernel / 2)
}

impl Pretrained for ResNetConfig {
    type Model<B: Backend> = ResNet<B>;

    fn init<B: Backend>(&self, device: &B::Device) -> Result<ResNet<B>, Error> {
        let depths = match &self.architecture[..] {
            "resnet18" => [2, 2, 2, 2],
            "resnet34" => [3, 4, 6, 3],
            other => {
                return Err(Error::Unsupported(format!(
                    "`{other}` is neither resnet18 nor resnet34"
                )));
            }
        };
        let conv = |channels, kernel, stride| {
            Conv2dConfig::new(channels, [kernel; 2])
                .with_stride([stride; 2])
                .with_padding(padding(kernel))
                .with_bias(false)
                .init(device)
        };
        let norm = |channels| BatchNormConfig::new(channels).init(device);
        let [layer1, layer2, layer3, layer4] = std::array::from_fn(|stage| {
            let block = |index| {
                let (width, stride) = (64 << stage, if stage > 0 && index == 0 { 2 } else { 1 });
                Block {
                    conv1: conv([width / stride, width], 3, stride),
                    bn1: norm(width),
                    conv2: conv([width, width], 3, 1),
                    bn2: norm(width),
                    downsample: (stride > 1)
                        .then(|| (conv([width / stride, width], 1, stride), norm(width))),
                }
            };
            (0..depths[stage]).map(block).collect()
        });
        Ok(ResNet {
            conv1: conv([3, 64], 7, 2),
            bn1: norm(64),
            max_pool: MaxPool2dConfig::new([3, 3])
                .with_strides([2, 2])
                .with_padding(padding(3))
                .init(),
            layer1,
            layer2,
            layer3,
            layer4,
            average: AdaptiveAvgPool2dConfig::new([1, 1]).init(),
            fc: LinearConfig::new(512, self.num_classes).init(device),
        })
    }

    fn load<B: Backend>(
        &self,
        checkpoint: &Checkpoint,
        device: &B::Device,
    ) -> Result<ResNet<B>, Error> {
        checkpoint.fill(self.init(device)?, &NAMING)
    }
}

impl<B: Backend> ResNet<B> {
    /// The logits of normalized images: `[batch, 3, height, width]`.
    pub fn forward(&self, images: Tensor<B, 4>) -> Tensor<B, 2> {
        let x = self.max_pool.forward(relu(self.bn1.forward(self.conv1.forward(images))));
        let blocks = [&self.layer1, &self.layer2, &self.layer3, &self.layer4].into_iter().flatten();
        self.fc.forward(
            self.average.forward(blocks.fold(x, |x, block| block.forward(x))).flatten(1, 3),
        )
    }
}

impl<B: Backend> Block<B> {
    fn forward(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        let y = self
            .bn2
            .forward(self.conv2.forward(relu(self.bn1.forward(self.conv1.forward(x.clone())))));
        relu(y + self.downsample.iter().fold(x, |x, (conv, norm)| norm.forward(conv.forward(x))))
    }
}
