//! The software NIC's executor: one connection, from a doorbell to its completions.

use std::sync::Arc;

use oxshmem_core::shim::{self, Mutex, Ordering, lock};
use oxshmem_core::transport::Width;

use super::decode::{Control, Keys, MALFORMED, Reader, Request, Sides, Syndrome, Update};
use super::formats::*;
use super::target::{Fabric, Peer};
use crate::mlx5::SendQueue;
use crate::work::Order;

const BLOCK: usize = MLX5_SEND_WQE_BB as usize;
/// The most blocks of an entry that is understood.
const LONGEST: usize = 2;

type Entry = [u8; LONGEST * BLOCK];

pub struct Connection {
    queue: SendQueue,
    peer: Arc<Peer>,
    /// What its doorbell and its register held when they were last looked at.
    last_rings: [u64; 2],
    next_block: u16,
    completions: usize,
    has_failed: bool,
    /// Requests that later ones may pass. Each write has its entry, in which its bytes may lie.
    writes: Vec<(Sides, Box<Entry>)>,
    fetches: Vec<(Sides, Option<Update>)>,
    /// Whether the latest request is among those writes.
    ends_with_write: bool,
    /// Signalled entries, whose completions wait for those requests.
    to_report: Vec<Control>,
}

impl Connection {
    pub fn new(queue: SendQueue, peer: Arc<Peer>) -> Self {
        let (last_rings, next_block, completions, has_failed) = Default::default();
        let (writes, fetches, ends_with_write, to_report) = Default::default();
        Self {
            queue,
            peer,
            last_rings,
            next_block,
            completions,
            has_failed,
            writes,
            fetches,
            ends_with_write,
            to_report,
        }
    }

    /// The first word of the entry for which it has been rung since it last looked.
    fn take_ring(&mut self) -> Option<u64> {
        let words = [self.queue.doorbell, self.queue.register].into_iter();
        words.zip(&mut self.last_rings).find_map(|(word, last)| {
            // SAFETY: it is a doorbell. The acquire pairs with the release that rings it.
            let ring = unsafe { shim::load(word, Width::Eight, Ordering::Acquire) };
            let is_ours = u32::from_be((ring >> 32) as u32) >> 8 == self.queue.number;
            (is_ours && std::mem::replace(last, ring) != ring).then_some(ring)
        })
    }

