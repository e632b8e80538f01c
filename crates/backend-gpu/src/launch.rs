//! Gives a shader its buffers and parameters by name, and starts it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use burn_wgpu::{KernelSource, SourceKernel, SourceTemplate};
use cubecl::prelude::KernelId;
use cubecl::server::{KernelArguments, MetadataBindingInfo};
use cubecl::{CubeCount, CubeDim};
use qtensor_core::{Grid, Layout};
use qtensor_wgsl::{Program, Shader};

use crate::device::guarded;
use crate::{Buffer, Gpu, GpuError};

/// Makes one adapter behave as another would. It is for tests and benchmarks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// Pushes each first guess at a quotient off by this many units in the last place.
    pub nudge: i32,
    /// Uses the kernels that Metal gets, which has no packed dot product.
    pub float_dots: bool,
}

thread_local! {
    pub(crate) static TUNING: Cell<Tuning> = Cell::default();
}

/// Runs `work` with this thread's kernels tuned so.
pub fn with_tuning<T>(tuning: Tuning, work: impl FnOnce() -> T) -> T {
    struct Restore(Tuning);
    impl Drop for Restore {
        fn drop(&mut self) {
            TUNING.set(self.0);
        }
    }
    let _restore = Restore(TUNING.replace(tuning));
    work()
}

/// A shader and its nudge.
pub(crate) type Variant = (Shader, i32);

static PROGRAMS: LazyLock<Mutex<HashMap<Variant, Arc<Program>>>> = LazyLock::new(Mutex::default);

struct Source(Variant, Arc<Program>);

impl KernelSource for Source {
    fn source(&self) -> SourceTemplate {
        SourceTemplate::new(self.1.source.clone())
    }

    fn id(&self) -> KernelId {
        KernelId::new::<Self>().info(self.0)
    }
}

pub(crate) struct Launch {
    source: Source,
    buffers: Vec<Option<Buffer>>,
    info: Vec<u32>,
}

/// The place of the name that is made of these parts.
fn place(names: &[String], [first, second]: [&str; 2]) -> usize {
    let found = names.iter().position(|name| name.strip_prefix(first) == Some(second));
    found.unwrap_or_else(|| unreachable!("the shader has no `{first}{second}`"))
}

impl Launch {
    pub fn new(shader: Shader) -> Self {
        let variant = (shader, TUNING.get().nudge);
        let mut programs = PROGRAMS.lock().unwrap_or_else(PoisonError::into_inner);
        let program =
            programs.entry(variant).or_insert_with(|| shader.program(variant.1).into()).clone();
        let (buffers, info) = (vec![None; program.buffers.len()], vec![0; program.fields.len()]);
        Self { source: Source(variant, program), buffers, info }
    }

    pub fn buffer(self, name: &str, buffer: &Buffer) -> Self {
        self.buffer_of(name, "", buffer)
    }

    pub fn buffer_of(mut self, tensor: &str, part: &str, buffer: &Buffer) -> Self {
        self.buffers[place(&self.source.1.buffers, [tensor, part])] = Some(buffer.clone());
        self
    }

    pub fn field(self, name: &str, value: usize) -> Self {
        self.field_of(name, "", value)
    }

    pub fn field_of(mut self, tensor: &str, part: &str, value: usize) -> Self {
        self.info[place(&self.source.1.fields, [tensor, part])] = value as u32;
        self
    }

    /// Appends `layout`, and sets a field to where it starts.
    pub fn layout_of(mut self, tensor: &str, part: &str, layout: &Layout) -> Self {
        let start = self.info.len();
        self.info.extend([layout.rank() as u32, layout.offset as u32]);
        self.info.extend(
            layout
                .axes
                .iter()
                .flat_map(|axis| [axis.len as u32, axis.block as u32, axis.stride as u32]),
        );
        self.field_of(tensor, part, start)
    }

    pub fn grid(mut self, tensor: &str, grid: &Grid<Buffer, Buffer>) -> Self {
        if let Some(zero_points) = &grid.zero_points {
            self = self.buffer_of(tensor, "_zero_points", zero_points);
        }
        self.buffer_of(tensor, "_scales", &grid.scales).layout_of(tensor, "_grid", &grid.layout)
    }

    /// Starts a shader that is built on `each.wgsl`.
    pub fn for_each(self, gpu: &Arc<Gpu>, items: usize) -> Result<(), GpuError> {
        self.field("items", items).run(gpu, items.div_ceil(256))
    }

    pub fn run(self, gpu: &Arc<Gpu>, workgroups: usize) -> Result<(), GpuError> {
        const MOST_ON_AN_AXIS: usize = 65_535;
        if workgroups == 0 {
            return Ok(());
        }
        let Self { source, buffers, mut info } = self.field("workgroups", workgroups);
        let variant = source.0;
        let binding = |buffer: Option<Buffer>| {
            let buffer = buffer.unwrap_or_else(|| unreachable!("{variant:?} lacks a buffer"));
            assert!(
                Arc::ptr_eq(&buffer.gpu, gpu),
                "qtensor: the operands are on different devices"
            );
            (*buffer.handle).clone().binding()
        };
        info.resize(info.len().next_multiple_of(2), 0);
        let arguments = KernelArguments::new()
            .with_buffers(buffers.into_iter().map(binding).collect())
            .with_info(MetadataBindingInfo::custom(bytemuck::pod_collect_to_vec(&info)));
        let lines = workgroups.div_ceil(MOST_ON_AN_AXIS);
        let count = CubeCount::Static(workgroups.div_ceil(lines) as u32, lines as u32, 1);
        let kernel = Box::new(SourceKernel::new(source, CubeDim::new_1d(1)));
        // SAFETY: the checked launch differs only in putting a counter in every loop. Ours all end.
        unsafe { gpu.client.launch_unchecked(kernel, count, arguments) };

        // A shader that does not compile is skipped in silence, so the first launch is checked.
        let compiled = || gpu.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if !compiled().contains(&variant) {
            let failure = |cause| GpuError::Compile { shader: format!("{:?}", variant.0), cause };
            guarded(|| gpu.client.flush()).map_err(failure)?;
            compiled().insert(variant);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs a GPU adapter"]
    fn a_shader_that_does_not_compile_is_an_error() {
        let gpu = Gpu::open(&Default::default()).unwrap();
        let mut program = Shader::Clear.program(0);
        program.source += "this is not WGSL";
        let launch = Launch {
            source: Source((Shader::Clear, 99), program.into()),
            ..Launch::new(Shader::Clear)
        };
        let error = launch
            .buffer("result", &Buffer::empty::<u32>(&gpu, 1).unwrap())
            .for_each(&gpu, 1)
            .unwrap_err();
        assert!(error.to_string().contains("could not compile the shader Clear"), "{error}");
    }
}
