//! Which kernels an op reaches. Values alone cannot show that, so these run on a backend that notes
//! its calls and passes them on to the CPU's.

use std::cell::{Cell, RefCell};

use burn::tensor::activation::{relu, softmax};
use burn::tensor::backend::Backend;
use burn::tensor::module::{conv2d, linear};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{BoolDType, DType, Shape, Tensor, TensorData, Tolerance};
use burn_flex::{Flex, FlexDevice, FlexTensor};
use qtensor::kernels::{
    Attention, ChannelAffine, Expr, Fused, Input, Kernels, Lhs, Ranges, Stored, View, Window,
};
use qtensor::{Activations, Cpu, CpuKernels, Int8Backend, Mode, QBackend, QTensorExt, Scheme};

type Spy = Int8Backend<Noting>;
type Real = CpuKernels<Flex>;

#[derive(Clone, Copy, Debug, Default)]
struct Noting;

thread_local! {
    static CALLS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    static HAS_CONVOLUTION: Cell<bool> = const { Cell::new(true) };
}

fn note(call: String) {
    CALLS.with_borrow_mut(|calls| calls.push(call));
}

/// The values that `work` gives, and the calls that they took.
fn traced<const D: usize>(work: impl FnOnce() -> Tensor<Spy, D>) -> (TensorData, Vec<String>) {
    CALLS.take();
    (work().into_data(), CALLS.take())
}

impl Kernels for Noting {
    type Inner = Flex;
    type Bytes = <Real as Kernels>::Bytes;
    type Floats = <Real as Kernels>::Floats;

    const FUSED: Option<&'static dyn Fused<Flex>> = Some(&Self);

    fn name(device: &FlexDevice) -> String {
        Real::name(device)
    }

    fn view(tensor: FlexTensor) -> View<Self::Floats> {
        Real::view(tensor)
    }

    fn evaluate(expr: Expr<Input<Self>>, shape: Shape, device: &FlexDevice) -> FlexTensor {
        Real::evaluate(expr, shape, device)
    }

    fn test(
        expr: Expr<Input<Self>>,
        shape: Shape,
        dtype: BoolDType,
        device: &FlexDevice,
    ) -> FlexTensor {
        Real::test(expr, shape, dtype, device)
    }

    fn quantize(
        expr: Expr<Input<Self>>,
        mode: Mode,
        ranges: Ranges<Self::Bytes, Self::Floats>,
        device: &FlexDevice,
    ) -> Stored<Self> {
        Real::quantize(expr, mode, ranges, device)
    }

    fn matmul(
        lhs: Lhs<Self::Bytes, Self::Floats>,
        rhs: Stored<Self>,
        bias: Option<Self::Floats>,
        shape: Shape,
        device: &FlexDevice,
    ) -> FlexTensor {
        note(format!("product {:?}", &shape[..]));
        Real::matmul(lhs, rhs, bias, shape, device)
    }

    fn convolve(
        images: &FlexTensor,
        activations: Activations,
        window: Window,
        weights: Stored<Self>,
        bias: Option<Self::Floats>,
    ) -> Option<FlexTensor> {
        HAS_CONVOLUTION.get().then(|| note("convolution".into()))?;
        Real::convolve(images, activations, window, weights, bias)
    }
}

impl Fused<Flex> for Noting {
    fn attention(&self, scores: Attention<Flex>, values: FlexTensor) -> FlexTensor {
        note("attention".into());
        Real::FUSED.unwrap().attention(scores, values)
    }

    fn channel_affine(&self, formula: ChannelAffine<Flex>) -> FlexTensor {
        let ChannelAffine { divisor, factor, shift, residual, is_rectified, .. } = &formula;
        let has = [divisor, factor, shift, residual]
            .map(Option::is_some)
            .into_iter()
            .chain([*is_rectified]);
        note(NORM_STEPS.chars().zip(has).filter_map(|(step, has)| has.then_some(step)).collect());
        Real::FUSED.unwrap().channel_affine(formula)
    }
}

