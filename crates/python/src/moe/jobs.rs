//! The jobs that buffers of `deep_ep` live in.
//!
//! An allocation takes all PEs of a job, and only a group's ranks make its buffer. So a buffer shares a job
//! whose PEs are exactly those ranks, and otherwise starts one of its own, beside any that the process has.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use oxshmem_boot::{Job, UniqueId};
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, Settings, bail, descriptors, probe};
use oxshmem_engine::Engine;

use super::pool;
use crate::boundary::with_job;
use crate::interrupt;
use crate::leave::at_successful_exit;

/// What a heap has beside its buffer. It is also the size of a GPU's pages.
const SPARE_BYTES: usize = 2 << 20;

/// A job that buffers have started, and how many of those have not been destroyed. A buffer that is only
/// dropped still counts, since ranks drop theirs at different times.
struct Own {
    engine: Arc<Engine>,
    buffers: usize,
    process: u32,
}

/// In the order of their starts, which all their ranks share.
static OWN: Mutex<Vec<Own>> = Mutex::new(Vec::new());

/// The jobs of this process that have lost no PE.
pub fn all() -> Result<Vec<Arc<Engine>>> {
    let shared = with_job(|process| Ok(process.map(|it| it.engine.clone())))?;
    let is_mine = |it: &&Own| it.process == std::process::id();
    let own = Vec::from_iter(lock(&OWN).iter().filter(is_mine).map(|it| it.engine.clone()));
    Ok(shared.into_iter().chain(own).filter(|it| it.job().require_peers().is_ok()).collect())
}

/// Starts a job with room for `bytes`. Only one that `is_the_only_one` of the launch is traced or checked.
pub fn start(
    (rank, ranks, id): (usize, usize, UniqueId),
    (may_use_gpu, is_the_only_one): (bool, bool),
    bytes: usize,
) -> Result<Arc<Engine>> {
    static AT_EXIT: OnceLock<()> = OnceLock::new();
    if probe::preloaded().is_some() && !is_the_only_one {
        bail!(
            Unavailable,
            "a check follows one job: start one of all ranks first, with rocshmem4py.init_with_torch()"
        );
    }
    descriptors::reserve_standard();
    let mut settings = Settings::from_env()?;
    settings.device = settings.device.or((!may_use_gpu).then_some(DeviceKind::Cpu));
    let least = if settings.heap_size.grows { 0 } else { settings.heap_size.bytes };
    settings.heap_size.bytes = least.max(bytes.next_multiple_of(SPARE_BYTES) + SPARE_BYTES);
    settings.trace = settings.trace.filter(|_| is_the_only_one);
    let pool_bytes = pool::make_room(&mut settings);
    let joining = settings.clone();
    let job = interrupt::on_helper_thread(None, move || Job::join(&id, rank, ranks, &joining))?;
    let engine = Engine::start(job, settings)?;
    pool::set_aside(&engine, pool_bytes)?;
    // Serving engines outlive a rank, or end in their own way.
    engine.job().outlive_peers();
    lock(&OWN).push(Own { engine: engine.clone(), buffers: 0, process: std::process::id() });
    AT_EXIT.get_or_init(|| at_successful_exit(end_all));
    Ok(engine)
}

/// Counts a buffer that has been made in `engine`. A job of the buffers' own ends if a kernel waits for
/// longer than the `timeout` of any.
pub fn hold(engine: &Arc<Engine>, timeout: Duration) {
    if let Some(own) = lock(&OWN).iter_mut().find(|it| Arc::ptr_eq(&it.engine, engine)) {
        own.buffers += 1;
        engine.job().limit_device_waits(timeout, 0..usize::MAX);
    }
}

/// Counts a buffer that all its ranks destroy. The last one ends a job of their own.
pub fn release(engine: &Arc<Engine>) -> Result<()> {
    let is_last = |it: &mut Own| {
        it.buffers -= usize::from(Arc::ptr_eq(&it.engine, engine));
        Arc::ptr_eq(&it.engine, engine) && it.buffers == 0
    };
    let ended = lock(&OWN).extract_if(.., is_last).next();
    ended.map_or(Ok(()), |it| end(&it.engine))
}

/// A job that has lost a PE cannot end in order, and its memory is kept.
fn end(engine: &Engine) -> Result<()> {
    match engine.job().require_peers().and_then(|()| engine.finish()) {
        Err(_) if engine.job().require_peers().is_err() => Ok(()),
        ended => ended,
    }
}

fn end_all() {
    let own = std::mem::take(&mut *lock(&OWN));
    own.iter().filter(|it| it.process == std::process::id()).for_each(|it| _ = end(&it.engine));
    // Drivers may be gone by now.
    std::mem::forget(own);
}
