//! Streams, launches, events and graphs.

use std::ffi::c_void;
use std::sync::Arc;

use oxshmem_core::ErrorKind;
use oxshmem_device::{Device, Dim3, Entry, Grid, Trampoline};

use super::status::{Outcome, Status, invalid};
use super::{enter, produce};

/// A function of the program's, and what it is given.
pub type Callback = Option<unsafe extern "C" fn(data: *mut c_void)>;

struct Closure(Callback, *mut c_void);

// SAFETY: the program gives it to be called on another thread.
unsafe impl Send for Closure {}
// SAFETY: as above.
unsafe impl Sync for Closure {}

impl Closure {
    fn call(&self) {
        // SAFETY: the crate's contract.
        self.0.inspect(|function| unsafe { function(self.1) });
    }
}

struct CallOnDrop(Closure);

impl Drop for CallOnDrop {
    fn drop(&mut self) {
        self.0.call();
    }
}

fn ready(is_done: bool) -> Outcome {
    if is_done { Ok(()) } else { Err(Status::NotReady) }
}

/// Queues a kernel that is compiled into the program. `discard` frees `args`, whatever happens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_cpu_launch(
    name: *const std::ffi::c_char,
    stream: *mut c_void,
    workgroups: Dim3,
    threads: Dim3,
    shared_bytes: usize,
    entry: Entry,
    args: *mut c_void,
    discard: Callback,
) -> Status {
    let kernel = Trampoline::new(entry, args, CallOnDrop(Closure(discard, args)));
    let grid = Grid::new(workgroups, threads).shared_bytes(shared_bytes);
    // SAFETY: the crate's contract.
    let name = unsafe { std::ffi::CStr::from_ptr(name) }.to_string_lossy();
    // SAFETY: the crate's contract.
    enter(|cpu| match unsafe { cpu.stream(stream)?.launch_trampoline(&name, kernel, grid) } {
        Err(why) if why.kind() == ErrorKind::BadArgument => {
            Err(Status::InvalidConfiguration.because(why))
        }
        launched => Ok(launched?),
    })
}

/// Creates a stream. A `blocking` one is ordered with stream 0.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_stream_create(
    out: Option<&mut *mut c_void>,
    blocking: bool,
) -> Status {
    produce(out, |cpu| {
        let create = if blocking { Device::create_blocking_stream } else { Device::create_stream };
        let stream = create(&cpu.device)?;
        Ok(cpu.streams.add(stream.raw(), Arc::new(stream)))
    })
}

/// Destroys a stream, whose work is still done.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_stream_destroy(stream: *mut c_void) -> Status {
    enter(|cpu| cpu.streams.remove(stream))
}

/// Returns whether a stream is idle; with `wait`, once it is.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_stream_done(stream: *mut c_void, wait: bool) -> Status {
    enter(|cpu| {
        let stream = cpu.stream(stream)?;
        if wait { Ok(stream.synchronize()?) } else { ready(stream.is_idle()?) }
    })
}

/// Makes a stream wait for an event.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_stream_wait(stream: *mut c_void, event: *mut c_void) -> Status {
    enter(|cpu| Ok(cpu.stream(stream)?.wait(&*cpu.events.get(event)?)?))
}

/// Queues a host function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_cpu_stream_call(
    stream: *mut c_void,
    function: Callback,
    data: *mut c_void,
) -> Status {
    let closure = Closure(function, data);
    enter(|cpu| {
        function.ok_or_else(|| invalid("the host function is null"))?;
        Ok(cpu.stream(stream)?.call(move || closure.call())?)
    })
}

/// Creates an event.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_event_create(out: Option<&mut *mut c_void>) -> Status {
    produce(out, |cpu| Ok(cpu.events.add_new(cpu.device.create_event()?)))
}

/// Destroys an event.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_event_destroy(event: *mut c_void) -> Status {
    enter(|cpu| cpu.events.remove(event))
}

/// Records an event after a stream's queued work.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_event_record(event: *mut c_void, stream: *mut c_void) -> Status {
    enter(|cpu| Ok(cpu.stream(stream)?.record(&*cpu.events.get(event)?)?))
}

/// Returns whether an event has happened; with `wait`, once it has.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_event_done(event: *mut c_void, wait: bool) -> Status {
    enter(|cpu| {
        let event = cpu.events.get(event)?;
        if wait { Ok(event.synchronize()?) } else { ready(event.is_done()?) }
    })
}

/// The milliseconds between two events, which are negative if `end` came first.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_event_elapsed(
    out: Option<&mut f32>,
    start: *mut c_void,
    end: *mut c_void,
) -> Status {
    produce(out, |cpu| {
        let (start, end) = (cpu.events.get(start)?, cpu.events.get(end)?);
        ready(start.is_done()? && end.is_done()?)?;
        Ok((end.elapsed_since(&start)?.as_secs_f32() - start.elapsed_since(&end)?.as_secs_f32())
            * 1e3)
    })
}

/// Begins a capture.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_capture_begin(stream: *mut c_void) -> Status {
    enter(|cpu| Ok(cpu.stream(stream)?.begin_capture()?))
}

/// Returns whether a stream is capturing.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_capture_query(out: Option<&mut bool>, stream: *mut c_void) -> Status {
    produce(out, |cpu| Ok(cpu.stream(stream)?.is_capturing()?))
}

/// Ends a capture, and returns its graph.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_capture_end(
    out: Option<&mut *mut c_void>,
    stream: *mut c_void,
) -> Status {
    produce(out, |cpu| Ok(cpu.graphs.add_new(Arc::new(cpu.stream(stream)?.end_capture()?))))
}

/// Returns another handle of a graph, which is destroyed on its own.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_graph_share(
    out: Option<&mut *mut c_void>,
    graph: *mut c_void,
) -> Status {
    produce(out, |cpu| Ok(cpu.graphs.add_new(Arc::clone(&*cpu.graphs.get(graph)?))))
}

/// Queues a graph's work.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_graph_launch(graph: *mut c_void, stream: *mut c_void) -> Status {
    enter(|cpu| {
        // SAFETY: HIP leaves the graph's memory to the program.
        unsafe { cpu.graphs.get(graph)?.launch(&*cpu.stream(stream)?)? };
        Ok(())
    })
}

/// Destroys one handle of a graph.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_graph_destroy(graph: *mut c_void) -> Status {
    enter(|cpu| cpu.graphs.remove(graph))
}
