//! The CPU device in a forked child, which has its parent's streams and none of their threads.
//!
//! As on a GPU, such a child can queue nothing. Its waits leave the queues' locks alone, since a
//! thread of the parent may have held one.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use oxshmem_core::{Error, Result, error};

static IS_CHILD: AtomicBool = AtomicBool::new(false);
/// How much work all streams have still to do. Only a child reads it.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

/// Notes that a stream has been given work, and so has a thread.
pub fn work_queued() {
    static HANDLER: Once = Once::new();
    extern "C" fn in_child() {
        IS_CHILD.store(true, Relaxed);
    }
    // SAFETY: the handler has the right type, and lives as long as the library.
    HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    UNFINISHED.fetch_add(1, Relaxed);
}

pub fn work_done() {
    UNFINISHED.fetch_sub(1, Relaxed);
}

/// Whether this process was forked from one whose streams had threads.
pub fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

pub fn refusal() -> Error {
    let cure = "use it in the parent, or fork before its first use";
    error!(Unavailable, "the CPU device does no work in a forked child: {cure}")
}

/// A child's wait for streams, which can end only if they were idle at the fork.
pub fn wait_in_child() -> Result<()> {
    if UNFINISHED.load(Relaxed) == 0 { Ok(()) } else { Err(refusal()) }
}
