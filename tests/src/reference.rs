//! The plain reference as a backend. It is also the smallest example of adding one.

use std::sync::Arc;

use burn::tensor::backend::ExecutionError;
use burn::tensor::ops::{BoolTensorOps, IntTensor};
use burn::tensor::{BoolDType, Shape, TensorData};
use burn_flex::{Flex, FlexDevice, FlexTensor};
use qtensor::kernels::{Expr, Input, Kernels, Layout, Lhs, Part, Ranges, Storage, Stored, View};
use qtensor::{Int8Backend, Mode};
use qtensor_core::reference;

/// Every kernel as a plain loop, over burn-flex.
pub type Reference = Int8Backend<ReferenceKernels>;

#[derive(Clone, Copy, Debug, Default)]
pub struct ReferenceKernels;

#[derive(Clone, Debug)]
pub struct Elements<T>(Arc<[T]>);

impl<T: Clone> Elements<T> {
    fn new(elements: &impl AsRef<[T]>) -> Self {
        Self(elements.as_ref().into())
    }

    fn slice(&self) -> &[T] {
        &self.0
    }
}

impl<T: Copy + Default + std::fmt::Debug + Send + Sync + 'static> Storage<Flex> for Elements<T> {
    type Element = T;

    fn upload(elements: Vec<T>, _: &FlexDevice) -> Self {
        Self::new(&elements)
    }

    fn download(view: &View<Self>) -> Result<Vec<T>, ExecutionError> {
        Ok(Self::copy(view.clone(), &FlexDevice).0.to_vec())
    }

    fn assemble(len: usize, parts: &[Part<Self>], _: &FlexDevice) -> Self {
        let parts: Vec<_> = parts.iter().map(|part| part.map(Self::slice)).collect();
        Self::new(&reference::assemble(len, &parts))
    }

    fn gather(source: View<Self>, axis: usize, indices: IntTensor<Flex>, shape: &[usize]) -> Self {
        let indices = indices.into_data();
        let layout = Layout::contiguous(&indices.shape).expanded(shape);
        let buffer: Vec<i64> =
            if layout.is_empty() { Vec::new() } else { indices.iter().collect() };
        Self::new(&reference::gather(
            &source.map(Self::slice),
            axis,
            &View { buffer: &buffer, layout },
        ))
    }

    fn bytes(&self) -> usize {
        size_of_val(self.slice())
    }

    fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }
}

fn slices(operand: &Input<ReferenceKernels>) -> reference::Input<'_> {
    operand.map(Elements::slice, Elements::slice)
}

impl Kernels for ReferenceKernels {
    type Inner = Flex;
    type Bytes = Elements<i8>;
    type Floats = Elements<f32>;

    fn name(_: &FlexDevice) -> String {
        "reference".into()
    }

    fn view(tensor: FlexTensor) -> View<Elements<f32>> {
        let layout = Layout::contiguous(tensor.layout().shape());
        let values =
            if layout.is_empty() { Vec::new() } else { tensor.into_data().iter().collect() };
        View { buffer: Elements::new(&values), layout }
    }

    fn evaluate(expr: Expr<Input<Self>>, shape: Shape, _: &FlexDevice) -> FlexTensor {
        FlexTensor::from_data(TensorData::new(
            reference::evaluate(expr.as_ref().map(slices), &shape),
            shape,
        ))
    }

    fn test(
        expr: Expr<Input<Self>>,
        shape: Shape,
        dtype: BoolDType,
        device: &FlexDevice,
    ) -> FlexTensor {
        let values =
            reference::evaluate(expr.as_ref().map(slices), &shape).into_iter().map(|it| it != 0.0);
        Flex::bool_from_data(
            TensorData::new(values.collect(), shape).convert_dtype(dtype.into()),
            device,
        )
    }

    fn quantize(
        expr: Expr<Input<Self>>,
        mode: Mode,
        ranges: Ranges<Elements<i8>, Elements<f32>>,
        _: &FlexDevice,
    ) -> Stored<Self> {
        let ranges = match &ranges {
            Ranges::Fresh(layout) => Ranges::Fresh(layout.clone()),
            Ranges::Given(grid) => Ranges::Given(grid.map(Elements::slice, Elements::slice)),
        };
        reference::quantize(expr.as_ref().map(slices), mode, ranges)
            .map(Elements::new, Elements::new)
    }

    fn matmul(
        lhs: Lhs<Elements<i8>, Elements<f32>>,
        rhs: Stored<Self>,
        bias: Option<Elements<f32>>,
        shape: Shape,
        _: &FlexDevice,
    ) -> FlexTensor {
        let lhs = Lhs { operand: slices(&lhs.operand), rounding: lhs.rounding };
        let rhs = rhs.map(Elements::slice, Elements::slice);
        let values = reference::matmul(lhs, rhs, bias.as_ref().map(Elements::slice), &shape);
        FlexTensor::from_data(TensorData::new(values, shape))
    }
}
