//! Moving bytes between packets and a GPU's memory, in as few calls of its driver as can be.
//!
//! A call costs microseconds whatever its size. So writes that no fence parts are sorted and those
//! that touch become one copy, lone words go in batches, and nothing waits until it must.

use std::ops::Range;

use oxshmem_core::Result;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::{Atomic, Width};
use oxshmem_device::{Device, Memory, Stream, WordOp};

use crate::buffer::CAPACITY;
use crate::network::BULKY;

/// From this many words, one batch of a stream's writes is quicker than a copy for each.
const WORDS_WORTH_A_BATCH: usize = 4;
/// Up to this size, a copy on the host costs less than a call of the driver.
const WORTH_JOINING: usize = 16 << 10;

/// A copy from the host that has been put off.
#[derive(Clone, Copy)]
struct Write {
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
}

impl Write {
    fn joins(&self, next: &Self) -> bool {
        self.dest.wrapping_add(self.bytes) == next.dest
            && self.bytes.max(next.bytes) <= WORTH_JOINING
    }
}

/// Each unsafe method takes ranges that stay valid until the next [`settle`](Self::settle).
///
/// Work that is put off goes to the stream in the order `held`, `words`, `writes`.
pub struct Gpu {
    device: Device,
    heap: Range<usize>,
    stream: Stream,
    is_busy: bool,
    /// The word of the latest atomic, whose value stands in `scratch`, and whether it has changed.
    held: Option<(*mut u8, Width, bool)>,
    /// Whole words, each with whether it must follow all before it.
    words: Vec<(Write, bool)>,
    /// The writes since the latest fence.
    writes: Vec<Write>,
    /// Pinned room in which writes are joined, and how much of it the stream may be reading.
    joined: (Memory, usize),
    /// Two pinned words. Atomics use them in turn, so one can be written back as the other is read.
    scratch: Memory,
    turn: usize,
    /// How many copies into packets have been begun, and how many are known to be done.
    gathers: u64,
    gathered: u64,
}

