//! The reader's end of the ring to which all PEs write, under one lock. `probe/channel.cpp` has the
//! writers' end.
//!
//! A record is three words and then its own: its tag, length, PE and lane; its thread; its site.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use oxshmem_core::probe::Tag;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const VERSION: u64 = 1;
const CAPACITY: usize = 1 << 18;
/// Where the fields of the probe's `Channel` lie, in words.
const STOP: usize = 3;
const WRITTEN: usize = 16;
const READ: usize = 24;
const RING: usize = 32;
const BYTES: usize = (RING + CAPACITY) * 8;
const NO_LANE: u16 = 1024;

/// A thread, or a lane that it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Who {
    pub pe: usize,
    pub thread: u32,
    pub lane: Option<u16>,
}

pub struct Record<'a> {
    pub tag: Tag,
    pub who: Who,
    /// The kernel's thread id.
    pub system_id: u32,
    /// The id of a `Site`, or the address of the instruction.
    pub site: u64,
    pub words: &'a [u64],
    /// What `Text` records have brought. Its writers hold the lock until the record that it is for.
    pub text: &'a [u8],
}

impl Record<'_> {
    /// The first words, and zeros for those that it lacks.
    pub fn take<const N: usize>(&self) -> [u64; N] {
        std::array::from_fn(|index| self.words.get(index).copied().unwrap_or(0))
    }
}

/// A file in memory, which other processes open by [`path_of`].
pub fn memory_file(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MemfdFlags::CLOEXEC)?.into())
}

pub fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

pub struct Channel {
    pub file: File,
    mapping: *mut AtomicU64,
    /// The words of the last drain, and any text whose record is yet to come.
    buffers: (Vec<u64>, Vec<u8>),
}

impl Channel {
    pub fn new(instruments: bool) -> io::Result<Self> {
        let file = memory_file("oxshmem-check")?;
        file.set_len(BYTES as u64)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the system picks the address.
        let mapping = unsafe { mmap(null_mut(), BYTES, access, MapFlags::SHARED, &file, 0)? };
        let channel = Self { file, mapping: mapping.cast(), buffers: Default::default() };
        let heading = [VERSION, CAPACITY as u64, instruments.into()];
        channel.words().iter().zip(heading).for_each(|(word, value)| word.store(value, Relaxed));
        Ok(channel)
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping has that size, and lasts as long as `self`.
        unsafe { std::slice::from_raw_parts(self.mapping, RING + CAPACITY) }
    }

    /// Makes each process exit at its next record.
    pub fn stop(&self) {
        self.words()[STOP].store(1, Relaxed);
    }

    /// Passes each new record to `take`, and returns whether there was one.
    pub fn drain(&mut self, mut take: impl FnMut(&Record)) -> bool {
        let ((mut words, mut text), all) = (std::mem::take(&mut self.buffers), self.words());
        // Pairs with the release in the probe's `write`.
        let (start, end) = (all[READ].load(Relaxed), all[WRITTEN].load(Acquire));
        let span = (start..end).take(CAPACITY);
        words.clear();
        words.extend(span.map(|at| all[RING + at as usize % CAPACITY].load(Relaxed)));
        all[READ].store(end, Release);

        let mut rest = &words[..];
        while let [head, thread, site, more @ ..] = rest
            && let Some((words, after)) = more.split_at_checked((head >> 16) as u16 as usize)
        {
            rest = after;
            match Tag::from_repr(*head as u16 as u32) {
                Some(Tag::Text) => {
                    text.extend(words.iter().flat_map(|it| it.to_ne_bytes()).take(*site as usize));
                }
                Some(tag) => {
                    let lane = Some((head >> 48) as u16).filter(|&lane| lane != NO_LANE);
                    let who =
                        Who { pe: (head >> 32) as u16 as usize, thread: *thread as u32, lane };
                    let system_id = (thread >> 32) as u32;
                    take(&Record { tag, who, system_id, site: *site, words, text: &text });
                    text.clear();
                }
                None => {}
            }
        }
        self.buffers = (words, text);
        start != end
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: it is the mapping that `new` made.
        _ = unsafe { munmap(self.mapping.cast(), BYTES) };
    }
}
