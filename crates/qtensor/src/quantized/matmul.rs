//! Matrix products with a quantized side, and the layers made of them.

use burn_backend::ops::{FloatTensorOps, IntTensorOps, ModuleOps};
use burn_backend::tensor::IntTensor;
use burn_backend::{FloatDType, Shape, TensorMetadata};
use qtensor_core::{Layout, Lhs};

use super::arithmetic::{broadcast, leader};
use super::{Activations, Float, Quantized, cast};
use crate::kernels::{Dense, Kernels, Storage};

impl<K: Kernels> Float<K> {
    pub(crate) fn matmul(self, rhs: Self) -> Self {
        let lead = leader([&self, &rhs].into_iter()).filter(|_| self.rank() >= 2);
        let Some(lead) = lead else {
            return Self::Dense(K::matmul_float(self.dense(), rhs.dense()));
        };
        let product = Self::Dense(match rhs.quantized() {
            Some(weight) => weight.multiply(self.clone(), None),
            // (AB) = (B'A')', which puts the quantized side on the right.
            None => {
                let transposed = self.clone().transposed();
                let weight = transposed.quantized().expect("a transposed view keeps its codes");
                K::Inner::float_transpose(weight.multiply(rhs.clone().transposed(), None))
            }
        });
        let shape = product.shape();
        match lead.result_ranges(&shape, || Layout::shared(&shape)) {
            Some(ranges) => product.to_int8(lead.mode, ranges).into(),
            None => product,
        }
    }

    pub(crate) fn transposed(self) -> Self {
        let last = self.rank() - 1;
        self.moved(
            |it| it.viewed(|layout| Some(layout.swapped(last - 1, last))),
            K::Inner::float_transpose,
        )
    }

    pub(crate) fn linear(self, weight: Self, bias: Option<Dense<K>>) -> Dense<K> {
        match weight.quantized() {
            Some(weight) => weight.multiply(self, bias),
            None => K::Inner::linear(self.dense(), weight.dense(), bias),
        }
    }

    pub(crate) fn embedding(self, indices: IntTensor<K::Inner>) -> Dense<K> {
        let Some(table) = self.quantized() else {
            return K::Inner::embedding(self.dense(), indices);
        };
        let shape: Shape = indices.shape().iter().copied().chain([table.shape()[1]]).collect();
        let flat = Shape::new([indices.shape().num_elements()]);
        let indices = K::Inner::int_reshape(indices, flat);
        let rows = self.moved(
            |table| table.selected(0, indices.clone()),
            |table| K::Inner::float_select(table, 0, indices.clone()),
        );
        let probe = rows.quantized().and_then(|rows| rows.probe.clone());
        let rows = rows.dense();
        if let Some(probe) = probe {
            probe.observer.see(probe.twin, rows.clone());
        }
        K::Inner::float_reshape(rows, shape)
    }
}

impl<K: Kernels> Quantized<K> {
    /// `lhs @ self + bias`, where `self` may lack leading axes.
    fn multiply(&self, lhs: Float<K>, bias: Option<Dense<K>>) -> Dense<K> {
        let result = self.product(lhs.clone(), bias.clone());
        if let Some(probe) = &self.probe {
            probe
                .observer
                .see(K::Inner::linear(lhs.dense(), probe.twin.clone(), bias), result.clone());
        }
        result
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
        let round_rows = self.activations == Activations::Int8 && lhs.quantized().is_none();
        let mut lhs = Lhs { operand: lhs.input(), round_rows };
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

    fn per_column(&self, bias: Dense<K>, columns: usize) -> K::Floats {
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
