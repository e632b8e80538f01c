//! Convolutions with a quantized weight.

use burn_backend::ops::{ConvOptions, FloatTensorOps, ModuleOps};
use burn_backend::{FloatDType, Shape, TensorMetadata};
use qtensor_core::{Expr, Layout, Operand, Window};

use super::{Float, Quantized, cast};
use crate::Activations;
use crate::kernels::{Dense, Kernels};

pub(super) const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The sizes of one convolution.
pub(super) struct Geometry {
    pub images: usize,
    pub groups: usize,
    /// The channels of one group.
    pub inputs: usize,
    pub outputs: usize,
    pub window: Window,
    pub result: [usize; 2],
}

impl Geometry {
    fn new(x: &Shape, weight: &Shape, options: ConvOptions<2>) -> Self {
        let ([images, channels, height, width], [outputs, inputs, rows, columns]) =
            (x.dims(), weight.dims());
        let (groups, kernel) = (options.groups, [rows, columns]);
        assert!(
            channels == inputs * groups && outputs.is_multiple_of(groups),
            "qtensor: an input of shape {x} does not fit a weight of shape {weight} in {groups} group(s)"
        );
        let ConvOptions { stride, padding, dilation, .. } = options;
        let window = Window { kernel, stride, padding, dilation };
        let result = window.result([height, width]).unwrap_or_else(|| {
            panic!("qtensor: a kernel of {kernel:?} is larger than the padded input {x}")
        });
        Self { images, groups, inputs, outputs: outputs / groups, window, result }
    }

    pub fn depth(&self) -> usize {
        self.window.kernel[0] * self.window.kernel[1] * self.inputs
    }
}

impl<K: Kernels> Float<K> {
    pub(crate) fn conv2d(
        self,
        weight: Self,
        bias: Option<Dense<K>>,
        options: ConvOptions<2>,
    ) -> Dense<K> {
        let x = self.dense();
        let float = |weight| {
            K::Inner::conv2d(K::in_row_order(x.clone()), weight, bias.clone(), options.clone())
        };
        match weight.quantized() {
            Some(codes) => codes.watched(Some(&x), float, || {
                codes.convolve(x.clone(), bias.clone(), options.clone())
            }),
            None => float(weight.dense()),
        }
    }
}

impl<K: Kernels> Quantized<K> {
    fn convolve(&self, x: Dense<K>, bias: Option<Dense<K>>, options: ConvOptions<2>) -> Dense<K> {
        let (dtype, geometry) =
            (x.dtype().into(), Geometry::new(&x.shape(), &self.shape(), options));
        let Geometry { images, groups, outputs, result: [rows, columns], .. } = geometry;
        let (x, bias) =
            (cast::<K>(x, FloatDType::F32), bias.map(|bias| cast::<K>(bias, FloatDType::F32)));
        let plain = Self { probe: None, dtype: FloatDType::F32, ..self.clone() };
        let matrices = Float::from(plain).permuted(&CHANNELS_LAST).reshaped(Shape::new([
            1,
            groups,
            outputs,
            geometry.depth(),
        ]));
        let add = |y, term: Dense<K>, shape| {
            K::Inner::float_add(y, K::Inner::float_reshape(term, Shape::new(shape)))
        };
        let with_bias = |y| {
            bias.clone().into_iter().fold(y, |y, bias| add(y, bias, [1, groups * outputs, 1, 1]))
        };
        let shape = Shape::new([images, groups * outputs, rows, columns]);
        let zeros = || K::Inner::float_zeros(shape.clone(), &self.device, FloatDType::F32);
        // burn-wgpu cannot broadcast a bias to an empty tensor.
        if shape.num_elements() == 0 {
            return cast::<K>(zeros(), dtype);
        }
        if x.shape().num_elements() == 0 {
            return cast::<K>(with_bias(zeros()), dtype);
        }

        if let Some(y) = self.directly(&x, &matrices, bias.clone(), &geometry) {
            return cast::<K>(y, dtype);
        }
        let mut y = with_bias(K::Inner::float_reshape(
            self.on_copies(x.clone(), &matrices, &geometry),
            shape,
        ));
        if let Activations::Int8InRange { .. } = self.activations {
            // A given range turns NaN into 0, and an image that holds one must still give NaN.
            let zeros = K::evaluate(
                Expr::Clamp(Operand::Float(K::view(x.clone())), 0.0, 0.0),
                x.shape(),
                &self.device,
            );
            let flat = Shape::new([images, zeros.shape().num_elements() / images]);
            y = add(
                y,
                K::Inner::float_sum_dim(K::Inner::float_reshape(zeros, flat), 1),
                [images, 1, 1, 1],
            );
        }
        cast::<K>(y, dtype)
    }

    /// The result, from a device that has a kernel for it.
    fn directly(
        &self,
        x: &Dense<K>,
        matrices: &Float<K>,
        bias: Option<Dense<K>>,
        geometry: &Geometry,
    ) -> Option<Dense<K>> {
        let by_group = |layout: &Layout| Some(layout.permuted(&[1, 3, 2]));
        let weights = matrices.quantized()?.viewed(by_group)?;
        let bias = bias.map(|bias| self.per_column(bias, geometry.groups * geometry.outputs));
        K::convolve(x, self.activations, geometry.window, weights.data, bias)
    }
}
