//! Gives a forked child memory of its own, where its parent's is shared.
//!
//! Shared pages cannot be copied on write. So the parent copies those that it has touched just
//! before the fork, and the child maps the copies in their place before it writes anything. Peers'
//! segments become read-only. `posix_spawn`, `system` and `popen` need none of this, and run none.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{MutexGuard, Once};

use libc::pid_t;
use oxshmem_core::mutex::lock;
use rustix::mm::{MprotectFlags, mprotect};

use super::pages::{self, pointer};
use super::{REGIONS, Region, Role};

/// The most of a segment that is copied. A child cannot touch one that holds more.
static MOST_COPIED: AtomicUsize = AtomicUsize::new(usize::MAX);
/// Whether the C library's own variables are among those that are shared.
static SHARES_LIBC: AtomicBool = AtomicBool::new(false);
/// Whether the C library makes its system call through [`around`].
static IS_WRAPPED: AtomicBool = AtomicBool::new(false);

/// The table, locked for a fork. In a static executable the lock and the list's header are shared
/// variables, so the child finds the entries by their own address.
struct Held {
    guard: MutexGuard<'static, Vec<Region>>,
    regions: *mut [Region],
    /// Whether [`around`] makes and places the copies, and not the handlers.
    is_left_to_wrapper: bool,
}

thread_local! {
    /// It has no destructor, since exit handlers run after those.
    static HELD: Cell<Option<ManuallyDrop<Held>>> = const { Cell::new(None) };
}

/// The handlers that are registered first run last before a fork, and first after it. So the
/// program's own see its child's memory.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static ON_LOAD: extern "C" fn() = watch;

pub(super) extern "C" fn watch() {
    static HANDLERS: Once = Once::new();
    // SAFETY: the handlers have the right type, and live as long as the library.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
}

/// Keeps a child from copying more than `bytes` of a heap.
pub fn limit_copies(bytes: usize) {
    MOST_COPIED.store(bytes, Relaxed);
}

/// Says that the shared variables include the C library's, as a static executable's do. That writes
/// to its own in a child before any handler runs, so only [`around`] is early enough.
pub fn libc_is_shared() {
    SHARES_LIBC.store(true, Relaxed);
}

/// Says that the C library calls [`around`] in place of its `_Fork`.
pub fn libc_is_wrapped() {
    IS_WRAPPED.store(true, Relaxed);
}

/// Calls the C library's `_Fork` from within its `fork`, which holds the locks of `malloc`.
///
/// # Safety
/// `fork` is that function.
pub unsafe extern "C" fn around(fork: unsafe extern "C" fn() -> pid_t) -> pid_t {
    let held = HELD.take();
    let regions = held.as_ref().filter(|it| it.is_left_to_wrapper).map(|it| it.regions);
    // SAFETY: this thread holds the table's lock.
    let regions = regions.map(|it| unsafe { &mut *it }).unwrap_or_default();
    copy(regions);
    // SAFETY: the caller's promise.
    let child = unsafe { fork() };
    if child == 0 {
        take_copies(regions);
    }
    HELD.set(held);
    child
}

extern "C" fn before() {
    let is_left_to_wrapper = SHARES_LIBC.load(Relaxed);
    if is_left_to_wrapper && !IS_WRAPPED.load(Relaxed) {
        give_up(
            "oxshmem: this static executable cannot fork, as the child would write to its parent's \
             variables: link it with `oshcc -static`, or with `pkg-config --static --libs oxshmem`\n",
        );
    }
    let mut guard = lock(&REGIONS);
    if !is_left_to_wrapper {
        copy(&mut guard);
    }
    let regions = &raw mut guard[..];
    HELD.set(Some(ManuallyDrop::new(Held { guard, regions, is_left_to_wrapper })));
}

extern "C" fn in_parent() {
    let Some(mut held) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    for region in held.guard.iter_mut() {
        if let Some(copy) = region.copy.take() {
            // SAFETY: the copy was mapped for the child alone.
            unsafe { pages::discard(copy, region.pages.len()) };
        }
    }
}

extern "C" fn in_child() {
    let Some(mut held) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    if !held.is_left_to_wrapper {
        // SAFETY: this thread holds the table's lock.
        take_copies(unsafe { &*held.regions });
    }
    held.guard.clear();
    SHARES_LIBC.store(false, Relaxed);
}

fn copy(regions: &mut [Region]) {
    for region in regions {
        let skipped = match &region.role {
            Role::Peer => continue,
            Role::Alias => 0..0,
            Role::Own { variables } => {
                let mut bytes = 0;
                region.touched(|run| {
                    bytes += pages::outside(&run, variables).iter().map(Range::len).sum::<usize>()
                });
                if bytes > MOST_COPIED.load(Relaxed) {
                    continue;
                }
                variables.clone()
            }
        };
        region.copy = pages::private(region.pages.len()).ok();
        if let Some(copy) = region.copy {
            // SAFETY: the copy is new and as large.
            unsafe { region.copy_to(copy, &skipped) };
        }
    }
}

fn take_copies(regions: &[Region]) {
    let protect = |pages: &Range<usize>, access| {
        // SAFETY: a later access faults, where it would have reached the parent or a peer.
        _ = unsafe { mprotect(pointer(pages.start), pages.len(), access) };
    };
    for Region { pages, role, copy, .. } in regions {
        // SAFETY: the copy has the pages' contents, and the child has one thread.
        let is_taken =
            copy.is_some_and(|it| unsafe { pages::replace(pages, it, pages.len()) }.is_ok());
        match role {
            Role::Peer => protect(pages, MprotectFlags::READ),
            Role::Own { variables } => {
                protect(if is_taken { variables } else { pages }, MprotectFlags::empty())
            }
            Role::Alias if is_taken => {}
            Role::Alias => {
                give_up("oxshmem: a forked child cannot have variables of its own: out of memory\n")
            }
        }
    }
}

fn give_up(line: &str) -> ! {
    // SAFETY: the bytes are the line's, and `_exit` has no preconditions.
    unsafe {
        libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        libc::_exit(1)
    }
}
