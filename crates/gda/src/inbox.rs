//! Receiving the messages that peers send to this PE's atomic service thread.

use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::Arc;

use bytemuck::Zeroable;
use oxshmem_core::{Bootstrap, Pe, Result, error, shim};
use oxshmem_device::Device;
use rdma_mummy_sys::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use crate::message::Message;
use crate::nic::{Nic, Pinned};
use crate::provider::Access;
use crate::verbs::{Owned, Port, QueuePair, ReceiveCq, check, poll_cq};

/// The most messages that a connection has in flight.
const MAX_SLOTS: usize = 64;
const BYTES: usize = size_of::<Message>();
const IDLE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Connections whose messages all arrive here.
pub struct Inbox {
    /// Rows of connections, each with one to every PE.
    pub pairs: Vec<Arc<QueuePair>>,
    /// How many unanswered messages a peer may have on one connection.
    pub slots: usize,
    arrivals: Arc<ReceiveCq>,
    buffers: Pinned,
}

impl Inbox {
    /// All PEs call it, with equal `rows`.
    pub fn connect(
        port: &Arc<Port>,
        job: &dyn Bootstrap,
        device: &Device,
        rows: usize,
        depth: usize,
    ) -> Result<Self> {
        let count = rows * job.n_pes();
        let fit = (port.hca.device.max_cqe as usize / count).clamp(1, MAX_SLOTS.min(depth));
        let slots = job.gather_values(fit)?.into_iter().fold(fit, usize::min);
        let cannot = |cause| port.cannot("make a completion queue", cause);
        // SAFETY: the context is open.
        let channel = unsafe { ibv_create_comp_channel(port.hca.context.raw) };
        let channel = Owned::new(channel, ibv_destroy_comp_channel).map_err(cannot)?;
        let queue = port.make_completions(count * slots, channel.raw).map_err(cannot)?;
        let arrivals = Arc::new(ReceiveCq { queue, channel });
        let buffers =
            Pinned::new(&Nic::Verbs(port.clone()), device, count * slots * BYTES, Access::Local)?;
        let pairs = port.connect_plainly(job, (rows, depth), Some((&arrivals, slots)))?;
        let inbox = Self { pairs, slots, arrivals, buffers };
        (0..count * slots).try_for_each(|slot| inbox.post_receive(slot))?;
        Ok(inbox)
    }

    fn post_receive(&self, slot: usize) -> Result<()> {
        let (pair, place) =
            (&self.pairs[slot / self.slots], self.buffers.region.local + slot * BYTES);
        let mut part =
            ibv_sge { addr: place.address, length: BYTES as u32, lkey: place.key as u32 };
        let mut request = ibv_recv_wr {
            wr_id: slot as u64,
            next: ptr::null_mut(),
            sg_list: &mut part,
            num_sge: 1,
        };
        // SAFETY: the slot is registered, and nothing else uses it until its message has come.
        check(unsafe { ibv_post_recv(pair.queue.raw, &mut request, &mut ptr::null_mut()) })
            .map_err(|cause| pair.port.cannot("await a message", cause))
    }

    /// Hands each message to `each` with its sender, in the order of its connection, until `stop`
    /// can be read. A message's slot is posted again before `each` can answer it. After a second
    /// with no message, `each` is given none.
    pub fn serve(
        &self,
        stop: BorrowedFd,
        mut each: impl FnMut(Option<(Pe, Message)>) -> Result<()>,
    ) -> Result<()> {
        let sender = |slot: u64| self.pairs[slot as usize / self.slots].pe;
        let receive = |slot: u64| -> Result<(Pe, Message)> {
            let mut message = Message::zeroed();
            let place = self.buffers.region.local + slot as usize * BYTES;
            // SAFETY: the slot holds a message.
            unsafe { shim::copy((&raw mut message).cast(), place.ptr(), BYTES) };
            self.post_receive(slot as usize)?;
            Ok((sender(slot), message))
        };
        let broken = |cause| error!(Device, "cannot wait for the NIC's messages: {cause}");
        loop {
            // SAFETY: the queue is live. One that arrives from here on wakes the channel.
            check(unsafe { ibv_req_notify_cq(self.arrivals.queue.raw, 0) }).map_err(broken)?;
            while poll_cq(&self.arrivals.queue, sender, |slot| each(Some(receive(slot)?)))? {}
            // SAFETY: the channel is live.
            let channel = unsafe { BorrowedFd::borrow_raw((*self.arrivals.channel.raw).fd) };
            let mut ready = [stop, channel].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            retry_on_intr(|| poll(&mut ready, Some(&IDLE)))
                .map_err(|cause| broken(cause.into()))?;
            if !ready[0].revents().is_empty() {
                return Ok(());
            }
            if ready[1].revents().is_empty() {
                each(None)?;
                continue;
            }
            let (mut queue, mut unused) = (ptr::null_mut(), ptr::null_mut());
            // SAFETY: the channel has an event, which names the queue.
            unsafe {
                if ibv_get_cq_event(self.arrivals.channel.raw, &mut queue, &mut unused) != 0 {
                    return Err(broken(std::io::Error::last_os_error()));
                }
                ibv_ack_cq_events(queue, 1);
            }
        }
    }
}
