//! One run of a program, as a series of moves.
//!
//! A *move* is a step that another could be ordered against: a piece lands, or a PE touches its own
//! symmetric memory. All else happens at once, which loses no outcome, since an operation that is
//! issued early can still land late. A PE whose poll fails has no move until its memory changes.

use oxshmem_core::transport::{Fetch, Width};
use oxshmem_core::{ContextId, Offset, Pe, shim};

use super::fiber::{Fiber, Next, Request};
use super::report::{Failure, FailureKind};
use super::schedule::{Collectives, Rules};
use super::spin::SpinDetector;
use super::trace::{History, Trace, digest};
use crate::{Awaited, Call, Limits, Memory, Names, Network, Operation, Part, Piece, Span};

/// A run hangs if PEs that poll by hand are let go on this often with nothing else to do.
const MAX_IDLE_SPINS: usize = 1000;
/// Operations of up to this many words tear at every word.
const PIECES: usize = 8;

#[derive(Clone, Copy)]
struct Watch {
    at: Offset,
    width: Width,
    seen: u64,
}

enum Status {
    /// Its call has this answer.
    Answered(u64),
    /// Its call is a move.
    AtMove(Call),
    InCall(Awaited),
    /// It waits for one of the words that it has read to change.
    Polling(Vec<Watch>),
    /// It polls by hand, and gets this answer when the heaps have another digest.
    Spinning {
        heaps: u64,
        answer: u64,
    },
    Done,
}

struct Actor<'a, R> {
    fiber: Fiber<'a, R>,
    status: Status,
    /// The loads since its last other call, and its history before the latest.
    watches: Vec<Watch>,
    before_load: History,
    /// What its call reads of the program's memory.
    span: Option<Span>,
    spins: SpinDetector,
    result: Option<R>,
}

pub struct Run<'a, R> {
    actors: Vec<Actor<'a, R>>,
    network: Network<Trace>,
    rules: Rules,
    /// A digest of the program's memory on all PEs.
    heaps: u64,
    idle_spins: usize,
}

impl<'a, R> Run<'a, R> {
    pub fn new(memory: &Memory, fibers: Vec<Fiber<'a, R>>, rules: Rules) -> Self {
        let actor = |fiber| Actor {
            fiber,
            status: Status::Answered(0),
            watches: Vec::new(),
            before_load: History::default(),
            span: None,
            spins: SpinDetector::default(),
            result: None,
        };
        let limits = Limits { pieces: PIECES, ..Limits::default() };
        Self {
            actors: fibers.into_iter().map(actor).collect(),
            network: Network::new(memory.clone(), limits, Trace::new(memory.clone())),
            rules,
            heaps: 0,
            idle_spins: 0,
        }
    }

    /// The PEs that have a move. They are numbered first, and the ready pieces after them.
    pub fn movers(&self) -> impl Iterator<Item = usize> {
        (0..self.actors.len()).filter(|&pe| matches!(self.actors[pe].status, Status::AtMove(_)))
    }

    /// Does all that is no move, and counts the moves. There is none at the end.
    pub fn settle(&mut self) -> Result<usize, Failure> {
        loop {
            let mut changed = false;
            for pe in 0..self.actors.len() {
                while self.step(pe)? {
                    changed = true;
                }
            }
            while let Some(index) = self.network.ready().iter().position(|it| self.is_prompt(it)) {
                self.land(index);
                changed = true;
            }
            let moves = self.movers().count() + self.network.ready().len();
            if !changed && (moves > 0 || !self.spin_on()?) {
                return Ok(moves);
            }
        }
    }

    pub fn make_move(&mut self, index: usize) {
        let movers: Vec<_> = self.movers().collect();
        match movers.get(index).map(|&pe| (pe, &self.actors[pe].status)) {
            Some((pe, &Status::AtMove(call))) => self.begin(pe, call),
            _ => self.land(index - movers.len()),
        }
    }

    /// Equal for runs that have the same futures.
    pub fn state(&self) -> u64 {
        let kinds: Vec<_> =
            self.actors.iter().map(|it| std::mem::discriminant(&it.status)).collect();
        let ready = self.network.ready().iter().map(|it| digest((it.origin, it.serial, &it.part)));
        let ready = ready.fold(0, u64::wrapping_add);
        digest((kinds, &self.network.observer.histories, self.heaps, ready))
    }

    /// Whether a PE that was taken to be polling has ended, though nothing that it read changed.
    pub fn has_misjudged(&self) -> bool {
        self.actors.iter().any(|actor| actor.spins.has_misjudged())
    }

