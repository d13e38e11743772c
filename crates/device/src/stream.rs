//! Streams and graphs.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxshmem_core::{Result, bail};

use crate::device::Handle;
use crate::driver::{Resource, StreamKind};
use crate::launch::MAX_THREADS;
use crate::op::{Op, Transfer};
use crate::{Args, Device, Event, Grid, Kernel, MemoryOp, Trampoline, timing};

/// A queue of work that the device does in order, while the host goes on. Work that is queued when
/// the stream is dropped is still done, and a capture that it began is discarded.
#[derive(Debug)]
pub struct Stream(Handle, IsInternal, BeganCapture);

/// Whether it is the library's own.
type IsInternal = bool;

/// Whether a capture has begun on the stream, and not ended. One that it only joined does not count.
type BeganCapture = AtomicBool;

/// Captured work, which can be launched many times.
#[derive(Debug)]
pub struct Graph(Handle);

impl Device {
    /// A new stream that is not ordered with stream 0.
    pub fn create_stream(&self) -> Result<Stream> {
        self.new_stream(StreamKind::NonBlocking)
    }

    /// A stream for the library's own work, which has the highest priority and is not traced.
    #[doc(hidden)]
    pub fn create_urgent_stream(&self) -> Result<Stream> {
        self.new_stream(StreamKind::Urgent)
    }

    pub(crate) fn create_stream_apart(&self) -> Result<Stream> {
        self.new_stream(StreamKind::Apart)
    }

    /// A new stream whose work waits for earlier work on stream 0, and holds up later work there.
    #[doc(hidden)]
    pub fn create_blocking_stream(&self) -> Result<Stream> {
        self.new_stream(StreamKind::Blocking)
    }

    fn new_stream(&self, kind: StreamKind) -> Result<Stream> {
        let handle = self.handle(Resource::Stream, self.driver.create_stream(kind)?);
        Ok(Stream(handle, matches!(kind, StreamKind::Urgent | StreamKind::Apart), false.into()))
    }

    /// Stream 0, which is ordered with all blocking streams and cannot capture.
    pub fn default_stream(&self) -> Stream {
        // SAFETY: stream 0 always exists.
        unsafe { self.borrow_stream(std::ptr::null_mut()) }
    }

    /// Uses a `cudaStream_t`, a `hipStream_t` or the result of [`Stream::raw`], without owning it.
    /// Null is stream 0.
    ///
    /// # Safety
    ///
    /// `raw` is a stream of this device, and outlives the result.
    pub unsafe fn borrow_stream(&self, raw: *mut c_void) -> Stream {
        Stream(self.handle(Resource::Borrowed, raw), false, false.into())
    }

    /// Refuses a stream of another device.
    #[doc(hidden)]
    pub fn check_stream(&self, stream: &Stream) -> Result<()> {
        self.check_owns("stream", &stream.0)
    }
}

impl Stream {
    /// # Safety
    ///
    /// The addresses in `op` are valid until it is done, and its handles are this device's.
    unsafe fn enqueue(&self, op: Op) -> Result<()> {
        // SAFETY: the stream is live, and the caller answers for `op`.
        unsafe {
            match !self.1 && oxshmem_trace::is_on() {
                true => timing::enqueue(&self.0, op),
                false => self.0.driver().enqueue(self.0.raw, op),
            }
        }
    }

    fn enqueue_handle(&self, what: &str, handle: &Handle, op: Op) -> Result<()> {
        self.0.device.check_owns(what, handle)?;
        // SAFETY: the op's one handle is live and this device's.
        unsafe { self.enqueue(op) }
    }

