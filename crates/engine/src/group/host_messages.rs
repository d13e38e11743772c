//! A group's sends and receives of host memory.
//!
//! Whoever waits for a message moves all of them. While some are under way a thread of the library's
//! does so too, so that progress never waits on the program.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use oxshmem_core::group::{Envelope, Patience, Request};
use oxshmem_core::hang_report::{Awaited, Note, Peer};
use oxshmem_core::{
    Backoff, Members, Result, Span, TeamRank, Transport, bail, error, scheduler, threads,
};

use super::state::{Group, Shared};

/// How long the courier sleeps when nothing moves. A thread that waits is quicker, and needs the core.
const COURIER_PAUSE: Duration = Duration::from_micros(250);

/// A send or a receive that has begun.
pub struct Pending {
    request: Arc<Request>,
    peer: Option<TeamRank>,
    members: Members,
}

impl Pending {
    /// The rank at the other end, if it is known to be done. Its group may be gone.
    pub fn outcome(&self) -> Result<Option<TeamRank>> {
        Ok(self.request.outcome().transpose()?.and_then(|pe| self.members.rank_of(pe)))
    }
}

impl Group {
    /// Begins a send to `peer`, or a receive from it or from any member. A message matches the first
    /// receive of this group that has its tag.
    ///
    /// # Safety
    /// `buffer` is host memory that is valid for as long as `owner` lives.
    pub unsafe fn post(
        &self,
        (peer, tag, sends): (Option<TeamRank>, i64, bool),
        buffer: Span,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Pending> {
        let (members, Shared { inboxes, engine, .. }) = (self.team.members(), &*self.shared);
        let peers = match peer {
            Some(rank) => Members::listed(&[members.pe(rank)?]),
            None if sends => bail!(BadArgument, "a send needs a rank to go to"),
            None => members,
        };
        // SAFETY: the caller's promise.
        let request =
            unsafe { Request::new(Envelope { group: self.id, tag }, buffer, peers, owner) };
        self.while_whole(|| {
            inboxes.post(&request, sends)?;
            if inboxes.progress(engine.runtime())?.is_some()
                && !self.shared.has_courier.swap(true, SeqCst)
            {
                let shared = self.shared.clone();
                threads::spawn("wait", scheduler::scheduled(move || shared.carry_messages()))
                    .map_err(|why| {
                        self.shared.has_courier.store(false, SeqCst);
                        error!(Exhausted, "no thread can be started: {why}; raise `ulimit -u`")
                    })?;
            }
            Ok(Pending { request, peer, members })
        })
    }

    /// The rank at the other end, if the message is done.
    pub fn test(&self, pending: &Pending) -> Result<Option<TeamRank>> {
        if pending.request.outcome().is_none() {
            self.shared.inboxes.progress(self.shared.engine.runtime())?;
        }
        pending.outcome()
    }

    /// Waits for that, for at most `limit` or else the group's timeout. An error gives the message up.
    pub fn wait(&self, pending: &Pending, limit: Option<Duration>) -> Result<TeamRank> {
        if let Some(rank) = self.test(pending)? {
            return Ok(rank);
        }
        let Shared { inboxes, engine, .. } = &*self.shared;
        let (runtime, mut patience, mut note) =
            (engine.runtime(), Patience::of(limit), Note::default());
        let peer = pending.peer.map(|rank| self.team.members().pe(rank)).transpose()?;
        let is_done = || Ok(pending.request.outcome().is_some());
        // Each piece that moves begins a new wait, so that a long message never sleeps.
        let mut next_piece = || {
            runtime.poll(|| {
                if inboxes.progress(runtime)? != Some(false) || is_done()? {
                    return Ok(Some(()));
                }
                note.poll_failed(|| Awaited::Message(Peer(peer)));
                if note.is_posted() {
                    let last_try = || inboxes.progress(runtime).and_then(|_| is_done());
                    runtime.watch_message(&self.team, pending.peer, &mut patience, last_try)?;
                }
                Ok(None)
            })
        };
        let waited = self.while_whole(|| {
            loop {
                next_piece()?;
                if let Some(rank) = self.test(pending)? {
                    return Ok(rank);
                }
            }
        });
        waited.inspect_err(|_| inboxes.cancel(|request| Arc::ptr_eq(request, &pending.request)))
    }
}

impl Shared {
    /// Returns once no message is under way. The thread that waits for one meets any error itself.
    fn carry_messages(&self) {
        let (runtime, mut backoff) = (self.engine.runtime(), Backoff::new());
        let progress = || {
            let is_over = self.engine.has_finished() || self.engine.job().require_peers().is_err();
            if is_over { None } else { self.inboxes.progress(runtime).ok().flatten() }
        };
        let mut has_moved = false;
        loop {
            match self.engine.backend().capabilities.is_simulated {
                _ if has_moved => backoff = Backoff::new(),
                true => _ = runtime.transport().pause(&mut backoff),
                false => std::thread::sleep(COURIER_PAUSE),
            }
            has_moved = match progress() {
                Some(has_moved) => has_moved,
                None => {
                    self.has_courier.store(false, SeqCst);
                    // A message that was posted meanwhile has seen this thread, and started no other.
                    if progress().is_none() || self.has_courier.swap(true, SeqCst) {
                        return;
                    }
                    false
                }
            };
        }
    }
}
