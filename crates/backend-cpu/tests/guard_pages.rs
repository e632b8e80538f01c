//! The kernels against the plain reference, on buffers that touch an unreadable page. A read past
//! either end of one kills the test.
#![allow(unsafe_code, reason = "the buffers are raw pages")]

use qtensor_backend_cpu::{self as cpu, Affine, Buffer, Finish, Isa};
use qtensor_core::{
    Activations, Binary, Expr, Extent, Grid, Int8, Layout, Lhs, Mode, Operand, Ranges, Rounding,
    Unary, View, Window, reference,
};
use region::Protection;

/// Where a buffer sits in its pages.
#[derive(Clone, Copy)]
enum Edge {
    Start,
    End,
}

impl Edge {
    fn hold<T: Copy>(self, len: usize, value: impl Fn(usize) -> T) -> &'static [T] {
        let (page, bytes) = (region::page::size(), len * size_of::<T>());
        let room = bytes.next_multiple_of(page);
        let pages = Box::leak(Box::new(region::alloc(room + 2 * page, Protection::NONE).unwrap()));
        // SAFETY: the slice lies in the middle pages, which are ours, leaked, and made writable.
        unsafe {
            let middle = pages.as_mut_ptr::<u8>().add(page);
            region::protect(middle, room, Protection::READ_WRITE).unwrap();
            let start =
                middle.add(if matches!(self, Self::End) { room - bytes } else { 0 }).cast::<T>();
            (0..len).for_each(|index| start.add(index).write(value(index)));
            std::slice::from_raw_parts(start, len)
        }
    }

    /// Small whole numbers, so that float sums are exact in any order.
    fn floats(self, shape: &[usize]) -> View<&'static [f32]> {
        let layout = Layout::contiguous(shape);
        View { buffer: self.hold(layout.len(), |index| (index * 7 % 23) as f32 - 9.0), layout }
    }

    fn int8(self, shape: &[usize], block: &[usize]) -> Int8<&'static [i8], &'static [f32]> {
        let (layout, blocks) = (Layout::contiguous(shape), Layout::blocked(shape, block));
        let scales = self.hold(blocks.blocks(), |index| (1 + index % 2) as f32);
        let zero_points = Some(self.hold(blocks.blocks(), |index| (index % 5) as i8));
        let codes =
            View { buffer: self.hold(layout.len(), |index| (index * 37 % 61) as i8 - 30), layout };
        Int8 { codes, grid: Grid { scales, zero_points, layout: blocks } }
    }
}

fn everywhere(check: impl Fn(Edge, usize, usize)) {
    for isa in Isa::ALL.into_iter().filter(|isa| isa.is_supported()) {
        for (rows, columns) in [(1, 1), (1, 15), (3, 17), (7, 16), (9, 33), (18, 65), (67, 21)] {
            isa.force(|| [Edge::Start, Edge::End].map(|edge| check(edge, rows, columns))).unwrap();
        }
    }
}

#[test]
fn elementwise_kernels_stay_in_bounds() {
    everywhere(|edge, rows, columns| {
        let shape = [rows, columns];
        for block in [shape, [1, columns], [rows, 1], [1, 3], [2, 20]] {
            let mut transposed = Operand::Int8(edge.int8(&[columns, rows], &[block[1], block[0]]));
            transposed.layouts_mut().for_each(|layout| *layout = layout.swapped(0, 1));
            let (q, x) =
                (Operand::Int8(edge.int8(&shape, &block)), Operand::Float(edge.floats(&shape)));
            for expr in [
                Expr::Read(x.clone()),
                Expr::Unary(Unary::Abs, transposed),
                Expr::Binary(Binary::Div, q.clone(), Operand::Scalar(3.0)),
                Expr::Binary(Binary::Sub, Operand::Float(edge.floats(&[rows, 1])), q.clone()),
                Expr::Binary(Binary::Add, q.clone(), q.clone()),
                Expr::Binary(Binary::Mul, q, x),
            ] {
                assert_eq!(
                    cpu::evaluate(expr.clone(), &shape)[..],
                    reference::evaluate(expr.clone(), &shape)
                );
                let layout = Layout::blocked(&shape, &block);
                let expected =
                    reference::quantize(expr.clone(), Mode::Affine, Ranges::Fresh(layout.clone()));
                assert_eq!(
                    cpu::fit(expr.clone(), Mode::Affine, layout).scales,
                    expected.grid.scales
                );
                let grid = expected.grid.map(
                    |it| edge.hold(it.len(), |at| it[at]),
                    |it| edge.hold(it.len(), |at| it[at]),
                );
                assert_eq!(cpu::quantize(expr, Mode::Affine, &grid)[..], expected.codes.buffer);
            }
        }
    });
}

