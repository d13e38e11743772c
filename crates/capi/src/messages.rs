//! Two-sided sends and receives, and owned registrations. Handles are boxes that C++ classes own.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use oxshmem_core::Pe;
use oxshmem_engine::{Channels, Registration};

use crate::boundary::Call;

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

/// Makes a messenger on every PE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_create_messenger(call: *const c_char) -> *mut c_void {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }
        .run(|process| Ok(Box::into_raw(Box::new(Channels::new(&process.engine)?)).cast()))
}

/// Lets go of a messenger, in a job or after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_drop_messenger(call: *const c_char, messenger: *mut c_void) {
    // SAFETY: the crate's contract.
    let (call, messenger) =
        unsafe { (Call::new(call), Box::<Channels>::from_raw(messenger.cast())) };
    call.guard(|| {
        drop(messenger);
        Ok(())
    });
}

/// Queues `count` messages as a group. It gives 0, or 1 and queues none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_queue_messages(
    call: *const c_char,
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
    unsafe {
        Call::new(call).status(|process| {
            let messages: Vec<_> = (0..count).map(|i| convert(*messages.add(i))).collect();
            let stream = process.engine.device().borrow_stream(stream);
            (*messenger.cast::<Channels>()).group(&stream, &messages)
        })
    }
}

/// Waits for a stream. It gives 0, or 1 if that has failed or a message's ends differed in size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_await_messages(
    call: *const c_char,
    messenger: *const c_void,
    stream: *mut c_void,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe {
        Call::new(call).status(|process| {
            process.engine.device().borrow_stream(stream).synchronize()?;
            (*messenger.cast::<Channels>()).check()
        })
    }
}

/// Registers a local buffer. It gives null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_create_registration(
    call: *const c_char,
    buffer: *mut c_void,
    bytes: usize,
) -> *mut c_void {
    // SAFETY: the crate's contract.
    let call = unsafe { Call::new(call) };
    call.run(|process| {
        // SAFETY: the crate's contract.
        let made = call.log_error(unsafe { process.engine.register(buffer.cast(), bytes) });
        Ok(made.map_or(null_mut(), |it| Box::into_raw(Box::new(it)).cast()))
    })
}

/// Lets go of a registration, in a job or after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_drop_registration(call: *const c_char, registration: *mut c_void) {
    // SAFETY: the crate's contract.
    let (call, registration) =
        unsafe { (Call::new(call), Box::<Registration>::from_raw(registration.cast())) };
    call.guard(|| {
        drop(registration);
        Ok(())
    });
}

/// How many bytes outside the heap are registered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_registered_bytes(call: *const c_char) -> usize {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.run(|process| Ok(process.engine.registered_bytes()))
}
