//! What a quantized model really holds, as the allocator counts it. This is the only test in its
//! process, so nothing else allocates meanwhile.

use burn::nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{EmbeddingConfig, LinearConfig};
use burn::tensor::Tensor;
use qtensor::{Config, Cpu, Scheme};

#[global_allocator]
static MEMORY: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

#[test]
fn weights_stay_int8_through_a_forward_pass() {
    const LEAST_WEIGHT: usize = 384 * 384 * size_of::<f32>();
    let device = Default::default();
    let blocks = Config::default().scheme(Scheme::symmetric().per_block(1, 128));
    for config in [Config::default(), Config::default().weight_only(), blocks] {
        let before = MEMORY.current_usage();
        let model = (
            EmbeddingConfig::new(2000, 384).init::<Cpu>(&device),
            TransformerEncoderConfig::new(384, 1536, 12, 2).init::<Cpu>(&device),
            LinearConfig::new(384, 2000).init::<Cpu>(&device),
        );
        let f32_bytes = qtensor::summary(&model).bytes();
        let (table, encoder, head) = qtensor::quantize(model, &config).unwrap();
        let forward = || {
            let x = table.forward(Tensor::from_data([[5, 1999, 0, 7]], &device));
            head.forward(encoder.forward(TransformerEncoderInput::new(x))).into_data()
        };
        forward();
        let resident = MEMORY.current_usage() - before;
        assert!(
            resident as f64 <= 0.28 * f32_bytes as f64,
            "{resident} of {f32_bytes} bytes with {config:?}"
        );
        MEMORY.reset_peak_usage();
        forward();
        let extra = MEMORY.peak_usage() - before - resident;
        assert!(extra < LEAST_WEIGHT / 2, "a forward pass took {extra} bytes with {config:?}");
    }
}
