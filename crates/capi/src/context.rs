//! Contexts by value, and the calls that order and complete their operations.

use std::ffi::{c_char, c_void};

use oxshmem::front::{Engine, mapped};
use oxshmem_core::layout::{Activity, ContextHandle, DEFAULT_CONTEXT, INVALID_CONTEXT};
use oxshmem_core::{Context, ContextId, Error, Members, Result, TeamRank, bail, error};
use oxshmem_device::Memory;

use crate::boundary::Call;
use crate::direct::DIRECT;
use crate::process::Process;

pub(crate) const DEFAULT: ContextHandle =
    ContextHandle { id: DEFAULT_CONTEXT, start: 0, stride: 1, size: u32::MAX };
const INVALID: ContextHandle = ContextHandle { id: INVALID_CONTEXT, start: 0, stride: 1, size: 0 };

/// The contexts that the host hands out by address.
pub(crate) struct Contexts {
    /// The host's copy of the kernels' array. The program may write to it, so Rust never reads it.
    array: Vec<std::cell::UnsafeCell<ContextHandle>>,
    /// Holds the default context.
    on_device: Memory,
    /// The first id that no context has.
    pub(crate) end: u32,
}

impl Contexts {
    pub(crate) fn new(engine: &Engine) -> Result<Self> {
        let (device, state) = (engine.device(), engine.kernel_state());
        let mut array = vec![INVALID; state.contexts as usize];
        let on_device = device.alloc(size_of::<ContextHandle>())?;
        // SAFETY: each copy fills the whole of its destination from a source of that size.
        unsafe {
            let bytes = size_of_val(&*array);
            device.copy(array.as_mut_ptr().cast(), state.context_array.cast(), bytes)?;
            device.copy(on_device.ptr(), std::ptr::from_ref(&DEFAULT).cast(), on_device.len())?;
        }
        let pool_end = state.first_pooled_context + state.contexts;
        let end = array.iter().map(|context| context.id + 1).fold(pool_end, u32::max);
        Ok(Self { array: array.into_iter().map(Into::into).collect(), on_device, end })
    }
}

impl Process {
    /// The context that `handle` stands for, if it lies within this job.
    #[inline(always)]
    pub fn context(&self, handle: ContextHandle) -> Result<Context> {
        let all = Members::all(self.engine.runtime().n_pes());
        let members = match handle.size {
            u32::MAX => Some(all),
            size => all.subset(handle.start, handle.stride, size as i32),
        };
        match members {
            Some(members) if handle.id < self.contexts.end => {
                Ok(Context { id: ContextId(handle.id), members })
            }
            _ => Err(no_context()),
        }
    }
}

#[cold]
fn no_context() -> Error {
    error!(BadArgument, "the context is invalid: check that its creation, in this job, succeeded")
}

/// Makes a context on `team`. It gives 0, or 1 and the invalid context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_create_context(
    call: *const c_char,
    team: *const c_void,
    context: *mut ContextHandle,
) -> i32 {
    let create = |process: &Process| {
        // SAFETY: the crate's contract.
        let Some(context) = (unsafe { context.as_mut() }) else {
            bail!(BadArgument, "the context is null: pass the address of one");
        };
        *context = INVALID;
        let Some(members) = process.with_team(team, |team| Ok(team.members()))? else {
            bail!(BadArgument, "the team is invalid: only its members can make a context on it");
        };
        let id = process.engine.runtime().create_context(members)?.id.0;
        let (start, stride, size) = (members.start(), members.stride(), members.size() as u32);
        *context = ContextHandle { id, start, stride, size };
        Ok(())
    };
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.status(create)
}

/// Completes a context's operations and frees it. It ignores the default and the invalid one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_destroy_context(call: *const c_char, context: ContextHandle) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.run(|process| match context.id {
        DEFAULT_CONTEXT | INVALID_CONTEXT => Ok(()),
        id => process.engine.runtime().destroy_context(ContextId(id)),
    });
}

/// The address in the device's memory of a handle of the default context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_device_context(call: *const c_char) -> *mut c_void {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.run(|process| Ok(process.contexts.on_device.ptr().cast()))
}

/// An entry of the host's copy of the kernels' array of contexts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_array_context(
    call: *const c_char,
    index: usize,
) -> *mut ContextHandle {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.quick(|process| match process.contexts.array.get(index) {
        Some(entry) => Ok(entry.get()),
        None => bail!(BadArgument, "there is no entry {index}: raise ROCSHMEM_MAX_NUM_CONTEXTS"),
    })
}

/// Orders the context's updates to the PE at `rank`, or to each PE if that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_fence(
    call: *const c_char,
    context: ContextHandle,
    rank: *const i32,
) {
    if rank.is_null() && DIRECT.serves(context) {
        return mapped::fence();
    }
    // SAFETY: the crate's contract.
    unsafe { order(call, context, rank, Activity::Fence) }
}

/// Completes the context's operations to the PE at `rank`, or to all if that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_quiet(
    call: *const c_char,
    context: ContextHandle,
    rank: *const i32,
) {
    if rank.is_null() && DIRECT.serves(context) {
        return mapped::quiet();
    }
    // SAFETY: the crate's contract.
    unsafe { order(call, context, rank, Activity::Quiet) }
}

/// A fence or a quiet, by the long way.
///
/// # Safety
/// The crate's contract.
#[inline(never)]
unsafe extern "C" fn order(
    call: *const c_char,
    context: ContextHandle,
    rank: *const i32,
    activity: Activity,
) {
    // SAFETY: the caller's promise.
    let (call, rank) = unsafe { (Call::new(call), rank.as_ref()) };
    call.quick(|process| {
        process.statistics.count(activity, 0);
        let (runtime, context) = (process.engine.runtime(), process.context(context)?);
        let target = rank.map(|&rank| TeamRank(rank as u32));
        match activity {
            Activity::Fence => runtime.fence(&context, target),
            _ => runtime.quiet(&context, target),
        }
    });
}
