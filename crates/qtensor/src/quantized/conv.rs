//! Convolutions with a quantized weight, as products with the input's patches.
//!
//! For a device with no kernel of its own, each image is quantized once, affinely over its own range, and padded with its zero point. The
//! patches are then a strided view of those codes.

use burn_backend::ops::{ConvOptions, FloatTensorOps, ModuleOps};
use burn_backend::{FloatDType, Shape, TensorMetadata};
use qtensor_core::{Axis, Expr, Grid, Int8, Layout, Operand, Part, Ranges, Span, View, Window};

use super::{Float, Quantized, cast, uniform};
use crate::kernels::{Dense, Device, Input, Kernels, Storage};
use crate::{Activations, Mode};

/// The most elements of patches that are ever copied out at once.
const MOST_COPIED: usize = 1 << 22;
const CHANNELS_FIRST: [usize; 4] = [0, 1, 2, 3];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The sizes of one convolution.
struct Geometry {
    images: usize,
    groups: usize,
    /// The channels of one group.
    inputs: usize,
    outputs: usize,
    window: Window,
    result: [usize; 2],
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

    fn depth(&self) -> usize {
        self.window.kernel[0] * self.window.kernel[1] * self.inputs
    }

    /// From the padded input: image, group, kernel row, kernel column, channel, row and column.
    fn patches(&self, padded: &Layout) -> Layout {
        let [image, channel, row, column] = [0, 1, 2, 3].map(|axis| padded.axes[axis].stride);
        let Window { stride, dilation, .. } = self.window;
        let axes = [
            (self.images, image, 1),
            (self.groups, channel, self.inputs),
            (self.window.kernel[0], row, dilation[0]),
            (self.window.kernel[1], column, dilation[1]),
            (self.inputs, channel, 1),
            (self.result[0], row, stride[0]),
            (self.result[1], column, stride[1]),
        ];
        let axes = axes.map(|(len, stride, times)| Axis::new(len, 1, stride * times as isize));
        Layout { axes: axes.into_iter().collect(), offset: padded.offset }
    }
}

/// `images` in row-major order, inside a border of `fill`, or of zeros.
fn padded<K: Kernels, S: Storage<K::Inner>>(
    images: View<S>,
    fill: Option<View<S>>,
    padding: [usize; 2],
    device: &Device<K>,
) -> View<S> {
    let mut shape = images.layout.shape();
    let ([top, left], height, width) = (padding, shape[2], shape[3]);
    (shape[2], shape[3]) = (height + 2 * top, width + 2 * left);
    let layout = Layout::contiguous(&shape);
    if images.layout == layout {
        return images;
    }
    let area = |rows: Span, columns: Span| {
        let area = layout.sliced(2, rows).and_then(|it| it.sliced(3, columns));
        area.expect("a dense axis can be sliced")
    };
    let (rows, all_columns) = (Span::run(top, height), Span::run(0, shape[3]));
    let mut parts = vec![Part { source: images, target: area(rows, Span::run(left, width)) }];
    let borders = [
        (Span::run(0, top), all_columns),
        (Span::run(top + height, top), all_columns),
        (rows, Span::run(0, left)),
        (rows, Span::run(left + width, left)),
    ];
    for ((rows, columns), fill) in borders
        .into_iter()
        .zip(fill.iter().cycle())
        .filter(|((rows, columns), _)| rows.len * columns.len > 0)
    {
        let target = area(rows, columns);
        parts.push(Part {
            source: View {
                buffer: fill.buffer.clone(),
                layout: fill.layout.expanded(&target.shape()),
            },
            target,
        });
    }
    View { buffer: S::assemble(layout.len(), &parts, device), layout }
}

