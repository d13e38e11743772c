//! Moving bytes between packets and a GPU's memory, in as few calls of its driver as can be.
//!
//! A call costs microseconds whatever its size. So writes with no fence between them are sorted,
//! those that touch or lie evenly apart become one copy, lone words go in batches, and nothing
//! waits until it must.

use std::ops::Range;

use oxshmem_core::Result;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::{Atomic, Width};
use oxshmem_device::{Device, Memory, MemoryOp, Rows, Stream};

use crate::buffer::{BULKY, CAPACITY};
use crate::writes::{LONGEST_RUN, Write, next_run};

/// From this many words, one batch of a stream's writes is quicker than a copy for each.
const WORDS_WORTH_A_BATCH: usize = 4;
/// What aligning a run may add to it.
const SLACK: usize = 16;
const _: () = assert!(LONGEST_RUN + SLACK <= CAPACITY);

/// Each unsafe method takes ranges that stay valid until the next [`settle`](Self::settle).
///
/// Work that is put off goes to the stream in the order `held`, `words`, `writes`.
pub struct Gpu {
    device: Device,
    heap: Range<usize>,
    stream: Stream,
    /// Whether settling would wait for more than copies into packets.
    pub is_busy: bool,
    /// The word of the latest atomic, whose value stands in `scratch`, and whether it has changed.
    held: Option<(*mut u8, Width, bool)>,
    /// Whole words, which the stream writes in order.
    words: Vec<Write>,
    /// The writes since the latest fence.
    writes: Vec<Write>,
    /// Pinned room in which writes are joined, and how much of it the stream may be reading.
    joined: (Memory, usize),
    /// Two pinned words. Atomics alternate between them, so one can be written back as the other is
    /// read.
    scratch: Memory,
    current: usize,
    /// How many copies into packets have been begun, and how many are known to be done.
    gathers: u64,
    pub gathered: u64,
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
            current: 0,
            gathers: 0,
            gathered: 0,
        })
    }

    /// Whether only the driver can reach a buffer.
    pub fn holds(&self, buffer: *const u8) -> bool {
        self.heap.contains(&buffer.addr()) || !self.device.is_on_host(buffer)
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
        let (mut rest, mut words) = (&writes[..], Vec::new());
        while let Some((run, pitch)) = next_run(&mut rest) {
            match *run {
                [word] if has_batches && word.is_word() => words.push(word),
                _ => {
                    self.submit_words()?;
                    // SAFETY: as was promised to `write`.
                    unsafe { self.copy_run(run, pitch)? };
                }
            }
        }
        self.words.append(&mut words);
        writes.clear();
        self.writes = writes;
        Ok(())
    }

    /// Makes one copy of what [`next_run`] gave.
    unsafe fn copy_run(&mut self, run: &[Write], pitch: Option<usize>) -> Result<()> {
        let (dst, bytes) = (run[0].dest, run.iter().map(|it| it.bytes).sum());
        // SAFETY: the caller's promise, and the room is not used again until the stream is idle.
        unsafe {
            let one_by_one = |stream: &Stream| {
                run.iter().try_for_each(|it| stream.copy(it.dest, it.source, it.bytes))
            };
            if run.len() == 1 {
                return one_by_one(&self.stream);
            }
            if self.joined.1 + bytes + SLACK > CAPACITY {
                self.synchronize()?;
            }
            // The source is aligned as the destination is, so that words stay whole.
            let (room, used) = &mut self.joined;
            *used = used.next_multiple_of(8) + dst.addr() % 8;
            let src = room.ptr().add(*used);
            for write in run {
                shim::copy(room.ptr().add(*used), write.source, write.bytes);
                *used += write.bytes;
            }
            let (count, each) = (run.len(), run[0].bytes);
            let as_one = match pitch {
                Some(pitch) => self.stream.copy_rows(Rows { dst, src, pitch, bytes: each, count }),
                None => self.stream.copy(dst, src, bytes),
            };
            // The driver refuses a copy that spans two of the program's allocations.
            as_one.or_else(|_| one_by_one(&self.stream))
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
                return words.try_for_each(|it| self.stream.copy(it.dest, it.source, 8));
            }
            let op = |Write { dest, source, .. }| MemoryOp::Write {
                address: dest.cast(),
                value: source.cast::<u64>().read(),
            };
            self.stream.memory_ops(&self.words.drain(..).map(op).collect::<Vec<_>>())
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

    /// Looks at the copies into packets, and says whether any was under way.
    pub fn poll(&mut self) -> Result<bool> {
        let was_gathering = self.gathered < self.gathers;
        if was_gathering && self.stream.is_idle()? {
            self.gathered = self.gathers;
        }
        Ok(was_gathering)
    }

    fn value(&self) -> *mut u8 {
        self.scratch.ptr().wrapping_add(8 * self.current)
    }

    /// A run of atomics on one word costs one read, and one write.
    pub unsafe fn update(&mut self, word: *mut u8, atomic: Atomic) -> Result<u64> {
        let width = atomic.width;
        let is_held =
            matches!(self.held, Some((held, as_wide, _)) if (held, as_wide) == (word, width));
        // SAFETY: the caller's promise. The stream is done with this scratch word.
        unsafe {
            if !(is_held && self.words.is_empty() && self.writes.is_empty()) {
                self.submit()?;
                self.current ^= 1;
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
