//! The float ops that our kernels do faster than the inner backend. Each gives `None` for the
//! operands that the inner backend should have.

use burn_backend::tensor::FloatTensor;
use burn_backend::{DType, Shape, TensorMetadata};
use qtensor_backend_cpu::{self as cpu, Isa, RowMajor, Values};
use qtensor_core::{Dims, Layout, Part, Span, View, Window};

use super::host::Host;
use crate::quantized::{CHANNELS_LAST, broadcast};

pub(super) fn is_ours(tensor: &impl TensorMetadata) -> bool {
    tensor.dtype() == DType::F32 && tensor.shape().num_elements() > 0
}

/// The values of a view in row-major order, in place if they lie that way.
pub(super) fn row_major<B: Host>(view: &View<B::Memory>) -> RowMajor<'_, f32> {
    cpu::row_major(&view.map(B::slots))
}

/// The values of a tensor, with its axes in the given order.
pub(super) fn permuted<B: Host>(tensor: &FloatTensor<B>, order: &[usize]) -> View<B::Memory> {
    let View { buffer, layout } = B::view(tensor);
    View { buffer, layout: layout.permuted(order) }
}

/// The order in which the axes of a layout lie in memory.
pub(super) fn memory_order(layout: &Layout) -> Dims {
    let mut order: Dims = (0..layout.rank()).collect();
    if !layout.is_dense() {
        order.sort_by_key(|&axis| {
            (layout.axes[axis].len > 1, std::cmp::Reverse(layout.axes[axis].stride))
        });
    }
    order
}

/// The tensor of this shape whose values lie in memory with its axes in the given order.
pub(super) fn from_order<B: Host>(
    values: Values<f32>,
    shape: &[usize],
    order: &[usize],
) -> FloatTensor<B> {
    let stored = B::tensor(values, order.iter().map(|&axis| shape[axis]).collect());
    if order.is_sorted() {
        return stored;
    }
    let mut inverse: Dims = (0..order.len()).collect();
    inverse.sort_by_key(|&place| order[place]);
    B::float_permute(stored, &inverse)
}

pub(super) fn row_major_copy<B: Host>(tensor: &FloatTensor<B>) -> Option<Values<f32>> {
    let view = is_ours(tensor).then(|| B::view(tensor))?;
    (!view.layout.is_dense()).then(|| cpu::copy(&view.map(B::slots)))
}

/// burn-flex copies the whole tensor for each write, which makes a cache of keys cost its size.
pub(super) fn overwrite<B: Host>(
    tensor: &mut FloatTensor<B>,
    spans: &[Span],
    value: &FloatTensor<B>,
) -> Option<()> {
    let layout = (is_ours(tensor) && is_ours(value)).then(|| B::view(tensor).layout)?;
    let mut spans = spans.iter().enumerate();
    let target = spans
        .try_fold(Some(layout).filter(Layout::is_dense)?, |layout, (axis, &span)| {
            layout.sliced(axis, span).filter(|_| span.step > 0)
        })?;
    let source = Some(B::view(value)).filter(|it| it.layout.shape() == target.shape())?;
    cpu::overwrite(B::own_slots(tensor)?, &Part { source: source.map(B::slots), target });
    Some(())
}

/// `parts`, one after another along `axis`, if the inner backend would first copy one of them.
pub(super) fn cat<B: Host>(parts: &[FloatTensor<B>], axis: usize) -> Option<FloatTensor<B>> {
    if parts.iter().all(|part| B::vectorizes(part, None)) || !parts.iter().all(is_ours) {
        return None;
    }
    let views = Vec::from_iter(parts.iter().map(B::view));
    let (mut shape, lens) = (parts[0].shape(), views.iter().map(|view| view.layout.axes[axis].len));
    shape[axis] = lens.clone().sum();
    let whole = Layout::contiguous(&shape);
    let parts = views
        .iter()
        .zip(whole.split(axis, lens))
        .map(|(view, target)| Part { source: view.map(B::slots), target });
    Some(B::tensor(cpu::assemble(whole.len(), &Vec::from_iter(parts)), shape))
}

