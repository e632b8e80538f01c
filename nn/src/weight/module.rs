//! A weight as a burn module. Visitors and mappers see its lists as host tensors, which are only made
//! if they look, so that records hold it whole and an optimizer passes by at no cost.

use std::sync::{Arc, LazyLock};

use burn::module::{
    Content, Devices, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
    Param, ParamId,
};
use burn::tensor::{Device, Int, Tensor, TensorData};
use bytemuck::{Pod, cast_slice, pod_collect_to_vec};

use super::{Weight, list};
use crate::{HostInt8, Mode, handoff};

/// One list of a weight: its name, its number of bytes, and the way to it.
type Field = (&'static str, usize, fn(&HostInt8) -> &[i8], fn(&mut HostInt8, &[i8]));

fn set<T: Pod>(list: &mut Vec<T>, bytes: &[i8]) {
    *list = pod_collect_to_vec(bytes);
}

impl Weight {
    /// Every list is shown as bytes, which keeps it from mappers that cast, quantize or train floats.
    fn fields(&self) -> Vec<Field> {
        let blocks = qtensor_core::Layout::blocked(&self.shape, &self.stored.block).blocks();
        let mut fields: Vec<Field> = vec![
            (
                "codes",
                self.shape.iter().product(),
                |it| &it.codes,
                |it, bytes| set(&mut it.codes, bytes),
            ),
            (
                "scales",
                4 * blocks,
                |it| cast_slice(&it.scales),
                |it, bytes| set(&mut it.scales, bytes),
            ),
        ];
        if self.stored.mode == Mode::Affine {
            fields.push((
                "zero_points",
                blocks,
                |it| &it.zero_points,
                |it, bytes| set(&mut it.zero_points, bytes),
            ));
        }
        if let Some([count, outputs]) = self.kept().map(|kept| kept.values.dims()) {
            fields.push((
                "kept_channels",
                4 * count,
                |it| it.kept.as_ref().map_or(&[], |kept| cast_slice(&kept.channels)),
                |it, bytes| it.kept.iter_mut().for_each(|kept| set(&mut kept.channels, bytes)),
            ));
            fields.push((
                "kept_values",
                4 * count * outputs,
                |it| it.kept.as_ref().map_or(&[], |kept| cast_slice(&kept.values)),
                |it, bytes| it.kept.iter_mut().for_each(|kept| set(&mut kept.values, bytes)),
            ));
        }
        fields
    }

    /// Each field, with a lazy parameter that holds it.
    fn params(&self) -> impl Iterator<Item = (Field, Param<Tensor<1, Int>>)> {
        let weight = self.clone();
        let host = Arc::new(LazyLock::new(move || weight.to_host()));
        (0..).zip(self.fields()).map(move |(number, field)| {
            let ((_, len, get, _), host) = (field, host.clone());
            let make = move |device: &Device, _| {
                let data = TensorData::new(get(&host).to_vec(), [len]);
                Tensor::from_data(data, (device, burn::tensor::DType::I8))
            };
            let id = ParamId::from(self.id.val().wrapping_add(number));
            (field, Param::uninitialized(id, make, Device::flex(), false, [len].into()))
        })
    }
}

const CONTAINER: &str = "Struct:Weight";

impl Module for Weight {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        if handoff::is_wanted() {
            handoff::put(self.clone());
            visitor.enter_module("", handoff::SIGNAL);
            return visitor.exit_module("", handoff::SIGNAL);
        }
        for ((name, ..), param) in self.params() {
            visitor.enter_module(name, CONTAINER);
            visitor.visit_int(&param);
            visitor.exit_module(name, CONTAINER);
        }
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        if handoff::is_wanted() {
            handoff::put(self);
            mapper.enter_module("", handoff::SIGNAL);
            mapper.exit_module("", handoff::SIGNAL);
            return handoff::take();
        }
        let mut changed = None;
        for ((name, _, _, set), param) in self.params() {
            mapper.enter_module(name, CONTAINER);
            let param = mapper.map_int(param);
            mapper.exit_module(name, CONTAINER);
            if param.is_initialized() {
                set(changed.get_or_insert_with(|| self.to_host()), &list(param.val().into_data()));
            }
        }
        let Some(host) = changed else { return self };
        qtensor_file::check(&host)
            .unwrap_or_else(|error| panic!("qtensor: a weight was given bad values: {error}"));
        self.replaced(self.device.clone(), |_| host)
    }

    fn to_device(self, device: &Device) -> Self {
        let device = device.clone().without_autodiff();
        if device == self.device { self } else { self.replaced(device, Self::to_host) }
    }

    fn fork(self, device: &Device) -> Self {
        self.to_device(device)
    }

    fn collect_devices(&self, mut devices: Devices) -> Devices {
        if !devices.contains(&self.device) {
            devices.push(self.device.clone());
        }
        devices
    }

    fn train(self) -> Self {
        self
    }

    fn valid(&self) -> Self {
        self.clone()
    }

    fn materialize(self) -> Self {
        self
    }
}

impl std::fmt::Debug for Weight {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Weight({:?}, {})", self.shape(), self.scheme())
    }
}

impl ModuleDisplayDefault for Weight {
    fn content(&self, content: Content) -> Option<Content> {
        content.add_formatted(&format!("{self:?}")).optional()
    }
}

impl ModuleDisplay for Weight {}
