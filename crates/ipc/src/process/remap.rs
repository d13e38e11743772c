//! Makes pages of the program one memory with a block of the heap, and private again.
//!
//! The pages are replaced by a second mapping of the block. So each byte has two addresses, and by
//! the heap's one every backend reaches it as it reaches any allocation. The other threads are
//! paused from the copy to the replacement, so no write falls between the two.

use std::io;
use std::ops::Range;

use oxshmem_core::mutex::lock;
use rustix::mm::{Advice, madvise};

use super::pages::{self, pointer};
use super::region::{self, REGIONS, Region, Role};
use super::{core_dump, maps, pause};

/// Moves the contents of whole `pages` into `block`, and maps that in their place.
///
/// # Safety
/// `block` is as large, zeroed, and aligned to a page. It lies in this PE's heap, and is not freed
/// before [`unshare`].
pub unsafe fn share(pages: &Range<usize>, block: *mut u8) -> io::Result<()> {
    if !is_private_and_writable(pages)? {
        return Err(io::Error::other("it is not private, writable memory of the host"));
    }
    // SAFETY: the caller's promise.
    unsafe { move_in(&mut lock(&REGIONS), pages, block.expose_provenance()) }
}

/// As [`share`], for good, with the runs of pages that lie within `span`. The `constant` ones are
/// only copied. The `writable` ones may still be shared with an earlier job's heap.
///
/// # Safety
/// The pages are mapped. `block` is as for [`share`], is as large as `span`, and is never freed.
pub unsafe fn share_variables(
    span: &Range<usize>,
    (constant, writable): (&[Range<usize>], &[Range<usize>]),
    block: *mut u8,
) -> io::Result<()> {
    let (mut regions, start) = (lock(&REGIONS), block.expose_provenance());
    let place_of = |pages: &Range<usize>| start + (pages.start - span.start);
    if let Some(heap) = regions.iter_mut().find(|it| it.pages.contains(&start)) {
        heap.role = Role::Own { variables: start..start + span.len() };
    }
    // SAFETY: the caller's promise.
    unsafe {
        constant.iter().for_each(|pages| pages::copy(place_of(pages), pages));
        writable.iter().try_for_each(|pages| move_in(&mut regions, pages, place_of(pages)))?;
    }
    oxshmem_core::core_dump::exclude(block, span.len());
    core_dump::spare_untouched(writable.iter().map(Range::len).sum());
    Ok(())
}

/// Makes pages that [`share`] has taken private again, with their contents.
///
/// # Safety
/// No peer or device writes to them any more.
pub unsafe fn unshare(pages: &Range<usize>) -> io::Result<()> {
    let mut regions = lock(&REGIONS);
    let Some(index) = regions.iter().position(|it| it.pages == *pages) else { return Ok(()) };
    let mut parts = Vec::new();
    region::aliased(&regions[index..=index], |part, access| parts.push((part, access)))?;
    for (part, access) in parts {
        let (pages, copy) = (&part.pages, pages::private(part.pages.len())?);
        invalidate_registrations(pages);
        // SAFETY: the copy is new and as large, and nothing writes between the two steps.
        let moved = while_paused(|| unsafe {
            part.copy_protected(copy, access);
            pages::replace(pages, copy, pages.len())
        });
        // SAFETY: a copy that has not moved is unused.
        moved.inspect_err(|_| unsafe { pages::discard(copy, pages.len()) })?;
    }
    regions.remove(index);
    Ok(())
}

/// # Safety
/// As for [`share`], and the pages are mapped.
unsafe fn move_in(regions: &mut Vec<Region>, pages: &Range<usize>, block: usize) -> io::Result<()> {
    let heap = regions.iter().find(|it| it.pages.contains(&block));
    let file = heap.and_then(|it| Some((it.file.clone()?.0, block - it.pages.start)));
    let mut inode = 0;
    maps::each(|mapping| {
        if mapping.pages.contains(&block) {
            inode = mapping.inode;
        }
    })?;
    let earlier = regions.iter().find(|it| it.pages == *pages);
    let open = file.as_ref().and_then(|(file, offset)| Some((file.get().ok()?, *offset)));
    // SAFETY: the caller's promise, and nothing writes between the two steps.
    while_paused(|| unsafe {
        match earlier {
            Some(earlier) => earlier.copy_to(block, &(0..0)),
            None => pages::copy(block, pages),
        }
        // valgrind cannot follow a second mapping that is made without the file.
        match open {
            Some((file, offset)) => pages::replace_by_file(pages, file, offset),
            None => pages::replace(pages, block, 0),
        }
    })?;
    // A second mapping may have inherited the heap's advice.
    for advice in [Advice::LinuxDoDump, Advice::LinuxDoFork] {
        // SAFETY: this advice changes nothing that the process can see.
        _ = unsafe { madvise(pointer(pages.start), pages.len(), advice) };
    }
    invalidate_registrations(pages);
    regions.retain(|it| it.pages != *pages);
    regions.push(Region {
        pages: pages.clone(),
        room: 0,
        role: Role::Alias { inode },
        file,
        copy: None,
    });
    Ok(())
}

/// MPI caches the pages that it has registered with a NIC, and forgets them when the C library's
/// `madvise` is told to drop them. Its hook takes locks, so it cannot run during the pause.
fn invalidate_registrations(shared: &Range<usize>) {
    // SAFETY: shared pages keep their contents.
    unsafe { libc::madvise(pointer(shared.start), shared.len(), libc::MADV_DONTNEED) };
}

fn while_paused(work: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    pause::while_paused(work).map_err(|why| match why.kind() {
        io::ErrorKind::TimedOut => io::Error::other(
            "a thread cannot be paused, as it blocks signal 33 or stays in one system call: start \
             it later, or block signals by pthread_sigmask",
        ),
        _ => why,
    })
}

fn is_private_and_writable(pages: &Range<usize>) -> io::Result<bool> {
    let mut reached = pages.start;
    maps::each(|it| {
        if it.pages.contains(&reached) && it.access == maps::READ_WRITE && !it.is_shared {
            reached = it.pages.end;
        }
    })?;
    Ok(reached >= pages.end)
}