#[test]
fn products_stay_in_bounds() {
    everywhere(|edge, depth, columns| {
        for (rows, block) in
            [(1, [depth, 1]), (7, [16, 1]), (2, [depth, columns]), (5, [1, columns])]
        {
            let (rhs, bias, shape) = (
                edge.int8(&[depth, columns], &block),
                edge.floats(&[columns]).buffer,
                [rows, columns],
            );
            let held = rhs.map(|codes| Buffer::new(codes.to_vec()), |&scales| scales);
            let x = Operand::Float(edge.floats(&[rows, depth]));
            for (operand, rounding) in [
                (x.clone(), Rounding::None),
                (x, Rounding::PerRow),
                (Operand::Int8(edge.int8(&[rows, depth], &[1, depth])), Rounding::None),
            ] {
                let lhs = Lhs { operand, rounding };
                let expected = reference::matmul(lhs.clone(), rhs.clone(), Some(bias), &shape);
                let actual = cpu::matmul(lhs, held.map(|it| it, |&it| it), Some(bias), &shape);
                // Rounded rows are not whole numbers. Each term is below 1,000.
                let bound = if rounding == Rounding::PerRow {
                    (depth * depth) as f32 * 1000.0 * f32::EPSILON
                } else {
                    0.0
                };
                assert!(
                    actual
                        .iter()
                        .zip(expected)
                        .all(|(actual, expected)| (actual - expected).abs() <= bound)
                );
            }
        }
    });
}

#[test]
fn float_kernels_stay_in_bounds() {
    everywhere(|edge, rows, columns| {
        let x = edge.floats(&[rows, columns]);
        let transposed = View { buffer: x.buffer, layout: x.layout.swapped(0, 1) };
        let copy = cpu::copy(&transposed);
        assert!(
            (0..copy.len())
                .all(|index| copy[index] == x.buffer[index % rows * columns + index / rows])
        );
        let squares: f32 = x.buffer.iter().map(|x| x * x).sum();
        for (lhs, rhs, side) in
            [(x.clone(), transposed.clone(), rows), (transposed, x.clone(), columns)]
        {
            assert_eq!(
                cpu::matmul_float(lhs, rhs, &[side, side]).iter().step_by(side + 1).sum::<f32>(),
                squares
            );
        }
        assert!((cpu::softmax(x.buffer, columns).iter().sum::<f32>() - rows as f32).abs() < 1e-3);
        let ones = edge.hold(columns, |_| 1.0);
        assert!(
            (cpu::layer_norm(x.buffer, ones, Some(ones), 1e-5).iter().sum::<f32>()
                - x.buffer.len() as f32)
                .abs()
                < 0.1
        );
    });
}

/// A formula with every part, and its value on `x`, whose channels take turns in runs.
fn finished(edge: Edge, x: &[f32], channels: usize, run: usize) -> (Finish<'static>, Vec<f32>) {
    let [center, factor, shift] =
        [3, 4, 5].map(|it| edge.hold(channels, |at| (at % it) as f32 - 1.0));
    let residual = edge.floats(&[x.len()]).buffer;
    let value = |(index, x): (usize, &f32)| {
        let at = index / run % channels;
        ((x - center[at]) * factor[at] + shift[at] + residual[index]).max(0.0)
    };
    let finish = Finish {
        affine: Some(Affine { center, factor, shift }),
        residual: Some(residual),
        is_rectified: true,
    };
    (finish, x.iter().enumerate().map(value).collect())
}

