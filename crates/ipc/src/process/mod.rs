//! Shared memory within a process that also has threads, forks and may dump core.
//!
//! One table lists every shared mapping that a job has given this process: its segments, its
//! peers', and the program's own pages that have [become](share) part of the heap.

mod core_dump;
pub mod fork;
mod maps;
pub(crate) mod pages;
mod pause;
mod region;
mod remap;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use oxshmem_core::descriptors::Kept;
use oxshmem_core::mutex::lock;
use rustix::mm::{Advice, madvise};

use self::pages::pointer;
use self::region::{REGIONS, Region, Role};
pub use self::remap::{share, share_variables, unshare};

/// Lists a segment that has just been mapped. `file` is given for one of this PE's own.
pub(crate) fn add_segment(pages: Range<usize>, file: Option<File>) {
    fork::install_handlers();
    let role = if file.is_some() { Role::Own { variables: 0..0 } } else { Role::Peer };
    let file = file.map(|file| (Arc::new(Kept::new(file)), 0));
    lock(&REGIONS).push(Region { pages, role, file, copy: None });
}

/// Forgets the segment at `start`, which is about to be unmapped.
pub(crate) fn remove_segment(start: usize) {
    let mut regions = lock(&REGIONS);
    for Region { pages, role, .. } in regions.extract_if(.., |it| it.pages.start == start) {
        // The variables keep the file alive, so the rest of it is given back by hand.
        if let Role::Own { variables } = role
            && !variables.is_empty()
        {
            for unused in [pages.start..variables.start, variables.end..pages.end] {
                // SAFETY: the job has ended, and nothing maps these pages after this.
                _ = unsafe { madvise(pointer(unused.start), unused.len(), Advice::LinuxRemove) };
            }
        }
    }
}
