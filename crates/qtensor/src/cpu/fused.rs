//! The CPU's kernels for whole patterns of ops.

use burn_backend::TensorMetadata;
use burn_backend::tensor::FloatTensor;
use qtensor_backend_cpu as cpu;
use qtensor_core::{Layout, View, Window};

use super::CpuKernels;
use super::floats::{from_order, memory_order, permuted, row_major};
use super::host::Host;
use super::storage::Floats;
use crate::Activations;
use crate::kernels::{Attention, Finish, Fused, Measured, Stored};
use crate::quantized::CHANNELS_LAST;

pub(super) struct FusedKernels;

impl<B: Host> Fused<CpuKernels<B>> for FusedKernels {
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

    fn finish(&self, input: FloatTensor<B>, finish: &Finish<B>) -> FloatTensor<B> {
        let (shape, order) = (input.shape(), memory_order(&B::view(&input).layout));
        let inner = order.iter().rev().take_while(|&&axis| axis != 1);
        let run = inner.map(|&axis| shape[axis]).product();
        let values = with_slices(finish, shape[1], &order, |finish| {
            finish.apply(&row_major::<B>(&permuted::<B>(&input, &order)), shape[1], run)
        });
        from_order::<B>(values, &shape, &order)
    }

    fn convolve(
        &self,
        images: &Measured<B>,
        activations: Activations,
        window: Window,
        weights: Stored<CpuKernels<B>>,
        bias: Option<Floats<B>>,
        finish: &Finish<B>,
    ) -> Option<Measured<B>> {
        let [count, _, height, width] = images.tensor.shape().dims();
        let [rows, columns] = window.result([height, width])?;
        let channels = weights.codes.layout.axes[0].len * weights.codes.layout.inner().len;
        let cpu::Convolved { values, extents } =
            with_slices(finish, channels, &CHANNELS_LAST, |finish| {
                cpu::convolve(
                    &permuted::<B>(&images.tensor, &CHANNELS_LAST).map(B::slots),
                    images.extents.as_deref(),
                    activations,
                    window,
                    weights.map(|it| it, Floats::slice),
                    bias.as_ref().map(Floats::slice),
                    finish,
                )
            })?;
        let tensor = from_order::<B>(values, &[count, channels, rows, columns], &CHANNELS_LAST);
        Some(Measured { tensor, extents })
    }
}

/// Gives `kernel` the formula for a result whose axes lie in memory in the given order.
fn with_slices<B: Host, T>(
    finish: &Finish<B>,
    channels: usize,
    order: &[usize],
    kernel: impl FnOnce(cpu::Finish<'_>) -> T,
) -> T {
    let list = |tensor: &Option<FloatTensor<B>>, missing| match tensor {
        Some(tensor) => row_major::<B>(&B::view(tensor)).to_vec(),
        None => vec![missing; channels],
    };
    let lists = finish.has_affine().then(|| {
        let mut factor = list(&finish.factor, 1.0);
        factor.iter_mut().zip(list(&finish.divisor, 1.0)).for_each(|(it, divisor)| *it /= divisor);
        [list(&finish.center, 0.0), factor, list(&finish.shift, 0.0)]
    });
    let residual = finish.residual.as_ref().map(|tensor| permuted::<B>(tensor, order));
    let residual = residual.as_ref().map(row_major::<B>);
    kernel(cpu::Finish {
        affine: lists.as_ref().map(|[center, factor, shift]| cpu::Affine { center, factor, shift }),
        residual: residual.as_deref(),
        is_rectified: finish.is_rectified,
    })
}
