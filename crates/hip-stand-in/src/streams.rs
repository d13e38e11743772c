//! Streams, events and graphs. A hardware queue is a stream of the CPU device.

use std::collections::BTreeMap;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Condvar, LazyLock, Mutex};

use oxshmem_core::mutex::lock;
use oxshmem_device::{Event, MemoryOp, Stream as Queue};

use crate::api::*;
use crate::machine::{CPU, activate};
use crate::memory::{is_pageable, remove};

const QUEUES: usize = 4;
/// Up to this size, a copy is a kernel.
const SHORT_COPY: usize = 16 << 10;

/// For each priority, how many streams it has had, and its hardware queues.
type Pools = BTreeMap<i32, (usize, Vec<Arc<Queue>>)>;

static POOLS: Mutex<Pools> = Mutex::new(BTreeMap::new());
static ZERO: LazyLock<Stream> = LazyLock::new(|| Stream::new(0).ok().expect("there is a GPU"));
/// How much of the GPU running kernels take. Each takes one part, or all.
static TAKEN: (Mutex<u32>, Condvar) = (Mutex::new(0), Condvar::new());

type Work = Arc<dyn Fn(&Queue) -> oxshmem_core::Result<()> + Send + Sync>;
/// The work of all streams of a capture, in the order of its calls. It is never freed.
type Graph = Mutex<Vec<Work>>;
type Callback = unsafe extern "C" fn(Raw);

pub struct Stream {
    queue: Arc<Queue>,
    /// It follows the stream's latest work.
    end: Event,
    capture: Mutex<Option<&'static Graph>>,
}

/// An event, and the capture in which it was last recorded.
struct Mark(Event, Mutex<Option<&'static Graph>>);

/// A destructor, and its argument.
type Object = (Callback, usize);

/// Each with the graph that holds it.
static OBJECTS: Mutex<Vec<(usize, Object)>> = Mutex::new(Vec::new());
/// The captures that have not ended.
static CAPTURES: Mutex<Vec<usize>> = Mutex::new(Vec::new());

impl Stream {
    fn new(priority: i32) -> Result<Self, Status> {
        activate()?;
        let mut pools = lock(&POOLS);
        let (count, queues) = pools.entry(priority.signum()).or_default();
        if queues.len() < QUEUES {
            queues.push(Arc::new(CPU.create_stream()?));
        }
        *count += 1;
        let queue = queues[(*count - 1) % QUEUES].clone();
        Ok(Self { queue, end: CPU.create_event()?, capture: Mutex::default() })
    }

    fn graph(&self) -> Option<&'static Graph> {
        lock(&self.capture).filter(|&it| lock(&CAPTURES).contains(&std::ptr::from_ref(it).addr()))
    }

    fn run(&self, work: impl FnOnce(&Queue) -> oxshmem_core::Result<()>) -> Result<(), Status> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _guard = lock(&ONE_AT_A_TIME);
        Ok(work(&self.queue).and_then(|()| self.queue.record(&self.end))?)
    }

    fn add(
        &self,
        work: impl Fn(&Queue) -> oxshmem_core::Result<()> + Send + Sync + 'static,
    ) -> Result<(), Status> {
        match self.graph() {
            Some(graph) => lock(graph).push(Arc::new(work)),
            None => self.run(work)?,
        }
        Ok(())
    }

    /// Adds work that starts once the GPU has room, and that takes all of that if it `fills` it.
    pub fn add_kernel(
        &self,
        fills: bool,
        kernel: impl Fn(&Queue) -> oxshmem_core::Result<()> + Send + Sync + 'static,
    ) -> Result<(), Status> {
        let ((taken, has_room), need) = (&TAKEN, if fills { u32::MAX } else { 1 });
        self.add(move |queue| {
            let lacks_room = move |taken: &mut u32| taken.checked_add(need).is_none();
            queue.call(move || *has_room.wait_while(lock(taken), lacks_room).unwrap() += need)?;
            kernel(queue)?;
            queue.call(move || {
                *lock(taken) -= need;
                has_room.notify_all();
            })
        })
    }
}

/// A `hipStream_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(Option<&'static Stream>);

impl std::ops::Deref for Handle {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        self.0.unwrap_or_else(|| &ZERO)
    }
}

fn synchronize_all() -> Result<(), Status> {
    let queues = Vec::from_iter(lock(&POOLS).values().flat_map(|it| it.1.clone()));
    Ok(queues.iter().try_for_each(|it| it.synchronize())?)
}

/// # Safety
/// Both sides are valid.
unsafe fn copy_bytes(dest: usize, source: usize, len: usize) {
    for at in 0..len {
        // SAFETY: the caller's promise.
        unsafe {
            let byte = with_exposed_provenance_mut::<u8>(source + at).read_volatile();
            with_exposed_provenance_mut::<u8>(dest + at).write_volatile(byte);
        }
        // Whoever polls a word gets to see it torn.
        if len <= 8 && at + 1 == len / 2 {
            std::thread::yield_now();
        }
    }
}

