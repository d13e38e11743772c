//! Two-sided sends and receives, and owned registrations. Handles are boxes that C++ classes own.

use std::ffi::c_void;
use std::ptr::null_mut;

use oxshmem_core::Pe;
use oxshmem_engine::{Channels, Registration};

use crate::boundary::CallName;

/// One send or one receive.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Message {
    /// The source or the destination.
    pub buffer: *mut c_void,
    /// Its size.
    pub bytes: usize,
    /// The peer.
    pub pe: i32,
    /// Whether it is a send.
    pub sends: bool,
}

/// # Safety
/// `handle` is a `Box<T>` that nothing uses again.
unsafe fn drop_box<T>(call: CallName, handle: *mut c_void) {
    call.guard(|| {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::<T>::from_raw(handle.cast()) });
        Ok(())
    });
}

/// Makes a messenger on every PE.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_create_messenger(call: CallName) -> *mut c_void {
    call.run(|process| Ok(Box::into_raw(Box::new(Channels::new(&process.engine)?)).cast()))
}

/// Releases a messenger, in a job or after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_drop_messenger(call: CallName, messenger: *mut c_void) {
    // SAFETY: the crate's contract.
    unsafe { drop_box::<Channels>(call, messenger) }
}

/// Queues `count` messages as a group. Returns 0, or 1 and queues none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_queue_messages(
    call: CallName,
    messenger: *const c_void,
    stream: *mut c_void,
    messages: *const Message,
    count: usize,
) -> i32 {
    let convert = |Message { buffer, bytes, pe, sends }| match sends {
        true => oxshmem_engine::Message::send(buffer.cast(), bytes, Pe(pe as u32)),
        false => oxshmem_engine::Message::receive(buffer.cast(), bytes, Pe(pe as u32)),
    };
    // SAFETY: the crate's contract.
    call.status(|process| unsafe {
        let messages: Vec<_> = (0..count).map(|i| convert(*messages.add(i))).collect();
        let stream = process.engine.device().borrow_stream(stream);
        (*messenger.cast::<Channels>()).group(&stream, &messages)
    })
}

/// Waits for a stream. Returns 0, or 1 if that has failed or a message's ends differed in size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_await_messages(
    call: CallName,
    messenger: *const c_void,
    stream: *mut c_void,
) -> i32 {
    // SAFETY: the crate's contract.
    call.status(|process| unsafe {
        process.engine.device().borrow_stream(stream).synchronize()?;
        (*messenger.cast::<Channels>()).check()
    })
}

/// Registers a local buffer. Returns null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_create_registration(
    call: CallName,
    buffer: *mut c_void,
    bytes: usize,
) -> *mut c_void {
    call.run(|process| {
        // SAFETY: the crate's contract.
        let made = call.log_error(unsafe { process.engine.register(buffer.cast(), bytes) });
        Ok(made.map_or(null_mut(), |it| Box::into_raw(Box::new(it)).cast()))
    })
}

/// Releases a registration, in a job or after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_drop_registration(call: CallName, registration: *mut c_void) {
    // SAFETY: the crate's contract.
    unsafe { drop_box::<Registration>(call, registration) }
}

/// How many bytes outside the heap are registered.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_registered_bytes(call: CallName) -> usize {
    call.run(|process| Ok(process.engine.registered_bytes()))
}
