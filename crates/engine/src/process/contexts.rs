//! Contexts by value.

use oxshmem_core::layout::{ContextHandle, DEFAULT_CONTEXT};
use oxshmem_core::{Context, ContextId, Error, Members, Result, error};
use oxshmem_device::Memory;

use crate::Engine;

/// The default context.
pub const DEFAULT_HANDLE: ContextHandle =
    ContextHandle { id: DEFAULT_CONTEXT, start: 0, stride: 1, size: u32::MAX };

/// The contexts that the host hands out by address.
pub struct Contexts {
    /// The host's copy of the kernels' array. The program may write to it, so Rust never reads it.
    array: Vec<std::cell::UnsafeCell<ContextHandle>>,
    /// Holds the default context.
    on_device: Memory,
    all: Members,
    /// The first id that no context has.
    pub(super) end: u32,
}

impl Contexts {
    pub(super) fn new(engine: &Engine) -> Result<Self> {
        let (device, state) = (engine.device(), engine.kernel_state());
        let mut array = vec![DEFAULT_HANDLE; state.contexts as usize];
        let on_device = device.alloc(size_of::<ContextHandle>())?;
        // SAFETY: each copy fills the whole of its destination from a source of that size.
        unsafe {
            let bytes = size_of_val(&*array);
            device.copy(array.as_mut_ptr().cast(), state.context_array.cast(), bytes)?;
            device.copy(
                on_device.ptr(),
                std::ptr::from_ref(&DEFAULT_HANDLE).cast(),
                on_device.len(),
            )?;
        }
        let pool_end = state.first_pooled_context + state.contexts;
        let end = array.iter().map(|context| context.id + 1).fold(pool_end, u32::max);
        Ok(Self {
            array: array.into_iter().map(Into::into).collect(),
            on_device,
            all: Members::all(engine.runtime().n_pes()),
            end,
        })
    }

    /// The context that `handle` stands for, if it lies within this job.
    #[inline(always)]
    pub fn get(&self, handle: ContextHandle) -> Result<Context> {
        let members = match handle.size {
            u32::MAX => Some(self.all),
            size => self.all.subset(handle.start, handle.stride, size as i32),
        };
        match members {
            Some(members) if handle.id < self.end => {
                Ok(Context { id: ContextId(handle.id), members })
            }
            _ => Err(no_context()),
        }
    }

    /// The address in the device's memory of a handle of the default context.
    pub fn default_on_device(&self) -> *mut u8 {
        self.on_device.ptr()
    }

    /// An entry of the host's copy of the kernels' array of contexts.
    pub fn array_entry(&self, index: usize) -> Result<*mut ContextHandle> {
        let none =
            || error!(BadArgument, "there is no entry {index}: raise ROCSHMEM_MAX_NUM_CONTEXTS");
        self.array.get(index).map(|entry| entry.get()).ok_or_else(none)
    }
}

#[cold]
fn no_context() -> Error {
    error!(BadArgument, "the context is invalid: check that its creation, in this job, succeeded")
}