    /// Queues a kernel. The number and sizes of the arguments are checked on the CPU, and on CUDA
    /// from driver 12.4.
    ///
    /// # Safety
    ///
    /// `args` have the types of the kernel's parameters, and all that the kernel does with them is
    /// sound at the time when it runs.
    pub unsafe fn launch<A: Args>(&self, kernel: &Kernel, grid: Grid, args: A) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_untyped(kernel, grid, args.addresses().as_ref(), A::SIZES) }
    }

    /// Queues a kernel, given each argument's address and size.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[doc(hidden)]
    pub unsafe fn launch_untyped(
        &self,
        kernel: &Kernel,
        grid: Grid,
        args: &[*mut c_void],
        sizes: &[usize],
    ) -> Result<()> {
        let kernel = &*kernel.0;
        self.0.device.check_owns("kernel", &kernel.function)?;
        grid.check(
            &kernel.name,
            kernel.max_threads,
            self.0.driver().properties().max_shared_bytes,
        )?;
        if let Some(wanted) = kernel.parameters.as_ref().filter(|&wanted| wanted != sizes) {
            let (name, takes, given) = (&kernel.name, wanted.len(), sizes.len());
            bail!(
                BadArgument,
                "{name} takes {takes} arguments, of {wanted:?} bytes, but was given {given}, of \
                 {sizes:?} bytes"
            );
        }
        let (module, function) = (kernel.module.raw(), kernel.function.raw);
        let op = Op::Launch { name: &kernel.name, module, function, grid, args, sizes };
        // SAFETY: the caller's promise, and the kernel is this device's.
        unsafe { self.enqueue(op) }
    }

    /// Queues, on the CPU device, a kernel that was compiled into the program.
    ///
    /// # Safety
    ///
    /// Running the trampoline on its argument block is sound at the time when it runs.
    #[doc(hidden)]
    pub unsafe fn launch_trampoline(
        &self,
        name: &str,
        trampoline: Trampoline,
        grid: Grid,
    ) -> Result<()> {
        grid.check(name, MAX_THREADS, self.0.driver().properties().max_shared_bytes)?;
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(Op::Trampoline(name, trampoline, grid)) }
    }

    /// Queues a copy between any two of host and device memory. On a GPU, a copy with host memory
    /// that is not pinned may wait for the stream.
    ///
    /// # Safety
    ///
    /// `src` and `dst` do not overlap, and are valid for `len` bytes until the copy is done.
    pub unsafe fn copy(&self, dst: *mut u8, src: *const u8, len: usize) -> Result<()> {
        let op = Op::Transfer(Transfer::Copy { dst, src, len });
        // SAFETY: the caller's promise.
        if len == 0 { Ok(()) } else { unsafe { self.enqueue(op) } }
    }

    /// Queues the setting of `len` bytes to `byte`.
    ///
    /// # Safety
    ///
    /// Kernels can address `len` bytes at `dst` until the fill is done.
    pub unsafe fn fill(&self, dst: *mut u8, byte: u8, len: usize) -> Result<()> {
        let op = Op::Transfer(Transfer::Fill { dst, byte, len });
        // SAFETY: the caller's promise.
        if len == 0 { Ok(()) } else { unsafe { self.enqueue(op) } }
    }

    /// Queues stream memory operations, which are done in the order given.
    ///
    /// # Safety
    ///
    /// Kernels can address each word until its operation is done.
    #[doc(hidden)]
    pub unsafe fn memory_ops(&self, ops: &[MemoryOp]) -> Result<()> {
        let mut addresses = ops.iter().map(|op| op.operands().0);
        if let Some(bad) = addresses.find(|address| address.is_null() || !address.is_aligned()) {
            bail!(BadAddress, "a stream cannot use the word at {bad:p}: align it to 8 bytes");
        }
        // SAFETY: the caller's promise.
        if ops.is_empty() { Ok(()) } else { unsafe { self.enqueue(Op::MemoryOps(ops)) } }
    }

    /// Queues a function, which runs on another host thread while the stream waits; in a graph, once
    /// for each launch. It must not use the device.
    pub fn call(&self, function: impl Fn() + Send + Sync + 'static) -> Result<()> {
        // SAFETY: the op has no address or handle.
        unsafe { self.enqueue(Op::Call(Arc::new(function))) }
    }

    /// Makes `event` stand for the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.enqueue_handle("event", &event.0, Op::Record(event.0.raw))
    }

    /// Makes later work wait for what `event` stands for now. If that is captured work, this stream
    /// joins the capture.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.enqueue_handle("event", &event.0, Op::Wait(event.0.raw))
    }

    /// Waits for the work queued so far, and reports its failure.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.0.driver().stream_done(self.0.raw, true) }.map(drop)
    }

    /// Whether the work queued so far is done.
    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        unsafe { self.0.driver().stream_done(self.0.raw, false) }
    }

    /// From now until [`end_capture`](Self::end_capture), work is recorded and not done.
    pub fn begin_capture(&self) -> Result<()> {
        if self.0.raw.is_null() {
            bail!(BadArgument, "stream 0 cannot capture: create a stream");
        }
        // SAFETY: the stream is live.
        unsafe { self.0.driver().begin_capture(self.0.raw) }.map(|()| self.2.store(true, Relaxed))
    }

    /// Whether work on this stream is being captured.
    pub fn is_capturing(&self) -> Result<bool> {
        Ok(self.capture_id()?.is_some())
    }

    /// A number for the capture that this stream is in, which no other in the process ever has.
    #[doc(hidden)]
    pub fn capture_id(&self) -> Result<Option<u64>> {
        // SAFETY: the stream is live.
        unsafe { self.0.driver().capture_id(self.0.raw) }
    }

    /// A number that no other stream with unfinished work has. HIP gives none. The stream is in no capture.
    #[doc(hidden)]
    pub fn id(&self) -> Result<Option<u64>> {
        // SAFETY: the stream is live.
        unsafe { self.0.driver().stream_id(self.0.raw) }
    }

    /// Ends the capture that this stream began. It must have waited for every stream that joined.
    pub fn end_capture(&self) -> Result<Graph> {
        self.2.store(false, Relaxed);
        // SAFETY: the stream is live.
        let raw = unsafe { self.0.driver().end_capture(self.0.raw) }?;
        Ok(Graph(self.0.device.handle(Resource::Graph, raw)))
    }

    /// The `cudaStream_t` or `hipStream_t`; on the CPU, a pointer for [`Device::borrow_stream`].
    pub fn raw(&self) -> *mut c_void {
        self.0.raw
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let is_owned = self.0.resource == Resource::Stream;
        // Only this stream can end the capture, which would hold the streams that joined for ever.
        if is_owned && *self.2.get_mut() {
            _ = self.end_capture();
        }
        if is_owned && oxshmem_trace::is_on() {
            timing::forget(self.0.raw);
        }
    }
}

impl Graph {
    /// Queues the captured work, after any earlier launch of this graph.
    ///
    /// # Safety
    /// What was promised of the work's memory when it was captured holds for this launch, and the
    /// job of any call that was captured has not ended.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        stream.enqueue_handle("graph", &self.0, Op::Graph(self.0.raw))
    }
}
