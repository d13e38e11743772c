//! Makes the program's global and static variables symmetric.
//!
//! Their pages become one memory with a block of the heap. Constants never change, so the block has
//! a copy of theirs. PEs that run different executables share none, and still have the heap.

use std::sync::{Arc, OnceLock};

use oxshmem_core::probe::{Tag, tell, word};
use oxshmem_core::settings::{DeviceKind, Size};
use oxshmem_core::{Contents, ReduceOp, Result, bail, error};
use oxshmem_ipc::process::{fork, share_variables};

use super::buffers::Buffers;
use super::executable::{EXECUTABLE, MOST_CONSTANT_BYTES};
use crate::Engine;

pub const DIFFERENT_EXECUTABLES: &str = "the PEs run different executables, so no global or \
    static variable is symmetric: run one build on all, or use only the heap";

/// The program's variables.
pub struct Variables {
    /// Their block of the heap, once it is known whether they line up.
    block: OnceLock<Option<usize>>,
    pub(super) buffers: Arc<Buffers>,
}

impl Variables {
    pub(super) fn new(buffers: Arc<Buffers>) -> Self {
        Self { block: OnceLock::new(), buffers }
    }

    /// Why an address that is not symmetric may have been expected to be.
    pub fn hint(&self) -> Option<String> {
        match self.block.get()? {
            None => Some(DIFFERENT_EXECUTABLES.into()),
            Some(_) => EXECUTABLE.omits_constants.then(|| {
                let most = Size(MOST_CONSTANT_BYTES);
                format!("the executable has over {most} of constants, so none is symmetric: drop `const` from that one")
            }),
        }
    }

    /// The heap's address of the executable's span, or `None` if the variables do not line up. All
    /// PEs call it. `do_line_up` is given if they have compared their executables already.
    pub fn share(&self, do_line_up: Option<bool>) -> Result<Option<*mut u8>> {
        let block = match self.block.get() {
            Some(&known) => known,
            None => {
                let compare = || is_same_on_all(&self.buffers.engine, [EXECUTABLE.identity()]);
                let do_line_up = do_line_up.map_or_else(compare, Ok)?;
                let block = do_line_up.then(|| self.move_to_heap()).transpose()?;
                *self.block.get_or_init(|| block.map(<*mut u8>::expose_provenance))
            }
        };
        Ok(block.map(std::ptr::with_exposed_provenance_mut))
    }

    fn move_to_heap(&self) -> Result<*mut u8> {
        let (runtime, device, span) =
            (self.buffers.engine.runtime(), self.buffers.engine.device(), EXECUTABLE.span());
        if device.kind() != DeviceKind::Cpu {
            bail!(BadArgument, "the job's heap is on {device:?}: call shmem_init first");
        }
        let block = runtime.allocate(span.len(), rustix::param::page_size(), Contents::Zeroed)?;
        if EXECUTABLE.is_static() {
            fork::libc_is_shared();
        }
        self.buffers.moving(&span, || {
            // SAFETY: the pages are the executable's, and the block is new and is never freed.
            unsafe { share_variables(&span, (&EXECUTABLE.constant, &EXECUTABLE.writable), block) }
                .map_err(|why| error!(StartUp, "the program's variables cannot be shared: {why}"))
        })?;
        tell(Tag::Statics, [span.start as u64, span.len() as u64, word(block)]);
        runtime.sync(runtime.world())?;
        Ok(block)
    }
}

/// Whether every PE gives these values.
pub fn is_same_on_all<const N: usize>(engine: &Engine, values: [u64; N]) -> Result<bool> {
    let (runtime, mut pairs) = (engine.runtime(), values.map(|value| [!value, value]));
    runtime.all_reduce_values(runtime.world(), pairs.as_flattened_mut(), ReduceOp::Max)?;
    Ok(pairs.into_iter().all(|[least, most]| !least == most))
}
