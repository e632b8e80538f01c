//! The ops behind burn's modules. Those that take a weight find it still quantized.

use burn_backend::ops::{
    AttentionModuleOptions, ConvOptions, ConvTransposeOptions, DeformConv2dBackward,
    DeformConvOptions, InterpolateOptions, MaxPool1dBackward, MaxPool1dWithIndices,
    MaxPool2dBackward, MaxPool2dWithIndices, ModuleOps, UnfoldOptions,
};
use burn_backend::tensor::IntTensor;
use burn_backend::{Shape, TensorMetadata};

use super::Int8Backend;
use crate::kernels::Kernels;
use crate::quantized::Float;

#[deny(clippy::missing_trait_methods)]
impl<K: Kernels> ModuleOps<Self> for Int8Backend<K> {
    fn linear(x: Float<K>, weight: Float<K>, bias: Option<Float<K>>) -> Float<K> {
        Float::Dense(x.linear(weight, bias.map(Float::dense)))
    }

    fn embedding(weights: Float<K>, indices: IntTensor<Self>) -> Float<K> {
        Float::Dense(weights.embedding(indices))
    }

    fn conv2d(
        x: Float<K>,
        weight: Float<K>,
        bias: Option<Float<K>>,
        options: ConvOptions<2>,
    ) -> Float<K> {
        x.conv2d(weight, bias.map(Float::dense), options)
    }

    fn conv1d(
        x: Float<K>,
        weight: Float<K>,
        bias: Option<Float<K>>,
        options: ConvOptions<1>,
    ) -> Float<K> {
        if weight.quantized().is_none() {
            return Float::Dense(K::Inner::conv1d(
                to_inner!(x: R),
                weight.dense(),
                bias.map(Float::dense),
                options,
            ));
        }
        let flat = |tensor: Float<K>| {
            let [first, second, len] = tensor.shape().dims();
            tensor.reshaped(Shape::new([first, second, 1, len]))
        };
        let ConvOptions { stride: [stride], padding: [padding], dilation: [dilation], groups } =
            options;
        let y = Self::conv2d(
            flat(x),
            flat(weight),
            bias,
            ConvOptions::new([1, stride], [0, padding], [1, dilation], groups),
        );
        let [batch, channels, _, len] = y.shape().dims();
        y.reshaped(Shape::new([batch, channels, len]))
    }

    fn max_pool2d(
        x: Float<K>,
        kernel: [usize; 2],
        stride: [usize; 2],
        padding: [usize; 2],
        dilation: [usize; 2],
        ceil_mode: bool,
    ) -> Float<K> {
        let x = x.dense();
        let ours = (dilation == [1, 1] && !ceil_mode)
            .then(|| K::max_pool(&x, kernel, stride, padding))
            .flatten();
        Float::Dense(ours.unwrap_or_else(|| {
            K::Inner::max_pool2d(K::in_row_order(x), kernel, stride, padding, dilation, ceil_mode)
        }))
    }

    fn adaptive_avg_pool2d(x: Float<K>, size: [usize; 2]) -> Float<K> {
        let x = x.dense();
        let ours = (size == [1, 1]).then(|| K::mean_pool(&x)).flatten();
        Float::Dense(
            ours.unwrap_or_else(|| K::Inner::adaptive_avg_pool2d(K::in_row_order(x), size)),
        )
    }

    fn layer_norm(
        tensor: Float<K>,
        gamma: Float<K>,
        beta: Option<Float<K>>,
        epsilon: f64,
    ) -> Float<K> {
        Float::Dense(K::layer_norm(tensor.dense(), gamma.dense(), beta.map(Float::dense), epsilon))
    }

