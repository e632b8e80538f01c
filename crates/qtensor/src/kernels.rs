//! What a device must provide. Everything else in qtensor is written once, above these traits, and
//! [`Int8Backend`](crate::Int8Backend) turns any implementation into a burn backend.

use std::fmt::Debug;

use burn_backend::ops::{ActivationOps, FloatTensorOps, ModuleOps};
use burn_backend::tensor::{BoolTensor, FloatTensor, IntTensor};
use burn_backend::{Backend, BoolDType, ExecutionError, Shape};
pub use qtensor_core::{
    Axis, Expr, Extent, Grid, Int8, Layout, Lhs, Operand, Part, Ranges, Rounding, Span, View,
    Window,
};

use crate::{Activations, Mode};

/// The device type of `K`.
pub type Device<K> = burn_backend::tensor::Device<<K as Kernels>::Inner>;
/// A float tensor of the backend that `K` wraps.
pub type Dense<K> = FloatTensor<<K as Kernels>::Inner>;
/// A quantized tensor in `K`'s buffers.
pub type Stored<K> = Int8<<K as Kernels>::Bytes, <K as Kernels>::Floats>;
/// An operand in `K`'s buffers.
pub type Input<K> = Operand<<K as Kernels>::Bytes, <K as Kernels>::Floats>;

/// An operand as burn gives it.
#[derive(Clone, Copy, Debug)]
pub enum Term<T> {
    /// A tensor.
    Tensor(T),
    /// A number.
    Scalar(f32),
}

/// The scores `queries @ keys * factor`, with each mask's value where that mask is true.
#[derive(Clone, Debug)]
pub struct Attention<B: Backend> {
    /// Of shape `[batch, heads, queries, depth]`.
    pub queries: FloatTensor<B>,
    /// Of shape `[batch, heads, depth, keys]`.
    pub keys: FloatTensor<B>,
    /// What every score is multiplied by.
    pub factor: Option<f32>,
    /// Masks that broadcast to the scores, in the order that they apply.
    pub masks: Vec<(BoolTensor<B>, f32)>,
}

/// The ops that follow a convolution: `(x - center) / divisor * factor + shift + residual`, less the
/// parts that are missing, and perhaps rectified. The first four have one value for each index along axis 1.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Finish<B: Backend> {
    pub center: Option<FloatTensor<B>>,
    pub divisor: Option<FloatTensor<B>>,
    pub factor: Option<FloatTensor<B>>,
    pub shift: Option<FloatTensor<B>>,
    pub residual: Option<FloatTensor<B>>,
    pub is_rectified: bool,
}

impl<B: Backend> Finish<B> {
    /// Whether any of the first four parts is there.
    pub fn has_affine(&self) -> bool {
        [&self.center, &self.divisor, &self.factor, &self.shift].into_iter().any(Option::is_some)
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        !self.has_affine() && self.residual.is_none() && !self.is_rectified
    }
}

/// A tensor, with what the kernel that made it found out on the way.
#[derive(Clone, Debug)]
pub struct Measured<B: Backend> {
    /// The values.
    pub tensor: FloatTensor<B>,
    /// The range of each index along axis 0.
    pub extents: Option<Vec<Extent>>,
}

impl<B: Backend> Measured<B> {
    /// A tensor of which nothing is known.
    pub fn unknown(tensor: FloatTensor<B>) -> Self {
        Self { tensor, extents: None }
    }
}

/// Kernels for whole patterns of ops, on f32 tensors that are not empty.
pub trait Fused<K: Kernels>: Sync {
    /// `softmax(scores) @ values`.
    fn attention(&self, scores: Attention<K::Inner>, values: Dense<K>) -> Dense<K>;

    /// The formula on `input`.
    fn finish(&self, input: Dense<K>, finish: &Finish<K::Inner>) -> Dense<K>;

    /// A convolution and then the formula, unless the convolution must run through
    /// [`Kernels::matmul`]. `weights` has a matrix for each group, with a row for each kernel row,
    /// kernel column and channel. An image that is rounded and holds NaN gives NaN.
    fn convolve(
        &self,
        images: &Measured<K::Inner>,
        activations: Activations,
        window: Window,
        weights: Stored<K>,
        bias: Option<K::Floats>,
        finish: &Finish<K::Inner>,
    ) -> Option<Measured<K::Inner>>;
}

/// Elements on a device of backend `B`. They never change, and clones share them.
pub trait Storage<B: Backend>: Clone + Debug + Send + Sync + 'static {
    /// `i8` or `f32`.
    type Element;

    /// Moves `elements` to the device.
    fn upload(elements: Vec<Self::Element>, device: &B::Device) -> Self;

    /// The elements of `view`, in row-major order.
    fn download(view: &View<Self>) -> Result<Vec<Self::Element>, ExecutionError>;

    /// `len` zeros, with each part written into them. The parts do not overlap.
    fn assemble(len: usize, parts: &[Part<Self>], device: &B::Device) -> Self;

    /// The elements of `view`, in row-major order.
    fn copy(view: View<Self>, device: &B::Device) -> Self {
        let target = Layout::contiguous(&view.layout.shape());
        Self::assemble(target.len(), &[Part { source: view, target }], device)
    }

    /// For each position of `shape`, the element of `source` there, but at the index along `axis`
    /// that `indices` gives. `indices` has the same rank, and broadcasts to `shape`.
    fn gather(source: View<Self>, axis: usize, indices: IntTensor<B>, shape: &[usize]) -> Self;

    /// The memory that it holds, in bytes.
    fn bytes(&self) -> usize;

    /// Equal for two values exactly if they share their elements.
    fn address(&self) -> usize;
}

