//! A group's collectives, on the host for host memory, and on a stream for the device's.
//!
//! # Safety
//!
//! A buffer is valid until the call, or its stream, is done, and has its numbers' alignment. A source
//! and a destination lie apart, or one is the other, or this member's block of it.
#![allow(clippy::missing_safety_doc, reason = "one contract, stated above, covers them all")]

use oxshmem_core::layout::{Activity, CollectiveKind, UNTYPED};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{
    ErrorKind, Fold, NumberKind, Pe, ReduceOp, Result, Span, TeamRank, bail, probe,
};
use oxshmem_device::Stream;

use super::state::Group;
use crate::Message;

/// A destination, a source, and the size of one member's block.
type Buffers = (*mut u8, *const u8, usize);

/// A collective whose blocks all have one size.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    /// Every member gets the combination of the sources.
    AllReduce(NumberKind, ReduceOp),
    /// The root gets it. On a stream the other members' destinations are overwritten too.
    Reduce(NumberKind, ReduceOp, TeamRank),
    /// Each member gets its own block of it.
    ReduceScatter(NumberKind, ReduceOp),
    /// Every member gets the sources side by side.
    AllGather,
    /// Block `j` of member `i`'s source goes to block `i` of member `j`'s destination.
    AllToAll,
    /// Every member gets the root's. The source is the destination.
    Broadcast(TeamRank),
}

impl Group {
    /// Waits on the host for all members.
    pub fn barrier(&self) -> Result<()> {
        self.on_host(|| None, || self.shared.engine.runtime().sync(&self.team))
    }

    /// Runs a collective on host memory, or with a `stream`, queues it on the device's.
    pub unsafe fn run(
        &self,
        pattern: Pattern,
        buffers: Buffers,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let Some(stream) = stream else {
            self.shared.engine.statistics().count(Activity::Collective, buffers.2);
            // SAFETY: the module's contract.
            return self.on_host(
                || self.in_place(pattern, buffers),
                || unsafe { self.staged(pattern, buffers) },
            );
        };
        let rank = |root: TeamRank| self.team.members().pe(root).map(|_| root.0.into());
        let call = match pattern {
            Pattern::AllReduce(kind, op) => (CollectiveKind::Reduce, Fold::new(kind, op)?.detail()),
            Pattern::Reduce(kind, op, root) => {
                (CollectiveKind::Reduce, rank(root).and(Fold::new(kind, op))?.detail())
            }
            Pattern::ReduceScatter(kind, op) => {
                (CollectiveKind::ReduceScatter, Fold::new(kind, op)?.detail())
            }
            Pattern::AllGather => (CollectiveKind::Gather, 0),
            Pattern::AllToAll => (CollectiveKind::AllToAll, 0),
            Pattern::Broadcast(root) => (CollectiveKind::Broadcast, rank(root)?),
        };
        let on = self.shared.engine.on(stream);
        // SAFETY: the module's contract.
        self.while_whole(|| unsafe { on.staged((&self.team, &self.staging), call, buffers) })
    }

    /// Sends each member its entry of `sends`, and fills each entry of `receives` from that member. The
    /// two ends agree on a size, or on having nothing. All these buffers lie apart.
    pub unsafe fn exchange(
        &self,
        sends: &[Option<Span>],
        receives: &[Option<Span>],
        stream: Option<&Stream>,
    ) -> Result<()> {
        let (runtime, size) = (self.shared.engine.runtime(), self.team.members().size());
        if (sends.len(), receives.len()) != (size, size) {
            bail!(BadArgument, "give an entry for each of the group's {size} members");
        }
        let spans =
            |side: &[Option<Span>]| Vec::from_iter(side.iter().map(|it| it.unwrap_or_default()));
        let (from, to) = (spans(sends), spans(receives));
        let Some(stream) = stream else {
            // SAFETY: the module's contract.
            let staged = || unsafe { runtime.staged_exchange(&self.team, &from, &to) };
            return self.on_host(|| None, staged);
        };
        let Some(channels) = &self.exchanges else {
            let (on, group) = (self.shared.engine.on(stream), (&self.team, &self.staging));
            // SAFETY: the module's contract.
            return self.while_whole(|| unsafe { on.pull_unevenly(group, &from, &to) });
        };
        let mut messages = Vec::new();
        for (rank, (from, to)) in (0..).map(Pe).zip(sends.iter().zip(receives)) {
            messages.extend(from.map(|(source, bytes)| Message::send(source, bytes, rank)));
            messages.extend(to.map(|(dest, bytes)| Message::receive(dest, bytes, rank)));
        }
        let channels = channels.as_ref().map_err(Clone::clone)?;
        // SAFETY: the module's contract.
        self.while_whole(|| unsafe { channels.group(stream, &messages) })
    }

