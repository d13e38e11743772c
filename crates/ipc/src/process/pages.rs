//! Copying and replacing pages, without making those that were never touched.
//!
//! Nothing here allocates or locks: it runs while other threads are paused, and inside a fork.

use std::ffi::c_void;
use std::fs::File;
use std::ops::Range;
use std::{io, ptr};

use rustix::fs::{SeekFrom, seek};
use rustix::mm::{
    MapFlags, MprotectFlags, MremapFlags, ProtFlags, mmap, mmap_anonymous, mprotect, mremap_fixed,
    munmap,
};
use rustix::param::page_size;

use super::maps::READ_WRITE;

pub fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// # Safety
/// An access that this forbids is meant to fault.
pub unsafe fn protect(pages: &Range<usize>, access: MprotectFlags) {
    // SAFETY: the caller's promise.
    _ = unsafe { mprotect(pointer(pages.start), pages.len(), access) };
}

/// Lets pages be read and written.
pub fn open(pages: &Range<usize>) -> io::Result<()> {
    // SAFETY: it forbids no access to data.
    Ok(unsafe { mprotect(pointer(pages.start), pages.len(), READ_WRITE) }?)
}

/// The parts of `run` before and after `gap`. Either may be empty.
pub fn outside(run: &Range<usize>, gap: &Range<usize>) -> [Range<usize>; 2] {
    let [start, end] = [gap.start, gap.end].map(|at| at.clamp(run.start, run.end));
    [run.start..start, end..run.end]
}

pub fn data_in(file: &File, mut rest: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
    while let Ok(start) = seek(file, SeekFrom::Data(rest.start as u64))
        && (start as usize) < rest.end
    {
        let hole = seek(file, SeekFrom::Hole(start)).map_or(rest.end, |hole| hole as usize);
        rest.start = hole.next_multiple_of(page_size()).min(rest.end);
        visit(start as usize..rest.start);
    }
}

pub fn is_swapping() -> bool {
    let system = rustix::system::sysinfo();
    system.freeswap < system.totalswap
}

pub fn resident(pages: &Range<usize>, mut visit: impl FnMut(Range<usize>)) {
    const AT_ONCE: usize = 1024;
    let page = page_size();
    for start in pages.clone().step_by(AT_ONCE * page) {
        let (bytes, mut states) = ((pages.end - start).min(AT_ONCE * page), [1; AT_ONCE]);
        // SAFETY: there is a state for each page. On failure, all count as resident.
        unsafe { libc::mincore(pointer(start), bytes, states.as_mut_ptr()) };
        let each = (start..start + bytes).step_by(page).zip(states);
        each.filter(|(_, state)| state & 1 == 1).for_each(|(at, _)| visit(at..at + page));
    }
}

/// Copies the words that are not zero, so that pages of zeros cost no memory. It makes no call that
/// a sanitizer would check against the gaps between variables.
///
/// # Safety
/// The pages are readable, and `dest` is as large, and zeroed.
pub unsafe fn copy(dest: usize, pages: &Range<usize>) {
    let (dest, source) = (pointer(dest).cast::<u64>(), pointer(pages.start).cast::<u64>());
    for index in 0..pages.len() / size_of::<u64>() {
        // SAFETY: the caller's promise.
        unsafe {
            let word = source.add(index).read_volatile();
            if word != 0 {
                dest.add(index).write(word);
            }
        }
    }
}

/// New private pages, which are zero.
pub fn private(bytes: usize) -> io::Result<usize> {
    anonymous(bytes, ProtFlags::READ | ProtFlags::WRITE)
}

pub fn anonymous(bytes: usize, access: ProtFlags) -> io::Result<usize> {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the system picks the address.
    Ok(unsafe { mmap_anonymous(ptr::null_mut(), bytes, access, flags)? }.expose_provenance())
}

/// # Safety
/// The pages came from [`anonymous`], and nothing uses them.
pub unsafe fn discard(start: usize, bytes: usize) {
    // SAFETY: the caller's promise.
    _ = unsafe { munmap(pointer(start), bytes) };
}

/// Puts a file's pages from `offset` in the place of `pages`, in one step.
///
/// # Safety
/// The file has the pages' contents.
pub unsafe fn replace_by_file(pages: &Range<usize>, file: &File, offset: usize) -> io::Result<()> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
    // SAFETY: the caller's promise.
    unsafe { mmap(pointer(pages.start), pages.len(), access, flags, file, offset as u64)? };
    Ok(())
}

/// Puts the mapping at `copy` in the place of `pages`, in one step. `moved` bytes of it are given
/// up: all of a private one, or none, which maps shared memory a second time.
///
/// # Safety
/// `copy` has the pages' contents.
pub unsafe fn replace(pages: &Range<usize>, copy: usize, moved: usize) -> io::Result<()> {
    let (copy, place) = (pointer(copy), pointer(pages.start));
    // SAFETY: the caller's promise.
    unsafe { mremap_fixed(copy, moved, pages.len(), MremapFlags::MAYMOVE, place)? };
    Ok(())
}
