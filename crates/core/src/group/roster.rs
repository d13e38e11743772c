//! What a group's members show each other, so that a wait can end with the name of who is missing.
//!
//! Each member has a record in its own memory. The others read it only when they have waited long. It
//! stays the group's until all have closed the group.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::layout::Flag;
use crate::shim::{self, Ordering};
use crate::transport::{Completion, Remote, Width};
use crate::{ContextId, Members, Offset, Pe, Result, Segment, TeamRank, Transport, bail};

/// The words of a record: the group's id while the member is in it, and the collectives it has begun.
const OPEN: usize = 0;
const CALLS: usize = 8;
/// It is added to the id by a member that has left a group which has failed, and may yet write to it.
const FAILED: u64 = 1 << 63;
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// How many missing members an error names.
const NAMED: usize = 16;

/// How long one wait has lasted.
#[derive(Default)]
pub struct Patience {
    since: Option<Instant>,
    /// How long it had lasted when it last read the records.
    looked: Duration,
    /// It stands in for the group's timeout.
    limit: Option<Duration>,
}

impl Patience {
    /// A wait with a limit of its own, if there is one.
    pub fn of(limit: Option<Duration>) -> Self {
        Self { limit, ..Self::default() }
    }
}

/// What a long wait should do next.
enum Due {
    Nothing,
    Look,
    GiveUp(Duration),
}

pub struct Roster {
    id: u64,
    me: Pe,
    record: Offset,
    /// The rest of the group's host memory.
    pub banks: Range<usize>,
    is_watchful: bool,
    /// These order nothing, so they stay outside the shim.
    calls: AtomicU64,
    timeout_millis: AtomicU64,
}

impl Roster {
    /// `memory` is the group's range of the control segment.
    pub fn new(id: u64, me: Pe, memory: Range<usize>, is_watchful: bool) -> Self {
        let (calls, timeout_millis) = (0.into(), u64::MAX.into());
        let record = Offset::new(Segment::CONTROL, memory.start);
        let banks = memory.start + 2 * size_of::<Flag>()..memory.end;
        Self { id, me, record, banks, is_watchful, calls, timeout_millis }
    }

    pub fn set_timeout(&self, timeout: Duration) {
        self.timeout_millis.store(timeout.as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    pub fn open(&self, transport: &impl Transport) {
        self.show(transport, CALLS, 0);
        self.show(transport, OPEN, self.id);
    }

    /// The quiet is what puts the last count and the last message ahead of the word that closes.
    pub fn close(&self, transport: &impl Transport, is_whole: bool) -> Result<()> {
        transport
            .quiet(ContextId::COLLECTIVE, None)
            .map(|()| self.show(transport, OPEN, if is_whole { 0 } else { self.id | FAILED }))
    }

    #[inline]
    pub fn count_call(&self, transport: &impl Transport) {
        self.show(transport, CALLS, self.calls.fetch_add(1, Relaxed) + 1);
    }

    #[inline]
    fn show(&self, transport: &impl Transport, word: usize, value: u64) {
        let own = transport.mapping(self.me, Segment::CONTROL).expect("own memory is mapped").base;
        // SAFETY: the record is aligned, and lies in the control segment, which is host memory.
        unsafe {
            shim::store(own.add(self.record.bytes() + word), Width::Eight, value, Ordering::Relaxed)
        };
    }

    fn read(&self, transport: &impl Transport, pe: Pe, word: usize) -> Result<u64> {
        let mut value = 0u64;
        let from = Remote { context: ContextId::COLLECTIVE, pe, offset: self.record + word };
        // SAFETY: every member has the record there, and the get is done on return.
        unsafe { transport.get((&raw mut value).cast(), from, 8, Completion::Blocking)? };
        Ok(value)
    }

    /// Whether `pe` has closed the group, and will touch none of its memory again.
    pub fn is_done_with(&self, transport: &impl Transport, pe: Pe) -> Result<bool> {
        Ok(self.read(transport, pe, OPEN)? & !FAILED != self.id)
    }

    fn has_closed(&self, transport: &impl Transport, pe: Pe) -> Result<bool> {
        Ok(self.read(transport, pe, OPEN)? != self.id)
    }

    fn due(&self, patience: &mut Patience) -> Due {
        let waited = patience.since.get_or_insert_with(Instant::now).elapsed();
        let own = Duration::from_millis(self.timeout_millis.load(Relaxed));
        match patience.limit.unwrap_or(own) {
            limit if waited > limit => Due::GiveUp(limit),
            _ if self.is_watchful && waited > patience.looked + LOOK_EVERY.max(waited / 16) => {
                patience.looked = waited;
                Due::Look
            }
            _ => Due::Nothing,
        }
    }

    /// Fails if a member has closed the group before this collective, or the wait is past its limit.
    pub fn watch_collective(
        &self,
        transport: &impl Transport,
        members: Members,
        patience: &mut Patience,
    ) -> Result<()> {
        let due = self.due(patience);
        if matches!(due, Due::Nothing) {
            return Ok(());
        }
        let mut missing = Vec::new();
        for rank in members.ranks() {
            let pe = members.pe(rank)?;
            let has_closed = self.has_closed(transport, pe)?;
            if self.read(transport, pe, CALLS)? < self.calls.load(Relaxed) {
                if has_closed {
                    bail!(
                        PeFailed,
                        "{} has left the group without making this call",
                        name(rank, pe)
                    );
                }
                missing.push(name(rank, pe));
            }
        }
        let Due::GiveUp(limit) = due else { return Ok(()) };
        let others = missing.len().saturating_sub(NAMED);
        missing.truncate(NAMED);
        missing.extend((others > 0).then(|| format!("{others} more")));
        let awaited = match missing.is_empty() {
            true => "members that have begun the call".into(),
            false => missing.join(", "),
        };
        bail!(
            PeFailed,
            "timed out after {limit:?} waiting for {awaited}: make the same calls on all members, \
             or raise the group's timeout"
        )
    }

    /// The same for a message to or from `peer`, or from any member. `is_done` tries once more.
    pub fn watch_message(
        &self,
        transport: &impl Transport,
        (members, peer): (Members, Option<TeamRank>),
        patience: &mut Patience,
        is_done: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        let who = || match peer {
            Some(rank) => members.pe(rank).map(|pe| name(rank, pe)),
            None => Ok("every other member".into()),
        };
        match self.due(patience) {
            Due::Nothing => return Ok(()),
            Due::GiveUp(limit) => bail!(
                PeFailed,
                "timed out after {limit:?} waiting for {}: give both ends of a message the same \
                 group and tag, or raise the timeout",
                who()?
            ),
            Due::Look => {}
        }
        for rank in members.ranks().filter(|&rank| peer.is_none_or(|it| it == rank)) {
            let pe = members.pe(rank)?;
            if (pe != self.me || peer.is_some()) && !self.has_closed(transport, pe)? {
                return Ok(());
            }
        }
        if !is_done()? {
            bail!(PeFailed, "{} has left the group without meeting this message", who()?);
        }
        Ok(())
    }
}

/// How an error names a member.
pub fn name(rank: TeamRank, pe: Pe) -> String {
    if rank.0 == pe.0 { format!("rank {}", rank.0) } else { format!("rank {} ({pe})", rank.0) }
}
