//! Keeps a team's collectives in the order in which they were queued, whatever their streams.
//!
//! A collective that follows one on another stream waits for that one's end. Where the stream has
//! memory operations, the end shows in a word that the collective writes anyway, or that costs its
//! kernel one store. Elsewhere it is an event, which would keep the next kernel from starting early.
//!
//! CUDA's scheduler does not see an order that rests on a word, and may run two streams through one
//! hardware queue. That cannot deadlock here, since the writer is always queued before the waiter.

use oxshmem_core::Result;
use oxshmem_core::layout::NO_TICKET;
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

enum End {
    /// With the id of the stream that writes it.
    Word(MemoryOp, u64),
    Event(Event),
}

/// The last collective in a row.
struct Tail {
    /// The id of the capture that holds the row, if one does.
    capture: Option<u64>,
    end: End,
}

/// What streams have been given of one team's collectives.
#[derive(Default)]
pub struct Order {
    tickets: u64,
    queued: Option<Tail>,
    /// A graph's collectives are ordered with each other, and its launches are the program's to order.
    captured: Option<Tail>,
}

impl Order {
    /// Has `collective` queue its work on `stream`, behind the earlier ones.
    pub fn queue(
        &mut self,
        device: &Device,
        stream: &Stream,
        last_word: LastWord,
        collective: impl FnOnce(Ticket) -> Result<()>,
    ) -> Result<()> {
        let (capture, Self { tickets, queued, captured }) = (stream.capture_id()?, self);
        let word = match last_word {
            LastWord::OfKernel(word) => Some(word),
            LastWord::OfBarrier(word) => Some(word).filter(|_| captured.is_none()),
            LastWord::None => None,
        };
        let word = word.filter(|_| capture.is_none());
        let tail = if capture.is_some() { captured } else { queued };
        let id = word.map(|_| stream.id()).transpose()?;
        match tail.as_ref().filter(|it| it.capture == capture).map(|it| &it.end) {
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
                Some(Tail { end: End::Event(event), .. }) => event,
                _ => device.create_event()?,
            };
            stream.record(&event)?;
            End::Event(event)
        };
        *tail = Some(Tail { capture, end });
        Ok(())
    }
}
