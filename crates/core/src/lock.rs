//! A lock in one symmetric 8-byte word, which is zero on every PE while nobody wants it.
//!
//! PEs queue in the order of their arrival, and each waits on its own memory. The word has two
//! halves, and only atomics touch them:
//!
//! | Half | On | Holds |
//! |---|---|---|
//! | Tail | one home PE | the last PE in the queue, plus one; zero if it is empty |
//! | Node | each PE | `CLAIMED`, `GRANTED`, and the next PE in the queue, plus one |

use crate::hang_report::{Awaited, Note};
use crate::probe::{Tag, Until, tell};
use crate::transport::{Atomic, AtomicOp, Fetch, Remote, Width};
use crate::{ContextId, Offset, Pe, Result, Runtime, Transport, bail};

/// A thread of this PE holds the lock or is in the queue.
const CLAIMED: u32 = 1 << 31;
/// The PE before this one has let go.
const GRANTED: u32 = 1 << 30;
const NEXT: u32 = GRANTED - 1;

/// Loom has one cell for each 8 bytes, so there the halves lie in two words.
const NODE_AT: usize = if cfg!(loom) { 8 } else { 4 };

struct Lock<'a, T> {
    runtime: &'a Runtime<T>,
    tail: (Pe, Offset),
    node: Offset,
    me: u32,
}

impl<T: Transport> Runtime<T> {
    fn lock(&self, word: *mut u64) -> Result<Lock<'_, T>> {
        let at = self.word_offset(word.cast(), Width::Eight, 1)?;
        // Neighbouring locks have different homes.
        let home = Pe((at.bytes() / 8 % self.n_pes()) as u32);
        Ok(Lock { runtime: self, tail: (home, at), node: at + NODE_AT, me: self.my_pe().0 + 1 })
    }

    /// Waits for the lock at `word`, and acquires.
    pub fn set_lock(&self, word: *mut u64) -> Result<()> {
        let lock = self.lock(word)?;
        let _hidden = Until::new(Tag::Locking, lock.name(), Tag::Show);
        while !lock.claim()? {
            lock.await_node(|node| node == 0)?;
        }
        if let Some(before) = lock.update(lock.tail, AtomicOp::Swap, lock.me, 0)?.checked_sub(1) {
            lock.update((Pe(before), lock.node), AtomicOp::Add, lock.me, 0)?;
            lock.await_node(|node| node & GRANTED != 0)?;
        }
        tell(Tag::Locked, lock.name());
        Ok(())
    }

    /// Takes the lock at `word` if nobody wants it, and says whether it did.
    pub fn try_lock(&self, word: *mut u64) -> Result<bool> {
        let lock = self.lock(word)?;
        let _hidden = Until::new(Tag::Locking, lock.name(), Tag::Show);
        if !lock.claim()? {
            return Ok(false);
        }
        let taken = lock.update(lock.tail, AtomicOp::CompareSwap, lock.me, 0)? == 0;
        if taken {
            tell(Tag::Locked, lock.name());
        } else {
            lock.reset_node()?;
        }
        Ok(taken)
    }

    /// Completes the default context's operations, and passes on the lock at `word`.
    pub fn clear_lock(&self, word: *mut u64) -> Result<()> {
        let lock = self.lock(word)?;
        let _hidden = Until::new(Tag::Unlocking, lock.name(), Tag::Show);
        let node: u32 = self.load_at(lock.node)?;
        if node & CLAIMED == 0 {
            bail!(BadArgument, "this PE does not hold the lock: clear only a lock that was set");
        }
        self.transport.quiet(ContextId::DEFAULT, None)?;
        if node & NEXT == 0 && lock.update(lock.tail, AtomicOp::CompareSwap, 0, lock.me)? == lock.me
        {
            return lock.reset_node();
        }
        let next = Pe((lock.await_node(|node| node & NEXT != 0)? & NEXT) - 1);
        lock.reset_node()?;
        lock.update((next, lock.node), AtomicOp::Add, GRANTED, 0).map(drop)
    }
}

impl<T: Transport> Lock<'_, T> {
    /// Every update is fetched, so it has landed on return and needs no fence.
    fn update(
        &self,
        (pe, offset): (Pe, Offset),
        op: AtomicOp,
        operand: u32,
        expected: u32,
    ) -> Result<u32> {
        let at = Remote { context: ContextId::COLLECTIVE, pe, offset };
        let (operand, expected) = (operand.into(), expected.into());
        let atomic = Atomic { op, width: Width::Four, operand, expected };
        // SAFETY: the word is checked. A PE's number comes from it, so that is checked here.
        unsafe {
            self.runtime.world().members().pe(crate::TeamRank(pe.0)).map_err(|_| not_a_lock())?;
            Ok(self.runtime.transport.atomic(at, atomic, Fetch::Now)? as u32)
        }
    }

    fn name(&self) -> [u64; 1] {
        [self.tail.1.to_bits()]
    }

    fn own_node(&self) -> (Pe, Offset) {
        (self.runtime.my_pe(), self.node)
    }

    /// Keeps this PE's other threads out of the queue.
    fn claim(&self) -> Result<bool> {
        match self.update(self.own_node(), AtomicOp::CompareSwap, CLAIMED, 0)? {
            0 => Ok(true),
            node if node & CLAIMED != 0 => Ok(false),
            _ => Err(not_a_lock()),
        }
    }

    fn reset_node(&self) -> Result<()> {
        self.update(self.own_node(), AtomicOp::Swap, 0, 0).map(drop)
    }

    fn await_node(&self, is_ready: impl Fn(u32) -> bool) -> Result<u32> {
        let mut note = Note::default();
        self.runtime.poll(|| {
            note.poll_failed(|| Awaited::Lock(self.tail.1.bytes()));
            Ok(Some(self.runtime.load_at(self.node)?).filter(|&it| is_ready(it)))
        })
    }
}

fn not_a_lock() -> crate::Error {
    crate::error!(BadArgument, "the word is no lock: set it to 0 on every PE before its first use")
}
