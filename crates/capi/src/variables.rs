//! Makes the program's global and static variables symmetric.
//!
//! Their pages become one memory with a block of the heap. Constants never change, so the block has
//! a copy of theirs. PEs that run different executables share none, and still have the heap.

use std::ffi::c_void;
use std::sync::OnceLock;

use oxshmem_core::probe::{Tag, tell, word};
use oxshmem_core::settings::{DeviceKind, Size};
use oxshmem_core::{Contents, Result, bail, error};
use oxshmem_ipc::process::{fork, share_variables};

use crate::executable::{EXECUTABLE, MOST_CONSTANT_BYTES};
use crate::process::Process;

pub(crate) const DIFFERENT_EXECUTABLES: &str = "the PEs run different executables, so no global or \
    static variable is symmetric: run one build on all, or use only the heap";

/// The job's variables, once it is known whether they line up.
#[derive(Default)]
pub(crate) struct Variables(OnceLock<Option<usize>>);

impl Variables {
    /// Why an address that is not symmetric may have been expected to be.
    pub fn hint(&self) -> Option<String> {
        match self.0.get()? {
            None => Some(DIFFERENT_EXECUTABLES.into()),
            Some(_) => EXECUTABLE.omits_constants.then(|| {
                let most = Size(MOST_CONSTANT_BYTES);
                format!("the executable has over {most} of constants, so none is symmetric: drop `const` from that one")
            }),
        }
    }
}

impl Process {
    /// The heap's address of the executable's span, or `None` if the variables do not line up. All
    /// PEs call it. `do_line_up` is given if they have compared their executables already.
    pub(crate) fn share_variables(&self, do_line_up: Option<bool>) -> Result<Option<*mut u8>> {
        let block = match self.variables.0.get() {
            Some(&known) => known,
            None => {
                let compare = || self.is_same_on_all([EXECUTABLE.identity()]);
                let do_line_up = do_line_up.map_or_else(compare, Ok)?;
                let block = do_line_up.then(|| self.move_variables()).transpose()?;
                *self.variables.0.get_or_init(|| block.map(<*mut u8>::expose_provenance))
            }
        };
        Ok(block.map(std::ptr::with_exposed_provenance_mut))
    }

    fn move_variables(&self) -> Result<*mut u8> {
        let (runtime, device, span) =
            (self.engine.runtime(), self.engine.device(), EXECUTABLE.span());
        if device.kind() != DeviceKind::Cpu {
            bail!(BadArgument, "the job's heap is on {device:?}: call shmem_init first");
        }
        let block = runtime.allocate(span.len(), rustix::param::page_size(), Contents::Zeroed)?;
        if EXECUTABLE.is_static() {
            fork::libc_is_shared();
        }
        self.moving(&span, || {
            // SAFETY: the pages are the executable's, and the block is new and is never freed.
            unsafe { share_variables(&span, (&EXECUTABLE.constant, &EXECUTABLE.writable), block) }
                .map_err(|why| error!(StartUp, "the program's variables cannot be shared: {why}"))
        })?;
        tell(Tag::Statics, [span.start as u64, span.len() as u64, word(block)]);
        runtime.sync(runtime.world())?;
        Ok(block)
    }
}

/// Says that a static executable's `fork` has a wrapper for `_Fork`. It gives the function that the
/// wrapper must call with the real one.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_wrap_fork() -> *const c_void {
    fork::libc_is_wrapped();
    fork::around as *const c_void
}