/// Values in `low..low + 1`.
fn wave<B: Backend, const D: usize>(shape: [usize; D], low: f32) -> Tensor<B, D> {
    let values =
        (0..shape.iter().product::<usize>()).map(|index| low + (index * 37 % 101) as f32 / 101.0);
    Tensor::from_data(TensorData::new(values.collect(), shape), &Default::default())
}

/// Every word of up to `len` of these letters.
fn words(letters: &str, len: usize) -> Vec<String> {
    let Some(len) = len.checked_sub(1) else { return vec![String::new()] };
    let longer = |word: String| letters.chars().map(move |letter| format!("{letter}{word}"));
    [String::new()].into_iter().chain(words(letters, len).into_iter().flat_map(longer)).collect()
}

/// A chain has at most six roundings, on values below 16.
fn assert_near(actual: &TensorData, expected: &TensorData) {
    actual.assert_approx_eq::<f32>(expected, Tolerance::absolute(6.0 * 16.0 * f32::EPSILON));
}

/// Divide, multiply, shift, add a residual and rectify: the pattern's steps, in their order.
const NORM_STEPS: &str = "dmsar";

fn norm<B: Backend>(steps: &str) -> Tensor<B, 3> {
    let (shape, channels) = ([2, 4, 512], [1, 4, 1]);
    steps.chars().fold(wave(shape, 0.0) - wave(channels, 0.25), |x, step| match step {
        'd' => x / wave(channels, 1.0),
        'm' => x * wave(channels, -1.1),
        's' => x + wave(channels, -0.5),
        'a' => wave(shape, -0.6) + x,
        'r' => relu(x),
        _ => x + wave([2, 4, 1], 0.0),
    })
}

#[test]
fn a_batch_norm_is_fused_as_far_as_its_steps_are_in_order() {
    for steps in words("dmsarx", 3).into_iter().chain([NORM_STEPS.into()]) {
        let mut order = NORM_STEPS.chars();
        let fused: String = steps.chars().take_while(|&step| order.any(|it| it == step)).collect();
        let (values, calls) = traced(|| norm(&steps));
        assert_eq!(calls, [fused], "{steps}");
        assert_near(&values, &norm::<Flex>(&steps).into_data());
    }
}

#[test]
fn a_batch_norm_needs_large_f32_images_and_a_mean_for_each_channel() {
    let calls = |x: Tensor<Spy, 3>, mean: Tensor<Spy, 3>| traced(|| x - mean).1.len();
    let (x, mean) = (wave([1, 2, 2048], 0.0), wave([1, 2, 1], 0.0));
    assert_eq!(calls(x.clone(), mean.clone()), 1);
    assert_eq!(calls(wave([1, 2, 2047], 0.0), mean.clone()), 0);
    assert_eq!(calls(wave([2, 1, 2048], 0.0), wave([1, 1, 1], 0.0)), 0);
    assert_eq!(calls(x.clone(), wave([1, 1, 2048], 0.0)), 0);
    assert_eq!(calls(x.clone().cast(DType::F64), mean.clone().cast(DType::F64)), 0);
    assert_eq!(calls(x.to_int8(&Scheme::affine()), mean.clone()), 0);
    assert_eq!(calls(x.clone(), mean.to_int8(&Scheme::affine())), 0);
    assert!(traced(|| wave([2048, 2], 0.0) - wave([1, 2], 0.0)).1.is_empty());
    // A quantized residual ends the pattern, and so do values that were needed already.
    assert_eq!(traced(|| (x.clone() - mean.clone()) + x.to_int8(&Scheme::affine())).1, [""]);
    let centered = x - mean;
    assert_eq!(traced(|| centered.to_float() + relu(centered)).1, [""]);
}

fn attention<B: Backend>(steps: &str, [queries, keys]: [[usize; 4]; 2]) -> Tensor<B, 4> {
    let mask = |shape| wave::<B, 4>(shape, 0.0).lower_elem(0.3);
    let scores = wave(queries, -0.5).matmul(wave(keys, -0.5).transpose());
    let weights = steps.chars().fold(scores, |x, step| match step {
        '*' => x * 0.7,
        '/' => x / 1.6,
        'm' => x.mask_fill(mask([1, 1, queries[2], keys[2]]), -0.5),
        's' => softmax(x, 3),
        _ => softmax(x, 2),
    });
    weights.matmul(wave(keys, -0.5))
}

