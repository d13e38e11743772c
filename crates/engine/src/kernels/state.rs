//! What kernels know of the job: the tables in device memory, and each module's copy of the state.

use std::sync::Arc;

use bytemuck::Zeroable;
use oxshmem_backend::KernelRoutes;
use oxshmem_core::layout::{
    Activity, CallCounter, ContextHandle, CopyQueueState, INLINE_PES, KernelState, UNMAPPED,
    WAIT_NOTES, WaitNote,
};
use oxshmem_core::{Offset, Pe, Result, Runtime, Segment, Settings, bail, probe};
use oxshmem_device::{Copier, Device, Memory, Module, Program, Stream};
use strum::VariantArray;

use super::{call_log, device_reader};
use crate::backend::{Backend, Connected};

/// The state's name in a module that was compiled at run time, and in one compiled with a host part.
const SYMBOLS: [&str; 2] = ["oxshmem_state", "_ZL13oxshmem_state"];

const TRACES: &str = "OXSHMEM_TRACE_KERNELS";
const POSTS_TO_NIC: &str = "OXSHMEM_GDA";

pub type Counters = [CallCounter; Activity::VARIANTS.len()];

pub struct KernelSide {
    device: Device,
    pub state: KernelState,
    /// The state again, so that a stream, or a graph, can copy it.
    on_device: *const u8,
    _tables: Vec<Memory>,
    /// Where kernels keep their calls, in a job that is traced.
    pub calls: Option<Arc<Memory>>,
    traces_programs: bool,
    /// Pinned memory through which waits are read.
    pub reader_buffer: Memory,
}

// SAFETY: the state's addresses are only handed to the device.
unsafe impl Send for KernelSide {}
// SAFETY: as for `Send`.
unsafe impl Sync for KernelSide {}

impl KernelSide {
    pub fn new(
        runtime: &Runtime<Backend>,
        device: &Device,
        copier: Option<&Arc<Copier>>,
        settings: &Settings,
    ) -> Result<Self> {
        let (start, sizes) = (Offset::new(Segment::HEAP, 0), runtime.sizes());
        let heap = runtime.address(start);
        let offset_of = |pe| match runtime.peer_address(start, Pe(pe)) {
            // A check hears only of what crosses the network.
            Some(theirs) if !probe::is_on() => theirs.addr().wrapping_sub(heap.addr()) as i64,
            _ => UNMAPPED,
        };
        let peer_offsets: Vec<i64> = (0..runtime.n_pes() as u32).map(offset_of).collect();

        // The ids of the array's contexts follow those of the pool.
        let (first, contexts) = (runtime.first_kernel_context().0, settings.max_contexts as u32);
        let handle = |id| ContextHandle { id, start: 0, stride: 1, size: runtime.n_pes() as u32 };
        let array: Vec<_> = (first + contexts..first + 2 * contexts).map(handle).collect();

        let is_traced = matches!(runtime.transport(), Backend::Traced(_));
        let calls = is_traced
            .then(|| call_log::allocate(device, settings.trace_buffer).map(Arc::new))
            .transpose()?;
        let (KernelRoutes { ring, nic }, mut tables) =
            (runtime.transport().kernel_routes(), Vec::new());
        let state = KernelState {
            my_pe: runtime.my_pe().0 as i32,
            n_pes: runtime.n_pes() as i32,
            heap,
            heap_bytes: sizes.heap_bytes as u64,
            segment_bytes: sizes.of(Segment::HEAP) as u64,
            teams: runtime.address(start + sizes.heap_bytes).cast(),
            team_slots: sizes.team_slots as u32,
            contexts,
            first_pooled_context: first,
            context_taken: upload(device, &vec![0u32; settings.max_contexts], &mut tables)?,
            context_array: upload(device, &array, &mut tables)?,
            call_counters: upload(device, &Counters::default(), &mut tables)?,
            notes: upload(device, &[WaitNote::zeroed(); WAIT_NOTES], &mut tables)?,
            peer_offsets: upload(device, &peer_offsets, &mut tables)?,
            ring,
            nic,
            inline_peer_offsets: std::array::from_fn::<_, INLINE_PES, _>(|pe| {
                peer_offsets.get(pe).copied().unwrap_or(UNMAPPED)
            }),
            calls: calls.as_ref().map_or(std::ptr::null_mut(), |log| log.ptr().cast()),
            predefined_teams: [runtime.world().info(), runtime.shared().info()],
            copy_queue: copier.map_or(CopyQueueState::NONE, |it| it.state()),
            grown_bytes: runtime.extent(),
        };
        let on_device = upload(device, &[state], &mut tables)?.cast();
        let traces_programs = is_traced && settings.trace_kernels;
        let reader_buffer = device.alloc_pinned(device_reader::BUFFER_BYTES)?;
        Ok(Self {
            device: device.clone(),
            state,
            on_device,
            _tables: tables,
            calls,
            traces_programs,
            reader_buffer,
        })
    }