/// One slot for each image, in a tensor of this shape whose first axis is the images.
fn by_image(grid: &Layout, shape: &[usize]) -> Layout {
    let mut layout = Layout { offset: grid.offset, ..Layout::shared(shape) };
    layout.axes[0] = grid.axes[0];
    layout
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
        let input = self.prepared(x.clone(), &geometry);
        let mut y =
            with_bias(K::Inner::float_reshape(self.on_copies(&input, &matrices, &geometry), shape));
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

    /// The input, quantized if this weight asks for that, and padded.
    fn prepared(&self, x: Dense<K>, geometry: &Geometry) -> Input<K> {
        let (mut view, padding, device) = (K::view(x), geometry.window.padding, &self.device);
        let shape = view.layout.shape();
        // Values are read in the order that they lie in, and only bytes are transposed.
        let stored = if view.layout.permuted(&CHANNELS_LAST).is_dense() {
            CHANNELS_LAST
        } else {
            CHANNELS_FIRST
        };
        let stored_shape = stored.map(|axis| shape[axis]);
        let ranges = match self.activations.params() {
            _ if self.activations == Activations::Float => {
                return Operand::Float(padded::<K, _>(view, None, padding, device));
            }
            Some(params) => uniform::<K>(Mode::Affine, params, &stored_shape, device),
            None => Ranges::Fresh(Layout::blocked(
                &stored_shape,
                &[1, stored_shape[1], stored_shape[2], stored_shape[3]],
            )),
        };
        view.layout = view.layout.permuted(&stored);
        let Int8 { codes, grid } =
            K::quantize(Expr::Read(Operand::Float(view)), Mode::Affine, ranges, device);
        let fill = grid
            .zero_points
            .clone()
            .map(|buffer| View { buffer, layout: by_image(&grid.layout, &[shape[0], 1, 1, 1]) });
        let codes = View {
            buffer: codes.buffer,
            layout: Layout::contiguous(&stored_shape).unpermuted(&stored),
        };
        Operand::Int8(Int8 { codes: padded::<K, _>(codes, fill, padding, device), grid })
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

    /// The weights times copies of the patches, a bounded number at a time.
    fn on_copies(&self, input: &Input<K>, matrices: &Float<K>, geometry: &Geometry) -> Dense<K> {
        let Geometry { images, groups, result: [rows, columns], .. } = *geometry;
        let per_pixel = groups * geometry.depth();
        // A piece is whole images, or whole rows of one image, or part of one row.
        let pieces = |len: usize, each: usize| {
            let most = (MOST_COPIED / each).max(1);
            (0..len).step_by(most).map(move |first| Span::run(first, most.min(len - first)))
        };
        let multiply = |spans: [Span; 3]| {
            let cut = |layout: Layout| {
                [0, 5, 6]
                    .into_iter()
                    .zip(spans)
                    .try_fold(layout, |it, (axis, span)| it.sliced(axis, span))
            };
            let patches = |padded: &Layout| {
                cut(geometry.patches(padded)).expect("a dense axis can be sliced")
            };
            let shape =
                Shape::new([spans[0].len, groups, geometry.depth(), spans[1].len * spans[2].len]);
            let copy = match input {
                Operand::Int8(Int8 { codes, grid }) => {
                    let source =
                        View { buffer: codes.buffer.clone(), layout: patches(&codes.layout) };
                    let codes = View {
                        buffer: Storage::copy(source, &self.device),
                        layout: Layout::contiguous(&shape),
                    };
                    let images =
                        grid.layout.sliced(0, spans[0]).expect("each image has its own slot");
                    let grid = Grid { layout: by_image(&images, &shape), ..grid.clone() };
                    Quantized::new(Int8 { codes, grid }, Mode::Affine, self.device.clone()).into()
                }
                floats => {
                    let mut floats = floats.clone();
                    let mut copied = Shape::new([]);
                    for layout in floats.layouts_mut() {
                        *layout = patches(layout);
                        copied = layout.shape()[..].into();
                    }
                    Float::Dense(K::Inner::float_reshape(
                        K::evaluate(Expr::Read(floats), copied, &self.device),
                        shape,
                    ))
                }
            };
            matrices.clone().matmul(copy).dense()
        };
        let join = |mut parts: Vec<Dense<K>>, axis| {
            if parts.len() == 1 { parts.remove(0) } else { K::Inner::float_cat(parts, axis) }
        };
        let of_images = |images| {
            let bands = pieces(rows, per_pixel * columns);
            let pixels = bands.flat_map(|rows| {
                pieces(columns, per_pixel).map(move |columns| [images, rows, columns])
            });
            join(pixels.map(multiply).collect(), 3)
        };
        join(pieces(images, per_pixel * rows * columns).map(of_images).collect(), 0)
    }
}
