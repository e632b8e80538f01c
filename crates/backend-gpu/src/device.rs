//! A device that is known to work, and its failures as errors.
//!
//! cubecl runs commands on another thread and keeps quiet about those that fail, so a read would
//! give whatever the buffer held. Every read here first asks whether anything went wrong.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use burn_wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
use burn_wgpu::{WgpuDevice, WgpuRuntime};
use cubecl::Runtime;
use cubecl::client::ComputeClient;
use cubecl::future::block_on;
use wgpu::DeviceType;

use crate::Buffer;
use crate::launch::Variant;

/// Why the GPU could not do something.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
#[non_exhaustive]
pub enum GpuError {
    #[error("no GPU adapter was found for {0:?}: install a Vulkan, Metal or DX12 driver")]
    NoAdapter(WgpuDevice),
    #[error("a buffer of {bytes} bytes is larger than this GPU's limit of {limit} bytes")]
    TooLarge { bytes: u64, limit: u64 },
    #[error("the GPU could not compile the shader {shader}: {cause}")]
    Compile { shader: String, cause: String },
    #[error("the GPU device was lost or has failed: {0}")]
    Failed(String),
    #[error("a product over {depth} values is longer than this GPU's limit of {limit}")]
    TooDeep { depth: usize, limit: usize },
    #[error("index {index} is out of bounds for axis {axis} of size {len}")]
    Index { index: i32, axis: u32, len: u32 },
}

/// One device.
pub struct Gpu {
    pub(crate) client: ComputeClient<WgpuRuntime>,
    device: WgpuDevice,
    name: String,
    /// lavapipe ends every shader after 65,535 turns of its loops, and says nothing.
    pub(crate) is_emulated: bool,
    /// The shaders that it has compiled.
    pub(crate) compiled: Mutex<HashSet<Variant>>,
}

static DEVICES: LazyLock<Mutex<HashMap<WgpuDevice, Arc<Gpu>>>> = LazyLock::new(Mutex::default);

thread_local! {
    /// For each device, where this thread's gathers since its last read record a bad index.
    static FAULTS: RefCell<HashMap<WgpuDevice, Buffer>> = RefCell::default();
}

/// The name of the adapter that cubecl picks for `device`, and whether it is a CPU.
fn adapter(device: &WgpuDevice) -> Option<(String, bool)> {
    let backends = AutoGraphicsApi::backend().into();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let nth = |kind, index| {
        let all: Vec<_> = block_on(instance.enumerate_adapters(backends))
            .iter()
            .map(wgpu::Adapter::get_info)
            .collect();
        [kind, DeviceType::Other]
            .into_iter()
            .find_map(|kind| all.iter().filter(|it| it.device_type == kind).nth(index).cloned())
    };
    let info = match *device {
        WgpuDevice::Existing(_) => return Some(("an adapter set up by the program".into(), false)),
        WgpuDevice::DiscreteGpu(index) => nth(DeviceType::DiscreteGpu, index),
        WgpuDevice::IntegratedGpu(index) => nth(DeviceType::IntegratedGpu, index),
        WgpuDevice::VirtualGpu(index) => nth(DeviceType::VirtualGpu, index),
        WgpuDevice::Cpu => nth(DeviceType::Cpu, 0),
        _ => {
            let options = wgpu::RequestAdapterOptions {
                power_preference: wgpu::PowerPreference::HighPerformance,
                ..Default::default()
            };
            block_on(instance.request_adapter(&options)).ok().map(|adapter| adapter.get_info())
        }
    }?;
    let is_emulated = info.device_type == DeviceType::Cpu;
    let note = if is_emulated { ", emulated on the CPU" } else { "" };
    Some((format!("{} ({}{note})", info.name, info.backend), is_emulated))
}

/// Runs `work`, which cubecl ends with a panic if the device is gone.
pub(crate) fn guarded<T, E: std::fmt::Display>(
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(payload) => Err(payload
            .downcast::<String>()
            .map_or("no cause was given".into(), |message| *message)),
    }
}

impl Gpu {
    /// The device, which is set up on first use.
    pub fn open(device: &WgpuDevice) -> Result<Arc<Self>, GpuError> {
        let mut devices = DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = devices.get(device) {
            return Ok(gpu.clone());
        }
        let (name, is_emulated) =
            adapter(device).ok_or_else(|| GpuError::NoAdapter(device.clone()))?;
        let client =
            guarded(|| Ok::<_, String>(WgpuRuntime::client(device))).map_err(GpuError::Failed)?;
        let gpu = Arc::new(Self {
            client,
            device: device.clone(),
            name,
            is_emulated,
            compiled: Mutex::default(),
        });
        Ok(devices.entry(device.clone()).or_insert(gpu).clone())
    }

    /// The adapter, and the graphics API that reaches it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Metal has no instruction for `dot4I8Packed`.
    pub(crate) fn has_packed_dot(&self) -> bool {
        *self.client.info() != wgpu::Backend::Metal
    }

    /// Whether one buffer can hold `bytes`. Shaders count positions in 32 bits.
    pub fn admit(&self, bytes: u64) -> Result<(), GpuError> {
        let limit = self.client.properties().memory.max_page_size.min(i32::MAX as u64);
        if bytes <= limit { Ok(()) } else { Err(GpuError::TooLarge { bytes, limit }) }
    }

    pub(crate) fn fault_record(self: &Arc<Self>) -> Result<Buffer, GpuError> {
        let known = FAULTS.with_borrow(|faults| faults.get(&self.device).cloned());
        let record = known.map_or_else(|| Buffer::upload(self, &[0u32; 4]), Ok)?;
        FAULTS.with_borrow_mut(|faults| faults.insert(self.device.clone(), record.clone()));
        Ok(record)
    }

    /// Runs `read`, which waits for the device, unless some earlier work of this thread failed.
    pub fn checked<T, E: std::fmt::Display>(
        &self,
        read: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, GpuError> {
        guarded(|| self.client.flush()).map_err(GpuError::Failed)?;
        if let Some(record) = FAULTS.with_borrow_mut(|faults| faults.remove(&self.device))
            && let [1, index, axis, len] = record.download::<u32>(4)?[..]
        {
            return Err(GpuError::Index { index: index.cast_signed(), axis, len });
        }
        guarded(read).map_err(GpuError::Failed)
    }
}
