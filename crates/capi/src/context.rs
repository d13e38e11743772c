//! Contexts by value, and the calls that order and complete their operations.

use std::ffi::c_void;

use oxshmem_core::layout::{ContextHandle, DEFAULT_CONTEXT, INVALID_CONTEXT};
use oxshmem_core::{ContextId, bail};
use oxshmem_engine::process::DIRECT;
use oxshmem_ipc::mapped;

use crate::boundary::CallName;

const INVALID: ContextHandle = ContextHandle { id: INVALID_CONTEXT, start: 0, stride: 1, size: 0 };

/// Makes a context on `team`. Returns 0, or 1 and the invalid context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_create_context(
    call: CallName,
    team: *const c_void,
    context: *mut ContextHandle,
) -> i32 {
    call.status(|process| {
        // SAFETY: the crate's contract.
        let Some(context) = (unsafe { context.as_mut() }) else {
            bail!(BadArgument, "the context is null: pass the address of one");
        };
        *context = INVALID;
        let Some(members) = process.teams.with(team, |team| Ok(team.members()))? else {
            bail!(BadArgument, "the team is invalid: only its members can make a context on it");
        };
        let id = process.engine.runtime().create_context(members)?.id.0;
        let (start, stride, size) = (members.start(), members.stride(), members.size() as u32);
        *context = ContextHandle { id, start, stride, size };
        Ok(())
    })
}

/// Completes a context's operations and frees it. It ignores the default and the invalid one.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_destroy_context(call: CallName, context: ContextHandle) {
    call.run(|process| match context.id {
        DEFAULT_CONTEXT | INVALID_CONTEXT => Ok(()),
        id => process.engine.runtime().destroy_context(ContextId(id)),
    });
}

/// The address in the device's memory of a handle of the default context.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_device_context(call: CallName) -> *mut c_void {
    call.run(|process| Ok(process.contexts.default_on_device().cast()))
}

/// An entry of the host's copy of the kernels' array of contexts.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_array_context(call: CallName, index: usize) -> *mut ContextHandle {
    call.quick(|process| process.contexts.array_entry(index))
}

/// Orders the context's updates to the PE at `rank`, or to each PE if that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_fence(call: CallName, context: ContextHandle, rank: *const i32) {
    if rank.is_null() && DIRECT.serves(context) {
        return mapped::fence();
    }
    // SAFETY: the crate's contract.
    unsafe { order(call, context, rank, false) }
}

/// Completes the context's operations to the PE at `rank`, or to all if that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_quiet(call: CallName, context: ContextHandle, rank: *const i32) {
    if rank.is_null() && DIRECT.serves(context) {
        return mapped::quiet();
    }
    // SAFETY: the crate's contract.
    unsafe { order(call, context, rank, true) }
}

/// A fence or a quiet, by the checked path.
///
/// # Safety
/// The crate's contract.
#[inline(never)]
unsafe extern "C" fn order(
    call: CallName,
    context: ContextHandle,
    rank: *const i32,
    completes: bool,
) {
    // SAFETY: the caller's promise.
    let rank = unsafe { rank.as_ref().copied() };
    call.quick(|it| if completes { it.quiet(context, rank) } else { it.fence(context, rank) });
}
