//! Gives a forked child memory of its own, where its parent's is shared.
//!
//! Shared pages cannot be copied on write. So the parent copies those that it has touched just
//! before the fork, and the child maps the copies in their place before it writes anything. Peers'
//! segments become read-only. `posix_spawn`, `system` and `popen` need none of this, and run none.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{MutexGuard, Once, OnceLock};

use libc::pid_t;
use nix::sys::signal::{SigSet, SigmaskHow};
use oxshmem_core::mutex::lock;
use rustix::mm::MprotectFlags;
use scopeguard::ScopeGuard;

use super::pause::while_paused;
use super::region::{self, REGIONS, Region, Role};
use super::{maps, pages};

/// The most of a segment that is copied. A child cannot touch one that holds more.
static MAX_COPIED: AtomicUsize = AtomicUsize::new(usize::MAX);
/// Whether the C library's own variables are among those that are shared.
static SHARES_LIBC: AtomicBool = AtomicBool::new(false);
/// Whether the C library makes its system call through [`around`].
static IS_WRAPPED: AtomicBool = AtomicBool::new(false);
static LEAVE_JOB: OnceLock<fn()> = OnceLock::new();

/// The table, locked for a fork. In a static executable the lock and the list's header are shared
/// variables, so the child finds the entries by their own address.
struct Held {
    guard: MutexGuard<'static, Vec<Region>>,
    regions: *mut [Region],
    /// Whether [`around`] makes and places the copies, and not the handlers.
    is_left_to_wrapper: bool,
    /// Restores this thread's signal mask. It is last, so that the lock is free when a handler runs.
    _signals: ScopeGuard<SigSet, fn(SigSet)>,
}

thread_local! {
    /// It has no destructor, since exit handlers run after those.
    static HELD: Cell<Option<ManuallyDrop<Held>>> = const { Cell::new(None) };
}

/// The handlers that are registered first run last before a fork, and first after it. So the
/// program's own see its child's memory.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static ON_LOAD: extern "C" fn() = install_handlers;

pub(super) extern "C" fn install_handlers() {
    static HANDLERS: Once = Once::new();
    // SAFETY: the handlers have the right type, and live as long as the library.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
}

/// Has a child call `leave_job` once its memory is its own, and before any handler of a signal can
/// take it for the PE. The first function that is given stays.
pub fn on_child_start(leave_job: fn()) {
    install_handlers();
    _ = LEAVE_JOB.set(leave_job);
}

/// Keeps a child from copying more than `bytes` of a heap.
pub fn limit_copies(bytes: usize) {
    MAX_COPIED.store(bytes, Relaxed);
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

/// Calls the C library's `_Fork` from within its `fork`, which holds the locks of `malloc`. The other
/// threads are paused meanwhile: the child walks the library's list of them, whose head is among the
/// copied variables and whose entries are not.
///
/// # Safety
/// `fork` is that function.
pub unsafe extern "C" fn around(fork: unsafe extern "C" fn() -> pid_t) -> pid_t {
    let held = HELD.take();
    let child = match held.as_ref().filter(|it| it.is_left_to_wrapper).map(|it| it.regions) {
        // SAFETY: this thread holds the table's lock, and the caller's promise.
        Some(regions) => unsafe { fork_paused(&mut *regions, fork) },
        // SAFETY: the caller's promise.
        None => unsafe { fork() },
    };
    HELD.set(held);
    child
}

/// # Safety
/// As for [`around`].
unsafe fn fork_paused(regions: &mut [Region], fork: unsafe extern "C" fn() -> pid_t) -> pid_t {
    let mut child = -1;
    let outcome = while_paused(|| {
        copy(regions);
        // SAFETY: the caller's promise.
        child = unsafe { fork() };
        if child == 0 {
            take_copies(regions);
        }
        Ok(())
    });
    if outcome.is_err() {
        say(
            "oxshmem: fork fails, as this static executable's threads cannot be paused: that needs \
             /proc, free descriptors, and no thread that blocks signal 33\n",
        );
        // SAFETY: the address is this thread's own.
        unsafe { *libc::__errno_location() = libc::EAGAIN };
    }
    child
}

extern "C" fn before() {
    // A handler in the child would write to the parent's variables, and one that forks would wait
    // for the table's lock.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("the set is valid");
    let _signals = scopeguard::guard(mask, (|mask| _ = mask.thread_set_mask()) as fn(SigSet));
    let mut guard = lock(&REGIONS);
    let is_left_to_wrapper = SHARES_LIBC.load(Relaxed);
    if is_left_to_wrapper && !IS_WRAPPED.load(Relaxed) {
        give_up(
            "oxshmem: this static executable cannot fork, as the child would write to its parent's \
             variables: link it with `oshcc -static`, or with `pkg-config --static --libs oxshmem`\n",
        );
    }
    if !is_left_to_wrapper {
        copy(&mut guard);
    }
    let regions = &raw mut guard[..];
    HELD.set(Some(ManuallyDrop::new(Held { guard, regions, is_left_to_wrapper, _signals })));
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
    oxshmem_core::scheduler::forget_hooks();
    if let Some(leave_job) = LEAVE_JOB.get() {
        leave_job();
    }
}

fn copy(regions: &mut [Region]) {
    for region in regions.iter_mut().filter(|it| it.role != Role::Peer) {
        let Role::Own { variables } = &region.role else {
            region.copy = pages::private(region.pages.len()).ok();
            continue;
        };
        let mut bytes = 0;
        region.touched(|run| {
            bytes += pages::outside(&run, variables).iter().map(Range::len).sum::<usize>()
        });
        if bytes <= MAX_COPIED.load(Relaxed)
            && let Ok(copy) = pages::private(region.pages.len())
        {
            region.copy = Some(copy);
            // SAFETY: the copy is new and as large.
            unsafe { region.copy_to(copy, variables) };
        }
    }
    each_aliased(regions, |part, access| {
        if let Some(copy) = part.copy {
            // SAFETY: the copy is new and as large.
            unsafe { part.copy_protected(copy, access) };
        }
    });
}

fn take_copies(regions: &[Region]) {
    let take = |Region { pages, copy, .. }: &Region| {
        // SAFETY: the copy has the pages' contents, and the child has one thread.
        copy.is_some_and(|it| unsafe { pages::replace(pages, it, pages.len()) }.is_ok())
    };
    for region in regions {
        let (pages, access) = match &region.role {
            Role::Peer => (&region.pages, MprotectFlags::READ),
            Role::Own { variables } if take(region) => (variables, MprotectFlags::empty()),
            Role::Own { .. } => (&region.pages, MprotectFlags::empty()),
            Role::Alias { .. } => continue,
        };
        // SAFETY: a later access faults, where it would have reached the parent or a peer.
        unsafe { pages::protect(pages, access) };
    }
    each_aliased(regions, |part, _| {
        if !take(part) {
            give_up("oxshmem: a forked child cannot have variables of its own: out of memory\n")
        }
    });
}

/// A fork needs no descriptor and no `/proc`. Without them, the aliases count as they were made.
fn each_aliased(regions: &[Region], mut visit: impl FnMut(&Region, MprotectFlags)) {
    if region::aliased(regions, |part, access| visit(&part, access)).is_err() {
        let aliases = regions.iter().filter(|it| matches!(it.role, Role::Alias { .. }));
        aliases.for_each(|it| visit(it, maps::READ_WRITE));
    }
}

fn say(line: &str) {
    // SAFETY: the bytes are the line's.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

fn give_up(line: &str) -> ! {
    say(line);
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(1) }
}
