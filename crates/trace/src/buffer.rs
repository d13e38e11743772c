//! The bounded buffer between the threads that record and the one that writes.
//!
//! It is a pool of chunks. One thread at a time fills a chunk, and publishes its length after each
//! record. The writer reads up to that length, and frees the chunk once it is closed.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use crate::{Category, Op, PacketWriter, Track, lock};

const CHUNK_BYTES: usize = 32 << 10;
/// A longer name is cut.
pub const MAX_NAME: usize = 1024;
/// The size of a slice's end.
const END_BYTES: usize = size_of::<Head>() + size_of::<Op>();

/// A slice's beginning, which its name follows; or with no category its end, which its `Op` follows.
#[derive(Clone, Copy)]
struct Head {
    time: u64,
    track: Track,
    category: Option<Category>,
    name_bytes: u16,
}

struct Chunk {
    bytes: Box<[UnsafeCell<MaybeUninit<u8>>]>,
    len: AtomicUsize,
    closed: AtomicBool,
}

// SAFETY: the one producer writes only beyond `len`, and the one reader reads only below it.
unsafe impl Sync for Chunk {}

impl Chunk {
    /// Its pages are touched, so that no record pays for a fault.
    fn new() -> Arc<Self> {
        let bytes = (0..CHUNK_BYTES).map(|_| UnsafeCell::new(MaybeUninit::new(1))).collect();
        Arc::new(Self { bytes, len: 0.into(), closed: false.into() })
    }

    #[inline(always)]
    fn at(&self, offset: usize) -> *mut u8 {
        UnsafeCell::raw_get(self.bytes.as_ptr().wrapping_add(offset)).cast()
    }
}

struct Pool {
    free: Vec<Arc<Chunk>>,
    /// Those that threads have taken since the reader last looked, in that order.
    taken: Vec<Arc<Chunk>>,
    made: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { free: Vec::new(), taken: Vec::new(), made: 0 });
static DROPPED: AtomicU64 = AtomicU64::new(0);

#[cold]
pub fn count_dropped() {
    DROPPED.fetch_add(1, Relaxed);
}

/// Lets the pool grow to `bytes`.
pub fn provide(bytes: usize) {
    let mut pool = lock(&POOL);
    while pool.made < bytes / CHUNK_BYTES {
        pool.free.push(Chunk::new());
        pool.made += 1;
    }
}

/// A thread's end of the buffer. Its chunk always has room to end the slices that it has begun.
pub struct Producer {
    chunk: Option<Arc<Chunk>>,
    len: usize,
    /// Slices that are begun and not ended.
    open: usize,
    /// Those within them that found no room.
    skipped: usize,
}

impl Producer {
    pub const fn new() -> Self {
        Self { chunk: None, len: CHUNK_BYTES, open: 0, skipped: 0 }
    }

    #[inline(always)]
    pub fn begin(&mut self, track: Track, time: u64, category: Category, name: &[u8]) {
        if self.has_room(name) {
            self.open += 1;
            self.name(track, time, category, name);
            self.publish();
        } else {
            self.skipped += 1;
        }
    }

    /// Ends the innermost slice, if there is one.
    #[inline(always)]
    pub fn end(&mut self, track: Track, time: u64, op: Op) {
        if self.skipped > 0 {
            self.skipped -= 1;
        } else if self.open > 0 {
            self.open -= 1;
            self.arguments(track, time, op);
            self.publish();
        }
    }

    /// A slice that is over. Its halves are published together, so threads may share its track.
    pub fn whole(&mut self, track: Track, times: [u64; 2], category: Category, name: &str, op: Op) {
        if self.has_room(name.as_bytes()) {
            self.name(track, times[0], category, name.as_bytes());
            self.arguments(track, times[1], op);
            self.publish();
        }
    }