/// The int8 kernels of one kind of device. Float tensors given to them are f32.
pub trait Kernels: Clone + Default + Debug + Send + Sync + 'static {
    /// The backend that runs every float, int and bool op.
    type Inner: Backend;
    /// Holds codes and zero points.
    type Bytes: Storage<Self::Inner, Element = i8>;
    /// Holds scales, and the elements of float tensors.
    type Floats: Storage<Self::Inner, Element = f32>;

    /// Products are fastest on weights whose inner axis is dense, and starts on multiples of this.
    const ROW_ALIGN: usize = 1;

    /// The device's fused kernels. Without any, no op is ever held back.
    const FUSED: Option<&'static dyn Fused<Self>> = None;

    /// Says which kernels run, for reports.
    fn name(device: &Device<Self>) -> String;

    /// Fails if `device` does not exist, or cannot hold `bytes` in one tensor.
    fn admit(_bytes: usize, _device: &Device<Self>) -> Result<(), ExecutionError> {
        Ok(())
    }

    /// Runs a read of the inner backend. It must fail if earlier work on `device` has.
    fn read<T>(
        _device: Device<Self>,
        read: impl Future<Output = Result<T, ExecutionError>> + Send,
    ) -> impl Future<Output = Result<T, ExecutionError>> + Send {
        read
    }

    /// Frees any memory that the kernels keep for reuse.
    fn release_memory() {}

    /// The elements of a float tensor, without a copy where possible.
    fn view(tensor: Dense<Self>) -> View<Self::Floats>;

    /// The values of `expr`, whose operands broadcast to `shape`.
    fn evaluate(expr: Expr<Input<Self>>, shape: Shape, device: &Device<Self>) -> Dense<Self>;

    /// Whether each value of `expr` is nonzero.
    fn test(
        expr: Expr<Input<Self>>,
        shape: Shape,
        dtype: BoolDType,
        device: &Device<Self>,
    ) -> BoolTensor<Self::Inner>;

    /// The values of `expr`, quantized, with row-major codes.
    fn quantize(
        expr: Expr<Input<Self>>,
        mode: Mode,
        ranges: Ranges<Self::Bytes, Self::Floats>,
        device: &Device<Self>,
    ) -> Stored<Self>;

    /// `lhs @ rhs + bias`, of shape `shape`. Both sides have its leading axes, and `bias` has one
    /// value for each column, from slot 0 on.
    fn matmul(
        lhs: Lhs<Self::Bytes, Self::Floats>,
        rhs: Stored<Self>,
        bias: Option<Self::Floats>,
        shape: Shape,
        device: &Device<Self>,
    ) -> Dense<Self>;

    /// A float op that a device may do faster than its inner backend, in any float type.
    fn matmul_float(lhs: Dense<Self>, rhs: Dense<Self>) -> Dense<Self> {
        Self::Inner::float_matmul(lhs, rhs)
    }

    /// A float op that a device may do faster than its inner backend, in any float type.
    fn reshape(tensor: Dense<Self>, shape: Shape) -> Dense<Self> {
        Self::Inner::float_reshape(tensor, shape)
    }

    /// A float op that a device may do faster than its inner backend, in any float type.
    fn cat(parts: Vec<Dense<Self>>, axis: usize) -> Dense<Self> {
        Self::Inner::float_cat(parts, axis)
    }

    /// The same floats, ready for an op of the inner backend that reads them in row-major order.
    fn in_row_order(tensor: Dense<Self>) -> Dense<Self> {
        tensor
    }

    /// Writes `value` over these positions of each axis, if the device can do that in place.
    fn overwrite(_tensor: &mut Dense<Self>, _spans: &[Span], _value: &Dense<Self>) -> Option<()> {
        None
    }

    /// An element-wise op on floats of any type, if the device does it faster than its inner backend.
    fn elementwise(_expr: Expr<Term<&Dense<Self>>>) -> Option<Dense<Self>> {
        None
    }

    /// A max pool without dilation, if the device does it faster than its inner backend.
    fn max_pool(
        _x: &Dense<Self>,
        _kernel: [usize; 2],
        _stride: [usize; 2],
        _padding: [usize; 2],
    ) -> Option<Dense<Self>> {
        None
    }

    /// The mean of each channel of each image, if the device finds it faster than its inner backend.
    fn mean_pool(_x: &Dense<Self>) -> Option<Dense<Self>> {
        None
    }

    /// A float op that a device may do faster than its inner backend, in any float type.
    fn softmax(tensor: Dense<Self>, axis: usize) -> Dense<Self> {
        Self::Inner::softmax(tensor, axis)
    }

    /// A float op that a device may do faster than its inner backend, in any float type.
    fn layer_norm(
        tensor: Dense<Self>,
        gamma: Dense<Self>,
        beta: Option<Dense<Self>>,
        epsilon: f64,
    ) -> Dense<Self> {
        Self::Inner::layer_norm(tensor, gamma, beta, epsilon)
    }
}
