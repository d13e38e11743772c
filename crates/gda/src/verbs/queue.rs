//! Posting and polling through libibverbs.

use std::mem::zeroed;
use std::ptr;

use oxshmem_core::transport::AtomicOp;
use oxshmem_core::{Pe, Result, bail};
use rdma_mummy_sys::ibv_wc_status::*;
use rdma_mummy_sys::ibv_wr_opcode::*;
use rdma_mummy_sys::*;

use super::ffi::{Owned, check, text};
use super::pair::QueuePair;
use crate::provider::{Fault, failed};
use crate::work::{Action, Flags, Order, Work};

impl QueuePair {
    /// # Safety
    /// As for `Queue::post`. An atomic is an 8-byte add or compare-swap, and the order is not strong.
    pub unsafe fn post(&self, work: &Work, flags: Flags, sequence: u64) -> Result<()> {
        let Work { action, local, remote, bytes } = *work;
        let mut part =
            ibv_sge { addr: local.address, length: bytes as u32, lkey: local.key as u32 };
        let (remote_addr, rkey) = (remote.address, remote.key as u32);
        let rdma = wr_t { rdma: rdma_t { remote_addr, rkey } };
        let atomic =
            |compare_add, swap| wr_t { atomic: atomic_t { remote_addr, compare_add, swap, rkey } };
        let flag = |set, flag: ibv_send_flags| if set { flag.0 } else { 0 };
        // SAFETY: it is plain data.
        let mut request: ibv_send_wr = unsafe { zeroed() };
        (request.wr_id, request.sg_list, request.num_sge) = (sequence, &mut part, 1);
        request.send_flags = flag(flags.signalled, ibv_send_flags::IBV_SEND_SIGNALED)
            | flag(flags.order == Order::Fenced, ibv_send_flags::IBV_SEND_FENCE)
            | flag(action == Action::Inline, ibv_send_flags::IBV_SEND_INLINE);
        (request.opcode, request.wr) = match action {
            Action::Inline | Action::Write => (IBV_WR_RDMA_WRITE, rdma),
            Action::Read => (IBV_WR_RDMA_READ, rdma),
            Action::Send => (IBV_WR_SEND, rdma),
            Action::Atomic(it) if it.op == AtomicOp::Add => {
                (IBV_WR_ATOMIC_FETCH_AND_ADD, atomic(it.operand, 0))
            }
            Action::Atomic(it) => (IBV_WR_ATOMIC_CMP_AND_SWP, atomic(it.expected, it.operand)),
        };
        // SAFETY: the caller's promise.
        let status = unsafe { ibv_post_send(self.queue.raw, &mut request, &mut ptr::null_mut()) };
        check(status).or_else(|cause| {
            // A pair that has failed takes no more work, and its completion says why.
            while self.poll()?.is_some() {}
            Err(self.port.cannot(&format!("take work for {}", self.pe), cause))
        })
    }

    pub fn poll(&self) -> Result<Option<u64>> {
        let mut latest = None;
        poll_cq(
            &self.completions,
            |_| self.pe,
            |id| {
                latest = Some(id);
                Ok(())
            },
        )?;
        Ok(latest)
    }
}

/// Hands the ids of some finished requests to `each`, and says whether there were any.
pub fn poll_cq(
    queue: &Owned<ibv_cq>,
    peer: impl Fn(u64) -> Pe,
    mut each: impl FnMut(u64) -> Result<()>,
) -> Result<bool> {
    // SAFETY: they are plain data.
    let mut batch: [ibv_wc; 16] = unsafe { zeroed() };
    // SAFETY: the queue is live, and the batch has that many entries.
    let count = unsafe { ibv_poll_cq(queue.raw, batch.len() as i32, batch.as_mut_ptr()) };
    let Ok(count) = usize::try_from(count) else {
        bail!(Device, "the NIC's completions cannot be read (error {count}): see `dmesg`");
    };
    for done in &batch[..count] {
        let fault = match done.status {
            IBV_WC_SUCCESS => {
                each(done.wr_id)?;
                continue;
            }
            IBV_WC_RETRY_EXC_ERR | IBV_WC_RNR_RETRY_EXC_ERR => Fault::NoAnswer,
            IBV_WC_LOC_PROT_ERR | IBV_WC_REM_ACCESS_ERR => Fault::Access,
            _ => Fault::Other,
        };
        // SAFETY: it gives a static string for any value.
        let status = unsafe { text(ibv_wc_status_str(done.status)) };
        return Err(failed(peer(done.wr_id), fault, &status));
    }
    Ok(count > 0)
}
