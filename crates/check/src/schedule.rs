//! Runs the program under one schedule, and feeds its records to the model.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::thread;
use std::time::{Duration, Instant};

use oxshmem_boot::Launcher;
use oxshmem_core::probe::Tag;
use oxshmem_core::{Error, Result, Settings, bail, error};
use rustix::process::{Pid, Signal, kill_process};

use crate::channel::{Channel, Record, memory_file, path_of};
use crate::explain::Explainer;
use crate::hang::HangDetector;
use crate::model::Model;
use crate::options::Check;
use crate::report::{Coverage, Report};
use crate::symbols::Symbols;

const PROBE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe.so"));
const POLL_INTERVAL: Duration = Duration::from_micros(300);
const HANG_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// If a PE makes no call for this long, time-slicing stops, and the schedule cannot be replayed.
const TIME_SLICE: &str = "250ms";
/// How much of a failed program's output is shown.
const TAIL_BYTES: u64 = 2000;
const TAIL_LINES: usize = 12;

/// Runs schedules, and keeps what they share.
pub struct Runner {
    probe: File,
    symbols: Symbols,
}

fn setup_error(why: io::Error) -> Error {
    error!(StartUp, "the check cannot set up its files in memory: {why}")
}

impl Runner {
    pub fn new() -> Result<Self> {
        let mut probe = memory_file("oxshmem-probe").map_err(setup_error)?;
        probe.write_all(PROBE).map_err(setup_error)?;
        Ok(Self { probe, symbols: Symbols::default() })
    }

    fn probed(&self, job: Launcher, check: &Check, seed: u64, channel: &Channel) -> Launcher {
        let mut preloaded = std::ffi::OsString::from(path_of(&self.probe) + " ");
        preloaded.extend(std::env::var_os("LD_PRELOAD"));
        let slice = std::env::var_os("OXSHMEM_SIM_PATIENCE").unwrap_or(TIME_SLICE.into());
        job.time_limit(check.timeout)
            .env("LD_PRELOAD", preloaded)
            .env("OXSHMEM_CHECK_CHANNEL", path_of(&channel.file))
            .env("OXSHMEM_SIM_SEED", seed.to_string())
            .env("OXSHMEM_SIM_PATIENCE", slice)
    }

    /// Adds what it finds to `report`, and returns whether the program ran to a successful end.
    pub fn run(
        &mut self,
        check: &Check,
        job: Launcher,
        seed: u64,
        report: &mut Report,
    ) -> Result<bool> {
        let mut channel = Channel::new(!check.calls_only).map_err(setup_error)?;
        let mut launcher = self.probed(job, check, seed, &channel);
        let settings = Settings::from_env()?;
        let mut output = tempfile::tempfile().map_err(setup_error)?;
        let is_replay = check.seed.is_some() && check.schedules.is_none();
        if check.json || !is_replay {
            launcher = launcher.output(output.try_clone().map_err(setup_error)?);
        }
        let mut model = Model { compares_workgroups: check.workgroups, ..Model::default() };
        let mut detector = HangDetector::new(check.patience);
        let (mut coverage, mut hang) = (Coverage::default(), None);
        let outcome = thread::scope(|scope| {
            let job = scope.spawn(|| launcher.run(&settings));
            let (mut last_check, mut is_stopped) = (Instant::now(), false);
            loop {
                let (is_over, now) = (job.is_finished(), Instant::now());
                let has_read = channel.drain(|record| {
                    if !is_stopped {
                        let effect = model.step(record);
                        detector.note(record, effect, model.now, now);
                        self.note(record, &mut model, &mut coverage);
                    }
                });
                if is_over {
                    return job.join().expect("the launcher does not panic");
                }
                if !is_stopped && now - last_check > HANG_CHECK_INTERVAL {
                    (hang, last_check) = (detector.verdict(), now);
                }
                if !is_stopped && (hang.is_some() || model.has_mismatch) {
                    is_stopped = true;
                    channel.stop();
                    // They are the launcher's children or theirs, and have just been seen alive.
                    let processes =
                        detector.processes.values().filter_map(|&id| Pid::from_raw(id as i32));
                    processes.for_each(|process| _ = kill_process(process, Signal::KILL));
                }
                if !has_read {
                    thread::sleep(POLL_INTERVAL);
                }
            }
        })?;
        let tail = tail(&mut output).unwrap_or_default();
        if coverage.largest_job == 0 {
            let ending = outcome.failure().unwrap_or("it ended");
            bail!(
                BadArgument,
                "{:?} did not start oxshmem's simulator ({ending}): give a program that calls the \
                 library, and is linked dynamically against the C library{}",
                check.command[0],
                tail.iter().map(|line| format!("\n  {line}")).collect::<String>()
            );
        }

        if coverage.largest_job != check.n {
            bail!(
                BadArgument,
                "the {} processes of {:?} made jobs of at most {}, so nothing between them was \
                 checked: if they meet through MPI, give --mpi, and name the mpirun of the \
                 program's MPI in OXSHMEM_MPIRUN",
                check.n,
                check.command[0],
                coverage.largest_job
            );
        }

        model.finish();
        let since = detector.since;
        let mut explainer = Explainer::new(&model, &mut self.symbols);
        let mut findings: Vec<_> =
            model.faults.iter().filter_map(|it| explainer.fault(it)).collect();
        let failure = match hang {
            _ if model.has_mismatch => None,
            Some(timed_out) => Some(explainer.hang(since, timed_out.then_some(check.patience))),
            None if outcome.timed_out() => Some(explainer.timeout(since, check.timeout)),
            None if outcome.status() != 0 => Some(explainer.failure(&outcome, tail)),
            None => None,
        };
        let succeeded = failure.is_none() && !model.has_mismatch;
        findings.extend(failure);
        report.add(findings, seed, &check.replay(seed), coverage);
        Ok(succeeded)
    }

    fn note(&mut self, record: &Record, model: &mut Model, coverage: &mut Coverage) {
        let (pe, [first, n_pes, .., is_instrumented]) = (record.who.pe, record.take::<7>());
        match record.tag {
            Tag::Join => {
                coverage.largest_job = coverage.largest_job.max(n_pes as usize);
                coverage.host_is_uninstrumented |= is_instrumented == 0;
            }
            Tag::Opaque => coverage.is_opaque = true,
            Tag::Unserialized => coverage.lost_time_slicing = true,
            Tag::Group => coverage.has_kernels = true,
            Tag::Access | Tag::Copy => coverage.sees_kernels |= record.who.lane.is_some(),
            Tag::Statics => {
                if let Some((image, offset)) = model.places.locate(pe, first) {
                    let variables = self.symbols.variables(&image, first - offset);
                    model.pes[pe].memory.set_variables(variables);
                }
            }
            _ => {}
        }
    }
}

fn tail(output: &mut File) -> io::Result<Vec<String>> {
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    output.read_to_end(&mut bytes)?;
    let lines: Vec<_> = String::from_utf8_lossy(&bytes).lines().map(String::from).collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].into())
}