    /// Queues the program's sends and receives on the device's memory, which name ranks as their PEs.
    pub unsafe fn queue_messages(&self, messages: &[Message], stream: &Stream) -> Result<()> {
        let channels = self.messages.as_ref().map_err(Clone::clone)?;
        // SAFETY: the module's contract.
        self.while_whole(|| unsafe { channels.group(stream, messages) })
    }

    /// A member whose buffers are symmetric tries the collective that needs no staging. Unless all do
    /// that on the same buffers, all find that their calls differ, and then all stage.
    fn on_host(
        &self,
        in_place: impl FnOnce() -> Option<Result<()>>,
        staged: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.while_whole(|| {
            self.shared.engine.runtime().count_call(&self.team);
            // A buffer that is refused has been shown to no member.
            let tried = in_place()
                .filter(|it| !matches!(it, Err(why) if why.kind() == ErrorKind::BadAddress));
            match tried.unwrap_or_else(&staged) {
                Err(error) if error.kind() == ErrorKind::Mismatch => staged(),
                done => done,
            }
        })
    }

    fn in_place(&self, pattern: Pattern, (dest, source, bytes): Buffers) -> Option<Result<()>> {
        let (engine, team) = (&self.shared.engine, &self.team);
        let (runtime, block) = (engine.runtime(), (bytes, UNTYPED));
        // A check would report the calls that differ.
        let may = engine.device().kind() == DeviceKind::Cpu && !probe::is_on();
        if !(may && runtime.is_symmetric(dest, 1) && runtime.is_symmetric(source, 1)) {
            return None;
        }
        Some(match pattern {
            Pattern::AllReduce(kind, op) => {
                runtime.all_reduce(team, dest, source, bytes / kind.bytes(), kind, op)
            }
            Pattern::Reduce(..) => return None,
            Pattern::ReduceScatter(kind, op) => {
                runtime.reduce_scatter(team, dest, source, bytes / kind.bytes(), kind, op)
            }
            Pattern::AllGather => runtime.all_gather(team, dest, source, block),
            Pattern::AllToAll => runtime.all_to_all(team, dest, source, block),
            Pattern::Broadcast(root) => runtime.broadcast(team, dest, source, block, root),
        })
    }

    unsafe fn staged(&self, pattern: Pattern, buffers: Buffers) -> Result<()> {
        let (runtime, team) = (self.shared.engine.runtime(), &self.team);
        // SAFETY: the module's contract.
        unsafe {
            match pattern {
                Pattern::AllReduce(kind, op) => {
                    runtime.staged_reduce(team, buffers, Fold::new(kind, op)?, None)
                }
                Pattern::Reduce(kind, op, root) => {
                    runtime.staged_reduce(team, buffers, Fold::new(kind, op)?, Some(root))
                }
                Pattern::ReduceScatter(kind, op) => {
                    runtime.staged_reduce_scatter(team, buffers, Fold::new(kind, op)?)
                }
                Pattern::AllGather => runtime.staged_blocks(team, buffers, false),
                Pattern::AllToAll => runtime.staged_blocks(team, buffers, true),
                Pattern::Broadcast(root) => {
                    runtime.staged_broadcast(team, (buffers.0, buffers.2), root)
                }
            }
        }
    }
}
