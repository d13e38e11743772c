//! Allocating, sharing and registering memory. A GPU's lies in files, which other processes open.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::Mutex;

use memmap2::MmapRaw;
use oxshmem_core::mutex::lock;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::api::*;
use crate::machine::{VISIBLE, activate};

struct Allocation {
    len: usize,
    /// None for the host's memory.
    gpu: Option<u32>,
    /// None for memory that is only registered.
    pages: Option<(MmapRaw, File)>,
}

/// By their starts.
static ALL: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());

/// The starts of those whose copies are to be synchronous.
static SYNCED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
const SYNC_MEMOPS: u32 = 6;

/// A `hipIpcMemHandle_t`: a process, its descriptor and the GPU.
#[repr(C)]
struct Handle([u32; 16]);

fn with<R>(at: *const u8, work: impl FnOnce(usize, &Allocation) -> R) -> Result<R, Status> {
    let all = lock(&ALL);
    let found =
        all.range(..=at.addr()).next_back().filter(|(start, it)| at.addr() - *start < it.len);
    found.map(|(&start, it)| work(start, it)).ok_or(INVALID_VALUE)
}

pub fn is_pageable(at: *const u8) -> bool {
    with(at, |_, _| ()).is_err()
}

fn map(file: File, gpu: Option<u32>) -> Result<Raw, Status> {
    let pages = MmapRaw::map_raw(&file).map_err(|_| OUT_OF_MEMORY)?;
    let (start, len) = (pages.as_mut_ptr(), pages.len());
    lock(&ALL).insert(start.addr(), Allocation { len, gpu, pages: Some((pages, file)) });
    Ok(start.cast())
}

fn allocate(len: usize, is_on_gpu: bool) -> Result<Raw, Status> {
    let file =
        File::from(memfd_create("stand-in", MemfdFlags::CLOEXEC).map_err(|_| OUT_OF_MEMORY)?);
    file.set_len(len as u64).map_err(|_| OUT_OF_MEMORY)?;
    map(file, Some(activate()?).filter(|_| is_on_gpu))
}

pub fn remove(at: Raw) -> Result<(), Status> {
    lock(&ALL).remove(&at.addr()).map(drop).ok_or(INVALID_VALUE)
}

calls! {
    fn hipMalloc(out: *mut Raw, len: usize) {
        *out = allocate(len, true)?;
    }

    fn hipExtMallocWithFlags(out: *mut Raw, len: usize, flags: u32) {
        require(flags <= 3, INVALID_VALUE)?;
        *out = allocate(len, true)?;
    }

    fn hipHostMalloc(out: *mut Raw, len: usize, _: u32) {
        *out = allocate(len, false)?;
    }

    fn hipIpcGetMemHandle(out: *mut [u32; 3], at: *const u8) {
        let describe = |_, it: &Allocation| Some([std::process::id(), it.pages.as_ref()?.1.as_raw_fd() as u32, it.gpu?]);
        out.write_unaligned(with(at, describe)?.ok_or(INVALID_VALUE)?);
    }

    fn hipIpcOpenMemHandle(out: *mut Raw, handle: Handle, flags: u32) {
        let [process, descriptor, gpu, ..] = handle.0;
        require(flags == 1, INVALID_VALUE).and(require(VISIBLE.contains(&gpu), INVALID_DEVICE))?;
        let file = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{descriptor}"));
        *out = map(file.map_err(|_| INVALID_HANDLE)?, Some(gpu))?;
    }

    fn hipIpcCloseMemHandle(at: Raw) {
        remove(at)?;
    }

    fn hipMemGetAddressRange(base: *mut usize, len: *mut usize, at: *const u8) {
        (*base, *len) = with(at, |start, it| (start, it.len))?;
    }

    fn hipHostRegister(at: *mut u8, len: usize, flags: u32) {
        const IO_MEMORY: u32 = 4;
        require(if major_version() < 7 { flags < 16 } else { flags & IO_MEMORY == 0 }, INVALID_VALUE)?;
        require(is_pageable(at), ALREADY_REGISTERED)?;
        lock(&ALL).insert(at.addr(), Allocation { len, gpu: None, pages: None });
    }

    fn hipHostUnregister(at: Raw) {
        remove(at)?;
    }

    fn hipHostGetDevicePointer(out: *mut *mut u8, at: *mut u8, _: u32) {
        *out = with(at, |_, _| at)?;
    }

    fn hipPointerGetAttributes(out: *mut [usize; 4], at: *const u8) {
        let describe = |_, it: &Allocation| match it.gpu {
            Some(_) => [2, at.addr(), 0, 0],
            None => [1, at.addr(), at.addr(), 0],
        };
        *out = with(at, describe).unwrap_or_default();
    }

    fn hipPointerSetAttribute(value: *const u32, attribute: u32, at: *const u8) {
        require((attribute, *value) == (SYNC_MEMOPS, 1), INVALID_VALUE)?;
        with(at, |start, _| lock(&SYNCED).push(start))?;
    }

    fn hipPointerGetAttribute(out: *mut u32, attribute: u32, at: *const u8) {
        require(attribute == SYNC_MEMOPS, INVALID_VALUE)?;
        *out = with(at, |start, _| lock(&SYNCED).contains(&start))?.into();
    }

    fn hsa_amd_portable_export_dmabuf(at: *const u8, _: usize, file: *mut i32, offset: *mut usize) {
        let export = |start, it: &Allocation| Some((it.pages.as_ref()?.1.try_clone().ok()?.into_raw_fd(), at.addr() - start));
        (*file, *offset) = with(at, export)?.ok_or(INVALID_VALUE)?;
    }
}
