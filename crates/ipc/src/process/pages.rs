//! Copying and replacing pages, without making those that were never touched.
//!
//! Nothing here allocates or locks: it runs while other threads are paused, and inside a fork.

use std::ffi::c_void;
use std::fs::File;
use std::ops::Range;
use std::{io, ptr};

use rustix::fs::{SeekFrom, seek};
use rustix::mm::{
    MapFlags, MprotectFlags, MremapFlags, ProtFlags, mmap_anonymous, mprotect, mremap_fixed, munmap,
};
use rustix::param::page_size;

use super::Region;

pub fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

impl Region {
    /// Visits, in order, the runs of pages that may hold data. Reading any other would make it.
    pub fn touched(&self, mut visit: impl FnMut(Range<usize>)) {
        match self.file.as_ref().and_then(|(file, offset)| Some((file.get().ok()?, *offset))) {
            Some((file, offset)) => data_in(file, offset..offset + self.pages.len(), |data| {
                let address = |at: usize| self.pages.start + (at - offset);
                visit(address(data.start)..address(data.end))
            }),
            // The program has closed the file. Without swap, all its data is resident.
            None if !is_swapping() => resident(&self.pages, visit),
            None => visit(self.pages.clone()),
        }
    }

    /// Copies the data, but for that in `skipped`, to the same offsets from `dest`.
    ///
    /// # Safety
    /// `dest` is as large as the pages, and zeroed.
    pub unsafe fn copy_to(&self, dest: usize, skipped: &Range<usize>) {
        self.touched(|run| {
            for part in outside(&run, skipped) {
                // SAFETY: the pages are mapped, and the caller's promise.
                unsafe { copy(dest + (part.start - self.pages.start), &part) };
            }
        });
    }

    /// Copies all the data of pages that have this protection, and gives `dest` the same.
    ///
    /// # Safety
    /// As for [`Self::copy_to`], and nothing else uses `dest`.
    pub unsafe fn copy_protected(&self, dest: usize, access: MprotectFlags) {
        let is_hidden = !access.contains(MprotectFlags::READ);
        // SAFETY: the pages end with the protection that they had, and the caller's promise.
        unsafe {
            if is_hidden {
                protect(&self.pages, access | MprotectFlags::READ);
            }
            self.copy_to(dest, &(0..0));
            if is_hidden {
                protect(&self.pages, access);
            }
            protect(&(dest..dest + self.pages.len()), access);
        }
    }
}

/// # Safety
/// An access that this forbids is meant to fault.
pub unsafe fn protect(pages: &Range<usize>, access: MprotectFlags) {
    // SAFETY: the caller's promise.
    _ = unsafe { mprotect(pointer(pages.start), pages.len(), access) };
}

/// The parts of `run` before and after `gap`. Either may be empty.
pub fn outside(run: &Range<usize>, gap: &Range<usize>) -> [Range<usize>; 2] {
    let [start, end] = [gap.start, gap.end].map(|at| at.clamp(run.start, run.end));
    [run.start..start, end..run.end]
}

fn data_in(file: &File, mut rest: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
    while let Ok(start) = seek(file, SeekFrom::Data(rest.start as u64))
        && (start as usize) < rest.end
    {
        let hole = seek(file, SeekFrom::Hole(start)).map_or(rest.end, |hole| hole as usize);
        rest.start = hole.next_multiple_of(page_size()).min(rest.end);
        visit(start as usize..rest.start);
    }
}

fn is_swapping() -> bool {
    let system = rustix::system::sysinfo();
    system.freeswap < system.totalswap
}

fn resident(pages: &Range<usize>, mut visit: impl FnMut(Range<usize>)) {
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
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the system picks the address.
    Ok(unsafe { mmap_anonymous(ptr::null_mut(), bytes, access, flags)? }.expose_provenance())
}

/// # Safety
/// The pages came from [`private`], and nothing uses them.
pub unsafe fn discard(start: usize, bytes: usize) {
    // SAFETY: the caller's promise.
    _ = unsafe { munmap(pointer(start), bytes) };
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
