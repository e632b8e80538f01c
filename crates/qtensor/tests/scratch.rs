//! What the kernels' threads keep between calls. This is the only test in its process, so nothing
//! else allocates meanwhile.

use burn::nn::PaddingConfig2d;
use burn::nn::conv::Conv2dConfig;
use burn::tensor::Tensor;
use qtensor::{Config, Cpu};

#[global_allocator]
static MEMORY: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

#[test]
fn a_widely_dilated_convolution_leaves_no_padded_image_behind() {
    let device = Default::default();
    let padding = PaddingConfig2d::Explicit(150, 150, 150, 150);
    let config = Conv2dConfig::new([64, 64], [3, 3]).with_groups(64).with_dilation([150, 150]);
    let layer = config.with_padding(padding).init::<Cpu>(&device);
    let layer = qtensor::quantize(layer, &Config::default()).unwrap();
    let before = MEMORY.current_usage();
    layer.forward(Tensor::ones([1, 64, 2, 8], &device)).into_data();
    let kept = MEMORY.current_usage().saturating_sub(before);
    assert!(kept < 8 << 20, "{kept} bytes");
}