    /// What each PE returned, once there is no move.
    pub fn results(&mut self) -> Vec<R> {
        self.actors.iter_mut().filter_map(|actor| actor.result.take()).collect()
    }

    /// The steps so far, and then who is stuck on what.
    pub fn story(&self, names: &Names, hangs: bool) -> Vec<String> {
        let mut story = self.network.observer.story(names);
        for (pe, actor) in (0..).map(Pe).zip(&self.actors).filter(|_| hangs) {
            let what = match &actor.status {
                Status::Polling(watches) => match watches.last() {
                    Some(&Watch { at, width, seen }) if self.memory().is_the_programs(at) => {
                        let name = names.of(at, width.bytes());
                        format!("waits for ever on {name}, which is {seen}")
                    }
                    _ => "waits for ever in a collective".into(),
                },
                Status::Done => "has returned".into(),
                _ => "polls for ever".into(),
            };
            story.push(format!("{pe} {what}"));
        }
        story
    }

    fn memory(&self) -> &Memory {
        self.network.memory()
    }

    /// The symmetric memory that a buffer of `pe`'s is, if it is any.
    fn span(&self, pe: Pe, address: *const u8, bytes: usize) -> Option<Span> {
        Some((pe, self.memory().locate(pe, address).offset()?, bytes))
    }

    fn is_prompt(&self, piece: &Piece) -> bool {
        self.rules.collectives == Collectives::Trusted
            && piece.remote.context == ContextId::COLLECTIVE
    }

    fn is_move(&self, pe: Pe, call: Call) -> bool {
        let is_shared =
            |at| self.rules.collectives == Collectives::Tested || self.memory().is_the_programs(at);
        let touches = |address| self.memory().locate(pe, address).offset().is_some_and(is_shared);
        match call {
            Call::Load { at, .. } => is_shared(at),
            Call::Copy { dest, source, .. } => touches(dest.cast_const()) || touches(source),
            Call::Zero { dest, .. } => touches(dest.cast_const()),
            Call::Issue(put @ Operation::Put { source, .. }) => {
                put.copies_its_source() && touches(source)
            }
            _ => false,
        }
    }