/// Many small products are where the inner backend loses time.
pub(super) fn matmul<B: Host>(
    lhs: &FloatTensor<B>,
    rhs: &FloatTensor<B>,
) -> Option<FloatTensor<B>> {
    if rhs.rank() < 3 {
        return None;
    }
    let (lhs_shape, rhs_shape) = (lhs.shape(), rhs.shape());
    let ((lhs_batch, &[rows, depth]), (rhs_batch, &[_, columns])) =
        (lhs_shape.split_last_chunk()?, rhs_shape.split_last_chunk()?);
    let is_many = rhs_batch.iter().product::<usize>() > 1 && columns >= 8;
    (is_many && is_ours(lhs) && is_ours(rhs) && Isa::current() != Isa::Portable).then(|| {
        let batch = broadcast(lhs_batch, rhs_batch);
        let with = |last: [usize; 2]| batch.iter().copied().chain(last).collect::<Shape>();
        let (mut lhs, mut rhs, shape) = (B::view(lhs), B::view(rhs), with([rows, columns]));
        lhs.layout.expand(&with([rows, depth]));
        rhs.layout.expand(&with([depth, columns]));
        B::tensor(cpu::matmul_float(lhs.map(B::slots), rhs.map(B::slots), &shape), shape)
    })
}

pub(super) fn softmax<B: Host>(tensor: &FloatTensor<B>, axis: usize) -> Option<FloatTensor<B>> {
    let shape = tensor.shape();
    (is_ours(tensor) && axis + 1 == shape.len())
        .then(|| B::tensor(cpu::softmax(&row_major::<B>(&B::view(tensor)), shape[axis]), shape))
}

pub(super) fn layer_norm<B: Host>(
    tensor: &FloatTensor<B>,
    gamma: &FloatTensor<B>,
    beta: Option<&FloatTensor<B>>,
    epsilon: f32,
) -> Option<FloatTensor<B>> {
    let shape = tensor.shape();
    let fits =
        |param: &FloatTensor<B>| is_ours(param) && param.shape()[..] == shape[shape.len() - 1..];
    (is_ours(tensor) && fits(gamma) && beta.is_none_or(fits)).then(|| {
        let (views, beta) = ([tensor, gamma].map(B::view), beta.map(B::view));
        let ([values, gamma], beta) =
            (views.each_ref().map(row_major::<B>), beta.as_ref().map(row_major::<B>));
        B::tensor(cpu::layer_norm(&values, &gamma, beta.as_deref(), epsilon), shape)
    })
}

/// The values of images whose channels come last in memory, as int8 convolutions leave them. The
/// inner backend would first undo that.
fn channels_last<B: Host>(x: &FloatTensor<B>) -> Option<View<B::Memory>> {
    let view = is_ours(x).then(|| permuted::<B>(x, &CHANNELS_LAST))?;
    (view.layout.is_dense() && !B::view(x).layout.is_dense()).then_some(view)
}

pub(super) fn max_pool<B: Host>(x: &FloatTensor<B>, window: Window) -> Option<FloatTensor<B>> {
    let (view, [images, channels, height, width]) = (channels_last::<B>(x)?, x.shape().dims());
    let [rows, columns] = window.result([height, width])?;
    let values = cpu::max_pool(&row_major::<B>(&view), [height, width, channels], window)?;
    Some(from_order::<B>(values, &[images, channels, rows, columns], &CHANNELS_LAST))
}

pub(super) fn mean_pool<B: Host>(x: &FloatTensor<B>) -> Option<FloatTensor<B>> {
    let (view, [images, channels, height, width]) = (channels_last::<B>(x)?, x.shape().dims());
    let values = cpu::mean_pool(&row_major::<B>(&view), height * width, channels);
    Some(B::tensor(values, Shape::new([images, channels, 1, 1])))
}
