//! Saving, loading and moving whole modules.

use burn::module::{Module, Param, ParamId};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{
    BatchNorm, BatchNormConfig, Embedding, EmbeddingConfig, Linear, LinearConfig, LinearLayout,
};
use burn::tensor::{Bool, Int};
use qtensor::{Config, Cpu, load, quantize, save, summary, transfer};

use super::calibration::protected;
use super::prelude::*;

/// One of everything that a file can hold.
#[derive(Module, Debug)]
pub struct Mixed<B: Backend> {
    tied: (Embedding<B>, Linear<B>),
    column: Linear<B>,
    skipped: Linear<B>,
    conv: Conv2d<B>,
    norm: BatchNorm<B>,
    odd: Param<Tensor<B, 2>>,
    counts: Param<Tensor<B, 1, Int>>,
    flags: Param<Tensor<B, 1, Bool>>,
}

impl<B: Backend> Mixed<B> {
    /// The module as it is made, to load a file into.
    pub fn fresh() -> Self {
        let device = Default::default();
        Self {
            tied: (
                EmbeddingConfig::new(96, 128).init(&device),
                LinearConfig::new(128, 96).with_bias(false).init(&device),
            ),
            column: LinearConfig::new(40, 7).with_layout(LinearLayout::Col).init(&device),
            skipped: LinearConfig::new(7, 2).init(&device),
            conv: Conv2dConfig::new([3, 4], [2, 3]).init(&device),
            norm: BatchNormConfig::new(4).init(&device),
            odd: Param::uninitialized(
                ParamId::new(),
                |_, _| panic!("a lazy parameter was made"),
                device.clone(),
                false,
                [3, 5].into(),
            ),
            counts: Param::initialized(ParamId::new(), Tensor::zeros([2], &device)),
            flags: Param::initialized(ParamId::new(), Tensor::from_data([false; 3], &device)),
        }
    }

    /// What each part gives.
    pub fn outputs(&self) -> Vec<Vec<f32>> {
        vec![
            values(&self.tied.0.forward(ints([[1, 95]]))),
            values(&self.odd.val()),
            values(&self.counts.val().float()),
            values(&self.flags.val().float()),
            values(&self.tied.1.forward(random::<B, 2>([2, 128], 1))),
            values(&self.skipped.forward(self.column.forward(random::<B, 2>([2, 40], 1)))),
            values(&self.norm.forward(self.conv.forward(random([1, 3, 3, 3], 1)))),
        ]
    }
}

impl<B: QBackend> Mixed<B> {
    /// The module that `vectors/version1.safetensors` holds.
    pub fn quantized() -> Self {
        struct Seeded(u64);
        impl<B: Backend> burn::module::ModuleMapper<B> for Seeded {
            fn map_float<const D: usize>(
                &mut self,
                param: Param<Tensor<B, D>>,
            ) -> Param<Tensor<B, D>> {
                self.0 += 1;
                param.map(|it| {
                    if D == 1 { random(it.dims(), self.0).abs() } else { random(it.dims(), self.0) }
                })
            }
        }
        let (odd, counts) = (
            Param::from_tensor(random([3, 5], 1)),
            Param::initialized(ParamId::new(), ints([7, -9])),
        );
        let flags = Param::initialized(
            ParamId::new(),
            Tensor::from_data([true, false, true], &Default::default()),
        );
        let config = Config::default()
            .scheme_for("column", Scheme::affine().per_block(1, 16))
            .weight_only_for("column")
            .skip("skipped");
        let model = Self { odd, counts, flags, ..Self::fresh() }.map(&mut Seeded(0));
        let [tied, _] = protected();
        Self { tied, ..quantize(model, &config.include("odd", Scheme::affine())).unwrap() }
    }
}

fn bytes_of<B: QBackend>(model: &Mixed<B>) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    save(model, file.path()).unwrap();
    std::fs::read(file.path()).unwrap()
}

#[testgen]
fn a_saved_module_loads_with_the_same_bits<B: QBackend>() {
    let (model, folder) = (Mixed::<B>::quantized(), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.safetensors");
    let expected = model.outputs();
    save(&model, &path).unwrap();
    let loaded = load(Mixed::<B>::fresh(), &path, &Default::default()).unwrap();
    assert_eq!(loaded.outputs(), expected);
    assert_eq!(bytes_of(&loaded), std::fs::read(&path).unwrap());
    assert!(loaded.tied.1.weight.val().shares_codes_with(&loaded.tied.0.weight.val()));
    assert_eq!(summary(&loaded).bytes(), summary(&model).bytes());
}

#[testgen]
fn a_module_moves_between_backends_with_the_same_bits<B: QBackend>() {
    let on_cpu = Mixed::<Cpu>::quantized();
    let here = transfer(&on_cpu, Mixed::<B>::fresh(), &Default::default()).unwrap();
    assert_eq!(here.outputs(), Mixed::<B>::quantized().outputs());
    assert!(here.tied.1.weight.val().shares_codes_with(&here.tied.0.weight.val()));
    let back = transfer(&here, Mixed::<Cpu>::fresh(), &Default::default()).unwrap();
    assert_eq!((bytes_of(&here), bytes_of(&back)), (bytes_of(&on_cpu), bytes_of(&on_cpu)));
    assert_error(
        transfer(&on_cpu.column, Mixed::<B>::fresh().skipped, &Default::default()),
        "`weight`: shapes [40, 7] and [7, 2] differ",
    );
}

/// Files that users have stored must always open. This one must never be rewritten.
#[testgen]
fn a_file_of_version_one_loads<B: QBackend>() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), include_bytes!("../../vectors/version1.safetensors")).unwrap();
    let loaded = load(Mixed::<B>::fresh(), file.path(), &Default::default()).unwrap();
    assert_eq!(loaded.outputs(), Mixed::<B>::quantized().outputs());
}

#[testgen]
fn a_refused_save_leaves_the_old_file<B: QBackend>() {
    let (mut model, folder) = (Mixed::<B>::quantized(), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.safetensors");
    std::fs::write(&path, "old").unwrap();
    model.odd = model.odd.map(|it| (it / 0.0).to_int8(&Scheme::affine()));
    assert_error(save(&model, &path), "model.safetensors: tensor `odd`: scale NaN");
    assert_error(save(&model.column, folder.path().join("no/such/folder")), "no/such/folder");
    assert_eq!(
        (std::fs::read(&path).unwrap(), std::fs::read_dir(&folder).unwrap().count()),
        (b"old".to_vec(), 1)
    );
}