    /// Says whether the module has a state to fill in.
    pub fn init(&self, module: &Module, stream: Option<&Stream>) -> Result<bool> {
        let Some((dest, bytes)) = SYMBOLS.iter().find_map(|name| module.global(name)) else {
            return Ok(false);
        };
        if bytes != size_of::<KernelState>() {
            bail!(Mismatch, "the module was built with another version's header: rebuild it");
        }
        // SAFETY: both sides have that size. The source lasts until the device has been drained.
        unsafe {
            match stream {
                Some(stream) => stream.copy(dest, self.on_device, bytes)?,
                None => self.device.copy(dest, self.on_device, bytes)?,
            }
        }
        Ok(true)
    }

    pub fn has_ring(&self) -> bool {
        !self.state.ring.counters.is_null()
    }

    /// Has the program's kernels log their calls, if the job is traced.
    pub fn traced(&self, program: Program) -> Program {
        if self.calls.is_some() { program.define(TRACES, 1) } else { program }
    }

    /// Compiles a program of the user's, whose calls are logged only if the settings ask for that.
    pub fn compile_users(&self, program: &Program) -> Result<Module> {
        if self.traces_programs {
            self.compile(&self.traced(program.clone()))
        } else {
            self.compile(program)
        }
    }

    /// The macros that [`compile_users`](Self::compile_users) defines.
    pub fn users_macros(&self) -> Vec<&'static str> {
        let traces = self.traces_programs.then_some(TRACES);
        traces.into_iter().chain((!self.state.nic.is_null()).then_some(POSTS_TO_NIC)).collect()
    }

    pub fn compile(&self, program: &Program) -> Result<Module> {
        // Only a job that has send queues pays for the header's code for them.
        let module = match self.state.nic.is_null() {
            true => self.device.compile(program)?,
            false => self.device.compile(&program.clone().define(POSTS_TO_NIC, 1))?,
        };
        self.init(&module, None)?;
        Ok(module)
    }

    /// For each [`Activity`], what kernels built with `OXSHMEM_STATS` have done.
    pub fn counters(&self) -> Result<Counters> {
        let (mut counters, table) = (Counters::default(), self.state.call_counters.cast());
        // SAFETY: the table has that size.
        unsafe { self.device.copy(counters.as_mut_ptr().cast(), table, size_of::<Counters>())? };
        Ok(counters)
    }

    pub fn reset_counters(&self) -> Result<()> {
        // SAFETY: the table has that size.
        unsafe { self.device.fill(self.state.call_counters.cast(), 0, size_of::<Counters>()) }
    }
}

fn upload<V: Copy>(device: &Device, values: &[V], keep: &mut Vec<Memory>) -> Result<*mut V> {
    let memory = device.alloc(size_of_val(values))?;
    let table = memory.ptr();
    // SAFETY: both sides have that size.
    unsafe { device.copy(table, values.as_ptr().cast(), memory.len())? };
    keep.push(memory);
    Ok(table.cast())
}
