//! Memory for the buffers of a job's parts under `oxshmem check`, which follows only one job.
//!
//! Where `deep_ep` is installed, a checked job sets it aside when it starts. A group's ranks then take the first place that is free on
//! all of them, and never give it back.

use std::sync::{Arc, Mutex, Weak};

use oxshmem_core::mutex::lock;
use oxshmem_core::{Contents, Pe, Result, Settings, bail, probe};
use oxshmem_engine::Engine;
use oxshmem_moe::Buffer;
use oxshmem_moe::calls::Options;

use pyo3::prelude::*;

use crate::boundary::pointer;

/// It takes no memory until it is used, but counts as part of the PE's share of its node's.
const MOST_BYTES: usize = 128 << 20;

struct Pool {
    engine: Weak<Engine>,
    start: usize,
    bytes: usize,
    used: usize,
}

static POOL: Mutex<Option<Pool>> = Mutex::new(None);

/// Enlarges the heap of a job that is about to start, and gives the size of its pool, which may be 0.
///
/// The heap grows by twice that, since the library takes some of its memory as shares of the heap.
pub fn make_room(settings: &mut Settings) -> usize {
    let has_package = |py: Python| {
        PyResult::Ok(
            !py.import("importlib.util")?.call_method1("find_spec", ("deep_ep",))?.is_none(),
        )
    };
    if probe::preloaded().is_none() || !Python::attach(has_package).unwrap_or(false) {
        return 0;
    }
    let bytes = MOST_BYTES.min(settings.heap_size.bytes / 2);
    settings.heap_size.bytes += 2 * bytes;
    bytes
}

/// All PEs call it once their job has started.
pub fn set_aside(engine: &Arc<Engine>, bytes: usize) -> Result<()> {
    if bytes > 0 {
        let start = engine.runtime().allocate(bytes, Buffer::ALIGNMENT, Contents::Any)?;
        let (engine, start) = (Arc::downgrade(engine), start.expose_provenance());
        *lock(&POOL) = Some(Pool { engine, start, bytes, used: 0 });
    }
    Ok(())
}

/// How much of it this PE has passed, if its job has any.
pub fn used(engine: &Arc<Engine>) -> Option<usize> {
    lock(&POOL).as_ref().filter(|it| it.engine.as_ptr() == Arc::as_ptr(engine)).map(|it| it.used)
}

/// `offset` is the most that any of the `pes` has used. All must have returned before any makes a call.
pub fn take(pes: &[Pe], options: Options, offset: usize) -> Result<Buffer> {
    let (mut pool, end) = (lock(&POOL), offset + Buffer::heap_bytes(options, pes.len())?);
    let Some((engine, pool)) = pool.as_mut().and_then(|it| Some((it.engine.upgrade()?, it))) else {
        bail!(PeFailed, "the job has just ended");
    };
    if end > pool.bytes {
        bail!(
            OutOfMemory,
            "under a check, groups that are parts of the job have {} bytes for all their \
             buffers: lower num_nvl_bytes and num_rdma_bytes",
            pool.bytes
        );
    }
    pool.used = end;
    // SAFETY: no rank has used that part of the pool.
    unsafe { Buffer::within(&engine, pes, options, pointer(pool.start + offset)) }
}