    /// Does the entries up to the one that the doorbell names, and says whether it had rung.
    pub fn serve(&mut self, keys: &Mutex<Keys>, fabric: &mut Fabric) -> bool {
        let Some(ring) = self.take_ring() else { return false };
        if !self.has_failed {
            let outcome = self.run(ring, &lock(keys), fabric);
            let outcome = self.finish(fabric, false).and(outcome);
            for at in 0..self.to_report.len() {
                let Control { opcode, index, .. } = self.to_report[at];
                self.report(opcode, index, None);
            }
            self.to_report.clear();
            let Err(syndrome) = outcome else { return true };
            self.has_failed = true;
            self.fail_next(syndrome);
        }
        // Every later entry is flushed, signalled or not.
        while (1..=self.queue.blocks).contains(&self.available()) {
            self.fail_next(MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
        }
        true
    }

    /// How many blocks have been posted and not begun.
    fn available(&self) -> usize {
        // SAFETY: it is the doorbell's record.
        let posted = unsafe { shim::load(self.queue.record, Width::Four, Ordering::Acquire) };
        (u32::from_be(posted as u32) as u16).wrapping_sub(self.next_block).into()
    }

    fn fail_next(&mut self, syndrome: Syndrome) {
        let mut entry = [0; _];
        self.fetch(0, &mut entry);
        self.report(MLX5_OPCODE_NOP, self.next_block, Some(syndrome));
        let blocks = Reader(&entry).control().map_or(1, |it| it.bytes.div_ceil(BLOCK).max(1));
        self.next_block = self.next_block.wrapping_add(blocks as u16);
    }

    fn run(&mut self, ring: u64, keys: &Keys, fabric: &mut Fabric) -> Result<(), Syndrome> {
        let mut available = self.available();
        loop {
            let mut entry = Box::new([0; _]);
            self.fetch(0, &mut entry);
            let control = Reader(&*entry).control()?;
            let blocks = control.bytes.div_ceil(BLOCK);
            let is_whole = (1..=LONGEST.min(available)).contains(&blocks);
            let is_ours = (control.queue, control.index) == (self.queue.number, self.next_block);
            if !is_whole || !is_ours || available > self.queue.blocks {
                return Err(MALFORMED);
            }
            (1..blocks).for_each(|block| self.fetch(block, &mut entry));
            let rest = Reader(&entry[size_of::<mlx5_wqe_ctrl_seg>()..control.bytes]);
            let request = rest.request(control, keys, &self.peer.keys)?;
            let is_last = entry.starts_with(&ring.to_ne_bytes());
            self.begin(request, entry, control.order, fabric)?;
            self.to_report.extend(control.signalled.then_some(control));
            self.next_block = self.next_block.wrapping_add(blocks as u16);
            available -= blocks;
            if is_last {
                return Ok(());
            }
        }
    }

    fn fetch(&self, block: usize, entry: &mut Entry) {
        let slot = (usize::from(self.next_block) + block) % self.queue.blocks;
        let (dest, source) = (entry[block * BLOCK..].as_mut_ptr(), self.queue.entries);
        // SAFETY: both sides have a block there.
        unsafe { shim::copy(dest, source.add(slot * BLOCK), BLOCK) };
    }

    fn begin(
        &mut self,
        request: Request,
        entry: Box<Entry>,
        order: Order,
        fabric: &mut Fabric,
    ) -> Result<(), Syndrome> {
        // The order that it asks for is the NIC's, and it passes those writes only on the bus.
        if let Request::RelaxedWrite(sides) = request {
            // SAFETY: both sides are checked.
            unsafe { fabric.write(&self.peer, sides)? };
            if order != Order::Plain {
                fabric.keep_lead(true)?;
            }
        }
        match order {
            Order::Plain => {}
            Order::Strong => self.place_writes(fabric, false)?,
            Order::Fenced if fabric.reorders => self.do_fetches(fabric)?,
            Order::Fenced => self.finish(fabric, false)?,
        }
        let passes_its_fence = order == Order::Fenced && !self.writes.is_empty();
        self.ends_with_write = !matches!(request, Request::Fetch(..));
        match request {
            Request::Write(sides) => self.writes.push((sides, entry)),
            Request::RelaxedWrite(_) => {}
            Request::Fetch(sides, update) => self.fetches.push((sides, update)),
        }
        if passes_its_fence { self.finish(fabric, true) } else { Ok(()) }
    }

    /// If requests are reordered, the last write comes first.
    fn place_writes(&mut self, fabric: &mut Fabric, asked: bool) -> Result<(), Syndrome> {
        // The entries last until the bus has done with them.
        let writes = std::mem::take(&mut self.writes);
        let in_order = writes.len() - usize::from(fabric.reorders && writes.len() > 1);
        // SAFETY: both sides of each are checked.
        unsafe {
            if let Some((last, _)) = writes.get(in_order) {
                fabric.write(&self.peer, *last)?;
                fabric.keep_lead(asked)?;
            }
            writes[..in_order]
                .iter()
                .try_for_each(|(sides, _)| fabric.write(&self.peer, *sides))?;
        }
        fabric.bus.finish()
    }

    fn do_fetches(&mut self, fabric: &mut Fabric) -> Result<(), Syndrome> {
        // SAFETY: both sides of each are checked.
        let outcome = unsafe { fabric.fetch(&self.peer, &self.fetches) };
        self.fetches.clear();
        outcome
    }

    /// Finishes all that has been begun. Writes pass reads and atomics, unless one of those is the
    /// latest and requests are reordered.
    fn finish(&mut self, fabric: &mut Fabric, asked: bool) -> Result<(), Syndrome> {
        if fabric.reorders && !self.ends_with_write && !self.writes.is_empty() {
            self.do_fetches(fabric)?;
            fabric.keep_lead(true)?;
        }
        self.place_writes(fabric, asked).and(self.do_fetches(fabric))
    }

    fn report(&mut self, opcode: u32, index: u16, syndrome: Option<Syndrome>) {
        const LAST_WORD: usize = size_of::<mlx5_cqe64>() - 8;
        let count = self.queue.completion_count;
        let kind = if syndrome.is_some() { MLX5_CQE_REQ_ERR } else { MLX5_CQE_REQ };
        // SAFETY: the structures are integers of one size, and the slot is one of the queue's.
        unsafe {
            let mut completion: mlx5_cqe64 = std::mem::zeroed();
            completion.sop_drop_qpn = (opcode << 24 | self.queue.number).to_be();
            completion.wqe_counter = index.to_be();
            completion.op_own = (kind << 4) as u8 | (self.completions / count % 2) as u8;
            let whole = &raw mut completion;
            (*whole.cast::<mlx5_err_cqe>()).syndrome = syndrome.unwrap_or(0) as u8;
            let slot =
                self.queue.completions.add(self.completions % count * size_of::<mlx5_cqe64>());
            shim::copy(slot, whole.cast(), LAST_WORD);
            // Pairs with the acquire of whoever polls.
            let last = whole.cast::<u64>().byte_add(LAST_WORD).read();
            shim::store(slot.add(LAST_WORD), Width::Eight, last, Ordering::Release);
        }
        self.completions += 1;
    }
}