impl Gpu {
    pub fn new(device: &Device, heap: *mut u8, bytes: usize) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            heap: heap.addr()..heap.addr() + bytes,
            stream: device.create_urgent_stream()?,
            is_busy: false,
            held: None,
            words: Vec::new(),
            writes: Vec::new(),
            joined: (device.alloc_pinned(CAPACITY)?, 0),
            scratch: device.alloc_pinned(16)?,
            turn: 0,
            gathers: 0,
            gathered: 0,
        })
    }

    /// Whether only the driver can reach a buffer.
    pub fn holds(&self, buffer: *const u8) -> bool {
        self.heap.contains(&buffer.addr()) || !self.device.is_on_host(buffer)
    }

    /// Whether settling would wait for more than copies into packets.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Begins a copy from the host, which is in no order with others since the latest fence.
    pub unsafe fn write(&mut self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        self.is_busy = true;
        self.writes.push(Write { dest, source, bytes });
        // A long copy runs while the next packet comes.
        if bytes >= BULKY { self.fence() } else { Ok(()) }
    }

    /// Keeps later writes behind those so far.
    pub fn fence(&mut self) -> Result<()> {
        let mut writes = std::mem::take(&mut self.writes);
        writes.sort_by_key(|write| write.dest);
        // On AMD GPUs a stream's write is a kernel, and gains nothing.
        let has_batches = self.device.kind() != DeviceKind::Hip;
        let is_word = |run: &&[Write]| match **run {
            [Write { dest, source, bytes }] => {
                has_batches && shim::one_word(dest, source, bytes) == Some(Width::Eight)
            }
            _ => false,
        };
        for run in writes.chunk_by(Write::joins).filter(|run| !is_word(run)) {
            self.submit_words()?;
            // SAFETY: as was promised to `write`.
            unsafe { self.copy_run(run)? };
        }
        let words = writes.chunk_by(Write::joins).filter(is_word).enumerate();
        self.words.extend(words.map(|(index, run)| (run[0], index == 0)));
        writes.clear();
        self.writes = writes;
        Ok(())
    }

    /// Makes one copy of writes that follow each other in the GPU's memory, if there is room.
    unsafe fn copy_run(&mut self, run: &[Write]) -> Result<()> {
        let (dest, bytes) = (run[0].dest, run.iter().map(|it| it.bytes).sum());
        let (room, used) = &mut self.joined;
        // The source is aligned as the destination is, so that words stay whole.
        let start = used.next_multiple_of(8) + dest.addr() % 8;
        // SAFETY: the caller's promise, and the room is not used again until the stream is idle.
        unsafe {
            if run.len() == 1 || start + bytes > room.len() {
                return run
                    .iter()
                    .try_for_each(|it| self.stream.copy(it.dest, it.source, it.bytes));
            }
            *used = start;
            for write in run {
                shim::copy(room.ptr().add(*used), write.source, write.bytes);
                *used += write.bytes;
            }
            self.stream.copy(dest, room.ptr().add(start), bytes)
        }
    }

    /// Gives the stream the held word, and then the listed ones.
    fn submit_words(&mut self) -> Result<()> {
        // SAFETY: whoever held or listed a word has vouched for it.
        unsafe {
            if let Some((word, width, true)) = self.held.take() {
                self.stream.copy(word, self.value(), width.bytes())?;
            }
            if self.words.len() < WORDS_WORTH_A_BATCH {
                let mut words = self.words.drain(..);
                return words.try_for_each(|(it, _)| self.stream.copy(it.dest, it.source, 8));
            }
            // The last one's fence puts the others before whatever the stream does next.
            self.words.last_mut().into_iter().for_each(|last| last.1 = true);
            let op = |(Write { dest, source, .. }, is_ordered)| {
                let (address, value) = (dest.cast(), source.cast::<u64>().read());
                match is_ordered {
                    true => WordOp::Write { address, value },
                    false => WordOp::WriteUnordered { address, value },
                }
            };
            self.stream.word_ops(&self.words.drain(..).map(op).collect::<Vec<_>>())
        }
    }

    /// Gives the stream all that has been put off.
    fn submit(&mut self) -> Result<()> {
        self.fence()?;
        self.submit_words()
    }

    /// Begins a copy, after all earlier work.
    pub unsafe fn copy(&mut self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        self.is_busy = true;
        self.submit()?;
        // SAFETY: the caller's promise.
        unsafe { self.stream.copy(dest, source, bytes) }
    }

    /// Begins a copy into a packet, and gives the count that [`gathered`](Self::gathered) reaches
    /// when it is done.
    pub unsafe fn gather(&mut self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<u64> {
        // The chunk before can then leave while this one is copied.
        if bytes >= BULKY && self.gathered < self.gathers {
            self.synchronize()?;
        }
        // SAFETY: the caller's promise.
        unsafe { self.stream.copy(dest, source, bytes)? };
        self.gathers += 1;
        Ok(self.gathers)
    }

    pub fn gathered(&self) -> u64 {
        self.gathered
    }

    /// Looks at the copies into packets, and says whether any was under way.
    pub fn poll(&mut self) -> Result<bool> {
        let was_gathering = self.gathered < self.gathers;
        if was_gathering && self.stream.is_idle()? {
            self.gathered = self.gathers;
        }
        Ok(was_gathering)
    }

    fn value(&self) -> *mut u8 {
        self.scratch.ptr().wrapping_add(8 * self.turn)
    }

    /// A run of atomics on one word costs one read, and one write.
    pub unsafe fn update(&mut self, word: *mut u8, atomic: Atomic) -> Result<u64> {
        let width = atomic.width;
        let is_held =
            matches!(self.held, Some((held, as_wide, _)) if (held, as_wide) == (word, width));
        // SAFETY: the caller's promise. The stream is done with this turn's scratch word.
        unsafe {
            if !(is_held && self.words.is_empty() && self.writes.is_empty()) {
                self.submit()?;
                self.turn ^= 1;
                self.copy(self.value(), word, width.bytes())?;
                self.synchronize()?;
                self.held = Some((word, width, false));
            }
            let old = shim::update(self.value(), atomic, Ordering::Relaxed);
            if shim::load(self.value(), width, Ordering::Relaxed) != old {
                self.held = Some((word, width, true));
            }
            Ok(old)
        }
    }

    fn synchronize(&mut self) -> Result<()> {
        self.stream.synchronize()?;
        (self.gathered, self.joined.1) = (self.gathers, 0);
        Ok(())
    }

    /// Completes all writes, copies and atomics.
    pub fn settle(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_busy) {
            return Ok(());
        }
        self.submit()?;
        self.synchronize()
    }
}