#[test]
fn image_kernels_stay_in_bounds() {
    everywhere(|edge, rows, columns| {
        let x = edge.floats(&[rows, columns]);
        for (channels, run) in [(columns, 1), (rows, columns)] {
            let (finish, expected) = finished(edge, x.buffer, channels, run);
            assert_eq!(finish.apply(x.buffer, channels, run)[..], expected);
        }
        let sum = |channel| x.buffer[channel..].iter().step_by(columns).sum::<f32>();
        let means = Vec::from_iter((0..columns).map(|channel| sum(channel) / rows as f32));
        assert_eq!(cpu::mean_pool(x.buffer, rows, columns)[..], means);
    });
}

/// Each patch of each image as a row, with zeros for the padding.
fn patches(images: &[f32], [_, height, width, channels]: [usize; 4], window: Window) -> Vec<f32> {
    let [rows, columns] = window.result([height, width]).unwrap();
    let place = |axis: usize, index: usize, tap: usize, len: usize| {
        let padded = index * window.stride[axis] + tap * window.dilation[axis];
        padded.checked_sub(window.padding[axis]).filter(|&it| it < len)
    };
    let mut all = Vec::new();
    for image in images.chunks(height * width * channels) {
        for (pixel, tap) in (0..rows * columns)
            .flat_map(|pixel| (0..window.kernel[0] * window.kernel[1]).map(move |tap| (pixel, tap)))
        {
            let y = place(0, pixel / columns, tap / window.kernel[1], height);
            let first = y.zip(place(1, pixel % columns, tap % window.kernel[1], width));
            let first = first.map(|(y, x)| (y * width + x) * channels);
            all.extend((0..channels).map(|channel| first.map_or(0.0, |at| image[at + channel])));
        }
    }
    all
}

/// The shapes of images, each with a window, a count of outputs and the rows that share a scale.
/// They give tasks that end within a row, that span images, and that read nothing but padding.
fn convolutions() -> [([usize; 4], Window, usize, usize); 8] {
    let window = |kernel, stride, padding, dilation| Window { kernel, stride, padding, dilation };
    [
        ([1, 1, 1, 1], window([1, 1], [1, 1], [0, 0], [1, 1]), 1, 1),
        ([1, 2, 4500, 3], window([2, 3], [1, 1], [0, 1], [1, 1]), 2, 18),
        ([1, 1, 3, 1], window([1, 2], [1, 1], [0, 2500], [1, 1]), 2, 2),
        ([1, 1, 3, 2], window([1, 2], [1, 1], [0, 2500], [1, 1]), 2, 4),
        ([7, 9, 11, 5], window([3, 3], [1, 1], [1, 1], [1, 1]), 17, 45),
        ([3, 13, 12, 10], window([2, 3], [3, 2], [4, 1], [2, 3]), 5, 16),
        ([2, 5, 5, 33], window([1, 2], [2, 3], [0, 2], [1, 1]), 70, 21),
        ([1, 3, 2, 600], window([2, 2], [1, 1], [0, 0], [1, 1]), 3, 2400),
    ]
}

/// A range of 255, so that whole numbers are exact.
const WHOLE_NUMBERS: Activations = Activations::Int8InRange { min: -121.0, max: 134.0 };

