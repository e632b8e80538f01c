//! Quantizing unchanged burn modules.

use burn::module::{Module, Param};
use burn::nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{
    Embedding, EmbeddingConfig, GruConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig,
    LinearLayout, LstmConfig,
};
use burn::record::{BinBytesRecorder, FullPrecisionSettings, Recorder};
use qtensor::{Config, Metrics, quantize, quantize_copy, summary};

use super::prelude::*;

#[derive(Module, Debug)]
pub struct Net<B: Backend> {
    pub table: Embedding<B>,
    pub layers: Vec<Linear<B>>,
    pub norm: LayerNorm<B>,
    pub head: Param<Tensor<B, 2>>,
}

impl<B: Backend> Net<B> {
    pub fn new() -> Self {
        let device = Default::default();
        let layer = |seed| Linear {
            weight: Param::from_tensor(random([64, 64], seed) / 16.0),
            bias: Some(Param::from_tensor(random([64], seed))),
        };
        Self {
            table: Embedding { weight: Param::from_tensor(random([50, 64], 1)) },
            layers: vec![layer(2), layer(3)],
            norm: LayerNormConfig::new(64).init(&device),
            head: Param::from_tensor(random([64, 80], 4)),
        }
    }

    pub fn forward(&self) -> Tensor<B, 3> {
        let x = self
            .layers
            .iter()
            .fold(self.table.forward(indices([2, 9], 50)), |x, layer| layer.forward(x));
        self.norm.forward(x).matmul(self.head.val().unsqueeze())
    }
}

fn int8_paths<B: QBackend>(module: &impl Module<B>) -> Vec<String> {
    summary(module)
        .params
        .into_iter()
        .filter(|param| param.scheme.is_some())
        .map(|param| param.path)
        .collect()
}

#[testgen]
fn defaults_take_weights_and_leave_the_rest<B: QBackend>() {
    let float = Net::<B>::new();
    let int8 = quantize_copy(&float, &Config::default()).unwrap();
    assert_eq!(int8_paths(&int8), ["table.weight", "layers.0.weight", "layers.1.weight"]);
    assert_eq!(int8.table.weight.val().int8_scheme(), Some(Scheme::symmetric().per_channel(0)));
    assert_eq!(int8.layers[0].weight.val().int8_scheme(), Some(Scheme::symmetric().per_channel(1)));
    assert_eq!(int8.layers[0].weight.id, float.layers[0].weight.id);
    assert!(Metrics::between(&float.forward(), &int8.forward()).unwrap().sqnr_db > 25.0);
    let after = summary(&int8);
    assert_eq!(after.large_floats().map(|param| &param.path[..]).collect::<Vec<_>>(), ["head"]);
    assert_eq!((after.f32_bytes(), summary(&float).bytes()), (67_072, 67_072));
    assert!(after.params[1].bytes < 64 * 64 * 5 / 4 && after.to_string().contains("| head "));
}

#[testgen]
fn both_linear_layouts_get_a_scale_for_each_output<B: QBackend>() {
    for layout in [LinearLayout::Row, LinearLayout::Col] {
        let float = LinearConfig::new(40, 24).with_layout(layout).init::<B>(&Default::default());
        let int8 = quantize_copy(&float, &Config::default()).unwrap();
        assert_eq!(int8.weight.val().scales().unwrap().shape, [1, 24].into());
        let x = random::<B, 2>([3, 40], 1);
        assert!(
            Metrics::between(&float.forward(x.clone()), &int8.forward(x)).unwrap().sqnr_db > 30.0
        );
    }
}

#[testgen(mode = MODES, grain = GRAINS)]
fn embedding_looks_up_exact_rows<B: QBackend>(mode: Mode, grain: Grain) {
    let table = pair::<B, 2>([11, 21], mode, grain);
    exact!(|table| burn::tensor::module::embedding(table, indices([3, 5], 11)));
}

#[testgen]
fn weight_only_is_the_float_layer_on_dequantized_weights<B: QBackend>() {
    for (config, rounds) in [
        (Config::default(), [true, true]),
        (Config::default().weight_only(), [false, false]),
        (Config::default().weight_only_for("layers.1"), [true, false]),
    ] {
        for (layer, rounds) in quantize(Net::<B>::new(), &config).unwrap().layers.iter().zip(rounds)
        {
            let input = noise(128, 1);
            let y = values(&layer.forward(floats::<B, 2>(input.clone(), [2, 64])));
            let input = if rounds {
                input.chunks(64).flat_map(qtensor_core::outliers::round_row).collect()
            } else {
                input
            };
            assert_product(
                &y,
                &input,
                &values(&layer.weight.val()),
                &values(&layer.bias.as_ref().unwrap().val()),
                64,
                "layer",
            );
        }
    }
}

