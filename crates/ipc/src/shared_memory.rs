//! Host memory that other processes of this user can map, and that has no name to leave behind.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::{io, process, ptr};

use bytemuck::{Pod, Zeroable};
use oxshmem_core::{Segment, core_dump};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

/// The largest alignment of a mapping, and so of a symmetric allocation.
const MAX_ALIGN: usize = 1 << 30;

/// Names an open [`Backing`] to another process.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    process: u32,
    descriptor: i32,
    inode: u64,
}

/// The zeroed pages behind a segment. They cost no RAM until they are touched.
pub struct Backing(File);

impl Backing {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let file = File::from(memfd_create("oxshmem", MemfdFlags::CLOEXEC)?);
        // Past this limit the system raises SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| bytes as u64 > limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.set_len(bytes as u64)?;
        // A system that never overcommits charges a page when it is touched, or raises SIGBUS.
        if std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode == b"2\n") {
            fallocate(&file, FallocateFlags::empty(), 0, bytes as u64)?;
        }
        Ok(Self(file))
    }

    /// Valid while the file is open.
    pub fn ticket(&self) -> io::Result<Ticket> {
        let inode = self.0.metadata()?.ino();
        Ok(Ticket { process: process::id(), descriptor: self.0.as_raw_fd(), inode })
    }

    pub fn open(ticket: Ticket) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", ticket.process, ticket.descriptor);
        // In another PID namespace the path can name some other process's file.
        if std::fs::metadata(&path)?.ino() != ticket.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        File::options().read(true).write(true).open(path).map(Self)
    }

    /// Maps a peer's segment, which no core dump holds and no forked child can write to.
    pub fn map_as_peers(self) -> io::Result<SharedMemory> {
        let memory = self.map()?;
        core_dump::exclude(memory.base, memory.bytes);
        crate::process::add_segment(memory.pages(), None);
        Ok(memory)
    }

    /// Maps one of this PE's segments, of which a forked child gets a copy. Its ticket stays valid.
    pub fn map_as_own(self, segment: Segment) -> io::Result<SharedMemory> {
        let memory = self.map()?;
        if segment == Segment::HEAP {
            core_dump::exclude(memory.base, memory.bytes);
        }
        crate::process::add_segment(memory.pages(), Some(self.0));
        Ok(memory)
    }

    /// Maps all of it, at an address aligned to its size or to 1 GiB.
    pub fn map(&self) -> io::Result<SharedMemory> {
        let bytes = self.0.metadata()?.len() as usize;
        let align = bytes.next_power_of_two().min(MAX_ALIGN);
        let (reserved, flags) = (bytes + align, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the system picks the address.
        let start =
            unsafe { mmap_anonymous(ptr::null_mut(), reserved, ProtFlags::empty(), flags)? };
        let base = start.map_addr(|address| address.next_multiple_of(align));
        let memory = SharedMemory { start: start.cast(), reserved, base: base.cast(), bytes };
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
        // SAFETY: the range lies within the reservation, which nothing else uses.
        unsafe { mmap(base, bytes, access, flags | MapFlags::FIXED, &self.0, 0)? };
        Ok(memory)
    }
}

/// A mapping of a [`Backing`], within a reservation that aligns it.
pub struct SharedMemory {
    start: *mut u8,
    reserved: usize,
    base: *mut u8,
    bytes: usize,
}

// SAFETY: it only owns a mapping, which any thread may undo.
unsafe impl Send for SharedMemory {}
// SAFETY: a shared reference gives only the address.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    fn pages(&self) -> Range<usize> {
        let start = self.base.expose_provenance();
        start..start + self.bytes.next_multiple_of(rustix::param::page_size())
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        crate::process::remove_segment(self.base.addr());
        // SAFETY: this value made the reservation, and its users keep it alive.
        _ = unsafe { munmap(self.start.cast(), self.reserved) };
    }
}
