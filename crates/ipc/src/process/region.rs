//! The table of shared mappings. Like `pages`, nothing here allocates or locks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use oxshmem_core::descriptors::Kept;
use rustix::mm::MprotectFlags;

use super::maps::{self, Mapping};
use super::pages::{copy, data_in, is_swapping, outside, protect, resident};

/// It is held while pages move, and across a fork.
pub static REGIONS: Mutex<Vec<Region>> = Mutex::new(Vec::new());

pub struct Region {
    pub pages: Range<usize>,
    /// The bytes after them that they can grow into.
    pub room: usize,
    pub role: Role,
    /// The file behind the pages, and where in it they start. A peer's is not kept open.
    pub file: Option<(Arc<Kept<File>>, usize)>,
    /// During a fork, the address of the copy that the child will get.
    pub copy: Option<usize>,
}

impl Region {
    pub fn part(&self, pages: Range<usize>) -> Self {
        let skipped = pages.start - self.pages.start;
        let file = self.file.clone().map(|(file, offset)| (file, offset + skipped));
        Self {
            pages,
            room: 0,
            role: self.role.clone(),
            file,
            copy: self.copy.map(|it| it + skipped),
        }
    }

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

#[derive(Clone, PartialEq)]
pub enum Role {
    /// A peer's segment.
    Peer,
    /// One of this PE's segments, with the part that is also mapped as the program's variables.
    Own { variables: Range<usize> },
    /// The program's own pages, which are a second mapping of a block of the heap, whose file has
    /// this inode. The program may since have unmapped or protected any of them.
    Alias { inode: u64 },
}

/// Visits the parts of the aliases among `regions` that still map the heap, with their protection.
pub fn aliased(regions: &[Region], mut visit: impl FnMut(Region, MprotectFlags)) -> io::Result<()> {
    if !regions.iter().any(|it| matches!(it.role, Role::Alias { .. })) {
        return Ok(());
    }
    maps::each(|Mapping { pages, access, is_shared, inode }| {
        for region in regions.iter().filter(|it| is_shared && it.role == Role::Alias { inode }) {
            let part = pages.start.max(region.pages.start)..pages.end.min(region.pages.end);
            if !part.is_empty() {
                visit(region.part(part), access);
            }
        }
    })
}