#[testgen]
fn config_picks_schemes_by_path<B: QBackend>() {
    let config = Config::default()
        .include("head", Scheme::symmetric().per_channel(1))
        .scheme(Scheme::affine().per_block(1, 16))
        .scheme_for("*.1", Scheme::symmetric().per_box([8, 32]));
    let model = quantize(Net::<B>::new(), &config).unwrap();
    let weights =
        [&model.table.weight, &model.layers[0].weight, &model.layers[1].weight, &model.head];
    let expected = [
        Scheme::affine().per_block(1, 16),
        Scheme::affine().per_block(0, 16),
        Scheme::symmetric().per_box([32, 8]),
        Scheme::symmetric().per_channel(1),
    ];
    assert_eq!(weights.map(|weight| weight.val().int8_scheme().unwrap()), expected);
    assert!(Metrics::between(&Net::<B>::new().forward(), &model.forward()).unwrap().sqnr_db > 20.0);
    let model = quantize(
        Net::<B>::new(),
        &Config::default().skip("layers").include("layers.?.bias", Scheme::affine()),
    )
    .unwrap();
    assert_eq!(int8_paths(&model), ["table.weight", "layers.0.bias", "layers.1.bias"]);
}

#[testgen]
fn a_config_that_does_nothing_is_an_error<B: QBackend>() {
    let attempt = |config: Config| quantize(Net::<B>::new(), &config);
    assert_error(
        attempt(Config::default().skip("layer")),
        "pattern `layer` matches no parameter; the model has table.weight",
    );
    assert_error(
        attempt(Config::default().include("norm", Scheme::affine())),
        "pattern `norm` matches no parameter",
    );
    assert_error(
        attempt(Config::default().weight_only_for("norm")),
        "matches no weight to quantize",
    );
    assert_error(attempt(Config::default().skip("*")), "nothing to quantize");
    assert_error(
        attempt(Config::default().scheme(Scheme::affine().per_channel(2)).skip("table")),
        "`layers.0.weight`: axis 2",
    );
    assert_error(
        quantize(LayerNormConfig::new(4).init::<B>(&Default::default()), &Config::default()),
        "nothing to quantize",
    );
}

#[testgen(bad = [f32::NAN, f32::NEG_INFINITY])]
fn a_weight_that_is_not_finite_is_named<B: QBackend>(bad: f32) {
    let mut model = Net::<B>::new();
    model.layers[1].weight =
        model.layers[1].weight.clone().map(|weight| weight.slice_fill(s![63, 5], bad));
    assert_error(
        quantize(model, &Config::default()),
        "parameter `layers.1.weight` holds NaN or infinity",
    );
}

#[testgen]
fn dequantize_and_records_give_exact_floats<B: QBackend>() {
    let int8 = quantize(Net::<B>::new(), &Config::default()).unwrap();
    let recorder = BinBytesRecorder::<FullPrecisionSettings>::default();
    let bytes = recorder.record(int8.clone().into_record(), ()).unwrap();
    let loaded = Net::<B>::new().load_record(recorder.load(bytes, &Default::default()).unwrap());
    for float in [qtensor::dequantize(int8.clone()), loaded] {
        assert!(int8_paths(&float).is_empty());
        assert_eq!(values(&float.layers[0].weight.val()), values(&int8.layers[0].weight.val()));
        let again = quantize(float, &Config::default()).unwrap();
        assert_eq!(
            again.layers[0].weight.val().codes().unwrap(),
            int8.layers[0].weight.val().codes().unwrap()
        );
        assert_eq!(
            again.table.weight.val().codes().unwrap(),
            int8.table.weight.val().codes().unwrap()
        );
    }
}

#[testgen]
fn a_tied_weight_keeps_one_set_of_codes<B: QBackend>() {
    let table = EmbeddingConfig::new(96, 64).init::<B>(&Default::default());
    table.weight.val();
    let tied = Linear { weight: table.weight.clone().map(Tensor::transpose), bias: None };
    let changed =
        Linear { weight: table.weight.clone().map(|weight| weight.transpose() * 2.0), bias: None };
    let (table, tied, changed) = quantize((table, tied, changed), &Config::default()).unwrap();
    assert!(tied.weight.val().shares_codes_with(&table.weight.val()));
    assert_eq!(values(&changed.weight.val()), values(&(tied.weight.val() * 2.0)));
    let rows = values(&table.weight.val());
    tied.forward(random::<B, 2>([2, 64], 1));
    assert_eq!(
        values(&table.forward(ints([[95, 3]]))),
        [&rows[95 * 64..], &rows[3 * 64..4 * 64]].concat()
    );
    assert!(summary(&(table, tied)).bytes() < 96 * 64 * 5 / 4);
}

#[testgen]
fn stock_modules_reach_the_int8_kernels<B: QBackend>() {
    fn check<B: QBackend, M: Module<B>>(
        float: M,
        forward: impl Fn(&M, Tensor<B, 3>) -> Tensor<B, 3>,
    ) {
        let int8 = quantize_copy(&float, &Config::default()).unwrap();
        let report =
            qtensor::compare(&float, &int8, |model| forward(model, random([2, 5, 32], 1))).unwrap();
        assert!(
            report.output.sqnr_db > 25.0
                && report.layers.iter().all(|layer| layer.output.is_some()),
            "{report}"
        );
    }
    let device = Default::default();
    check::<B, _>(TransformerEncoderConfig::new(32, 64, 4, 2).init(&device), |model, x| {
        model.forward(TransformerEncoderInput::new(x))
    });
    check::<B, _>(LstmConfig::new(32, 16, true).init(&device), |model, x| model.forward(x, None).0);
    check::<B, _>(GruConfig::new(32, 16, true).init(&device), |model, x| model.forward(x, None));
}
