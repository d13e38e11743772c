//! The kernels behind stream calls.

use std::sync::OnceLock;

use oxshmem_core::Result;
use oxshmem_core::layout::INVALID_CONTEXT;
use oxshmem_core::settings::DeviceKind;
use oxshmem_device::{Device, Grid, Kernel, Program};
use strum::{IntoStaticStr, VariantArray};

use crate::kernels::state::KernelSide;

/// A kernel of `kernels.hip`, by its name there.
#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", prefix = "stream_")]
pub enum Builtin {
    Put,
    Get,
    Wait,
    Sync,
    Barrier,
    MoveByShots,
    CombineByShots,
    MoveDirectly,
    CombineDirectly,
    AcrossNodes,
    MoveStaged,
    CombineStaged,
    ExchangeStaged,
    CopyBlocks,
}

/// Each [`Builtin`], or why they could not be compiled.
pub struct Builtins(OnceLock<Result<Vec<Kernel>>>);

impl Builtins {
    /// The CPU device compiles on first use. A GPU loads now, because loading code later could wait
    /// for a kernel that is waiting for this very call. A failure matters only once one is needed.
    pub fn new(device: &Device, state: &KernelSide) -> Self {
        let builtins = Self(Default::default());
        if device.kind() != DeviceKind::Cpu {
            _ = builtins.run_once(device, state);
        }
        builtins
    }

    /// A process's first kernel that can print is launched only once all streams are idle. Were it
    /// queued behind a wait that the host has yet to end, the host would hang.
    fn run_once(&self, device: &Device, state: &KernelSide) -> Result<()> {
        let (kernel, stream) = (self.get(Builtin::Sync, state)?, device.create_stream()?);
        // SAFETY: with no team and no context, the kernel touches no memory.
        unsafe { stream.launch(kernel, Grid::new(1, 1), (0usize, INVALID_CONTEXT))? };
        stream.synchronize()
    }

    pub fn get(&self, which: Builtin, state: &KernelSide) -> Result<&Kernel> {
        let compile = || {
            let names = Builtin::VARIANTS.iter().map(<&str>::from);
            let mut program =
                state.traced(Program::new("kernels.hip", include_str!("kernels.hip")));
            if !state.has_ring() {
                program = program.define("ALL_MAPPED", 1);
            }
            let module = state.compile(&names.clone().fold(program, Program::kernel))?;
            names.map(|name| module.kernel(name)).collect()
        };
        Ok(&self.0.get_or_init(compile).as_ref().map_err(Clone::clone)?[which as usize])
    }
}
