//! What serves the copy queue when the service kernel cannot start and no kernel is in one of the
//! library's waits.
//!
//! A second context has its own locks and hardware queues, so the program cannot hold up a launch
//! there, and it has its own time slices on a GPU that the program has filled. Under MPS it has
//! none, and then only the copy engine is left. An AMD GPU has neither, but the CPU may reach its heap.

use std::ops::Range;
use std::time::{Duration, Instant};

use oxshmem_core::layout::CopyQueueState;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, log};

use super::copy_engine::CopyEngine;
use super::mover::Mover;
use super::service::Service;
use crate::Device;

/// How long work waits before the first rescue. A context takes about 270 MiB of the GPU's memory.
pub const FIRST_PATIENCE: Duration = Duration::from_millis(100);
/// How long it waits once that is paid: several times what the service kernel needs to start.
const PATIENCE: Duration = Duration::from_micros(500);
/// Under MPS, a kernel that has not started in this time finds the GPU full.
const FULL_AFTER: Duration = Duration::from_millis(20);

pub struct Rescue {
    device: Device,
    /// The CPU, or the copy engine through the program's context, for want of another.
    engine: CopyEngine,
    /// The second context's servers, once that has been tried.
    second: Option<Result<(Service, CopyEngine), ()>>,
    launched: Instant,
}

impl Rescue {
    /// The rescue that `device` has, if any. `heap` is this PE's.
    pub fn new(device: &Device, heap: Range<usize>) -> Result<Option<Self>> {
        let (engine, second) = match device.driver.properties().bar {
            Some(bar) => {
                let cpu = Mover::Cpu { device: device.clone(), bar, heap };
                (CopyEngine::with(device, cpu)?, Some(Err(())))
            }
            None if device.kind() == DeviceKind::Cuda => (CopyEngine::new(device)?, None),
            None => return Ok(None),
        };
        Ok(Some(Self { device: device.clone(), engine, second, launched: Instant::now() }))
    }

    /// Whether the second context's kernel has yet to end. It reports a failure of that kernel.
    pub fn is_running(&self) -> Result<bool> {
        match &self.second {
            Some(Ok((service, _))) if !service.has_ended() => service.check().map(|()| true),
            _ => Ok(false),
        }
    }

    /// Does what it can for a queue that has stalled, and gives the time after which to do so again.
    ///
    /// # Safety
    /// The queue outlives `self`, and its items' buffers are valid.
    pub unsafe fn run(&mut self, queue: CopyQueueState) -> Result<Duration> {
        let open = || {
            log!(Warn, "no kernel serves the proxy, which opens a second CUDA context");
            let servers = |it| Ok((Service::new(&it)?, CopyEngine::new(&it)?));
            let second = self.device.second_context().and_then(servers);
            second.map_err(|why| log!(Error, "warning: the proxy has no second context: {why}"))
        };
        // SAFETY: the caller's promise.
        unsafe {
            let mut engine = &self.engine;
            if let Ok((service, second_engine)) = self.second.get_or_insert_with(open) {
                engine = second_engine;
                if service.want() {
                    service.launch(queue)?;
                    self.launched = Instant::now();
                }
                let may_start =
                    !self.device.shares_at_once() || self.launched.elapsed() < FULL_AFTER;
                if service.has_started() || may_start {
                    return Ok(PATIENCE);
                }
            }
            Ok(if engine.serve(queue)? { Duration::ZERO } else { PATIENCE })
        }
    }
}
