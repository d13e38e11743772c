//! The words through which the PEs' processes hand each other the turn.
//!
//! They lie past the runtime's part of each control segment. They are the simulator's own and no
//! part of the memory that it models, so they stay outside the shim.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use oxshmem_core::stuck::{Awaited, Note};
use oxshmem_core::{Offset, Pe, Segment};
use rustix::io::Errno;
use rustix::thread::futex::{self, Flags};

use crate::Memory;

/// How often a PE that waits for the turn feels the pulse of the one that has it. It is several dozes.
const LOOK_EVERY: Duration = Duration::from_millis(300);

/// One PE's words. Those that speak of the whole job count only on PE 0.
#[repr(C)]
struct Words {
    /// The turn has been handed to this PE, which has not yet taken it.
    offered: AtomicU32,
    has_left: AtomicU32,
    /// The job takes turns no more. It never goes back.
    is_free: AtomicU32,
    /// How many polls the job has made since it last sent or landed anything.
    idle_polls: AtomicU32,
    /// The PE that was last offered the turn.
    holder: AtomicU32,
    /// It grows for as long as this PE's process runs at all.
    pulse: AtomicU32,
    /// Where in the heap this PE last tested or waited.
    polled: AtomicUsize,
}

pub struct Baton {
    memory: Memory,
    at: Offset,
    me: Pe,
}

impl Baton {
    /// # Safety
    /// Every PE has zeroed, aligned room at `at` that nothing else uses.
    pub unsafe fn new(memory: Memory, at: Offset, me: Pe) -> Self {
        Self { memory, at, me }
    }

    fn words(&self, pe: Pe) -> &Words {
        // SAFETY: the promise of `new`; the words are atomics, and `memory` keeps them valid.
        unsafe { &*self.memory.address(pe, self.at).cast() }
    }

    pub fn n_pes(&self) -> u32 {
        self.memory.n_pes() as u32
    }

    /// The first PE from `start` on, going round, that could take the turn from this one.
    pub fn taker(&self, start: Pe) -> Option<Pe> {
        let mut pes = (start.0..self.n_pes()).chain(0..start.0).map(Pe);
        pes.find(|&pe| pe != self.me && self.words(pe).has_left.load(SeqCst) == 0)
    }

    pub fn offer(&self, pe: Pe) {
        self.words(Pe(0)).holder.store(pe.0, Relaxed);
        let word = &self.words(pe).offered;
        word.store(1, SeqCst);
        wake_all(word);
    }

    /// Waits until this PE is offered the turn, or the job is free.
    pub fn take(&self) {
        let word = &self.words(self.me).offered;
        let (look_every, mut seen, mut note) = (LOOK_EVERY.try_into().ok(), None, None);
        while !self.is_free() && word.swap(0, SeqCst) == 0 {
            // A wait that ends early is only repeated.
            if futex::wait(word, Flags::empty(), 0, look_every.as_ref()) == Err(Errno::TIMEDOUT) {
                let holder = Pe(self.words(Pe(0)).holder.load(Relaxed));
                let now = Some((holder, self.words(holder).pulse.load(Relaxed)));
                // A holder that runs sets the job free by itself, if it keeps the turn too long.
                let is_stopped = std::mem::replace(&mut seen, now) == now;
                note =
                    is_stopped.then(|| note.unwrap_or_else(|| Note::posted(Awaited::Turn(holder))));
            }
        }
    }

    pub fn leave(&self) {
        self.words(self.me).has_left.store(1, SeqCst);
    }

    pub fn is_free(&self) -> bool {
        self.words(Pe(0)).is_free.load(SeqCst) != 0
    }

    /// Ends the taking of turns, and says whether this call did.
    pub fn set_free(&self) -> bool {
        let word = &self.words(Pe(0)).is_free;
        let is_first = word.swap(1, SeqCst) == 0;
        if is_first {
            wake_all(word);
            (0..self.n_pes()).for_each(|pe| self.offer(Pe(pe)));
        }
        is_first
    }

    /// Sleeps for `time`, or until the job is free.
    pub fn doze(&self, time: Duration) {
        self.words(self.me).pulse.fetch_add(1, Relaxed);
        let time = time.try_into().ok();
        _ = futex::wait(&self.words(Pe(0)).is_free, Flags::empty(), 0, time.as_ref());
    }

    pub fn note_load(&self, at: Offset) {
        if at.segment() == Segment::HEAP {
            self.words(self.me).polled.store(at.bytes() + 1, Relaxed);
        }
    }

    /// Whether `pe` last tested or waited within `range`.
    pub fn is_polled(&self, pe: Pe, range: Range<Offset>) -> bool {
        let polled = self.words(pe).polled.load(Relaxed).checked_sub(1);
        polled.is_some_and(|at| range.contains(&Offset::new(Segment::HEAP, at)))
    }

    pub fn note_work(&self) {
        self.words(Pe(0)).idle_polls.store(0, Relaxed);
    }

    /// Counts a poll, and gives how many there have been since the last work.
    pub fn note_poll(&self) -> u32 {
        self.words(Pe(0)).idle_polls.fetch_add(1, Relaxed)
    }
}

fn wake_all(word: &AtomicU32) {
    futex::wake(word, Flags::empty(), i32::MAX as u32).expect("the word is mapped and aligned");
}
