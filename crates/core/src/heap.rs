//! Collective allocation. PEs compare their arguments first, so their heaps never drift apart.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::allocator::{Allocator, GRAIN};
use crate::layout::CollectiveKind;
use crate::probe::{Collective, Tag, Until};
use crate::reclaim::{Drain, Need, Streams, digest};
use crate::settings::Size;
use crate::shim::lock;
use crate::{ContextId, ErrorKind, Offset, ReduceOp, Result, Runtime, Segment, Transport, bail};

/// What a new block holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// Whatever was there.
    Any,
    /// Zeros.
    Zeroed,
}

/// How far a block has come on its way back to the allocator, as this PE sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// All PEs have freed it, and this one still has a view of it.
    Retired,
    /// This PE has let go of it. Work that it began earlier may still use it.
    Abandoned,
    /// Only other PEs may still use it.
    Settled,
}

pub(crate) struct Heap {
    pub(crate) allocator: Allocator,
    /// By their starts. The allocator counts them as live.
    pub(crate) leaving: BTreeMap<usize, Stage>,
    pub(crate) streams: Option<Arc<dyn Streams>>,
    /// The latest wait for the streams, which may have been given up.
    pub(crate) drain: Option<Drain>,
    /// Nothing from here on has been handed out, so it is zero without being touched.
    untouched: usize,
    /// The machine has no memory for what lies past this.
    backed: usize,
}

impl Heap {
    pub(crate) fn new(bytes: usize) -> Self {
        Self {
            allocator: Allocator::new(bytes),
            leaving: BTreeMap::new(),
            streams: None,
            drain: None,
            untouched: 0,
            backed: bytes,
        }
    }

    /// The starts of the blocks at some stages, in order.
    pub(crate) fn blocks(&self, wanted: impl Fn(Stage) -> bool) -> Vec<usize> {
        self.leaving.iter().filter(|it| wanted(*it.1)).map(|it| *it.0).collect()
    }

    /// Takes a block. It gives the start, and the untouched range that the heap has grown by.
    fn take(&mut self, bytes: usize, align: usize, size: Size) -> Result<(usize, Range<usize>)> {
        let Some(start) = self.allocator.allocate(bytes, align) else {
            bail!(
                OutOfMemory,
                "no room for {bytes} bytes: the largest free block of the {size} heap has {}{}; \
                 free memory or raise ROCSHMEM_HEAP_SIZE (or SHMEM_SYMMETRIC_SIZE, if that is set)",
                self.allocator.largest_hole(),
                self.held_back()
            );
        };
        if start + bytes > self.backed {
            self.allocator.free(start);
            bail!(
                OutOfMemory,
                "no memory for {bytes} bytes at heap offset {start}: each PE's share of its \
                 machine's is {}{}; use fewer PEs on a machine, or raise OXSHMEM_HOST_MEMORY if \
                 most of the heap stays untouched",
                self.backed,
                self.held_back()
            );
        }
        let fresh = self.untouched..start + bytes.next_multiple_of(GRAIN);
        self.untouched = self.untouched.max(fresh.end);
        Ok((start, fresh))
    }

    /// A clause on the space that the program may take to be free.
    fn held_back(&self) -> String {
        match self.leaving.keys().map(|&start| self.allocator.size_at(start)).sum() {
            0_usize => String::new(),
            bytes => format!(
                ", and some PE still holds {bytes} bytes, or a view of them, that this one has \
                 freed or dropped"
            ),
        }
    }
}

impl<T: Transport> Runtime<T> {
    /// Refuses allocations that end past `bytes`. All PEs give one number.
    pub fn set_backed_bytes(&self, bytes: usize) {
        lock(&self.heap).backed = bytes;
    }

    /// Allocates on every PE, and acts as a barrier. Zero bytes give null.
    pub fn allocate(&self, bytes: usize, align: usize, contents: Contents) -> Result<*mut u8> {
        let meeting = Collective::new(self.world(), CollectiveKind::Allocate, bytes, align as u64);
        let settled = self.settle(Need::Optional)?;
        let base = self.address(Offset::new(Segment::HEAP, 0));
        let base_align = 1 << base.addr().trailing_zeros();
        let call = (CollectiveKind::Allocate, contents as u64);
        let [sizes, aligns, digests, (base_align, _)] =
            self.spread(call, [bytes as u64, align as u64, digest(&settled), base_align])?;
        if sizes.0 != sizes.1 || aligns.0 != aligns.1 {
            bail!(
                Mismatch,
                "PEs ask for {} to {} bytes, aligned to {} to {}: all must make the same call",
                sizes.0,
                sizes.1,
                aligns.0,
                aligns.1
            );
        }
        if !align.is_power_of_two() || align as u64 > base_align {
            bail!(BadArgument, "cannot align to {align}: give a power of two up to {base_align}");
        }

        self.reclaim(settled, digests)?;
        if bytes == 0 {
            return Ok(std::ptr::null_mut());
        }
        let take = || lock(&self.heap).take(bytes, align, Size(self.sizes().heap_bytes));
        let (start, fresh) = match take() {
            Err(_) if self.reclaim_all()? => take()?,
            taken => taken?,
        };
        self.allocations.fetch_add(1, Relaxed);
        let used_before = fresh.start.saturating_sub(start).min(bytes);
        if self.transport.mapping(self.my_pe(), Segment::HEAP).is_some_and(|it| it.on_host) {
            crate::core_dump::include(base, self.sizes().heap_bytes, fresh);
        }

        let block = base.wrapping_add(start);
        meeting.moves((block, bytes), (block, 0));
        if contents == Contents::Zeroed && used_before > 0 {
            // SAFETY: the block lies in this PE's heap.
            unsafe { self.transport.zero_local(block, used_before)? };
            self.sync_as(self.world(), CollectiveKind::Allocate)?;
        }
        Ok(block)
    }

