//! What kernels know of the job: the tables in device memory, and each module's copy of the state.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::layout::{
    Activity, ContextHandle, INLINE_PES, KernelState, RingState, Tally, UNMAPPED, WAIT_NOTES,
    WaitNote,
};
use oxshmem_core::{Offset, Pe, Result, Runtime, Segment, Settings, bail, probe};
use oxshmem_device::{Device, Memory, Module, Program, Stream};
use strum::VariantArray;

use super::stream_waits::MARKS;
use super::{Engine, call_log, device_reader};
use crate::backend::Backend;

/// The state's name in a module that was compiled at run time, and in one compiled with a host part.
const SYMBOLS: [&str; 2] = ["oxshmem_state", "_ZL13oxshmem_state"];

pub struct KernelSide {
    state: KernelState,
    /// The state again, so that a stream, or a graph, can copy it.
    on_device: Memory,
    _tables: Vec<Memory>,
    /// Where kernels keep their calls, in a job that is traced.
    pub calls: Option<Arc<Memory>>,
    traces_programs: bool,
    /// Where streams show that they wait.
    pub marks: *mut u64,
    /// Pinned memory through which waits are read.
    pub reader_buffer: Memory,
}

// SAFETY: the state's addresses are only handed to the device.
unsafe impl Send for KernelSide {}
// SAFETY: as for `Send`.
unsafe impl Sync for KernelSide {}

impl KernelSide {
    pub fn new(runtime: &Runtime<Backend>, device: &Device, settings: &Settings) -> Result<Self> {
        let (start, sizes) = (Offset::new(Segment::HEAP, 0), runtime.sizes());
        let heap = runtime.address(start);
        let distance = |pe| match runtime.peer_address(start, Pe(pe)) {
            // A check hears only of what crosses the network.
            Some(theirs) if !probe::is_on() => theirs.addr().wrapping_sub(heap.addr()) as i64,
            _ => UNMAPPED,
        };
        let distances: Vec<i64> = (0..runtime.n_pes() as u32).map(distance).collect();

        // The ids of the array's contexts follow those of the pool.
        let (first, contexts) = (runtime.first_kernel_context().0, settings.max_contexts as u32);
        let handle = |id| ContextHandle { id, start: 0, stride: 1, size: runtime.n_pes() as u32 };
        let array: Vec<_> = (first + contexts..first + 2 * contexts).map(handle).collect();

        let is_traced = matches!(runtime.transport(), Backend::Traced(_));
        let calls = is_traced
            .then(|| call_log::allocate(device, settings.trace_buffer).map(Arc::new))
            .transpose()?;
        let mut tables = Vec::new();
        let state = KernelState {
            my_pe: runtime.my_pe().0 as i32,
            n_pes: runtime.n_pes() as i32,
            heap,
            heap_bytes: sizes.heap_bytes as u64,
            teams: runtime.address(start + sizes.heap_bytes).cast(),
            team_slots: sizes.team_slots as u32,
            contexts,
            first_pooled_context: first,
            context_taken: upload(device, &vec![0u32; settings.max_contexts], &mut tables)?,
            context_array: upload(device, &array, &mut tables)?,
            tallies: upload(device, &[Tally::default(); Activity::VARIANTS.len()], &mut tables)?,
            notes: upload(device, &[WaitNote::zeroed(); WAIT_NOTES], &mut tables)?,
            distances: upload(device, &distances, &mut tables)?,
            ring: runtime.transport().ring().unwrap_or(RingState::NONE),
            nic: runtime.transport().nic(),
            inline_distances: std::array::from_fn::<_, INLINE_PES, _>(|pe| {
                distances.get(pe).copied().unwrap_or(UNMAPPED)
            }),
            calls: calls.as_ref().map_or(std::ptr::null_mut(), |log| log.ptr().cast()),
        };
        let on_device = device.alloc(size_of_val(&state))?;
        // SAFETY: both sides have the state's size.
        unsafe { device.copy(on_device.ptr(), (&raw const state).cast(), on_device.len())? };
        let traces_programs = is_traced && settings.trace_kernels;
        let marks = upload(device, &[0u64; MARKS], &mut tables)?;
        let reader_buffer = device.alloc_pinned(device_reader::BUFFER_BYTES)?;
        Ok(Self { state, on_device, _tables: tables, calls, traces_programs, marks, reader_buffer })
    }