#[test]
fn attention_is_fused_only_with_its_steps_in_order() {
    let shapes = [[2, 3, 4, 5], [2, 3, 6, 5]];
    for steps in words("*/msx", 4) {
        let after_factor = steps.strip_prefix(['*', '/']).unwrap_or(&steps);
        let (values, calls) = traced(|| attention(&steps, shapes));
        assert_eq!(
            calls.len(),
            usize::from(after_factor.trim_start_matches('m') == "s"),
            "{steps}"
        );
        assert_near(&values, &attention::<Flex>(&steps, shapes).into_data());
    }
}

#[test]
fn attention_needs_f32_heads_that_match() {
    let calls = |queries: Tensor<Spy, 4>, keys: Tensor<Spy, 4>, values: Tensor<Spy, 4>| {
        traced(|| softmax(queries.matmul(keys), 3).matmul(values)).1.contains(&"attention".into())
    };
    let x = wave::<Spy, 4>([2, 3, 4, 4], 0.0);
    let (wide, shared) = (x.clone().cast(DType::F64), wave([2, 1, 4, 4], 0.0));
    assert!(calls(x.clone(), x.clone().transpose(), x.clone()));
    assert!(!calls(x.clone(), x.clone(), x.clone()));
    assert!(!calls(wide.clone(), wide.clone().transpose(), wide));
    assert!(!calls(x.clone(), shared.clone().transpose(), x.clone()));
    assert!(!calls(x.clone(), x.clone().transpose(), shared));
    assert!(!calls(x.clone(), x.clone().transpose(), wave([2, 3, 4, 0], 0.0)));
    let flat = wave::<Spy, 3>([3, 4, 4], 0.0);
    assert!(
        traced(|| softmax(flat.clone().matmul(flat.clone().transpose()), 2).matmul(flat))
            .1
            .is_empty()
    );
}

#[test]
fn a_layer_takes_its_whole_batch_in_one_product() {
    let weight = wave::<Spy, 2>([8, 5], -0.5).to_int8(&Scheme::symmetric());
    assert_eq!(traced(|| linear(wave([2, 3, 8], 0.0), weight, None)).1, ["product [6, 5]"]);
}

fn convolution<B: QBackend>(images: usize, [rows, columns]: [usize; 2]) -> Tensor<B, 4> {
    let weight = wave::<B, 4>([2, 4, 16, 16], -0.5).to_int8(&Scheme::symmetric().per_channel(0));
    let x = wave([images, 8, rows + 15, columns + 15], -0.5) * (wave([images, 1, 1, 1], 0.0) + 0.5);
    conv2d(
        x,
        weight.with_activations(Activations::Int8).unwrap(),
        None,
        ConvOptions::new([1, 1], [0, 0], [1, 1], 2),
    )
}

#[test]
fn a_device_with_no_convolution_copies_few_patches_at_a_time() {
    // A patch has 2,048 values, so as many pixels go into a product.
    for (images, size, pieces) in [
        (5, [30, 30], vec![[2, 900], [2, 900], [1, 900]]),
        (2, [40, 64], vec![[1, 2048], [1, 512], [1, 2048], [1, 512]]),
        (1, [2, 2100], vec![[1, 2048], [1, 52], [1, 2048], [1, 52]]),
    ] {
        HAS_CONVOLUTION.set(true);
        assert_eq!(traced(|| convolution(images, size)).1, ["convolution"]);
        HAS_CONVOLUTION.set(false);
        let (values, calls) = traced(|| convolution(images, size));
        let products =
            pieces.iter().map(|[images, pixels]| format!("product [{images}, 2, 1, {pixels}]"));
        assert_eq!(calls, Vec::from_iter(products));
        // Both take exact integer sums, and scale them in two steps.
        let tolerance = Tolerance::relative(2.0 * f32::EPSILON);
        values.assert_approx_eq::<f32>(&convolution::<Cpu>(images, size).into_data(), tolerance);
    }
}
