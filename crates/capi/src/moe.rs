//! Dispatch and combine. A handle is a box that `oxshmem::moe::Buffer` owns. A function that gives a
//! status gives 0, or 1 once it has said why on standard error.

use std::ffi::c_void;
use std::ptr::null_mut;

use oxshmem_core::{Result, error};
use oxshmem_device::Stream;
use oxshmem_moe::calls::*;
use oxshmem_moe::{Buffer, Ticket, sizes};

use crate::boundary::CallName;

/// # Safety
/// The crate's contract.
unsafe fn queue(
    call: CallName,
    (buffer, stream): (*const c_void, *mut c_void),
    work: impl FnOnce(&Buffer, &Stream) -> Result<()>,
) -> i32 {
    // SAFETY: the caller's promise.
    call.status(|process| unsafe {
        work(&*buffer.cast(), &process.engine.device().borrow_stream(stream))
    })
}

fn size(call: CallName, bytes: impl FnOnce() -> Result<usize>) -> usize {
    call.guard(|| Ok(call.log_error(bytes()).unwrap_or(0)))
}

/// Makes a buffer on every PE, each for its own `team`.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_moe_create(
    call: CallName,
    options: Options,
    team: *const c_void,
) -> *mut c_void {
    call.run(|process| {
        let pes = process.teams.with(team, |team| {
            team.members().ranks().map(|it| team.members().pe(it)).collect::<Result<Vec<_>>>()
        })?;
        let pes =
            pes.ok_or_else(|| error!(BadArgument, "the team is invalid: give each PE its own"))?;
        Ok(Box::into_raw(Box::new(Buffer::new(&process.engine, &pes, options)?)).cast())
    })
}

/// Waits for this PE's kernels and releases a buffer, in a job or after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_drop(call: CallName, buffer: *mut c_void) {
    call.guard(|| {
        // SAFETY: the crate's contract.
        unsafe { Box::<Buffer>::from_raw(buffer.cast()) }.close();
        Ok(())
    });
}

/// The size of the low-latency memory. Like the next three, it gives 0 once it has said why there is none.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_moe_low_latency_bytes(call: CallName, shape: Shape, ranks: i32) -> usize {
    size(call, || sizes::low_latency_bytes(shape, ranks as usize))
}

/// The size of a low-latency handle.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_moe_handle_bytes(call: CallName, shape: Shape, ranks: i32) -> usize {
    size(call, || sizes::handle_bytes(shape, ranks as usize))
}

/// The size of the normal mode's memory.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_moe_normal_bytes(
    call: CallName,
    shape: Shape,
    ranks: i32,
    workgroups: i32,
) -> usize {
    let [hidden, max_tokens, ranks, workgroups] =
        [shape.hidden, shape.max_tokens, ranks, workgroups].map(|it| it as u32 as usize);
    size(call, || sizes::normal_bytes(2 * hidden, max_tokens, ranks, workgroups))
}

/// The size of a routing's plan.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_moe_plan_bytes(
    call: CallName,
    shape: Shape,
    ranks: i32,
    expands: bool,
) -> usize {
    size(call, || sizes::plan_bytes(shape, ranks as usize, expands))
}

/// With a `ticket` it only sends, and stores there what `oxshmem_moe_receive` takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_low_latency_dispatch(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
    args: &LowLatencyDispatch,
    ticket: Option<&mut u64>,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        queue(call, (buffer, stream), |it, stream| {
            let sent = it.low_latency_dispatch(stream, *args, ticket.is_some())?;
            ticket.into_iter().for_each(|it| *it = sent.0);
            Ok(())
        })
    }
}

/// As the dispatch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_low_latency_combine(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
    args: &LowLatencyCombine,
    ticket: Option<&mut u64>,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        queue(call, (buffer, stream), |it, stream| {
            let sent = it.low_latency_combine(stream, *args, ticket.is_some())?;
            ticket.into_iter().for_each(|it| *it = sent.0);
            Ok(())
        })
    }
}

/// Queues the rest of a call that has only sent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_receive(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
    ticket: u64,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { queue(call, (buffer, stream), |it, stream| it.receive(stream, Ticket(ticket))) }
}

/// Memory for the next low-latency combine's `x`, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_next_combine_buffer(
    call: CallName,
    buffer: *const c_void,
    shape: Shape,
) -> *mut c_void {
    // SAFETY: the crate's contract.
    let buffer = unsafe { &*buffer.cast::<Buffer>() };
    call.run(|_| Ok(call.log_error(buffer.next_combine_buffer(shape)).unwrap_or(null_mut()).cast()))
}

/// Queues the counting of this PE's tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_layout(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
    args: &Layout,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { queue(call, (buffer, stream), |it, stream| it.layout(stream, *args)) }
}

/// Queues the exchange of counts. With `received`, it waits and stores how many tokens will come.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_route(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
    args: &Routing,
    received: Option<&mut i32>,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        queue(call, (buffer, stream), |it, stream| match received {
            Some(received) => it.route_and_wait(stream, *args).map(|it| *received = it.0),
            None => it.route(stream, *args),
        })
    }
}

/// Queues a normal-mode dispatch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_dispatch(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
    args: &Dispatch,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { queue(call, (buffer, stream), |it, stream| it.dispatch(stream, *args)) }
}

/// Queues a normal-mode combine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_combine(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
    args: &Combine,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { queue(call, (buffer, stream), |it, stream| it.combine(stream, *args)) }
}

/// Waits for a stream, and reports a call that has failed on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_synchronize(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        queue(call, (buffer, stream), |it, stream| {
            stream.synchronize().and_then(|()| it.check(stream))
        })
    }
}

/// Queues a barrier of the ranks that are not masked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_barrier(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { queue(call, (buffer, stream), Buffer::barrier) }
}

/// Masks a rank, or takes it in again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_set_mask(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
    rank: i32,
    is_masked: bool,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { queue(call, (buffer, stream), |it, stream| it.set_mask(stream, rank, is_masked)) }
}

/// Queues a copy of the mask.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_moe_read_mask(
    call: CallName,
    buffer: *const c_void,
    stream: *mut c_void,
    status: *mut i32,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { queue(call, (buffer, stream), |it, stream| it.read_mask(stream, status)) }
}
