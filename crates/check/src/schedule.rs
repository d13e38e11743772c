//! Runs the program under one schedule, and follows it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::thread;
use std::time::{Duration, Instant};

use oxshmem_boot::Launcher;
use oxshmem_core::probe::Tag;
use oxshmem_core::{Error, Result, Settings, bail, error};
use rustix::process::{Pid, Signal, kill_process};

use crate::channel::{Buffers, Channel, Record, memory_file, path_of};
use crate::explain::Explainer;
use crate::model::Model;
use crate::report::Sight;
use crate::stall::Stall;
use crate::symbols::Symbols;
use crate::{Check, Report};

const PROBE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe.so"));
const NAP: Duration = Duration::from_micros(300);
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A PE that makes no call for this long loses its turn, and the schedule no longer repeats.
const TURN: &str = "250ms";
/// How much of a failed program's output is shown.
const TAIL_BYTES: u64 = 2000;
const TAIL_LINES: usize = 12;

/// What all schedules share.
pub struct Bench {
    probe: File,
    symbols: Symbols,
}

fn unready(why: io::Error) -> Error {
    error!(StartUp, "the check cannot set up its files in memory: {why}")
}

impl Bench {
    pub fn new() -> Result<Self> {
        let mut probe = memory_file("oxshmem-probe").map_err(unready)?;
        probe.write_all(PROBE).map_err(unready)?;
        Ok(Self { probe, symbols: Symbols::default() })
    }

    fn launcher(&self, check: &Check, seed: u64, channel: &Channel) -> Result<Launcher> {
        let [program, arguments @ ..] = &check.command[..] else {
            bail!(BadArgument, "there is no program to check");
        };
        let mut preloaded = std::ffi::OsString::from(path_of(&self.probe) + " ");
        preloaded.extend(std::env::var_os("LD_PRELOAD"));
        let turn = std::env::var_os("OXSHMEM_SIM_PATIENCE").unwrap_or(TURN.into());
        Ok(Launcher::new(check.n_pes, program)
            .args(arguments)
            .time_limit(check.timeout)
            .env("LD_PRELOAD", preloaded)
            .env("OXSHMEM_CHECK_CHANNEL", path_of(&channel.file))
            .env("OXSHMEM_SIM_SEED", seed.to_string())
            .env("OXSHMEM_SIM_PATIENCE", turn)
            .env("OXSHMEM_DEVICE", "cpu")
            .env("ROCSHMEM_BACKEND", "sim"))
    }

    /// Adds what it finds to `report`, and says whether the program came to a good end.
    pub fn run(&mut self, check: &Check, seed: u64, report: &mut Report) -> Result<bool> {
        let channel = Channel::new(check.instruments).map_err(unready)?;
        let (mut launcher, settings) =
            (self.launcher(check, seed, &channel)?, Settings::from_env()?);
        let mut output = tempfile::tempfile().map_err(unready)?;
        if !check.shows_output {
            launcher = launcher.output(output.try_clone().map_err(unready)?);
        }
        let (mut model, mut stall) = (Model::default(), Stall::new(check.patience));
        model.compares_workgroups = check.compares_workgroups;
        let (mut sight, mut hang) = (Sight::default(), None);
        let outcome = thread::scope(|scope| {
            let job = scope.spawn(|| launcher.run(&settings));
            let (mut buffers, mut last_look, mut is_stopped) =
                (Buffers::default(), Instant::now(), false);
            loop {
                let (is_over, now) = (job.is_finished(), Instant::now());
                let has_read = channel.drain(&mut buffers, |record| {
                    if !is_stopped {
                        let effect = model.step(record);
                        stall.note(record, effect, model.now, now);
                        self.note(record, &mut model, &mut sight);
                    }
                });
                if is_over {
                    return job.join().expect("the launcher does not panic");
                }
                if !is_stopped && now - last_look > LOOK_EVERY {
                    (hang, last_look) = (stall.verdict(), now);
                }
                if !is_stopped && (hang.is_some() || model.is_lost) {
                    is_stopped = true;
                    channel.stop();
                    // They are the launcher's children or theirs, and have just been seen alive.
                    let processes =
                        stall.processes.values().filter_map(|&id| Pid::from_raw(id as i32));
                    processes.for_each(|process| _ = kill_process(process, Signal::KILL));
                }
                if !has_read {
                    thread::sleep(NAP);
                }
            }
        })?;
        let tail = tail(&mut output).unwrap_or_default();
        if !sight.has_joined {
            let ending = outcome.failure().unwrap_or("it ended");
            bail!(
                BadArgument,
                "{:?} did not start oxshmem's simulator ({ending}): give a program that calls the \
                 library, and is linked dynamically against the C library{}",
                check.command[0],
                tail.iter().map(|line| format!("\n  {line}")).collect::<String>()
            );
        }

        model.finish();
        let obstacles = model.obstacles(stall.since);
        let mut explainer = Explainer::new(&model, &mut self.symbols);
        let mut findings: Vec<_> =
            model.faults.all.iter().filter_map(|it| explainer.fault(it)).collect();
        let ending = match hang {
            _ if model.is_lost => None,
            Some(is_overdue) => {
                Some(explainer.hang(&obstacles, is_overdue.then_some(check.patience)))
            }
            None if outcome.timed_out() => Some(explainer.timeout(&obstacles, check.timeout)),
            None if outcome.status() != 0 => Some(explainer.failure(&outcome, tail)),
            None => None,
        };
        let is_good = ending.is_none() && !model.is_lost;
        findings.extend(ending);
        report.add(findings, seed, &check.replay(seed), sight);
        Ok(is_good)
    }

    fn note(&mut self, record: &Record, model: &mut Model, sight: &mut Sight) {
        let (pe, [first, .., is_instrumented]) = (record.who.pe, record.take::<7>());
        match record.tag {
            Tag::Join => {
                sight.has_joined = true;
                sight.misses_the_host |= is_instrumented == 0;
            }
            Tag::Opaque => sight.is_opaque = true,
            Tag::Unruly => sight.is_unruly = true,
            Tag::Group => sight.has_kernels = true,
            Tag::Access => sight.sees_kernels |= record.who.lane.is_some(),
            Tag::Statics => {
                if let Some((image, offset)) = model.places.locate(pe, first) {
                    model.set_variables(pe, self.symbols.variables(&image, first - offset));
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
