//! The host's record of a buffer's calls: which are yet to be received, and which have failed.

use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use oxshmem_core::{Result, bail};
use oxshmem_device::Stream;

use crate::abi::{Call, Fault, RECEIVE, SEND, View, WAIT};
use crate::fault::{Kind, Terms, explain};
use crate::kernels::Kernels;

/// Names a call that has been sent, and whose receive is yet to be queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Ticket(pub u64);

/// Queues some phases of a call.
pub(crate) type Launch = Box<dyn Fn(&Stream, i32) -> Result<()>>;

pub(crate) struct Pending {
    pub ticket: Ticket,
    /// The handle that it is yet to fill in, or 0.
    pub handle: usize,
    pub launch: Launch,
}

pub(crate) struct Sequence {
    view: View,
    calls: u64,
    /// Low-latency combines take the two areas of outgoing rows in turn.
    pub combines: usize,
    pending: [Option<Pending>; 2],
    needs_reset: bool,
    /// The stamp of the last fault that was reported.
    reported: u64,
}

impl Sequence {
    pub fn new(view: View) -> Self {
        Self { view, calls: 0, combines: 0, pending: [None, None], needs_reset: false, reported: 0 }
    }

    /// That of the next call.
    pub fn next(&self) -> Ticket {
        Ticket(self.calls + 1)
    }

    fn lane(&self) -> usize {
        (self.calls % 2) as usize
    }

    /// What the kernel of the next call gets, if it does all phases at once.
    pub fn call(&self, terms: Terms) -> Call {
        let local_experts = (terms.shape.experts as u32).div_ceil(self.view.ranks as u32) as i32;
        let (view, header, lane) = (self.view, terms.header(), self.lane() as i32);
        Call { view, header, phases: SEND | WAIT | RECEIVE, lane, local_experts, is_aligned: 0 }
    }

    /// Gives the error of a failure that a kernel has found since the last look.
    pub fn check(&mut self, kernels: &Kernels, stream: &Stream) -> Result<()> {
        // SAFETY: the record is pinned memory of the buffer's. Pairs with the release in `report`.
        let stamp = unsafe { AtomicU64::from_ptr(&raw mut (*self.view.fault).stamp) }.load(Acquire);
        if stamp <= self.reported {
            return Ok(());
        }
        self.reported = stamp;
        // SAFETY: no kernel writes the record again before the reset that heals this failure.
        let fault: Fault = unsafe { self.view.fault.read_volatile() };
        if fault.is_local != 0 {
            self.refuse(kernels, stream)?;
        }
        self.needs_reset = true;
        Err(explain(&fault, self.view.rank))
    }

    /// Queues the reset that follows a failure, if one is due.
    pub fn recover(&mut self, kernels: &Kernels, stream: &Stream) -> Result<()> {
        if !self.needs_reset {
            return Ok(());
        }
        if stream.is_capturing()? {
            bail!(BadArgument, "the first call after an error cannot be captured: make one before");
        }
        self.reset(kernels, stream, true)
    }

    /// Unless it `heals`, it is skipped after a failure like any call, so that all ranks count alike.
    fn reset(&mut self, kernels: &Kernels, stream: &Stream, heals: bool) -> Result<()> {
        let parameters = (self.call(Terms::default()), i32::from(heals));
        // SAFETY: those are the kernel's parameters.
        unsafe { stream.launch(&kernels.reset, kernels.grid(1), parameters)? };
        (self.pending, self.needs_reset) = ([None, None], false);
        Ok(())
    }

    /// Ranks that can be masked may be out of step, so their barrier is a reset.
    pub fn barrier(&mut self, kernels: &Kernels, stream: &Stream) -> Result<()> {
        if !self.view.mask.is_null() {
            return self.reset(kernels, stream, false);
        }
        let call = self.call(Terms { kind: Kind::Barrier, ..Terms::default() });
        // SAFETY: that is the kernel's parameter.
        unsafe { stream.launch(&kernels.barrier, kernels.grid(1), (call,))? };
        self.advance(None);
        Ok(())
    }

    /// Tells the other ranks that this one will not make its next call. A capture is left as it is.
    pub fn refuse(&mut self, kernels: &Kernels, stream: &Stream) -> Result<()> {
        if stream.is_capturing()? {
            return Ok(());
        }
        self.recover(kernels, stream)?;
        // Its own lane may have a call that is yet to be received.
        let call = Call { lane: 2, ..self.call(Terms::default()) };
        self.needs_reset = true;
        // SAFETY: that is the kernel's parameter.
        unsafe { stream.launch(&kernels.refuse, kernels.grid(1), (call,)) }
    }

    /// Refuses a call that would pass the receive of the last but one, or that needs `handle` too soon.
    pub fn require_room(&self, handle: Option<usize>) -> Result<()> {
        if self.pending[self.lane()].is_some() {
            bail!(BadArgument, "the last call but one has not been received: call its hook first");
        }
        if self.pending.iter().flatten().any(|it| Some(it.handle) == handle) {
            bail!(BadArgument, "the handle's dispatch has not been received: call its hook first");
        }
        Ok(())
    }

    /// Counts a call that has been queued, and keeps what is left of it.
    pub fn advance(&mut self, rest: Option<(usize, Launch)>) -> Ticket {
        let (lane, ticket) = (self.lane(), self.next());
        self.pending[lane] = rest.map(|(handle, launch)| Pending { ticket, handle, launch });
        self.calls += 1;
        ticket
    }

    pub fn take(&mut self, ticket: Ticket) -> Result<Pending> {
        match self.pending.iter_mut().find_map(|lane| lane.take_if(|it| it.ticket == ticket)) {
            Some(pending) => Ok(pending),
            None => bail!(
                BadArgument,
                "the hook has been called, or a failure has cancelled its call: call each hook once"
            ),
        }
    }
}
