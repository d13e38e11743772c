//! The shim under `cfg(loom)`: each 8-byte word of a model's shared memory is a cell of loom's.
//!
//! Atomics are loom's. A copy is a plain access, so loom reports one that races with any other
//! access, whatever values it saw. Memory outside the model's regions is private, and is touched
//! directly. So is all memory until [`run`], and what it then holds is the cells' first value.
//!
//! A thread whose poll fails blocks until a word that it read has changed. Waking a thread would
//! order the waker's accesses before its own, so the main thread, which touches nothing, does that.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::Location;
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, *};

use loom::sync::atomic::AtomicU64;

use super::native;
use crate::number::{Atomic, AtomicOp, Width};

/// Room for the C++ frames and a panic, in words.
const STACK: usize = 1 << 13;

/// What no model's cell holds.
const NEVER: u64 = 0x5eed_5eed_5eed_5eed;

/// A line of the source that orders something.
pub type Site = (&'static str, u32);

/// What one execution runs on.
#[derive(Clone)]
pub struct Setup {
    /// The addresses of shared memory.
    pub regions: Vec<Range<usize>>,
    /// The most words of it that may be touched.
    pub words: usize,
    /// Copies are relaxed atomics, for a model whose program races on purpose.
    pub racy: bool,
    /// The most loads that miss a word's latest value. The rest are not given that choice.
    pub stale_reads: usize,
    /// Stands in for `SYNC_RADIX`, so that few PEs take several rounds.
    pub radix: usize,
}

/// A cell is made before its address is known, so it holds the distance from `first`.
struct Word {
    cell: UnsafeCell<AtomicU64>,
    first: Cell<u64>,
    latest: Cell<u64>,
}

/// A thread's last read of a word.
struct Read {
    word: Rc<Word>,
    seen: u64,
    stale: bool,
}

#[derive(Default)]
struct Thread {
    /// Since its last pause, oldest first.
    reads: Vec<Read>,
    /// What it had read stale at that pause.
    stale_before: Vec<Read>,
    nudges_seen: usize,
    blocked: bool,
    done: bool,
}

impl Thread {
    fn has_news(&self, nudges: usize) -> bool {
        self.nudges_seen != nudges || self.reads.iter().any(|it| it.word.latest.get() != it.seen)
    }
}

struct Execution {
    setup: Setup,
    unused: Vec<Rc<Word>>,
    words: BTreeMap<usize, Rc<Word>>,
    /// Empty until [`run`].
    threads: Vec<Thread>,
    nudges: usize,
    /// Reading it advances a thread's clock, which a plain access of an atomic does not.
    clock: loom::cell::UnsafeCell<()>,
}

thread_local! {
    static EXECUTION: RefCell<Option<Execution>> = const { RefCell::new(None) };
    static REACHED: RefCell<BTreeSet<Site>> = const { RefCell::new(BTreeSet::new()) };
}

loom::thread_local!(static ME: Cell<usize> = Cell::new(0));

/// `work` must not let loom switch threads.
fn with<R>(work: impl FnOnce(&mut Execution) -> R) -> R {
    EXECUTION.with_borrow_mut(|execution| work(execution.as_mut().expect("a model has begun")))
}

fn with_me<R>(work: impl FnOnce(&mut Thread, usize) -> R) -> R {
    let me = ME.with(Cell::get);
    with(|execution| work(&mut execution.threads[me], execution.nudges))
}

/// Begins an execution, on loom's main thread, with exploration off.
pub fn begin(setup: Setup) {
    let word = |_| Word { cell: AtomicU64::new(0).into(), first: 0.into(), latest: 0.into() };
    EXECUTION.set(Some(Execution {
        unused: (0..setup.words).map(word).map(Rc::new).collect(),
        setup,
        words: BTreeMap::new(),
        threads: Vec::new(),
        nudges: 0,
        clock: loom::cell::UnsafeCell::new(()),
    }));
}

/// Explores `threads` until all have ended. It panics if they never can.
pub fn run(threads: Vec<Box<dyn FnOnce()>>) {
    with(|execution| execution.threads.resize_with(threads.len(), Thread::default));
    let spawn = |(index, body): (usize, Box<dyn FnOnce()>)| {
        struct Body(Box<dyn FnOnce()>);
        // SAFETY: loom runs all its threads on one of the system's.
        unsafe impl Send for Body {}
        let body = Body(body);
        let thread = loom::thread::Builder::new().stack_size(STACK).spawn(move || {
            ME.with(|me| me.set(index));
            ({ body }.0)();
            with_me(|me, _| me.done = true);
        });
        thread.expect("loom starts any thread").thread().clone()
    };
    let handles: Vec<_> = threads.into_iter().enumerate().map(spawn).collect();
    loom::explore();
    loop {
        loom::thread::yield_now();
        let over = with(|Execution { threads, nudges, .. }| {
            let mut woke = false;
            for (thread, handle) in threads.iter_mut().zip(&handles) {
                if thread.blocked && thread.has_news(*nudges) {
                    (thread.blocked, woke) = (false, true);
                    handle.unpark();
                }
            }
            if !woke && threads.iter().any(|it| !it.done) {
                let can_go_on = threads.iter().any(|it| !it.done && !it.blocked);
                assert!(can_go_on, "deadlock: every thread waits for a word that none will write");
                // This turn changed nothing, so all that can follow it also follows without it.
                loom::skip_branch();
            }
            threads.iter().all(|it| it.done)
        });
        if over {
            return;
        }
    }
}

/// The calling thread's poll has failed.
pub fn pause() {
    let was_stale = with_me(|me, _| {
        let again = |read: &Read| {
            let same = |it: &Read| Rc::ptr_eq(&it.word, &read.word) && it.seen == read.seen;
            read.stale && me.stale_before.iter().any(same)
        };
        me.reads.last().is_some_and(|read| read.stale) || me.reads.iter().any(again)
    });
    if was_stale {
        // The poll had no effect, and loom also tries it with the newer value. The yield makes
        // that value the one to be read next, so that this execution ends.
        loom::skip_branch();
        loom::thread::yield_now();
    } else if with_me(|me, nudges| {
        me.blocked = !me.has_news(nudges);
        me.blocked
    }) {
        loom::thread::park();
    }
    with_me(|me, nudges| {
        me.stale_before = me.reads.drain(..).filter(|read| read.stale).collect();
        me.nudges_seen = nudges;
    });
}

/// Ends every thread's pause, after a change that is not in shared memory.
pub fn nudge() {
    with(|execution| execution.nudges += 1);
}

/// The last value that was written to a word. It is no access.
///
/// # Safety
/// The word is valid and aligned.
pub unsafe fn peek(at: *const u64) -> u64 {
    // SAFETY: the caller's promise.
    word_at(at.cast()).map_or_else(|| unsafe { *at }, |word| word.latest.get())
}

/// The radix of syncs.
pub fn sync_radix() -> usize {
    with(|execution| execution.setup.radix)
}

/// Notes that `site` is reached, and says whether `OXSHMEM_MUTANT=FILE:LINE` names it.
pub fn is_weakened(site: Site) -> bool {
    static MUTANT: LazyLock<Option<(String, u32)>> = LazyLock::new(|| {
        let text = std::env::var("OXSHMEM_MUTANT").ok()?;
        let site = text.rsplit_once(':').and_then(|it| Some((it.0.into(), it.1.parse().ok()?)));
        Some(site.expect("OXSHMEM_MUTANT is FILE:LINE"))
    });
    REACHED.with_borrow_mut(|reached| reached.insert(site));
    MUTANT.as_ref().is_some_and(|(file, line)| (file.as_str(), *line) == site)
}

/// The sites that this thread's models have reached.
pub fn reached() -> BTreeSet<Site> {
    REACHED.with_borrow(Clone::clone)
}

/// The ordering that `site` gets: the one it asks for, or the next weaker if it is the mutant.
pub fn granted(order: Ordering, site: Site) -> Ordering {
    match order {
        Relaxed => Relaxed,
        _ if !is_weakened(site) => order,
        SeqCst => AcqRel,
        _ => Relaxed,
    }
}

/// The line that called the function that calls this.
#[track_caller]
pub fn caller() -> Site {
    (Location::caller().file(), Location::caller().line())
}

/// The cell of the word that holds `at`, if that is shared.
fn word_at(at: *const u8) -> Option<Rc<Word>> {
    let at = at.map_addr(|address| address & !7);
    with(|Execution { setup, unused, words, threads, .. }| {
        if threads.is_empty() || !setup.regions.iter().any(|region| region.contains(&at.addr())) {
            return None;
        }
        let assign = || {
            let word = unused.pop().expect("the model touches more words than it asked for");
            // SAFETY: regions are valid memory, in whole words.
            word.first.set(unsafe { *at.cast() });
            word.latest.set(word.first.get());
            word
        };
        Some(words.entry(at.addr()).or_insert_with(assign).clone())
    })
}

/// The cell of an atomic. A narrow one has the whole word to itself.
fn atomic_at(at: *const u8) -> Option<Rc<Word>> {
    word_at(at).inspect(|_| assert!(at.addr().is_multiple_of(8), "an atomic shares its word"))
}

impl Word {
    fn cell(&self) -> &AtomicU64 {
        // SAFETY: only `write` borrows it mutably, and no thread runs meanwhile.
        unsafe { &*self.cell.get() }
    }

    fn encode(&self, value: u64) -> u64 {
        value.wrapping_sub(self.first.get())
    }

    fn decode(&self, held: u64) -> u64 {
        held.wrapping_add(self.first.get())
    }

    fn note(self: Rc<Self>, seen: u64) {
        with_me(|me, _| {
            me.reads.retain(|read| !Rc::ptr_eq(&read.word, &self));
            me.reads.push(Read { stale: seen != self.latest.get(), word: self, seen });
        })
    }

    fn store(&self, value: u64, order: Ordering) {
        self.cell().store(self.encode(value), order);
        self.latest.set(value);
    }

    fn is_plain() -> bool {
        with(|execution| execution.clock.with(|_| !execution.setup.racy))
    }

    fn read(&self) -> u64 {
        // SAFETY: loom checks that no write races.
        let plain = || unsafe { self.cell().unsync_load() };
        self.decode(if Self::is_plain() { plain() } else { self.cell().load(Relaxed) })
    }

    fn write(&self, value: u64) {
        if !Self::is_plain() {
            return self.store(value, Relaxed);
        }
        // SAFETY: threads that are stopped inside the cell's methods hold only its constant handle.
        unsafe { &mut *self.cell.get() }.with_mut(|held| *held = self.encode(value));
        self.latest.set(value);
    }
}

/// The shim's functions, with the ordering already [`granted`].
#[allow(missing_docs, clippy::missing_safety_doc)]
pub mod exact {
    use super::*;

    pub fn fence(order: Ordering) {
        if order != Relaxed {
            loom::sync::atomic::fence(order);
        }
    }

    pub unsafe fn load(at: *const u8, width: Width, order: Ordering) -> u64 {
        // SAFETY: the caller's promise.
        let Some(word) = atomic_at(at) else { return unsafe { native::load(at, width, order) } };
        let seen = word.decode(match with(|execution| execution.setup.stale_reads) {
            // An update reads the latest value, and this one declines to write.
            0 => word.cell().compare_exchange(NEVER, 0, Relaxed, order).expect_err("none holds it"),
            _ => word.cell().load(order),
        });
        if seen != word.latest.get() {
            with(|Execution { setup, .. }| setup.stale_reads = setup.stale_reads.saturating_sub(1));
        }
        word.note(seen);
        seen
    }

    pub unsafe fn store(at: *mut u8, width: Width, value: u64, order: Ordering) {
        match atomic_at(at) {
            Some(word) => word.store(value, order),
            // SAFETY: the caller's promise.
            None => unsafe { native::store(at, width, value, order) },
        }
    }

    pub unsafe fn update(at: *mut u8, atomic: Atomic, order: Ordering) -> u64 {
        // SAFETY: the caller's promise.
        let Some(word) = atomic_at(at) else { return unsafe { native::update(at, atomic, order) } };
        let Atomic { op, width, operand, expected } = atomic;
        let old = word.decode(match op {
            // SAFETY: the caller's promise.
            AtomicOp::Fetch => return unsafe { load(at, width, native::reading(order)) },
            AtomicOp::Swap => word.cell().swap(word.encode(operand), order),
            AtomicOp::Add => word.cell().fetch_add(operand, order),
            AtomicOp::CompareSwap => {
                let (from, to) = (word.encode(expected), word.encode(operand));
                word.cell()
                    .compare_exchange(from, to, order, native::reading(order))
                    .unwrap_or_else(|it| it)
            }
            _ => unimplemented!("no protocol uses {op:?}"),
        });
        let new = match op {
            AtomicOp::Add => old.wrapping_add(operand),
            AtomicOp::CompareSwap if old != expected => old,
            _ => operand,
        };
        word.latest.set(new);
        // An update that changes nothing is a poll, as of a lock.
        if new == old {
            word.note(old);
        }
        old
    }
}

/// See the shim.
#[track_caller]
pub fn fence(order: Ordering) {
    exact::fence(granted(order, caller()))
}

/// # Safety
/// See the shim.
#[track_caller]
pub unsafe fn load(at: *const u8, width: Width, order: Ordering) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { exact::load(at, width, granted(order, caller())) }
}

