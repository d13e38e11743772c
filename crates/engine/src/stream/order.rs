//! Keeps a team's collectives in the order in which they were queued, whatever their streams.
//!
//! A collective that follows one on another stream waits for that one's end. Where the stream has
//! memory operations, the end shows in a word that the collective writes anyway, or that costs its
//! kernel one store. Elsewhere it is an event, which would keep the next kernel from starting early.
//!
//! CUDA's scheduler does not see an order that rests on a word, and may run two streams through one
//! hardware queue. That cannot deadlock here, since the writer is always queued before the waiter.

use std::collections::HashSet;
use std::ops::Range;

use oxshmem_core::layout::NO_TICKET;
use oxshmem_core::{Result, bail};
use oxshmem_device::{Device, Event, MemoryOp, Stream};

/// What a collective leaves in its last word. Each of a team's is greater than the one before, and
/// than the 1 that opens a barrier.
pub struct Ticket(pub u64);

/// The word in which a collective leaves its ticket.
#[derive(Clone, Copy)]
pub enum LastWord {
    /// No graph writes it.
    OfKernel(*mut u64),
    /// A graph writes it too. Its `NO_TICKET` holds up no stream, but would let one go too soon.
    OfBarrier(*mut u64),
    None,
}

/// How many captures may take turns at one team. No call says whether one has ended, so each keeps
/// its event until this many later ones have come.
const CAPTURES: usize = 16;

/// The end of the last collective in a row.
enum End {
    /// With the id of the stream that writes it.
    Word(MemoryOp, u64),
    Event(Event),
}

/// What streams have been given of one team's collectives.
#[derive(Default)]
pub struct Order {
    tickets: u64,
    queued: Option<End>,
    captures: Captures,
}

/// A graph's collectives are ordered with each other, and its launches are the program's to order.
#[derive(Default)]
struct Captures {
    /// By id, with the stalest first.
    latest: Vec<(u64, Option<End>)>,
    forgotten: HashSet<u64>,
}

impl Order {
    /// The work of the team whose area has these `addresses` is done, and they are about to be cleared.
    pub fn forget(&mut self, addresses: Range<usize>) {
        self.queued.take_if(|end| {
            matches!(end, End::Word(MemoryOp::WaitAtLeast { address, .. }, _) if addresses.contains(&address.addr()))
        });
    }

    /// Has `collective` queue its work on `stream`, behind the earlier ones.
    pub fn queue(
        &mut self,
        device: &Device,
        stream: &Stream,
        last_word: LastWord,
        collective: impl FnOnce(Ticket) -> Result<()>,
    ) -> Result<()> {
        let (capture, Self { tickets, queued, captures }) = (stream.capture_id()?, self);
        let word = match last_word {
            LastWord::OfKernel(word) => Some(word),
            LastWord::OfBarrier(word) => Some(word).filter(|_| captures.latest.is_empty()),
            LastWord::None => None,
        };
        let word = word.filter(|_| capture.is_none());
        let tail = capture.map_or(Ok(queued), |id| captures.tail(id))?;
        let id = word.map(|_| stream.id()).transpose()?.flatten();
        match tail.as_ref() {
            // SAFETY: the word lies in the team's area.
            Some(&End::Word(wait, writer)) if Some(writer) != id => unsafe {
                stream.memory_ops(&[wait])?
            },
            Some(End::Event(event)) => stream.wait(event)?,
            _ => {}
        }
        let end = if let Some((address, id)) = word.zip(id) {
            *tickets += 1;
            let value = *tickets + 1;
            collective(Ticket(value))?;
            End::Word(MemoryOp::WaitAtLeast { address, value }, id)
        } else {
            collective(Ticket(NO_TICKET))?;
            let event = match tail.take() {
                Some(End::Event(event)) => event,
                _ => device.create_event()?,
            };
            stream.record(&event)?;
            End::Event(event)
        };
        *tail = Some(end);
        Ok(())
    }
}

impl Captures {
    /// Moves a capture to the back, in place of the stalest if it is new and the list is full.
    fn tail(&mut self, id: u64) -> Result<&mut Option<End>> {
        let Self { latest, forgotten } = self;
        if forgotten.contains(&id) {
            bail!(
                Exhausted,
                "{CAPTURES} other captures have used the team since this one last did, so its \
                 collectives would lose their order: end it before beginning that many others"
            );
        }
        let end = latest.iter().position(|it| it.0 == id).and_then(|at| latest.remove(at).1);
        if latest.len() == CAPTURES {
            forgotten.insert(latest.remove(0).0);
        }
        Ok(&mut latest.push_mut((id, end)).1)
    }
}
