//! What host threads record.
//!
//! An API layer opens a [`Call`] under the name that the program wrote, and the transport notes each
//! operation. A call of one operation takes its arguments. In a call of several, each is a step,
//! which lasts until the next is noted.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use crate::buffer::{self, Producer};
use crate::{Category, Op, Track, Verb, moment, now};

static ON: AtomicBool = AtomicBool::new(false);
/// It stays set after a traced job, for the markers that begin before the next.
pub(crate) static MARKERS_ON: AtomicBool = AtomicBool::new(false);

/// Whether this process records. It is settled by the time that its job has started.
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

pub(crate) fn turn_on(buffer_bytes: usize) {
    buffer::provide(buffer_bytes);
    ON.store(true, Relaxed);
    MARKERS_ON.store(true, Relaxed);
}

pub(crate) fn keep_only_markers() {
    ON.store(false, Relaxed);
}

pub(crate) fn turn_off() {
    ON.store(false, Relaxed);
    MARKERS_ON.store(false, Relaxed);
}

/// The call that a thread is in.
struct Open {
    /// The latest operation and its name.
    held: Option<(&'static str, Op)>,
    /// When that began.
    since: u64,
    has_steps: bool,
    /// Whether the held operation is a load that was repeated, and so a wait.
    polled: bool,
}

struct Recorder {
    producer: Producer,
    track: Option<Track>,
    call: Option<Open>,
}

thread_local! {
    /// It outlasts the thread's destructors, since `atexit` handlers run later and make calls.
    static RECORDER: ManuallyDrop<RefCell<Recorder>> = const {
        ManuallyDrop::new(RefCell::new(Recorder { producer: Producer::new(), track: None, call: None }))
    };
    static THREAD_END: ThreadEnd = const { ThreadEnd };
}

/// Gives back the thread's part of the buffer.
struct ThreadEnd;

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        with(|it| (it.producer, it.call) = (Producer::new(), None));
    }
}

#[cold]
fn begin_thread() -> Track {
    _ = THREAD_END.try_with(|_| ());
    Track::of_this_thread()
}

/// It does nothing in a signal handler that interrupts a record.
#[inline(always)]
fn with<R: Default>(work: impl FnOnce(&mut Recorder) -> R) -> R {
    try_with(work).unwrap_or_default()
}

#[inline(always)]
fn try_with<R>(work: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    RECORDER.with(|it| it.try_borrow_mut().map(|mut it| work(&mut it)).ok())
}

/// As [`with`], for work that begins a slice, which counts as dropped if the work is not done.
#[inline(always)]
fn beginning<R: Default>(work: impl FnOnce(&mut Recorder) -> R) -> R {
    try_with(work).unwrap_or_else(|| {
        buffer::count_dropped();
        R::default()
    })
}

impl Recorder {
    #[inline(always)]
    fn track(&mut self) -> Track {
        *self.track.get_or_insert_with(begin_thread)
    }

    /// Says whether it did: a call within a call is part of it.
    #[inline(always)]
    fn begin_call(&mut self, name: &[u8], held: Option<(&'static str, Op)>) -> bool {
        if self.call.is_some() {
            return false;
        }
        let (track, since) = (self.track(), now());
        self.producer.begin(track, since, Category::Api, name);
        self.call = Some(Open { held, since, has_steps: false, polled: false });
        true
    }

    #[inline(always)]
    fn end_call(&mut self) {
        let (track, time) = (self.track(), now());
        let op = match self.call {
            Some(Open { held: Some((_, op)), has_steps: false, .. }) => op,
            _ => {
                self.end_step(|| time);
                Op::NONE
            }
        };
        self.call = None;
        self.producer.end(track, time, op);
    }

    #[inline(always)]
    fn note(&mut self, name: &'static str, op: Op) {
        self.end_step(now);
        if let Some(call) = &mut self.call {
            (call.held, call.polled) = (Some((name, op)), false);
        }
    }

    #[inline(always)]
    fn end_step(&mut self, time: impl FnOnce() -> u64) {
        let track = self.track();
        if let Some(Open { held: Some((name, op)), since, has_steps, .. }) = &mut self.call {
            let times = [*since, time()];
            self.producer.whole(track, times, Category::Step, name, *op);
            (*since, *has_steps) = (times[1], true);
        }
    }
}

/// A call of the library, which lasts until this is dropped.
#[must_use]
pub struct Call {
    is_open: bool,
    on_its_thread: PhantomData<*const ()>,
}

/// Begins the call whose name `name` gives. With tracing off it costs a load and two branches.
#[inline(always)]
pub fn call<'a, N: AsRef<[u8]> + ?Sized + 'a>(name: impl FnOnce() -> &'a N) -> Call {
    #[cold]
    fn begin(name: &[u8]) -> bool {
        beginning(|it| it.begin_call(name, None))
    }
    Call { is_open: is_on() && begin(name().as_ref()), on_its_thread: PhantomData }
}

impl Drop for Call {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn end() {
            with(Recorder::end_call);
        }
        if self.is_open {
            end();
        }
    }
}

/// Begins an operation. Outside any call it is a call by itself.
pub fn operation(name: &'static str, op: Op) -> Call {
    let begin = |it: &mut Recorder| {
        it.begin_call(name.as_bytes(), Some((name, op))) || {
            it.note(name, op);
            false
        }
    };
    Call { is_open: is_on() && beginning(begin), on_its_thread: PhantomData }
}

/// Notes an operation of the call that this thread is in, if it is in one.
#[inline]
pub fn note(name: &'static str, op: Op) {
    if is_on() {
        with(|it| it.note(name, op));
    }
}

/// Notes a load of one of this PE's words. Of a run of loads, a call keeps the last, and each that
/// it repeated: those are what it waited for.
pub fn saw(offset: u64, value: u64) {
    let seen = Op { verb: Verb::Wait, offset, value, ..Op::NONE };
    with(|it| match &mut it.call {
        Some(Open { held: Some((_, op)), polled, .. })
            if op.verb == Verb::Wait && (op.offset == offset || !*polled) =>
        {
            (*polled, *op) = (op.offset == offset, seen);
        }
        Some(_) => it.note("wait", seen),
        None => {}
    });
}

pub(crate) fn begin_marker(name: &str) {
    beginning(|it| {
        let track = it.track();
        it.producer.begin(track, now(), Category::Marker, name.as_bytes());
    });
}

/// It ends a marker that outlasts its job too, so that the thread's nesting stays right.
pub(crate) fn end_marker() {
    with(|it| it.track.map(|track| it.producer.end(track, now(), Op::NONE)));
}

/// Records that the proxy has just carried out `commands`.
pub(crate) fn served(since: Instant, commands: usize) {
    static PROXY: OnceLock<Track> = OnceLock::new();
    if is_on() {
        let track = *PROXY.get_or_init(|| Track::new("proxy".into()));
        let op = Op { verb: Verb::Serve, value: commands as u64, ..Op::NONE };
        let times = [moment(since), moment(Instant::now())];
        _ = THREAD_END.try_with(|_| ());
        with(|it| it.producer.whole(track, times, Category::Proxy, "batch", op));
    }
}
