//! The CPU's kernels for whole patterns of ops.

use burn_backend::TensorMetadata;
use burn_backend::tensor::FloatTensor;
use qtensor_backend_cpu as cpu;
use qtensor_core::{Layout, View};

use super::floats::{from_order, memory_order, permuted, row_major};
use super::host::Host;
use crate::kernels::{Attention, ChannelAffine, Fused};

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
            tensor.map_or(vec![missing; shape[1]], |it| row_major::<B>(&B::view(it)).to_vec())
        };
        let mut factor = list(formula.factor.as_ref(), 1.0);
        factor
            .iter_mut()
            .zip(list(formula.divisor.as_ref(), 1.0))
            .for_each(|(factor, divisor)| *factor /= divisor);
        let residual = formula.residual.map(|it| permuted::<B>(&it, &order));
        let residual = residual.as_ref().map(row_major::<B>);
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
            affine.apply(
                &row_major::<B>(&permuted::<B>(&formula.input, &order)),
                residual.as_deref(),
            ),
            &shape,
            &order,
        )
    }
}