    forward! {
        embedding_backward(weights: F, output_grad: F, indices: I) -> F;
        linear_x_backward(weight: F, output_grad: F) -> F;
        linear_weight_backward(x: F, output_grad: F) -> F;
        linear_bias_backward(output_grad: F) -> F;
        conv1d_x_backward(x: R, weight: F, output_grad: R, options: (ConvOptions<1>)) -> F;
        conv1d_weight_backward(x: R, weight: F, output_grad: R, options: (ConvOptions<1>)) -> F;
        conv1d_bias_backward(x: R, bias: F, output_grad: R) -> F;
        conv2d_x_backward(x: R, weight: F, output_grad: R, options: (ConvOptions<2>)) -> F;
        conv2d_weight_backward(x: R, weight: F, output_grad: R, options: (ConvOptions<2>)) -> F;
        conv2d_bias_backward(x: R, bias: F, output_grad: R) -> F;
        deform_conv2d(x: R, offset: F, weight: F, mask: (Option<F>), bias: (Option<F>), options: (DeformConvOptions<2>)) -> F;
        deform_conv2d_backward(x: R, offset: F, weight: F, mask: (Option<F>), bias: (Option<F>), output_grad: R, options: (DeformConvOptions<2>)) -> (Wrapped<DeformConv2dBackward>);
        conv3d(x: R, weight: F, bias: (Option<F>), options: (ConvOptions<3>)) -> F;
        conv3d_x_backward(x: R, weight: F, output_grad: R, options: (ConvOptions<3>)) -> F;
        conv3d_weight_backward(x: R, weight: F, output_grad: R, options: (ConvOptions<3>)) -> F;
        conv3d_bias_backward(x: R, bias: F, output_grad: R) -> F;
        conv_transpose1d(x: R, weight: F, bias: (Option<F>), options: (ConvTransposeOptions<1>)) -> F;
        conv_transpose1d_x_backward(weight: F, output_grad: R, options: (ConvTransposeOptions<1>)) -> F;
        conv_transpose1d_weight_backward(x: R, weight: F, output_grad: R, options: (ConvTransposeOptions<1>)) -> F;
        conv_transpose1d_bias_backward(x: R, bias: F, output_grad: R) -> F;
        conv_transpose2d(x: R, weight: F, bias: (Option<F>), options: (ConvTransposeOptions<2>)) -> F;
        conv_transpose2d_x_backward(weight: F, output_grad: R, options: (ConvTransposeOptions<2>)) -> F;
        conv_transpose2d_weight_backward(x: R, weight: F, output_grad: R, options: (ConvTransposeOptions<2>)) -> F;
        conv_transpose2d_bias_backward(x: R, bias: F, output_grad: R) -> F;
        conv_transpose3d(x: R, weight: F, bias: (Option<F>), options: (ConvTransposeOptions<3>)) -> F;
        conv_transpose3d_x_backward(weight: F, output_grad: R, options: (ConvTransposeOptions<3>)) -> F;
        conv_transpose3d_weight_backward(x: R, weight: F, output_grad: R, options: (ConvTransposeOptions<3>)) -> F;
        conv_transpose3d_bias_backward(x: R, bias: F, output_grad: R) -> F;
        unfold4d(x: R, kernel_size: [usize; 2], options: UnfoldOptions) -> F;
        avg_pool1d(x: R, kernel_size: usize, stride: usize, padding: usize, count_include_pad: bool, ceil_mode: bool) -> F;
        avg_pool1d_backward(x: R, grad: R, kernel_size: usize, stride: usize, padding: usize, count_include_pad: bool, ceil_mode: bool) -> F;
        avg_pool2d(x: R, kernel_size: [usize; 2], stride: [usize; 2], padding: [usize; 2], count_include_pad: bool, ceil_mode: bool) -> F;
        avg_pool2d_backward(x: R, grad: R, kernel_size: [usize; 2], stride: [usize; 2], padding: [usize; 2], count_include_pad: bool, ceil_mode: bool) -> F;
        adaptive_avg_pool2d_backward(x: R, grad: R) -> F;
        adaptive_avg_pool1d(x: R, output_size: usize) -> F;
        adaptive_avg_pool1d_backward(x: R, grad: R) -> F;
        max_pool1d(x: R, kernel_size: usize, stride: usize, padding: usize, dilation: usize, ceil_mode: bool) -> F;
        max_pool1d_with_indices(x: R, kernel_size: usize, stride: usize, padding: usize, dilation: usize, ceil_mode: bool) -> (Wrapped<MaxPool1dWithIndices>);
        max_pool1d_with_indices_backward(x: R, kernel_size: usize, stride: usize, padding: usize, dilation: usize, ceil_mode: bool, output_grad: R, indices: I) -> (Wrapped<MaxPool1dBackward>);
        max_pool2d_with_indices(x: R, kernel_size: [usize; 2], stride: [usize; 2], padding: [usize; 2], dilation: [usize; 2], ceil_mode: bool) -> (Wrapped<MaxPool2dWithIndices>);
        max_pool2d_with_indices_backward(x: R, kernel_size: [usize; 2], stride: [usize; 2], padding: [usize; 2], dilation: [usize; 2], ceil_mode: bool, output_grad: R, indices: I) -> (Wrapped<MaxPool2dBackward>);
        interpolate(x: R, output_size: [usize; 2], options: InterpolateOptions) -> F;
        interpolate_backward(x: R, grad: R, output_size: [usize; 2], options: InterpolateOptions) -> F;
        attention(query: F, key: F, value: F, mask: (Option<M>), attn_bias: (Option<F>), options: AttentionModuleOptions) -> F;
        ctc_loss(log_probs: F, targets: I, input_lengths: I, target_lengths: I, blank: usize) -> F;
        has_ctc_loss_backward() -> bool;
        ctc_loss_backward(log_probs: F, targets: I, input_lengths: I, target_lengths: I, grad_loss: F, blank: usize) -> F;
        rfft(signal: F, dim: usize, n: (Option<usize>)) -> (F, F);
        irfft(spectrum_re: F, spectrum_im: F, dim: usize, n: (Option<usize>)) -> F;
    }
}

/// A struct of the inner backend's tensors, which becomes the same struct of ours.
pub(super) trait Rewrap<K> {
    type Ours;
    fn rewrap(self) -> Self::Ours;
}

macro_rules! rewrap {
    ($($type:ident { $($float:ident),* $(; $other:ident: $convert:expr)? })*) => {$(
        impl<K: Kernels> Rewrap<K> for $type<K::Inner> {
            type Ours = $type<Int8Backend<K>>;

            fn rewrap(self) -> Self::Ours {
                $type { $($float: Float::Dense(self.$float),)* $($other: $convert(self.$other))? }
            }
        }
    )*};
}

rewrap! {
    MaxPool1dBackward { x_grad }
    MaxPool2dBackward { x_grad }
    MaxPool1dWithIndices { output; indices: std::convert::identity }
    MaxPool2dWithIndices { output; indices: std::convert::identity }
}

impl<K: Kernels> Rewrap<K> for DeformConv2dBackward<K::Inner> {
    type Ours = DeformConv2dBackward<Int8Backend<K>>;

    fn rewrap(self) -> Self::Ours {
        let [x, offset, weight] =
            [self.x_grad, self.offset_grad, self.weight_grad].map(Float::Dense);
        DeformConv2dBackward::new(
            x,
            offset,
            weight,
            self.mask_grad.map(Float::Dense),
            self.bias_grad.map(Float::Dense),
        )
    }
}
