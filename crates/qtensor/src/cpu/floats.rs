//! The float ops that our kernels do faster than the inner backend. Each gives `None` for the
//! operands that the inner backend should have.

use burn_backend::tensor::FloatTensor;
use burn_backend::{DType, Shape, TensorMetadata};
use qtensor_backend_cpu::{self as cpu, Isa, Values};
use qtensor_core::{Dims, Layout, Part, Span, View, Window};

use super::host::Host;
use crate::kernels::{Attention, ChannelAffine, Fused};
use crate::quantized::broadcast;

pub(super) fn is_ours(tensor: &impl TensorMetadata) -> bool {
    tensor.dtype() == DType::F32 && tensor.shape().num_elements() > 0
}

/// A tensor's values with its axes in some order, in place if they lie that way.
enum Ordered<B: Host> {
    InPlace(View<B::Memory>),
    Copied(Values<f32>),
}

impl<B: Host> Ordered<B> {
    fn new(tensor: &FloatTensor<B>, order: Option<&[usize]>) -> Self {
        let mut view = B::view(tensor);
        if let Some(order) = order {
            view.layout = view.layout.permuted(order);
        }
        if view.layout.is_dense() {
            Self::InPlace(view)
        } else {
            Self::Copied(cpu::copy(&view.map(B::slots)))
        }
    }

    fn row_major(tensor: &FloatTensor<B>) -> Self {
        Self::new(tensor, None)
    }
}

impl<B: Host> std::ops::Deref for Ordered<B> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match self {
            Self::InPlace(View { buffer, layout }) => {
                &B::slots(buffer)[layout.offset..][..layout.len()]
            }
            Self::Copied(values) => values,
        }
    }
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
    match is_ours(tensor).then(|| Ordered::<B>::row_major(tensor))? {
        Ordered::InPlace(_) => None,
        Ordered::Copied(values) => Some(values),
    }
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
    let mut shape = parts[0].shape();
    shape[axis] = views.iter().map(|view| view.layout.axes[axis].len).sum();
    let (whole, mut end) = (Layout::contiguous(&shape), 0);
    let parts = views.iter().map(|view| {
        let span = Span::run(end, view.layout.axes[axis].len);
        end += span.len;
        Some(Part { source: view.map(B::slots), target: whole.sliced(axis, span)? })
    });
    Some(B::tensor(cpu::assemble(whole.len(), &parts.collect::<Option<Vec<_>>>()?), shape))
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
        .then(|| B::tensor(cpu::softmax(&Ordered::<B>::row_major(tensor), shape[axis]), shape))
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
        let ([values, gamma], beta) =
            ([tensor, gamma].map(Ordered::<B>::row_major), beta.map(Ordered::<B>::row_major));
        B::tensor(cpu::layer_norm(&values, &gamma, beta.as_deref(), epsilon), shape)
    })
}

pub(super) const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// Int8 convolutions leave the channels last in memory, which the inner backend would first undo.
pub(super) fn max_pool<B: Host>(x: &FloatTensor<B>, window: Window) -> Option<FloatTensor<B>> {
    let layout = is_ours(x).then(|| B::view(x).layout)?;
    let [images, channels, height, width] = x.shape().dims();
    let [rows, columns] = window.result([height, width])?;
    if layout.is_dense() || !layout.permuted(&CHANNELS_LAST).is_dense() {
        return None;
    }
    let values = Ordered::<B>::new(x, Some(&CHANNELS_LAST));
    let values = cpu::max_pool(&values, [height, width, channels], window)?;
    Some(from_order::<B>(values, &[images, channels, rows, columns], &CHANNELS_LAST))
}

pub(super) struct FusedKernels;

impl<B: Host> Fused<B> for FusedKernels {
    fn attention(&self, scores: Attention<B>, values: FloatTensor<B>) -> FloatTensor<B> {
        let ([batch, heads, rows, _], [.., keys, width]) =
            (scores.queries.shape().dims(), values.shape().dims::<4>());
        let flags: Vec<_> =
            scores.masks.into_iter().map(|(mask, value)| (B::flags(mask), value)).collect();
        let masks = flags.iter().map(|(data, value)| {
            let layout = Layout::contiguous(&data.shape).expanded(&[batch, heads, rows, keys]);
            (View { buffer: bytemuck::cast_slice(data.as_bytes()), layout }, *value)
        });
        let views = [&scores.queries, &scores.keys, &values].map(B::view);
        let [queries, keys, values] = views.each_ref().map(|view| view.map(B::slots));
        let result = cpu::attention(
            queries,
            keys,
            values,
            scores.factor.unwrap_or(1.0),
            &masks.collect::<Vec<_>>(),
        );
        // The heads lie side by side, so that joining them afterwards copies nothing.
        from_order::<B>(result, &[batch, heads, rows, width], &[0, 2, 1, 3])
    }

    fn channel_affine(&self, formula: ChannelAffine<B>) -> FloatTensor<B> {
        let (shape, order) = (formula.input.shape(), memory_order(&B::view(&formula.input).layout));
        let list = |tensor: Option<&FloatTensor<B>>, missing| {
            tensor.map_or(vec![missing; shape[1]], |it| Ordered::<B>::row_major(it).to_vec())
        };
        let mut factor = list(formula.factor.as_ref(), 1.0);
        factor
            .iter_mut()
            .zip(list(formula.divisor.as_ref(), 1.0))
            .for_each(|(factor, divisor)| *factor /= divisor);
        let residual = formula.residual.map(|it| Ordered::<B>::new(&it, Some(&order)));
        let affine = cpu::ChannelAffine {
            run: order
                .iter()
                .rev()
                .take_while(|&&axis| axis != 1)
                .map(|&axis| shape[axis])
                .product(),
            center: &list(Some(&formula.center), 0.0),
            factor: &factor,
            shift: &list(formula.shift.as_ref(), 0.0),
            is_rectified: formula.is_rectified,
        };
        from_order::<B>(
            affine.apply(&Ordered::<B>::new(&formula.input, Some(&order)), residual.as_deref()),
            &shape,
            &order,
        )
    }
}
