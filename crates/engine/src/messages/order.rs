//! Keeps each channel's messages in the order in which they were queued, whatever their streams.

use std::sync::{Arc, Mutex};

use oxshmem_core::Result;
use oxshmem_core::mutex::lock;
use oxshmem_device::{Device, Event, Stream};

/// The end of a group, which is the last on some channels.
struct Tail {
    /// The id of the capture that holds the group, if one does.
    capture: Option<u64>,
    /// Its stream, if that can be told from others.
    stream: Option<u64>,
    event: Event,
}

type Last = Mutex<Option<Arc<Tail>>>;

/// For each channel, its last group that was queued and its last that was captured. A graph's
/// messages are ordered with each other, and its launches are the program's to order.
pub struct Order(Box<[[Last; 2]]>);

impl Order {
    pub fn new(n_pes: usize) -> Self {
        Self((0..2 * n_pes).map(|_| Default::default()).collect())
    }

    pub fn is_used(&self) -> bool {
        self.0.iter().flatten().any(|last| lock(last).is_some())
    }

    /// Has `launch` queue messages behind the earlier ones of their `channels`.
    pub fn keep(
        &self,
        device: &Device,
        stream: &Stream,
        mut channels: Vec<usize>,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let capture = stream.capture_id()?;
        let id = if capture.is_some() { Some(stream.raw() as u64) } else { stream.id()? };
        // All threads lock in one order. A launch that blocks holds up only its own channels.
        channels.sort_unstable();
        channels.dedup();
        let row = usize::from(capture.is_some());
        let mut tails: Vec<_> = channels.iter().map(|&it| lock(&self.0[it][row])).collect();

        let mut earlier = tails.iter().flat_map(|it| it.as_deref());
        let is_apart = |tail: &Tail| id.is_none() || tail.stream != id;
        earlier.try_for_each(|tail| match tail.capture == capture && is_apart(tail) {
            true => stream.wait(&tail.event),
            false => Ok(()),
        })?;
        launch()?;
        // An event that no other channel needs is used again.
        let mut spent: Vec<_> =
            tails.iter_mut().filter_map(|it| Arc::into_inner(it.take()?)).collect();
        let event = spent.pop().map_or_else(|| device.create_event(), |it| Ok(it.event))?;
        stream.record(&event)?;
        let tail = Arc::new(Tail { capture, stream: id, event });
        tails.iter_mut().for_each(|it| **it = Some(tail.clone()));
        Ok(())
    }
}
