//! The memory that rdma-core's mlx5 provider gives a queue pair, in the sizes that it gives.

use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};
use oxshmem_core::{Pe, Result, error};

use super::formats::*;
use crate::mlx5::{SendQueue, Wanted};

const BLOCK: usize = MLX5_SEND_WQE_BB as usize;
/// A context's doorbell registers. Its first queues have one each, and all later ones share the rest.
const DEDICATED_REGISTERS: usize = 4;
const SHARED_REGISTERS: usize = 12;
/// What each request is given, for the largest that a reliable connection has: a control segment, the
/// binding of a memory window and a data segment.
const REQUEST_BYTES: usize = (16 + 176 + 16usize).next_multiple_of(BLOCK);

/// The queues that have been made so far.
#[derive(Default)]
pub struct Context {
    /// Registers are words of memory, so of several stores between two looks only one survives.
    registers: Option<Arc<MmapRaw>>,
    count: usize,
}

fn pages(bytes: usize) -> Result<Arc<MmapRaw>> {
    let pages = MmapMut::map_anon(bytes).map(|it| Arc::new(it.into()));
    pages.map_err(|cause| error!(OutOfMemory, "no room for a send queue: {cause}"))
}

impl Context {
    /// Makes a queue to each of `targets`.
    pub fn make(&mut self, targets: &[Pe], wanted: Wanted) -> Result<Vec<SendQueue>> {
        let page = rustix::param::page_size();
        let blocks = (wanted.requests() * REQUEST_BYTES).next_power_of_two() / BLOCK;
        let completion_count = wanted.completions().next_power_of_two();
        let [entries, completions] =
            [blocks, completion_count].map(|it| (it * BLOCK).next_multiple_of(page));
        let words = (targets.len() * BLOCK).next_multiple_of(page);
        let memory = pages(words + targets.len() * (entries + completions))?;
        let registers = match &self.registers {
            Some(registers) => registers,
            None => self.registers.insert(pages(page)?),
        };
        let make = |(index, &pe): (usize, &Pe)| {
            let (at, count) =
                (|offset| memory.as_mut_ptr().wrapping_add(offset), self.count + index);
            let (own_words, arrays) = (index * BLOCK, words + index * (entries + completions));
            let of_context = match count.checked_sub(DEDICATED_REGISTERS) {
                Some(later) => DEDICATED_REGISTERS + later % SHARED_REGISTERS,
                None => count,
            };
            let queue = SendQueue {
                entries: at(arrays),
                blocks,
                record: at(own_words + 4 * MLX5_SND_DBR as usize),
                // Each of a CPU's stores arrives, whichever register it goes to.
                doorbell: at(own_words + 8),
                // A thread domain has one of its own.
                register: match wanted.is_for_kernels {
                    true => at(own_words + 16),
                    false => registers.as_mut_ptr().wrapping_add(8 * of_context),
                },
                completions: at(arrays + entries),
                completion_count,
                number: 0x100 + count as u32,
                pe,
                _owner: Arc::new((memory.clone(), registers.clone())),
            };
            for slot in 0..completion_count {
                let completion = queue.completions.cast::<mlx5_cqe64>().wrapping_add(slot);
                // SAFETY: it is one of the queue's, and nobody else has it yet.
                unsafe { (*completion).op_own = (MLX5_CQE_INVALID << 4) as u8 };
            }
            queue
        };
        let queues = targets.iter().enumerate().map(make).collect();
        self.count += targets.len();
        Ok(queues)
    }
}
