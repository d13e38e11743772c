//! What this process's threads are waiting for, for hang reports.
//!
//! A wait counts its failed polls, and only a long one takes a lock and leaves a [`Note`]. Kernels
//! do the same in `device/note.hpp`.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::fmt;
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use slab::Slab;

use crate::{Compare, Members, NumberKind, Pe, with_number};

/// Failed polls before a wait leaves a note. By then it has begun to yield its core.
const QUIET_POLLS: u64 = 160;
/// Failed polls from one update of a note to the next.
const POLLS_PER_UPDATE: u64 = 16;

/// The name of a call, as its front has it. Unlike an enum, two words stay in registers.
#[derive(Clone, Copy)]
struct Name {
    /// Null outside a call.
    start: *const u8,
    /// `usize::MAX` for a C string.
    len: usize,
}

impl Name {
    const NONE: Self = Self { start: std::ptr::null(), len: 0 };

    /// # Safety
    /// The call has not ended.
    unsafe fn text(self) -> Option<String> {
        // SAFETY: a name outlives its call.
        let bytes = || unsafe {
            match self.len {
                usize::MAX => CStr::from_ptr(self.start.cast()).to_bytes(),
                len => std::slice::from_raw_parts(self.start, len),
            }
        };
        (!self.start.is_null()).then(|| String::from_utf8_lossy(bytes()).into_owned())
    }
}

// SAFETY: it is a string that nobody writes.
unsafe impl Send for Name {}

thread_local!(static CALL: Cell<Name> = const { Cell::new(Name::NONE) });

/// Says, until it is dropped, which call this thread's waits belong to.
#[must_use]
pub struct InCall(Name);

impl InCall {
    /// The thread enters the call `name`.
    #[inline(always)]
    pub fn new(name: &'static str) -> Self {
        Self(CALL.replace(Name { start: name.as_ptr(), len: name.len() }))
    }

    /// The same, for a name from C.
    ///
    /// # Safety
    /// `name` is a C string that outlives the result, and the result is dropped.
    #[inline(always)]
    pub unsafe fn from_c(name: *const c_char) -> Self {
        Self(CALL.replace(Name { start: name.cast(), len: usize::MAX }))
    }

    /// The same, unless a front has named the call already.
    pub fn unless_named(name: &'static str) -> Self {
        if CALL.get().start.is_null() { Self::new(name) } else { Self(CALL.get()) }
    }
}

impl Drop for InCall {
    #[inline(always)]
    fn drop(&mut self) {
        CALL.set(self.0);
    }
}

/// The name of the call that this thread is in.
pub fn current_call() -> Option<String> {
    // SAFETY: the thread is within that call.
    unsafe { CALL.get().text() }
}

/// Where a word lies.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// In the program's part of the heap, at this offset.
    Heap(usize),
    /// In the area of the team with these members.
    Team(Members),
    /// Outside symmetric memory, at this address.
    Elsewhere(usize),
}

/// One of this PE's words, and the condition that it does not satisfy yet.
#[derive(Clone, Copy, Debug)]
pub struct Word {
    /// Where it lies.
    pub place: Place,
    /// How many words could end the wait, of which this is the first.
    pub count: usize,
    /// Its type.
    pub kind: NumberKind,
    /// How it is compared.
    pub compare: Compare,
    /// The bits that it is compared with.
    pub wanted: u64,
    /// The bits that it had at a recent poll.
    pub seen: u64,
}

/// What would end a wait.
#[derive(Clone, Copy, Debug, strum::Display)]
pub enum Awaited {
    /// A change to a word.
    #[strum(to_string = "{0}")]
    Word(Word),
    /// The lock at this offset in the heap.
    #[strum(to_string = "the lock at heap offset {0}")]
    Lock(usize),
    /// The other end of a message of the host's: this PE, or any of a group.
    #[strum(to_string = "{0}")]
    Message(Peer),
    /// The completion of operations on inter-node PEs.
    #[strum(to_string = "the network to complete its operations")]
    Network,
    /// The work on the device's streams.
    #[strum(to_string = "its streams to finish their work")]
    Streams,
    /// The same step of start-up or finalization on all of this many PEs.
    #[strum(to_string = "all PEs")]
    Job(usize),
    /// The simulator's run token, which this PE holds and does not pass on.
    #[strum(to_string = "{0} to hand on the simulator's turn")]
    RunToken(Pe),
    /// A step of MPI's own start or end, which all ranks take together.
    #[strum(to_string = "MPI, and so for all its ranks")]
    Mpi,
}

/// The other end of a message, if it is known.
#[derive(Clone, Copy, Debug)]
pub struct Peer(pub Option<Pe>);

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(pe) => write!(f, "{pe} to meet its message"),
            None => f.write_str("a message from any member"),
        }
    }
}

