//! A convolution as products with copies of its patches, for a device with no kernel of its own.
//!
//! Each image is quantized once, affinely over its own range, and padded with its zero point. The
//! patches are then a strided view of those codes.

use burn_backend::Shape;
use burn_backend::ops::FloatTensorOps;
use qtensor_core::{Axis, Expr, Grid, Int8, Layout, Operand, Part, Ranges, Span, View, Window};

use super::conv::{CHANNELS_LAST, Geometry};
use super::{Float, Quantized, uniform};
use crate::kernels::{Dense, Device, Input, Kernels, Storage};
use crate::{Activations, Mode};

/// The most elements of patches that are ever copied out at once.
const MOST_COPIED: usize = 1 << 22;
const CHANNELS_FIRST: [usize; 4] = [0, 1, 2, 3];

impl Geometry {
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

impl<K: Kernels> Quantized<K> {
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

    /// The weights times copies of the patches, a bounded number at a time.
    pub(super) fn on_copies(
        &self,
        x: Dense<K>,
        matrices: &Float<K>,
        geometry: &Geometry,
    ) -> Dense<K> {
        let Geometry { images, groups, result: [rows, columns], .. } = *geometry;
        let input = &self.prepared(x, geometry);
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