    /// Says whether the module has a state to fill in.
    fn init(&self, device: &Device, module: &Module, stream: Option<&Stream>) -> Result<bool> {
        let Some((dest, bytes)) = SYMBOLS.iter().find_map(|name| module.global(name)) else {
            return Ok(false);
        };
        if bytes != self.on_device.len() {
            bail!(Mismatch, "the module was built with another version's header: rebuild it");
        }
        // SAFETY: both sides have that size. The source lasts until the device has been drained.
        unsafe {
            match stream {
                Some(stream) => stream.copy(dest, self.on_device.ptr(), bytes)?,
                None => device.copy(dest, self.on_device.ptr(), bytes)?,
            }
        }
        Ok(true)
    }

    pub fn has_ring(&self) -> bool {
        !self.state.ring.counters.is_null()
    }

    /// Has the program's kernels log their calls, if the job is traced.
    pub fn traced(&self, program: Program) -> Program {
        if self.calls.is_some() { program.define("OXSHMEM_TRACE_KERNELS", 1) } else { program }
    }

    pub fn compile(&self, device: &Device, program: &Program) -> Result<Module> {
        // Only a job that has send queues pays for the header's code for them.
        let module = match self.state.nic.is_null() {
            true => device.compile(program)?,
            false => device.compile(&program.clone().define("OXSHMEM_GDA", 1))?,
        };
        self.init(device, &module, None)?;
        Ok(module)
    }
}

fn upload<V: Pod>(device: &Device, values: &[V], keep: &mut Vec<Memory>) -> Result<*mut V> {
    let memory = device.alloc(size_of_val(values))?;
    let table = memory.ptr();
    // SAFETY: both sides have that size.
    unsafe { device.copy(table, values.as_ptr().cast(), memory.len())? };
    keep.push(memory);
    Ok(table.cast())
}

impl Engine {
    /// What each module's `oxshmem_state` must hold.
    pub fn kernel_state(&self) -> &KernelState {
        &self.parts.kernels.state
    }

    /// Compiles a program whose kernels may call the library at once.
    pub fn compile(&self, program: &Program) -> Result<Module> {
        let (kernels, device) = (&self.parts.kernels, self.device());
        match kernels.traces_programs {
            true => kernels.compile(device, &kernels.traced(program.clone())),
            false => kernels.compile(device, program),
        }
    }

    /// Tells a module's kernels of the job, now or in a stream's order. It gives `false` for a
    /// module that has no `oxshmem_state`.
    ///
    /// # Safety
    /// The module stays loaded until the stream has passed this point.
    pub unsafe fn init_module(&self, module: &Module, stream: Option<&Stream>) -> Result<bool> {
        self.parts.kernels.init(self.device(), module, stream)
    }

    /// For each [`Activity`], what kernels built with `OXSHMEM_STATS` have done.
    pub fn kernel_tallies(&self) -> Result<Vec<Tally>> {
        let mut tallies = vec![Tally::default(); Activity::VARIANTS.len()];
        let (table, bytes) = (self.kernel_state().tallies, size_of_val(&*tallies));
        // SAFETY: the table has as many entries.
        unsafe { self.device().copy(tallies.as_mut_ptr().cast(), table.cast(), bytes)? };
        Ok(tallies)
    }

    /// Sets the kernels' tallies to zero.
    pub fn reset_kernel_tallies(&self) -> Result<()> {
        let bytes = Activity::VARIANTS.len() * size_of::<Tally>();
        // SAFETY: the table has that size.
        unsafe { self.device().fill(self.kernel_state().tallies.cast(), 0, bytes) }
    }
}