/// Checks a convolution alone and with all that can follow it, on every instruction set.
fn assert_convolves(
    edge: Edge,
    images: &View<&[f32]>,
    (rule, window): (Activations, Window),
    weights: Int8<&[i8], &[f32]>,
    expected: &[f32],
) {
    let (shape, count) = (weights.codes.layout.shape(), images.layout.axes[0].len);
    let held = weights.map(|codes| Buffer::new(codes.to_vec()), |&scales| scales);
    for isa in Isa::ALL.into_iter().filter(|isa| isa.is_supported()) {
        let convolve = |finish| {
            let weights = held.map(|it| it, |&it| it);
            let run = || cpu::convolve(images, None, rule, window, weights, None, finish);
            isa.force(run).unwrap().unwrap()
        };
        let what = format!("{isa}, {shape:?}, {window:?}");
        assert!(convolve(Finish::default()).values[..] == *expected, "{what}");
        let (finish, finished) = finished(edge, expected, shape[0] * shape[2], 1);
        let cpu::Convolved { values, extents } = convolve(finish);
        assert!(values[..] == finished, "{what}");
        let each = values.chunks(values.len() / count).map(|it| Extent::of(it.to_vec()));
        assert_eq!(extents, Some(each.collect()), "{what}");
    }
}

#[test]
fn convolutions_stay_in_bounds() {
    for (shape, window, outputs, block) in convolutions() {
        let depth = window.kernel[0] * window.kernel[1] * shape[3];
        for edge in [Edge::Start, Edge::End] {
            let (images, mut weights) =
                (edge.floats(&shape), edge.int8(&[depth, outputs], &[block, 1]));
            let rows = patches(images.buffer, shape, window);
            let layout = Layout::contiguous(&[rows.len() / depth, depth]);
            let operand = Operand::Float(View { buffer: &rows[..], layout });
            let (lhs, result) =
                (Lhs { operand, rounding: Rounding::None }, [rows.len() / depth, outputs]);
            let expected = reference::matmul(lhs, weights.clone(), None, &result);
            weights.codes.layout.expand(&[1, depth, outputs]);
            weights.grid.layout.expand(&[1, depth, outputs]);
            assert_convolves(edge, &images, (WHOLE_NUMBERS, window), weights, &expected);
        }
    }
}

#[test]
fn depthwise_convolutions_stay_in_bounds_in_every_window() {
    for (shape @ [.., channels], window, ..) in convolutions() {
        let taps = window.kernel[0] * window.kernel[1];
        for (edge, rule) in [(Edge::Start, Activations::Float), (Edge::End, WHOLE_NUMBERS)] {
            let (images, weights) =
                (edge.floats(&shape), edge.int8(&[channels, taps, 1], &[1, taps, 1]));
            let read = Expr::Read(Operand::Int8(weights.clone()));
            let kernels = reference::evaluate(read, &[channels, taps, 1]);
            let mut expected = Vec::new();
            for patch in patches(images.buffer, shape, window).chunks(taps * channels) {
                expected.extend(kernels.chunks(taps).enumerate().map(|(channel, kernel)| {
                    let values = patch[channel..].iter().step_by(channels);
                    values.zip(kernel).map(|(x, weight)| x * weight).sum::<f32>()
                }));
            }
            assert_convolves(edge, &images, (rule, window), weights, &expected);
        }
    }
}

#[test]
fn depthwise_convolutions_stay_in_bounds() {
    everywhere(|edge, side, channels| {
        let (images, channels) = (edge.floats(&[1, side, 2, channels + 1]), channels + 1);
        let weights = edge.int8(&[channels, 2, 1], &[1, 2, 1]);
        let (held, bias) =
            (weights.map(|it| Buffer::new(it.to_vec()), |&it| it), edge.floats(&[channels]).buffer);
        let window = Window { kernel: [1, 2], stride: [1, 1], padding: [0, 0], dilation: [1, 1] };
        let actual = cpu::convolve(
            &images,
            None,
            Activations::Float,
            window,
            held.map(|it| it, |&it| it),
            Some(bias),
            Finish::default(),
        );
        let weights = reference::evaluate(Expr::Read(Operand::Int8(weights)), &[channels, 2, 1]);
        let expected = images.buffer.chunks(2 * channels).flat_map(|x| {
            let weights = &weights;
            (0..channels).map(move |at| {
                x[at] * weights[2 * at] + x[channels + at] * weights[2 * at + 1] + bias[at]
            })
        });
        assert_eq!(actual.unwrap().values[..], Vec::from_iter(expected));
    });
}