    /// Frees a block on every PE, after a barrier. Null frees nothing.
    pub fn free(&self, block: *mut u8) -> Result<()> {
        if !block.is_null() {
            let start = self.agree_to_free(block)?;
            lock(&self.heap).allocator.free(start);
        }
        Ok(())
    }

    /// As [`free`](Self::free), but the space stays out of use until each PE, in its own time, has
    /// [abandoned](Self::abandon) the block.
    pub fn retire(&self, block: *mut u8) -> Result<()> {
        if !block.is_null() {
            let start = self.agree_to_free(block)?;
            lock(&self.heap).leaving.entry(start).or_insert(Stage::Retired);
        }
        Ok(())
    }

    fn agree_to_free(&self, block: *mut u8) -> Result<usize> {
        let start = self.start_of(block);
        let offset = start.as_ref().map_or(u64::MAX, |&at| at as u64);
        let _meeting = Collective::new(self.world(), CollectiveKind::Free, 0, offset);
        let [(least, most)] = self.spread((CollectiveKind::Free, 0), [offset])?;
        let start = start?;
        if least != most {
            bail!(Mismatch, "PEs free different blocks: all must free the same one");
        }
        Ok(start)
    }

    /// Moves a live block's contents into a new one of `bytes`, on every PE, and frees it. If there
    /// is no room the block stays as it is; that is an error unless it is large enough.
    pub fn reallocate(&self, block: *mut u8, bytes: usize) -> Result<*mut u8> {
        let start = self.start_of(block)?;
        let had = lock(&self.heap).allocator.size_at(start);
        let new = match self.allocate(bytes, GRAIN, Contents::Any) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && bytes <= had => {
                return Ok(block);
            }
            new => new?,
        };
        let old = self.address(Offset::new(Segment::HEAP, start));
        // The copy takes in the old block's padding, which a check would call an overrun.
        let hidden = Until::new(Tag::Hide, [], Tag::Show);
        // SAFETY: both blocks are live, and have that many bytes.
        unsafe { self.transport.copy_local(new, old, had.min(bytes))? };
        drop(hidden);
        self.free(block).map(|()| new)
    }

    /// Lets go of a block without waiting for any PE, so it is fit for destructors and error paths.
    /// The space returns at an allocation, once all PEs have let go and their earlier work is done.
    pub fn abandon(&self, block: *mut u8) -> Result<()> {
        if !block.is_null() {
            let offset = self.offset(block, 1)?.bytes();
            let is_retired = lock(&self.heap).leaving.get(&offset) == Some(&Stage::Retired);
            let start = if is_retired { offset } else { self.start_of(block)? };
            lock(&self.heap).leaving.insert(start, Stage::Abandoned);
        }
        Ok(())
    }

    /// The first byte of the allocation that holds `address`, even one that is on its way back.
    pub fn block_around(&self, address: *const u8) -> Option<*mut u8> {
        let offset = self.offset(address, 1).ok()?.bytes();
        let start = lock(&self.heap).allocator.block_around(offset)?;
        Some(self.address(Offset::new(Segment::HEAP, start)))
    }

    fn start_of(&self, block: *mut u8) -> Result<usize> {
        let offset = self.offset(block, 1)?.bytes();
        let heap = lock(&self.heap);
        match heap.allocator.block_around(offset).filter(|start| !heap.leaving.contains_key(start))
        {
            Some(start) if start == offset => Ok(start),
            Some(start) => bail!(
                BadAddress,
                "{block:p} lies {} bytes into a block: pass the address that allocation gave",
                offset - start
            ),
            None => bail!(BadAddress, "{block:p} is not allocated: it was freed already, or never"),
        }
    }

    /// A barrier that also gives the least and the greatest of each value over all PEs.
    pub(crate) fn spread<const N: usize>(
        &self,
        call: (CollectiveKind, u64),
        values: [u64; N],
    ) -> Result<[(u64, u64); N]> {
        self.transport.quiet(ContextId::DEFAULT, None)?;
        let mut pairs = values.map(|value| [!value, value]);
        self.agree(self.world(), call, pairs.as_flattened_mut(), ReduceOp::Max)?;
        Ok(pairs.map(|[least, most]| (!least, most)))
    }
}