    /// Takes one step of a PE that is no move, if it has one.
    fn step(&mut self, pe: usize) -> Result<bool, Failure> {
        let has_changed = |watch: &Watch| {
            let word = self.network.memory().address(Pe(pe as u32), watch.at);
            // SAFETY: the PE has loaded that word.
            unsafe { shim::load(word, watch.width, shim::Ordering::Relaxed) != watch.seen }
        };
        match self.actors[pe].status {
            Status::Answered(answer) => self.resume(pe, answer)?,
            Status::Polling(ref watches) if watches.iter().any(has_changed) => {
                self.resume(pe, 0)?
            }
            Status::Spinning { heaps, answer } if heaps != self.heaps => self.resume(pe, answer)?,
            Status::InCall(awaited) => match self.network.finish(awaited) {
                Some(answer) => self.answer(pe, answer),
                None => return Ok(false),
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn resume(&mut self, pe: usize, answer: u64) -> Result<(), Failure> {
        let actor = &mut self.actors[pe];
        let mut next = actor.fiber.resume(Some(answer));
        // Only this PE may run while it unwinds, since a panic marks the whole thread.
        if std::thread::panicking() {
            while let Next::Yield(_) = next {
                next = actor.fiber.resume(None);
            }
            if let Next::Return(Ok(_)) = next {
                next = Next::Return(Err("panics, and catches it".into()));
            }
        }
        match next {
            Next::Return(Err(what)) => {
                Err(Failure::new(FailureKind::PeFails, format!("PE {pe} {what}")))?
            }
            Next::Return(Ok(result)) => (actor.status, actor.result) = (Status::Done, Some(result)),
            Next::Yield(Request::Pause) if actor.watches.is_empty() => {
                actor.status = Status::Spinning { heaps: self.heaps, answer: 0 };
            }
            Next::Yield(Request::Pause) => {
                // A wait that has failed once is as one that has not begun.
                self.network.observer.histories[pe] = actor.before_load;
                actor.spins.forget();
                actor.status = Status::Polling(std::mem::take(&mut actor.watches));
            }
            Next::Yield(Request::Call(call)) if self.is_move(Pe(pe as u32), call) => {
                self.actors[pe].status = Status::AtMove(call);
            }
            Next::Yield(Request::Call(call)) => self.begin(pe, call),
        }
        Ok(())
    }

    fn begin(&mut self, index: usize, call: Call) {
        let pe = Pe(index as u32);
        let (read, written) = match call {
            Call::Load { at, width } => (Some((pe, at, width.bytes())), None),
            Call::Copy { dest, source, bytes } => {
                (self.span(pe, source, bytes), self.span(pe, dest, bytes))
            }
            Call::Zero { dest, bytes } => (None, self.span(pe, dest, bytes)),
            Call::Issue(it) if it.is_awaited() || matches!(it, Operation::Get { .. }) => {
                (Some((it.remote().pe, it.remote().offset, it.bytes())), None)
            }
            _ => (None, None),
        };
        let span = read.filter(|it| self.memory().is_the_programs(it.1) && !call.is_collective());
        let before = self.network.observer.histories[index];
        // SAFETY: the PE's caller vouches for the call.
        let awaited = self.writing(written, |network| unsafe { network.begin(pe, call) });
        let actor = &mut self.actors[index];
        match (call, awaited) {
            (Call::Load { at, width }, Awaited::Nothing(seen)) => {
                actor.watches.push(Watch { at, width, seen });
                actor.before_load = before;
            }
            _ => actor.watches.clear(),
        }
        (actor.span, actor.status) = (span, Status::InCall(awaited));
    }

    /// Ends a PE's call, unless it has had that answer so often that it must be polling.
    fn answer(&mut self, pe: usize, answer: u64) {
        let (actor, heaps) = (&mut self.actors[pe], self.heaps);
        actor.status = Status::Answered(answer);
        let Some(span @ (target, at, bytes)) = actor.span else { return };
        let seen = digest((answer, self.network.observer.bytes(target, at, bytes)));
        if actor.spins.note(span, seen, heaps, self.rules.spins) {
            actor.status = Status::Spinning { heaps, answer };
        }
    }

    /// With no move left, lets those go on that seemed to poll. Says whether there were any.
    fn spin_on(&mut self) -> Result<bool, Failure> {
        if self.actors.iter().all(|actor| matches!(actor.status, Status::Done)) {
            return Ok(false);
        }
        let is_spinning = |it: &Actor<R>| matches!(it.status, Status::Spinning { .. });
        self.idle_spins += 1;
        if self.idle_spins > MAX_IDLE_SPINS || !self.actors.iter().any(is_spinning) {
            return Err(Failure::new(FailureKind::Hang, "no PE can go on".into()));
        }
        for actor in &mut self.actors {
            if let Status::Spinning { answer, .. } = actor.status {
                actor.status = Status::Answered(answer);
            }
        }
        Ok(true)
    }

    fn land(&mut self, index: usize) {
        let piece = &self.network.ready()[index];
        let written = match (*self.network.operation(piece), &piece.part) {
            (Operation::Get { dest, .. }, Part::Bytes(range)) => {
                self.span(piece.origin, dest.wrapping_add(range.start), range.len())
            }
            (it @ Operation::Atomic { fetch: Fetch::Later(dest), .. }, Part::Reply(_)) => {
                self.span(piece.origin, dest, it.bytes())
            }
            _ => self.network.written(piece),
        };
        // SAFETY: the PEs' callers vouch for their buffers.
        self.writing(written, |network| unsafe { network.land(index) });
    }

    /// Takes a step that writes a range, and keeps the heaps' digest up to date.
    fn writing<T>(&mut self, span: Option<Span>, step: impl FnOnce(&mut Network<Trace>) -> T) -> T {
        let span = span.filter(|it| self.memory().is_the_programs(it.1));
        let sum = |memory: &Memory| {
            let Some((pe, at, bytes)) = span else { return 0 };
            let word = |index: usize| {
                let word = memory.address(pe, Offset::new(at.segment(), 8 * index));
                // SAFETY: the heap is whole aligned words, and the range lies within it.
                let value = unsafe { shim::load(word, Width::Eight, shim::Ordering::Relaxed) };
                digest((pe, index, value))
            };
            (at.bytes() / 8..(at.bytes() + bytes).div_ceil(8)).map(word).fold(0, u64::wrapping_add)
        };
        let before = sum(self.memory());
        let result = step(&mut self.network);
        let change = sum(self.memory()).wrapping_sub(before);
        self.heaps = self.heaps.wrapping_add(change);
        if change != 0 {
            self.idle_spins = 0;
        }
        result
    }
}
