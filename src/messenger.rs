//! Two-sided sends and receives, for buffers that are not symmetric.

use std::marker::PhantomData;

use oxshmem_device::Stream;
use oxshmem_engine::Channels;

use crate::{Message, Pe, Registration, Result, World};

/// Sends and receives on streams. The nth send to a PE matches that PE's nth receive from this one,
/// and holds its stream until then. Each call returns at once, and can be captured in a graph.
///
/// Sends to one PE, or receives from it, run in the order in which they were queued, whatever their
/// streams. Another messenger is independent of this one. Dropping one waits for no PE, and its space
/// returns once all have dropped it.
///
/// ```
/// use oxshmem::Message;
///
/// oxshmem::launch(2, |world| {
///     let (device, peer) = (world.device(), world.pe_after(1));
///     let (messenger, stream) = (world.create_messenger()?, device.create_stream()?);
///     let (outbox, inbox, mut got) = (device.alloc(100)?, device.alloc(100)?, [0; 100]);
///     // SAFETY: the buffers have 100 bytes, and outlive the stream's work.
///     unsafe {
///         stream.fill(outbox.ptr(), world.my_pe().0 as u8, 100)?;
///         let send = Message::send(outbox.ptr(), 100, peer);
///         messenger.group(&stream, &[send, Message::receive(inbox.ptr(), 100, peer)])?;
///         messenger.synchronize(&stream)?;
///         device.copy(got.as_mut_ptr(), inbox.ptr(), 100)?;
///     }
///     assert_eq!(got, [peer.0 as u8; 100]);
///     Ok(())
/// })?;
/// # Ok::<(), oxshmem::Error>(())
/// ```
pub struct Messenger<'w>(Channels, PhantomData<&'w World>);

impl World {
    /// A messenger, which takes a few MiB of the heap. All PEs make the same call, which is a barrier.
    pub fn create_messenger(&self) -> Result<Messenger<'_>> {
        self.engine()
            .waiting("create_messenger", || Channels::new(self.engine()))
            .map(Messenger::from)
    }

    /// Lets the network use a local buffer in place, and a GPU's kernels address one in host memory.
    ///
    /// # Safety
    /// The buffer stays allocated until the registration, and every message on it, is gone.
    pub unsafe fn register(&self, buffer: *mut u8, bytes: usize) -> Result<Registration> {
        // SAFETY: the caller's promise.
        self.engine().call("register", || unsafe { self.engine().register(buffer, bytes) })
    }

    /// How many bytes outside the heap are registered, by handles, queued messages and graphs.
    pub fn registered_bytes(&self) -> usize {
        self.engine().registered_bytes()
    }
}

#[doc(hidden)]
impl From<Channels> for Messenger<'_> {
    fn from(channels: Channels) -> Self {
        Self(channels, PhantomData)
    }
}

impl Messenger<'_> {
    /// Queues a send of `bytes` from `source` to `pe`.
    ///
    /// # Safety
    /// As for [`group`](Self::group).
    pub unsafe fn send(
        &self,
        stream: &Stream,
        source: *const u8,
        bytes: usize,
        pe: Pe,
    ) -> Result<()> {
        let message = Message::send(source, bytes, pe);
        // SAFETY: the caller's promise.
        self.0.engine().call("send", || unsafe { self.0.group(stream, &[message]) })
    }

    /// Queues a receive of `bytes` from `pe` into `dest`.
    ///
    /// # Safety
    /// As for [`group`](Self::group).
    pub unsafe fn receive(
        &self,
        stream: &Stream,
        dest: *mut u8,
        bytes: usize,
        pe: Pe,
    ) -> Result<()> {
        let message = Message::receive(dest, bytes, pe);
        // SAFETY: the caller's promise.
        self.0.engine().call("receive", || unsafe { self.0.group(stream, &[message]) })
    }

    /// Queues messages that make progress together, so that two PEs may both send first. If it
    /// refuses one, it queues none. A capture registers their buffers for its graph's lifetime.
    ///
    /// # Safety
    /// The buffers are memory that kernels can address. They and the messenger last until the
    /// stream has passed this call, or for as long as the graph that captures it. Until then
    /// nothing else writes a buffer, or reads one that is received into.
    pub unsafe fn group(&self, stream: &Stream, messages: &[Message]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.0.engine().call("group", || unsafe { self.0.group(stream, messages) })
    }

    /// Waits for `stream`. Returns [`Mismatch`](crate::ErrorKind::Mismatch), on both PEs, if the
    /// ends of a message have differed in size. Such a message writes nothing, and later ones work.
    pub fn synchronize(&self, stream: &Stream) -> Result<()> {
        self.0.engine().call("synchronize", || stream.synchronize().and_then(|()| self.0.check()))
    }
}