calls! {
    fn hipStreamCreateWithPriority(out: *mut *mut Stream, _: u32, priority: i32) {
        *out = Box::into_raw(Box::new(Stream::new(priority)?));
    }

    fn hipStreamDestroy(stream: *mut Stream) {
        drop(Box::from_raw(stream));
    }

    fn hipStreamQuery(stream: Handle) {
        require(stream.end.is_done()?, NOT_READY)?;
    }

    fn hipStreamSynchronize(stream: Handle) {
        stream.end.synchronize()?;
    }

    fn hipDeviceSynchronize() {
        synchronize_all()?;
    }

    fn hipFree(at: Raw) {
        synchronize_all().and(remove(at))?;
    }

    fn hipHostFree(at: Raw) {
        synchronize_all().and(remove(at))?;
    }

    fn hipMemcpyAsync(dest: *mut u8, source: *const u8, len: usize, _: u32, stream: Handle) {
        let [to, from] = [dest.expose_provenance(), source.expose_provenance()];
        match len {
            ..=SHORT_COPY => stream.add_kernel(false, move |it| it.call(move || copy_bytes(to, from, len)))?,
            _ => stream.add(move |it| it.copy(with_exposed_provenance_mut(to), with_exposed_provenance_mut(from), len))?,
        }
        if stream.graph().is_none() && (is_pageable(dest) || is_pageable(source)) {
            stream.end.synchronize()?;
        }
    }

    fn hipMemsetAsync(dest: usize, byte: u8, len: usize, stream: Handle) {
        stream.add_kernel(false, move |it| it.fill(with_exposed_provenance_mut(dest), byte, len))?;
    }

    fn hipStreamWriteValue64(stream: Handle, address: *mut u64, value: u64, _: u32) {
        stream.run(|it| it.memory_ops(&[MemoryOp::Write { address, value }]))?;
    }

    fn hipStreamWaitValue64(stream: Handle, address: *mut u64, value: u64, flags: u32, _: u64) {
        let waits = [MemoryOp::WaitAtLeast { address, value }, MemoryOp::WaitEqual { address, value }];
        let wait = *waits.get(flags as usize).ok_or(INVALID_VALUE)?;
        stream.run(|it| it.memory_ops(&[wait]))?;
    }

    fn hipLaunchHostFunc(stream: Handle, callback: Callback, data: usize) {
        stream.add(move |it| it.call(move || callback(with_exposed_provenance_mut(data))))?;
    }

    fn hipEventCreate(out: *mut *mut Mark) {
        *out = Box::into_raw(Box::new(Mark(CPU.create_event()?, Mutex::default())));
    }

    fn hipEventDestroy(mark: *mut Mark) {
        drop(Box::from_raw(mark));
    }

    fn hipEventRecord(mark: &Mark, stream: Handle) {
        *lock(&mark.1) = stream.graph();
        if stream.graph().is_none() {
            stream.run(|it| it.record(&mark.0))?;
        }
    }

    fn hipStreamWaitEvent(stream: Handle, mark: &Mark, _: u32) {
        match *lock(&mark.1) {
            Some(graph) => *lock(&stream.capture) = Some(graph),
            None => stream.run(|it| it.wait(&mark.0))?,
        }
    }

    fn hipEventQuery(mark: &Mark) {
        require(mark.0.is_done()?, NOT_READY)?;
    }

    fn hipEventSynchronize(mark: &Mark) {
        mark.0.synchronize()?;
    }

    fn hipEventElapsedTime(out: *mut f32, start: &Mark, end: &Mark) {
        *out = end.0.elapsed_since(&start.0).map_err(|_| NOT_READY)?.as_secs_f32() * 1e3;
    }

    fn hipThreadExchangeStreamCaptureMode(_: *mut u32) {}

    fn hipStreamBeginCapture(stream: Handle, _: u32) {
        let graph: &Graph = lock(&stream.capture).insert(Box::leak(Box::default()));
        lock(&CAPTURES).push(std::ptr::from_ref(graph).addr());
    }

    fn hipStreamGetCaptureInfo(stream: Handle, status: *mut u32, id: *mut Option<&Graph>) {
        (*status, *id) = (stream.graph().is_some().into(), stream.graph());
    }

    fn hipStreamGetCaptureInfo_v2(stream: Handle, status: *mut u32, _: Raw, graph: *mut Option<&Graph>, _: Raw, _: Raw) {
        (*status, *graph) = (stream.graph().is_some().into(), stream.graph());
    }

    fn hipStreamEndCapture(stream: Handle, out: *mut *const Graph) {
        *out = stream.graph().ok_or(INVALID_VALUE)?;
        lock(&CAPTURES).retain(|&it| it != (*out).addr());
    }

    fn hipGraphInstantiateWithFlags(out: *mut Raw, graph: Raw, _: u64) {
        *out = graph;
    }

    fn hipGraphLaunch(graph: &Graph, stream: Handle) {
        let all = lock(graph).clone();
        stream.add(move |queue| all.iter().try_for_each(|work| work(queue)))?;
    }

    fn hipGraphDestroy(_: Raw) {}

    fn hipGraphExecDestroy(graph: usize) {
        let objects = Vec::from_iter(lock(&OBJECTS).extract_if(.., |it| it.0 == graph));
        std::thread::spawn(move || {
            _ = synchronize_all();
            objects.into_iter().for_each(|(_, (destroy, data))| destroy(with_exposed_provenance_mut(data)));
        });
    }

    fn hipUserObjectCreate(out: *mut *mut Object, data: usize, destroy: Callback, _: u32, _: u32) {
        *out = Box::into_raw(Box::new((destroy, data)));
    }

    fn hipGraphRetainUserObject(graph: usize, object: *mut Object, _: u32, _: u32) {
        lock(&OBJECTS).push((graph, *Box::from_raw(object)));
    }
}