    /// Says whether one more slice fits, and counts it as dropped if not.
    #[inline(always)]
    fn has_room(&mut self, name: &[u8]) -> bool {
        let bytes = size_of::<Head>() + name.len().min(MAX_NAME) + (self.open + 1) * END_BYTES;
        self.skipped == 0 && self.len + bytes <= CHUNK_BYTES || self.renew(bytes)
    }

    #[cold]
    fn renew(&mut self, bytes: usize) -> bool {
        let mut pool = lock(&POOL);
        let Some(fresh) = pool.free.pop_if(|_| self.skipped == 0 && bytes <= CHUNK_BYTES) else {
            count_dropped();
            return false;
        };
        self.close();
        pool.taken.push(fresh.clone());
        (self.chunk, self.len) = (Some(fresh), 0);
        true
    }

    fn close(&mut self) {
        // It pairs with the reader's load, which then sees the last length.
        self.chunk.take().inspect(|chunk| chunk.closed.store(true, Release));
    }

    #[inline(always)]
    fn name(&mut self, track: Track, time: u64, category: Category, name: &[u8]) {
        let name = &name[..name.len().min(MAX_NAME)];
        self.append(&[Head {
            time,
            track,
            category: Some(category),
            name_bytes: name.len() as u16,
        }]);
        self.append(name);
    }

    #[inline(always)]
    fn arguments(&mut self, track: Track, time: u64, op: Op) {
        self.append(&[Head { time, track, category: None, name_bytes: 0 }]);
        self.append(&[op]);
    }

    #[inline(always)]
    fn append<T: Copy>(&mut self, values: &[T]) {
        let (chunk, bytes) = (self.chunk.as_ref().expect("room was made"), size_of_val(values));
        assert!(self.len + bytes <= CHUNK_BYTES);
        // SAFETY: the range lies within the chunk, and beyond what is published.
        unsafe { chunk.at(self.len).copy_from_nonoverlapping(values.as_ptr().cast(), bytes) };
        self.len += bytes;
    }

    #[inline(always)]
    fn publish(&self) {
        // It pairs with the reader's load.
        self.chunk.as_ref().inspect(|chunk| chunk.len.store(self.len, Release));
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.close();
    }
}

/// Gives `writer` all that has been recorded, each thread's in its order.
pub fn drain(writer: &mut PacketWriter) {
    /// The chunks that are being filled or read, and how much of each has been read.
    static READING: Mutex<Vec<(Arc<Chunk>, usize)>> = Mutex::new(Vec::new());
    let mut reading = lock(&READING);
    reading.extend(lock(&POOL).taken.drain(..).map(|chunk| (chunk, 0)));
    reading.retain_mut(|(chunk, at)| {
        let (closed, len) = (chunk.closed.load(Acquire), chunk.len.load(Acquire));
        while *at < len {
            // SAFETY: `at` is where a record begins, and all of it is published.
            *at += unsafe { read_record(chunk.at(*at), writer) };
        }
        if closed {
            chunk.len.store(0, Relaxed);
            chunk.closed.store(false, Relaxed);
            lock(&POOL).free.push(chunk.clone());
        }
        !closed
    });
    writer.count_dropped(DROPPED.swap(0, Relaxed));
}

/// Gives the record's size.
///
/// # Safety
/// A [`Producer`] has written a record at `at`.
unsafe fn read_record(at: *const u8, writer: &mut PacketWriter) -> usize {
    // SAFETY: the caller's promise, and the head says what follows it.
    unsafe {
        let (head, rest) = (at.cast::<Head>().read_unaligned(), at.add(size_of::<Head>()));
        let Some(category) = head.category else {
            writer.end(head.track, head.time, &rest.cast::<Op>().read_unaligned());
            return END_BYTES;
        };
        let name = std::slice::from_raw_parts(rest, head.name_bytes.into());
        writer.begin(head.track, head.time, category, &String::from_utf8_lossy(name));
        size_of::<Head>() + name.len()
    }
}
