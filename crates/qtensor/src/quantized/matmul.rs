//! Matrix products with a quantized side, and the layers made of them.

use burn_backend::ops::{FloatTensorOps, IntTensorOps, ModuleOps};
use burn_backend::tensor::IntTensor;
use burn_backend::{FloatDType, Shape, TensorMetadata};
use qtensor_core::{Binary, Expr, Layout, Lhs, Rounding};

use super::arithmetic::{broadcast, leader};
use super::{Float, Quantized, cast};
use crate::kernels::{Dense, Kernels, Storage, Term};

impl<K: Kernels> Float<K> {
    pub(crate) fn matmul(self, rhs: Self) -> Self {
        let Some(lead) = leader([&self, &rhs].into_iter()).filter(|_| self.rank() >= 2) else {
            return self
                .fused_matmul(&rhs)
                .unwrap_or_else(|| Self::Dense(K::matmul_float(self.dense(), rhs.dense())));
        };
        let product = Self::Dense(if rhs.codes().is_some() {
            self.clone().linear(rhs.clone(), None)
        } else {
            // (AB) = (B'A')', which puts the quantized side on the right.
            K::Inner::float_transpose(
                rhs.clone().transposed().linear(self.clone().transposed(), None),
            )
        });
        let shape = product.shape();
        match lead.result_ranges(&shape, || Layout::shared(&shape)) {
            Some(ranges) => product.to_int8(lead.mode, ranges).into(),
            None => product,
        }
    }

    /// `self @ weight + bias`, where `weight` may lack leading axes.
    pub(crate) fn linear(self, weight: Self, bias: Option<Dense<K>>) -> Dense<K> {
        let Some(codes) =
            weight.codes().filter(|it| it.kept.as_ref().is_none_or(|kept| kept.axis == 0))
        else {
            return K::Inner::linear(self.dense(), weight.dense(), bias);
        };
        let input = codes.probe.as_ref().map(|_| self.clone().dense());
        let float = |twin| K::Inner::linear(self.clone().dense(), twin, bias.clone());
        codes.watched(input.as_ref(), float, || {
            let Some(kept) = &codes.kept else { return codes.product(self.clone(), bias.clone()) };
            let (dtype, x) = (self.dtype().into(), self.clone().dense());
            // The kept channels meet codes of 0, and would only widen the range of the others.
            let rest = codes.product(Self::Dense(kept.masked(x.clone())), bias.clone());
            cast::<K>(Self::Dense(rest).sum(Self::Dense(kept.product(x))), dtype)
        })
    }

    fn sum(self, other: Self) -> Dense<K> {
        let ours =
            Self::computed(Expr::Binary(Binary::Add, Term::Tensor(&self), Term::Tensor(&other)));
        ours.map_or_else(|| K::Inner::float_add(self.dense(), other.dense()), Self::dense)
    }

    pub(crate) fn embedding(self, indices: IntTensor<K::Inner>) -> Dense<K> {
        let Some(table) =
            self.codes().filter(|it| it.kept.as_ref().is_none_or(|kept| kept.axis == 1))
        else {
            return K::Inner::embedding(self.dense(), indices);
        };
        let shape: Shape = indices.shape().iter().copied().chain([table.shape()[1]]).collect();
        let flat = Shape::new([indices.shape().num_elements()]);
        let indices = K::Inner::int_reshape(indices, flat);
        let select = |table| K::Inner::float_select(table, 0, indices.clone());
        let rows = table.watched(None, select, || {
            let Some(rows) = table.selected(0, indices.clone()) else {
                return select(table.expand());
            };
            let rest = Quantized { kept: None, dtype: FloatDType::F32, ..rows }.expand();
            cast::<K>(
                table
                    .kept
                    .iter()
                    .fold(rest, |rest, kept| kept.restore(rest, Some(indices.clone()))),
                table.dtype,
            )
        });
        K::Inner::float_reshape(rows, shape)
    }
}

impl<K: Kernels> Quantized<K> {
    /// Lets the kernels bring a matrix into the form that they keep it in, before its first use.
    pub(crate) fn warm_up(&self) {
        let row =
            K::Inner::float_zeros(Shape::new([1, self.shape()[0]]), &self.device, FloatDType::F32);
        self.product(Float::Dense(row), None);
    }

    fn product(&self, lhs: Float<K>, bias: Option<Dense<K>>) -> Dense<K> {
        let (lhs_shape, rhs_shape) = (lhs.shape(), self.shape());
        let (Some((batch, &[rows, depth])), Some((rhs_batch, &[rhs_depth, columns]))) =
            (lhs_shape.split_last_chunk(), rhs_shape.split_last_chunk())
        else {
            panic!(
                "qtensor: cannot multiply shapes {lhs_shape} and {rhs_shape}: both need two axes"
            );
        };
        assert!(
            depth == rhs_depth,
            "qtensor: cannot multiply shapes {lhs_shape} and {rhs_shape}: {depth} != {rhs_depth}"
        );
        let batch = if rhs_batch.is_empty() { batch.into() } else { broadcast(batch, rhs_batch) };
        let with = |last: [usize; 2]| batch.iter().copied().chain(last).collect::<Shape>();

        let dtype = lhs.dtype().into();
        let rounding =
            if lhs.quantized().is_some() { Rounding::None } else { self.activations.rounding() };
        let mut lhs = Lhs { operand: lhs.input(), rounding };
        let mut rhs = self.data.clone();
        lhs.operand.layouts_mut().for_each(|layout| layout.expand(&with([rows, depth])));
        for layout in [&mut rhs.codes.layout, &mut rhs.grid.layout] {
            layout.expand(&with([depth, columns]));
        }

        // With one right side for the whole batch, the rows of all the left sides are one matrix.
        let is_one_matrix =
            |layout: &Layout| layout.axes[..batch.len()].iter().all(|it| it.is_shared());
        let tall = [batch.num_elements() * rows, depth];
        let mut shape = with([rows, columns]);
        if is_one_matrix(&rhs.codes.layout)
            && is_one_matrix(&rhs.grid.layout)
            && let Some(layouts) =
                lhs.operand.layouts_mut().map(|it| it.reshaped(&tall)).collect::<Option<Vec<_>>>()
        {
            lhs.operand.layouts_mut().zip(layouts).for_each(|(layout, tall)| *layout = tall);
            rhs.codes.layout.axes.drain(..batch.len());
            rhs.grid.layout.axes.drain(..batch.len());
            shape = Shape::new([tall[0], columns]);
        }
        let bias = bias.map(|bias| self.per_column(bias, columns));
        let result = K::matmul(lhs, rhs, bias, shape, &self.device);
        cast::<K>(K::Inner::float_reshape(result, with([rows, columns])), dtype)
    }

    pub(super) fn per_column(&self, bias: Dense<K>, columns: usize) -> K::Floats {
        let len = bias.shape().num_elements();
        assert!(
            len == columns || len == 1,
            "qtensor: a bias of size {len} does not fit {columns} outputs"
        );
        let mut view = K::view(cast::<K>(bias, FloatDType::F32));
        view.layout.expand(&[columns]);
        if view.layout.offset == 0 && view.layout.is_dense() {
            view.buffer
        } else {
            Storage::copy(view, &self.device)
        }
    }
}