impl Awaited {
    /// Whether `OXSHMEM_TIMEOUT` limits it. MPI takes long to start even if no rank is late.
    pub fn is_timed(&self) -> bool {
        !matches!(self, Self::Mpi)
    }

    /// The PEs that must all make the call, if it is collective.
    pub fn team(&self) -> Option<Members> {
        match *self {
            Self::Word(Word { place: Place::Team(members), .. }) => Some(members),
            Self::Job(n_pes) => Some(Members::all(n_pes)),
            _ => None,
        }
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place, count, kind, compare, wanted, seen } = *self;
        let words = if count == 1 { "the word".into() } else { format!("any of {count} words") };
        match place {
            Place::Heap(offset) => write!(f, "{words} at heap offset {offset}")?,
            Place::Team(_) => f.write_str("its team's counter")?,
            Place::Elsewhere(address) => write!(f, "{words} at {address:#x}")?,
        }
        let sign = ["==", "!=", ">", ">=", "<", "<="][compare as usize];
        let show =
            |bits| with_number!(kind, N => <N as crate::Number>::from_word(bits).to_string());
        let it = if count == 1 { "it" } else { "the first" };
        write!(f, " to be {sign} {}, and {it} is {}", show(wanted), show(seen))
    }
}

/// A wait that is going on.
#[derive(Clone, Debug)]
pub struct Wait {
    /// The thread or lane, such as `thread main`.
    pub waiter: String,
    /// The call that it is in, if that is known.
    pub call: Option<String>,
    /// What it waits for.
    pub awaited: Awaited,
    /// How long it has waited, at least.
    pub lasted: Duration,
}

struct Entry {
    thread: Thread,
    call: Name,
    awaited: Awaited,
    since: Instant,
    /// When the thread last polled. It does not while a signal's handler runs on it.
    polled: Instant,
    is_main: bool,
}

/// A [`Note`] owns its entry until it is dropped. This orders nothing, so it is outside the shim.
static ENTRIES: Mutex<Slab<Entry>> = Mutex::new(Slab::new());

fn entries() -> MutexGuard<'static, Slab<Entry>> {
    crate::mutex::lock(&ENTRIES)
}

/// One wait of a host thread's. It lies on that thread's stack, within the call that waits.
#[derive(Default)]
pub struct Note {
    polls: u64,
    index: Option<usize>,
}

impl Note {
    /// A wait that hang reports show from its start.
    pub fn posted(awaited: Awaited) -> Self {
        Self { polls: 0, index: Some(post(None, awaited)) }
    }

    /// Counts a poll that failed.
    #[inline(always)]
    pub fn poll_failed(&mut self, awaited: impl FnOnce() -> Awaited) {
        self.polls += 1;
        if self.polls >= QUIET_POLLS && self.polls.is_multiple_of(POLLS_PER_UPDATE) {
            self.index = Some(post(self.index, awaited()));
        }
    }

    /// Whether the wait has lasted long enough to be in hang reports.
    #[inline(always)]
    pub fn is_posted(&self) -> bool {
        self.index.is_some()
    }
}

#[cold]
fn post(index: Option<usize>, awaited: Awaited) -> usize {
    let (mut entries, now) = (entries(), Instant::now());
    let index = index.unwrap_or_else(|| {
        // SAFETY: neither call has preconditions.
        let is_main = unsafe { libc::syscall(libc::SYS_gettid) == libc::getpid().into() };
        let (thread, call) = (thread::current(), CALL.get());
        entries.insert(Entry { thread, call, awaited, since: now, polled: now, is_main })
    });
    (entries[index].awaited, entries[index].polled) = (awaited, now);
    index
}

#[cold]
fn retract(index: usize) {
    entries().remove(index);
}

impl Drop for Note {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(index) = self.index {
            retract(index);
        }
    }
}

/// How long the program has done nothing but wait: on its main thread, or in start-up or finalization.
pub fn held_up_for() -> Duration {
    const POLLS_WITHIN: Duration = Duration::from_millis(500);
    let holds_up = |it: &Entry| {
        matches!(it.awaited, Awaited::Job(_) | Awaited::Mpi)
            || it.is_main && it.polled.elapsed() < POLLS_WITHIN
    };
    let entries = entries();
    let waits = entries.iter().filter(|(_, it)| holds_up(it));
    waits.map(|(_, it)| it.since.elapsed()).max().unwrap_or_default()
}

/// The long waits of this process's threads.
pub fn host_waits() -> Vec<Wait> {
    let describe = |(_, entry): (usize, &Entry)| Wait {
        waiter: entry.thread.name().map_or("a host thread".into(), |name| format!("thread {name}")),
        // SAFETY: the lock keeps the note, and so its call, from ending.
        call: unsafe { entry.call.text() },
        awaited: entry.awaited,
        lasted: entry.since.elapsed(),
    };
    entries().iter().map(describe).collect()
}
