//! Detects a hang: a job in which no PE can make progress.
//!
//! That is when nothing has changed while each thread of the job has either polled many times or
//! been blocked with no time limit. A thread that computes, sleeps or reads a file may yet end a wait.

use std::fs;
use std::time::{Duration, Instant};

use oxshmem_core::probe::Tag;
use rustc_hash::FxHashMap;

use crate::channel::Record;
use crate::model::{Effect, Time};

/// What a thread did longer ago than this says nothing of what it does now.
const RECENT: Duration = Duration::from_millis(250);
/// After this many polls, what was in flight has landed and each workgroup has run.
const POLLS: u32 = 64;
/// The library's threads that do the program's work. Its other threads cannot end a wait.
const WORKERS: [&str; 3] = ["oxshmem-stream", "oxshmem-worker", "oxshmem-wait"];
const FUTEX: &str = if cfg!(target_arch = "x86_64") { "202" } else { "98" };

struct Thread {
    polls: u32,
    last_poll: Instant,
}

pub struct HangDetector {
    patience: Duration,
    /// The processes of the PEs that are in the job.
    pub processes: FxHashMap<usize, u32>,
    /// The threads that have polled since the last change, by their kernel thread ids.
    pollers: FxHashMap<u32, Thread>,
    last_change: Instant,
    /// The last record of a change.
    pub since: Time,
    /// When the program last did anything but wait, as a polling loop with a limit does.
    last_own_step: Instant,
}

impl HangDetector {
    pub fn new(patience: Duration) -> Self {
        let (now, (processes, pollers)) = (Instant::now(), Default::default());
        Self { patience, processes, pollers, last_change: now, since: 0, last_own_step: now }
    }

    pub fn note(&mut self, record: &Record, effect: Effect, time: Time, now: Instant) {
        match (record.tag, record.take::<6>()) {
            (Tag::Join, [.., process]) => _ = self.processes.insert(record.who.pe, process as u32),
            (Tag::Leave, _) => _ = self.processes.remove(&record.who.pe),
            _ => {}
        }
        if matches!(effect, Effect::OwnPoll | Effect::Work) {
            self.last_own_step = now;
        }
        match effect {
            Effect::Poll | Effect::OwnPoll => {
                let fresh = Thread { polls: 0, last_poll: now };
                let thread = self.pollers.entry(record.system_id).or_insert(fresh);
                (thread.polls, thread.last_poll) = (thread.polls.saturating_add(1), now);
            }
            Effect::Change => {
                (self.last_change, self.since) = (now, time);
                self.pollers.clear();
            }
            Effect::Nothing | Effect::Work => {}
        }
    }

    /// If the job hangs, whether that verdict rests only on `--patience` having passed.
    pub fn verdict(&self) -> Option<bool> {
        let is_overdue = self.last_change.elapsed() > self.patience;
        let is_still = self.last_change.max(self.last_own_step).elapsed() > RECENT;
        if self.processes.is_empty() || !(is_still || is_overdue) {
            return None;
        }
        let polls = |id| {
            self.pollers
                .get(&id)
                .is_some_and(|it| it.polls >= POLLS && it.last_poll.elapsed() < RECENT)
        };
        let mut all_poll = true;
        for process in self.processes.values() {
            let mut has_a_poller = false;
            for task in fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten() {
                let read = |name| fs::read_to_string(task.path().join(name)).ok();
                let is_polling = polls(task.file_name().to_str()?.parse().ok()?);
                has_a_poller |= is_polling;
                if !is_polling && !is_blocked(read("comm")?.trim(), read("syscall"), is_overdue) {
                    return None;
                }
            }
            // A PE that waits for its time slice looks blocked too.
            all_poll &= has_a_poller;
        }
        let is_certain = is_still && all_poll;
        (is_certain || is_overdue).then_some(!is_certain)
    }
}

fn is_blocked(name: &str, call: Option<String>, if_unknown: bool) -> bool {
    let is_a_worker = WORKERS.contains(&name);
    if name.starts_with("oxshmem-") && !is_a_worker {
        return true;
    }
    call.map_or(if_unknown, |call| match call.split(' ').collect::<Vec<_>>()[..] {
        [FUTEX, _, _, _, limit, ..] => is_a_worker || limit == "0x0",
        _ => false,
    })
}
