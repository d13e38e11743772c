//! A PE's part: run rows one after another, and end the job at the first failure.

use std::ffi::{CStr, CString, c_char};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{ptr, thread};

use oxshmem::{DeviceKind, Settings, UniqueId};
use oxshmem_boot::Job;
use oxshmem_core::Bootstrap;
use oxshmem_engine::Engine;
use oxshmem_engine::backend::Connected;
use oxshmem_engine::process::Process;
use serde::{Deserialize, Serialize};

use crate::harness::{Harness, Local, RUNNING, fail};
use crate::{Result, Row, Verdict};

/// What all rows of a run share.
#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    /// How long each row may take, with the compiling of its kernels.
    pub time_limit: Duration,
    /// The most bytes that a PE's threads move together at one size.
    pub max_volume: Option<usize>,
    /// Where the local side of puts and gets lies.
    pub local: Local,
    /// A folder of headers with which kernels are compiled, in place of the shipped ones.
    pub headers: Option<PathBuf>,
}

/// The work of one job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// They run in this order.
    pub rows: Vec<Row>,
    /// What they share.
    pub options: Options,
}

/// What PE 0 reports as the job runs.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The job has started, on the backend and device that the text names.
    Started(String),
    /// All PEs have ended the next row.
    Ended(Verdict),
    /// The job's rows are over, and one of its PEs has sent this much through MPI.
    MpiTraffic([u64; 4]),
}

/// `verify::Row` of `kinds/harness.hpp`.
#[repr(C)]
struct RawRow {
    kind: *const c_char,
    max_bytes: usize,
    max_volume: usize,
    workgroups: u32,
    threads: u32,
    local: Local,
    wave_width: u32,
    max_contexts: u32,
    max_host_contexts: u32,
    max_teams: u32,
    fits: bool,
}

unsafe extern "C" {
    fn verify_run(row: &RawRow) -> *const c_char;
    fn verify_make_unique_id(id: &mut [u8; UniqueId::BYTES]);
    fn verify_init(id: *const u8, rank: i32, n_pes: i32);
    fn verify_finalize();
    safe fn verify_barrier();
}

/// This process as a PE of the job that it was launched in.
pub struct Worker {
    engine: Arc<Engine>,
    /// If the job started by a unique id, the launcher's job, through which the id was shared.
    launcher_job: Option<Job>,
}

impl Worker {
    /// Joins the job, as a program of the header does. A failure may end the process.
    pub fn join(by_unique_id: bool) -> Result<Self> {
        let launcher_job =
            by_unique_id.then(|| Job::from_env(&Settings::from_env()?)).transpose()?;
        // SAFETY: each id is whole, or null for none. Only the engine's count is kept.
        let process = unsafe {
            if let Some(job) = &launcher_job {
                let mut id = [0; UniqueId::BYTES];
                if job.my_pe().0 == 0 {
                    verify_make_unique_id(&mut id);
                }
                let ids = job.all_gather(&id)?;
                verify_init(ids[0].as_ptr(), job.my_pe().0 as i32, job.n_pes() as i32);
            } else {
                verify_init(ptr::null(), 0, 0);
            }
            Process::current().ok_or("the job has not started")?
        };
        Ok(Self { engine: process.engine.clone(), launcher_job })
    }

    /// Whether this is PE 0, which reports for the job.
    pub fn is_root(&self) -> bool {
        self.engine.runtime().my_pe().0 == 0
    }

    /// How many PEs the job has.
    pub fn n_pes(&self) -> usize {
        self.engine.runtime().n_pes()
    }

    /// Runs the plan and leaves the job. On PE 0 it calls `emit`. A row that fails ends the process.
    pub fn serve(self, plan: &Plan, mut emit: impl FnMut(Event) -> Result<()>) -> Result<()> {
        let (engine, device) = (&self.engine, self.engine.device());
        let mut emit = |event| if self.is_root() { emit(event) } else { Ok(()) };
        let (units, backend) = (compute_units_per_pe(engine)?, engine.backend().kind);
        Harness::install(engine.clone(), plan.options.headers.clone())?;
        emit(Event::Started(format!("{backend} on {device:?}, waves of {}", device.wave_width())))?;
        for row in &plan.rows {
            with_time_limit(row.to_string(), plan.options.time_limit, || {
                // No PE starts a row until the last is reported, so a failure names the right one.
                verify_barrier();
                let verdict = run(engine, row, &plan.options, units)?;
                verify_barrier();
                Harness::end_row();
                emit(Event::Ended(verdict))
            })?;
        }
        if let Some(sent) = engine.runtime().transport().description().mpi_traffic {
            let job: &dyn Bootstrap = engine.job();
            job.gather_values(sent)?.into_iter().map(Event::MpiTraffic).try_for_each(&mut emit)?;
        }
        Harness::remove();
        // SAFETY: nothing uses the process any more.
        unsafe { verify_finalize() };
        Ok(self.launcher_job.map_or(Ok(()), |job| job.leave())?)
    }
}

/// The compute units that each PE has to itself, on the most crowded GPU. The CPU has no limit.
fn compute_units_per_pe(engine: &Engine) -> Result<u32> {
    let (device, job): (_, &dyn Bootstrap) = (engine.device(), engine.job());
    if device.kind() == DeviceKind::Cpu {
        return Ok(u32::MAX);
    }
    let uuids = job.all_gather(&device.uuid())?;
    let sharers = uuids.iter().filter(|uuid| **uuid == device.uuid()).count() as u32;
    let shares = job.gather_values(device.compute_units() / sharers)?;
    Ok(shares.into_iter().min().unwrap_or_default())
}

fn run(engine: &Engine, row: &Row, options: &Options, units: u32) -> Result<Verdict> {
    // A compute unit holds 1024 of the kernels' threads, in at least 8 workgroups if they are small.
    let resident = units.saturating_mul((1024 / row.threads).clamp(1, 8));
    let has = |label| row.labels.iter().any(|it| it == label);
    let needs_owners = has("flood") && has("amo") && !engine.backend().capabilities.maps_every_pe;
    if needs_owners && engine.device().shares_at_once() && row.workgroups > resident {
        let why = "under MPS, PEs that fill a GPU keep out the kernel that does another's atomics";
        return Ok(Verdict::Skipped(why.into()));
    }
    let (kind, settings) = (CString::new(&*row.kind)?, engine.settings());
    let raw = RawRow {
        kind: kind.as_ptr(),
        max_bytes: row.max_bytes.unwrap_or(0),
        max_volume: options.max_volume.unwrap_or(usize::MAX),
        workgroups: row.workgroups,
        threads: row.threads,
        local: options.local,
        wave_width: engine.device().wave_width(),
        max_contexts: settings.max_contexts as u32,
        max_host_contexts: settings.max_host_contexts as u32,
        max_teams: settings.max_teams as u32,
        fits: row.workgroups <= resident,
    };
    // SAFETY: the harness is installed, and the result is null or a constant C string.
    let why_not = unsafe { verify_run(&raw).as_ref().map(|why| CStr::from_ptr(why)) };
    Ok(why_not.map_or(Verdict::Passed, |why| Verdict::Skipped(why.to_string_lossy().into())))
}

/// Ends the job if the test `name`, which `work` does, takes longer than `limit`.
pub fn with_time_limit<R>(name: String, limit: Duration, work: impl FnOnce() -> R) -> R {
    *oxshmem_core::mutex::lock(&RUNNING) = name;
    let (working, timer) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            if timer.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                fail(&format!("it passed its time limit of {limit:?}"));
            }
        });
        let _working = working;
        work()
    })
}