/// # Safety
/// See the shim.
#[track_caller]
pub unsafe fn store(at: *mut u8, width: Width, value: u64, order: Ordering) {
    // SAFETY: the caller's promise.
    unsafe { exact::store(at, width, value, granted(order, caller())) }
}

/// # Safety
/// See the shim.
#[track_caller]
pub unsafe fn update(at: *mut u8, atomic: Atomic, order: Ordering) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { exact::update(at, atomic, granted(order, caller())) }
}

/// # Safety
/// See the shim.
pub unsafe fn copy(dest: *mut u8, source: *const u8, bytes: usize) {
    let mut done = 0;
    while done < bytes {
        let (to, from) = (dest.wrapping_add(done), source.wrapping_add(done));
        let (to_skew, from_skew) = (to.addr() % 8, from.addr() % 8);
        let count = (8 - to_skew.max(from_skew)).min(bytes - done);
        let mut held = word_at(from).map(|word| word.read().to_le_bytes());
        let from = held.as_mut().map_or(from, |held| held[from_skew..].as_ptr());
        let target = word_at(to);
        let mut merged = target.as_ref().map(|word| word.latest.get().to_le_bytes());
        let to = merged.as_mut().map_or(to, |merged| merged[to_skew..].as_mut_ptr());
        // SAFETY: each side is the caller's private memory, or the rest of a local word.
        unsafe { native::copy(to, from, count) };
        if let Some((word, merged)) = target.zip(merged) {
            word.write(u64::from_le_bytes(merged));
        }
        done += count;
    }
}

/// # Safety
/// See the shim.
pub unsafe fn zero(dest: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match word_at(dest) {
            Some(_) => copy(dest, vec![0u64; bytes.div_ceil(8)].as_ptr().cast(), bytes),
            None => native::zero(dest, bytes),
        }
    }
}
