//! Which kernels an op reaches. Values alone cannot show that, so these run on a backend that notes
//! its calls and passes them on to the CPU's.

use std::cell::{Cell, RefCell};
use std::sync::mpsc;
use std::time::Duration;

use burn::tensor::activation::{relu, softmax};
use burn::tensor::backend::Backend;
use burn::tensor::module::{conv2d, linear};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{BoolDType, DType, Shape, Tensor, TensorData, Tolerance};
use burn_flex::{Flex, FlexDevice, FlexTensor};
use qtensor::kernels::{
    Attention, Expr, Finish, Fused, Input, Kernels, Lhs, Measured, Ranges, Stored, View, Window,
};
use qtensor::{Activations, Cpu, CpuKernels, Int8Backend, Mode, QBackend, QTensorExt, Scheme};

type Spy = Int8Backend<Noting>;
type Real = CpuKernels<Flex>;

#[derive(Clone, Copy, Debug, Default)]
struct Noting;

thread_local! {
    static CALLS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    /// Whether the last product found the codes of each column side by side.
    static HAD_DENSE_COLUMNS: Cell<bool> = const { Cell::new(false) };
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

    const FUSED: Option<&'static dyn Fused<Self>> = Some(&Self);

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
        HAD_DENSE_COLUMNS.set(rhs.codes.layout.axes[shape.len() - 2].is_dense());
        Real::matmul(lhs, rhs, bias, shape, device)
    }
}

impl Fused<Self> for Noting {
    fn attention(&self, scores: Attention<Flex>, values: FlexTensor) -> FlexTensor {
        note("attention".into());
        Real::FUSED.unwrap().attention(scores, values)
    }

    fn finish(&self, input: FlexTensor, finish: &Finish<Flex>) -> FlexTensor {
        note(letters(finish));
        Real::FUSED.unwrap().finish(input, finish)
    }

    fn convolve(
        &self,
        images: &Measured<Flex>,
        activations: Activations,
        window: Window,
        weights: Stored<Self>,
        bias: Option<<Real as Kernels>::Floats>,
        finish: &Finish<Flex>,
    ) -> Option<Measured<Flex>> {
        // A kernel that waits for a pool's threads runs its other jobs meanwhile.
        rayon::yield_now();
        let known = if images.extents.is_some() { "measured " } else { "" };
        HAS_CONVOLUTION.get().then(|| note(format!("{known}convolution{}", letters(finish))))?;
        Real::FUSED.unwrap().convolve(images, activations, window, weights, bias, finish)
    }
}

/// The steps that a formula has, as in `STEPS`.
fn letters(finish: &Finish<Flex>) -> String {
    let Finish { center, divisor, factor, shift, residual, is_rectified } = finish;
    let has = [center, divisor, factor, shift, residual].map(Option::is_some);
    let has = has.into_iter().chain([*is_rectified]);
    STEPS.chars().zip(has).filter_map(|(step, has)| has.then_some(step)).collect()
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

/// Center, divide, multiply, shift, add a residual and rectify: a formula's steps, in their order.
const STEPS: &str = "cdmsar";

fn after<B: Backend>(x: Tensor<B, 4>, steps: &str) -> Tensor<B, 4> {
    let (shape, channels) = (x.dims(), [1, x.dims()[1], 1, 1]);
    steps.chars().fold(x, |x, step| match step {
        'c' => x - wave(channels, 0.25),
        'd' => x / wave(channels, 1.0),
        'm' => x * wave(channels, -1.1),
        's' => x + wave(channels, -0.5),
        'a' => wave(shape, -0.6) + x,
        'r' => relu(x),
        _ => x + wave([shape[0], shape[1], 1, 1], 0.0),
    })
}

/// The start of `steps` that keeps to the formula's order.
fn in_order(steps: &str) -> String {
    let mut order = STEPS.chars();
    steps.chars().take_while(|&step| order.any(|it| it == step)).collect()
}

#[test]
fn a_batch_norm_is_fused_as_far_as_its_steps_are_in_order() {
    for steps in words("dmsarx", 3).into_iter().chain([STEPS[1..].into()]) {
        let (steps, shape) = (format!("c{steps}"), [2, 4, 16, 32]);
        let (values, calls) = traced(|| after(wave(shape, 0.0), &steps));
        assert_eq!(calls, [in_order(&steps)], "{steps}");
        assert_near(&values, &after::<Flex>(wave(shape, 0.0), &steps).into_data());
    }
}

fn pointwise(x: Tensor<Spy, 4>) -> Tensor<Spy, 4> {
    let weight = wave::<Spy, 4>([4, 4, 1, 1], -0.5).to_int8(&Scheme::symmetric());
    conv2d(x, weight, None, ConvOptions::new([1, 1], [0, 0], [1, 1], 1))
}

/// A convolution whose values are below 2 in size.
fn layer() -> Tensor<Spy, 4> {
    pointwise(wave([2, 4, 3, 4], 0.0))
}

#[test]
fn a_convolution_takes_the_steps_that_follow_it_in_order() {
    let plain = Tensor::<Flex, 4>::from_data(layer().into_data(), &FlexDevice);
    for steps in words("cdmsarx", 3).into_iter().chain([STEPS.into()]) {
        let (values, calls) = traced(|| after(layer(), &steps));
        assert_eq!(calls, [format!("convolution{}", in_order(&steps))], "{steps}");
        assert_near(&values, &after(plain.clone(), &steps).into_data());
    }
}

#[test]
fn a_convolution_runs_once_whoever_needs_it() {
    let both = |y: Tensor<Spy, 4>| relu(y.clone()) * y;
    assert_eq!(traced(|| both(layer())).1, ["convolution"]);
}

#[test]
fn a_thread_holds_back_one_convolution_until_the_next_or_a_sync() {
    CALLS.take();
    let first = relu(layer());
    assert!(CALLS.take().is_empty());
    let second = layer();
    assert_eq!(CALLS.take(), ["convolutionr"]);
    Spy::sync(&FlexDevice).unwrap();
    assert_eq!(CALLS.take(), ["convolution"]);
    drop([first, second].map(Tensor::into_data));
    assert!(CALLS.take().is_empty());
}

#[test]
fn a_finished_convolution_tells_the_next_its_ranges() {
    assert_eq!(traced(|| pointwise(relu(layer()))).1, ["convolutionr", "measured convolution"]);
    assert_eq!(traced(|| pointwise(relu(layer()) * 2.0)).1, ["convolutionr", "convolution"]);
}

#[test]
fn the_jobs_of_a_pool_may_all_need_a_tensor_that_is_held_back() {
    let (pool, (sender, results)) =
        (rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap(), mpsc::channel());
    pool.spawn(move || {
        let shared = layer();
        let ask = || sender.send(shared.to_data()).unwrap();
        rayon::join(ask, ask);
    });
    for _ in 0..2 {
        assert_eq!(results.recv_timeout(Duration::from_secs(30)), Ok(layer().into_data()));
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
    assert_eq!(traced(|| (x.clone() - mean.clone()) + x.to_int8(&Scheme::affine())).1, ["c"]);
    let centered = x - mean;
    assert_eq!(traced(|| centered.to_float() + relu(centered)).1, ["c"]);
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

#[test]
fn a_quantized_layer_stores_its_weight_as_products_read_it() {
    let float = burn::nn::LinearConfig::new(32, 8).init::<Spy>(&Default::default());
    let layer = qtensor::quantize(float, &qtensor::Config::default()).unwrap();
    layer.forward(wave([2, 32], 0.0));
    assert!(HAD_DENSE_COLUMNS.get());
}
