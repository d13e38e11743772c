//! Makes the program's global and static variables symmetric.
//!
//! Their pages are replaced by a second mapping of a block of the heap. So each variable has two
//! addresses, and by the heap's one every backend reaches it as it reaches any allocation.
//! Constants never change, so the block has a copy of theirs.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Once;
use std::{io, ptr, slice};

use oxshmem_core::{Result, error};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mremap_fixed, munmap};
use rustix::param::page_size;

/// The most of an executable's code and constants that is copied. A larger one keeps them private.
const MOST_CONSTANT_BYTES: usize = 16 << 20;

/// The executable's pages, in order. Those of shared libraries are not among them.
#[derive(Default)]
pub struct Variables {
    constant: Vec<Range<usize>>,
    writable: Vec<Range<usize>>,
}

impl Variables {
    pub fn of_the_program() -> Self {
        /// The first object that is listed is the executable.
        unsafe extern "C" fn first(
            info: *mut libc::dl_phdr_info,
            _: usize,
            out: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes a loaded object, and `out` is the value below.
            unsafe {
                let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                *out.cast() = Variables::of((*info).dlpi_addr as usize, headers);
            }
            1
        }
        let mut found = Self::default();
        // SAFETY: the callback has the type that the loader calls.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut found).cast()) };
        found
    }

    fn of(base: usize, headers: &[libc::Elf64_Phdr]) -> Self {
        let page = page_size();
        let end = |it: &libc::Elf64_Phdr| base + (it.p_vaddr + it.p_memsz) as usize;
        let loaded = |access: u32, within: Range<usize>| -> Vec<_> {
            let pages = |it: &libc::Elf64_Phdr| {
                (base + it.p_vaddr as usize).max(within.start) / page * page
                    ..end(it).next_multiple_of(page).min(within.end)
            };
            let wanted =
                |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_LOAD && it.p_flags & access != 0;
            headers.iter().filter(wanted).map(pages).filter(|pages| !pages.is_empty()).collect()
        };
        // The loader has made the pages before this point read-only.
        let sealed = headers.iter().find(|it| it.p_type == libc::PT_GNU_RELRO).map_or(0, end);
        let writable = loaded(libc::PF_W, sealed..usize::MAX);
        let first = writable.first().map_or(0, |pages| pages.start);
        let mut constant = loaded(libc::PF_R, 0..first);
        if constant.first().is_some_and(|pages| first - pages.start > MOST_CONSTANT_BYTES) {
            constant.clear();
        }
        Self { constant, writable }
    }

    pub fn start(&self) -> usize {
        self.constant.first().or(self.writable.first()).map_or(0, |pages| pages.start)
    }

    pub fn bytes(&self) -> usize {
        self.writable.last().map_or(0, |pages| pages.end - self.start())
    }

    /// Moves the variables' values into `block`, and maps that in their place for good.
    ///
    /// # Safety
    /// `block` is [`bytes`](Self::bytes) of zeroed shared memory, and no other thread writes to a
    /// variable during the call.
    pub unsafe fn share_with(&self, block: *mut u8) -> Result<()> {
        static FORKS: Once = Once::new();
        // SAFETY: the handlers have the right type, and live as long as the library.
        FORKS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        let place_of = |pages: &Range<usize>| block.wrapping_add(pages.start - self.start());
        for pages in &self.constant {
            // SAFETY: the caller's promise.
            unsafe { copy_pages(place_of(pages), pages) };
        }
        self.writable.iter().try_for_each(|pages| {
            let copy = place_of(pages);
            // SAFETY: the caller's promise. An old size of zero maps shared memory a second time.
            unsafe {
                copy_pages(copy, pages);
                replace(pages, copy, 0)
            }
            .map_err(|why| error!(StartUp, "the program's variables cannot be shared: {why}"))
        })
    }
}

/// Copies the words that are not zero, so that pages which were never touched cost no memory. It
/// makes no call that a sanitizer would check against the gaps between variables.
///
/// # Safety
/// `dest` is as large as the pages, and zeroed.
unsafe fn copy_pages(dest: *mut u8, pages: &Range<usize>) {
    let source = ptr::with_exposed_provenance::<u64>(pages.start);
    for index in 0..pages.len() / size_of::<u64>() {
        // SAFETY: the pages are mapped, and the caller's promise.
        unsafe {
            let word = source.add(index).read_volatile();
            if word != 0 {
                dest.cast::<u64>().add(index).write(word);
            }
        }
    }
}

/// # Safety
/// `copy` is a mapping with the pages' contents, of which `moved` bytes are given up.
unsafe fn replace(pages: &Range<usize>, copy: *mut u8, moved: usize) -> io::Result<()> {
    let place = ptr::with_exposed_provenance_mut(pages.start);
    // SAFETY: the caller's promise.
    unsafe { mremap_fixed(copy.cast(), moved, pages.len(), MremapFlags::MAYMOVE, place)? };
    Ok(())
}

/// Each run of pages, and a private copy of it.
type Copies = Vec<(Range<usize>, *mut u8)>;

thread_local! {
    /// Without these a forked child would share its parent's variables. It has no destructor, since
    /// exit handlers run after those.
    static FOR_THE_CHILD: ManuallyDrop<RefCell<Copies>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

extern "C" fn before_fork() {
    let copy = |pages: Range<usize>| {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the system picks the address, and the new pages are zero.
        unsafe {
            let copy = mmap_anonymous(ptr::null_mut(), pages.len(), access, MapFlags::PRIVATE);
            let copy = copy.map_or(ptr::null_mut(), <*mut c_void>::cast::<u8>);
            if !copy.is_null() {
                copy_pages(copy, &pages);
            }
            (pages, copy)
        }
    };
    let copies = Variables::of_the_program().writable.into_iter().map(copy).collect();
    FOR_THE_CHILD.with(|it| it.replace(copies));
}

extern "C" fn in_parent() {
    for (pages, copy) in
        FOR_THE_CHILD.with(|it| it.take()).into_iter().filter(|(_, copy)| !copy.is_null())
    {
        // SAFETY: the copy was mapped for the child alone.
        _ = unsafe { munmap(copy.cast(), pages.len()) };
    }
}

extern "C" fn in_child() {
    for (pages, copy) in FOR_THE_CHILD.with(|it| it.take()) {
        // SAFETY: the copy has the pages' contents, and the child has one thread.
        if copy.is_null() || unsafe { replace(&pages, copy, pages.len()) }.is_err() {
            eprintln!("oxshmem: a forked child cannot have variables of its own: out of memory");
            std::process::abort();
        }
    }
}
