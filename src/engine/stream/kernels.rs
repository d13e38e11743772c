//! The kernels behind stream calls.

use std::sync::OnceLock;

use oxshmem_core::Result;
use oxshmem_core::settings::DeviceKind;
use oxshmem_device::{Args, Device, Grid, Kernel, Program};
use strum::{IntoStaticStr, VariantArray};

use super::{KernelSide, StreamCalls};

/// A kernel of `kernels.hip`, by its name there.
#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", prefix = "stream_")]
pub enum Builtin {
    Put,
    Get,
    Wait,
    Sync,
    Broadcast,
    Distribute,
    Reduce,
    ReduceShare,
}

impl Builtin {
    /// Reductions take long to compile, so they are a program of their own.
    fn program(self) -> usize {
        usize::from(matches!(self, Self::Reduce | Self::ReduceShare))
    }
}

/// For each program, each [`Builtin`] that it has; or why it could not be compiled.
pub struct Builtins([OnceLock<Result<Vec<Option<Kernel>>>>; 2]);

impl Builtins {
    /// The CPU device compiles on first use. A GPU loads now, because loading code later could wait
    /// for a kernel that is waiting for this very call. A failure matters only once one is needed.
    pub fn new(device: &Device, state: &KernelSide) -> Self {
        let builtins = Self(Default::default());
        if device.kind() != DeviceKind::Cpu {
            Builtin::VARIANTS.iter().for_each(|&which| _ = builtins.get(which, device, state));
        }
        builtins
    }

    fn get(&self, which: Builtin, device: &Device, state: &KernelSide) -> Result<&Kernel> {
        let compile = || {
            let names = Builtin::VARIANTS.iter();
            let names = names.map(|it| (it.program() == which.program()).then(|| <&str>::from(it)));
            let program = Program::new("kernels.hip", include_str!("kernels.hip"));
            let program = names.clone().flatten().fold(program, Program::kernel);
            let module = state.compile(device, &program.define("REDUCTIONS", which.program()))?;
            names.map(|name| name.map(|name| module.kernel(name)).transpose()).collect()
        };
        let kernels =
            self.0[which.program()].get_or_init(compile).as_ref().map_err(Clone::clone)?;
        Ok(kernels[which as usize].as_ref().expect("a kernel is in its own program"))
    }
}

impl StreamCalls<'_> {
    /// Queues a kernel with as many threads as suit `bytes`, in at most `workgroups` workgroups.
    ///
    /// # Safety
    /// `args` are its parameters in `kernels.hip`, and their ranges are valid when it runs.
    pub(super) unsafe fn launch(
        &self,
        which: Builtin,
        workgroups: u32,
        bytes: usize,
        args: impl Args,
    ) -> Result<()> {
        const MAX_THREADS: usize = 1024;
        const BYTES_PER_THREAD: usize = 16;
        let device = self.engine.device();
        let kernel = self.side().builtins.get(which, device, &self.engine.parts.kernels)?;
        // The CPU device's lanes take turns, so more of them gain nothing.
        let wanted = match device.kind() {
            DeviceKind::Cpu => 1,
            _ => bytes.div_ceil(BYTES_PER_THREAD).max(1),
        };
        let threads = wanted.next_power_of_two().min(MAX_THREADS);
        let workgroups = wanted.div_ceil(threads).min(workgroups as usize);
        let grid = Grid::new(workgroups as u32, threads as u32).early(device);
        // SAFETY: the caller's promise, and each kernel begins with `take_turn`.
        unsafe { self.stream.launch(kernel, grid, args) }
    }
}
