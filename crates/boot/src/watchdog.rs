//! The watchdog: a thread that notices when its PE has waited too long, and says what it waits for.

use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use oxshmem_core::hang_report::{Awaited, Place, Wait, Word, held_up_for, host_waits};
use oxshmem_core::{Pe, Result, Settings, threads};

use crate::hang_report::{self, HangReport};
use crate::link::{self, Link, Notice};
use crate::signals::count_sigusr1;
use crate::wire::{MAX_WAITS, Process, Request, Trigger, Verdict, WaitInfo};
use crate::{cannot, exit, lock};

/// How often signals and the age of waits are checked.
const TICK: Duration = Duration::from_millis(250);
/// How many times an idle device is polled within `OXSHMEM_REPORT_AFTER`.
const IDLE_POLLS: u32 = 30;
/// The longest time between two polls, which also find streams whose collectives differ.
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// The time between a report's two polls. A kernel's wait is left out unless both find it.
const SECOND_POLL: Duration = Duration::from_millis(100);
/// In a failing job, a wait that lasts this long is taken to be one for the PE that has ended.
const BLOCKED_LIMIT: Duration = Duration::from_secs(1);

/// Gives the waits of a PE's kernels that its last call found too.
type Kernels = Box<dyn FnMut() -> Result<Vec<Wait>> + Send>;

/// A running watchdog. Dropping it stops it, and waits for that.
pub struct Watchdog {
    pub notices: mpsc::Sender<Notice>,
    pub kernels: Arc<Mutex<Option<Kernels>>>,
    thread: Option<JoinHandle<()>>,
}

impl Watchdog {
    /// `link` is `None` in a solo job.
    pub fn start(me: Process, settings: &Settings, link: Option<Arc<Link>>) -> Result<Self> {
        let (notices, inbox) = mpsc::channel();
        link.iter().for_each(|link| link.attach_watchdog(notices.clone()));
        let (&Settings { timeout, report_after, .. }, signals) = (settings, count_sigusr1());
        let monitor = Monitor { me, timeout, report_after, link, signals, ..Monitor::default() };
        let kernels = monitor.kernels.clone();
        let thread = threads::spawn("watchdog", move || monitor.run(&inbox));
        let thread = thread.map_err(|cause| cannot("start the watchdog's thread", cause))?;
        Ok(Self { notices, kernels, thread: Some(thread) })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        _ = self.notices.send(Notice::Stop);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

#[derive(Default)]
struct Monitor {
    me: Process,
    timeout: Option<Duration>,
    /// The limit of the device's waits in collectives, and for words at these heap offsets.
    collective_timeout: Option<Duration>,
    limited_offsets: Range<usize>,
    report_after: Option<Duration>,
    link: Option<Arc<Link>>,
    /// How many SIGUSR1 have been acted on.
    signals: u32,
    kernels: Arc<Mutex<Option<Kernels>>>,
    /// When the device's waits are next read.
    next_poll: Option<Instant>,
    /// Whether the last tick found an overdue wait. It takes two, as the process may have been stopped.
    was_overdue: bool,
    /// When this PE last reported its waits. Those that had begun are not reported again.
    answered: Option<Instant>,
    /// A report that the coordinator has not begun, and when it was asked for.
    asked: Option<(Trigger, Instant)>,
    pending: Option<(Verdict, Instant)>,
}

impl Monitor {
    fn run(mut self, notices: &mpsc::Receiver<Notice>) {
        loop {
            match (notices.recv_timeout(TICK), self.link.clone()) {
                (Ok(Notice::SendWaits), Some(link)) => {
                    // The coordinator may yet be stopped before it has ended the job.
                    let ending = self.asked.take().filter(|it| matches!(it.0, Trigger::Ending(_)));
                    self.asked = ending.map(|it| (it.0, Instant::now() + hang_report::TIMEOUT));
                    link.send(&Request::Waits(self.answer()));
                }
                (Ok(Notice::ExitWhenBlocked(why)), _) => self.pending = Some((why, Instant::now())),
                (Ok(Notice::LimitDeviceWaits(limit, offsets)), _) => {
                    self.limited_offsets = offsets;
                    self.collective_timeout = self.collective_timeout.max(Some(limit));
                }
                (Err(RecvTimeoutError::Timeout), _) => self.tick(),
                _ => return,
            }
        }
    }

    fn tick(&mut self) {
        let device_waits = self.device_waits_if_due();
        let longest = |which: &dyn Fn(&Wait) -> bool| {
            device_waits.iter().filter(|it| which(it)).map(|it| it.lasted).max().unwrap_or_default()
        };
        let is_lost = self.link.as_ref().is_some_and(|link| link.lost.get().is_some());
        let device_held_up_for = if is_lost { longest(&|_| true) } else { Duration::ZERO };
        if let Some((verdict, since)) = &self.pending
            && since.elapsed().min(held_up_for().max(device_held_up_for)) > BLOCKED_LIMIT
        {
            exit::because(Pe(self.me.pe.unwrap_or_default()), verdict);
        }
        if let Some((trigger, _)) = self.asked.take_if(|it| it.1.elapsed() > hang_report::TIMEOUT) {
            self.report_alone(trigger);
        }
        let is_limited = |wait: &Wait| match wait.awaited {
            Awaited::Word(Word { place: Place::Heap(at), .. }) => {
                self.limited_offsets.contains(&at)
            }
            other => other.team().is_some(),
        };
        let (me, in_collective) = (self.me.clone(), longest(&is_limited));
        if let Some(limit) = self.collective_timeout.take_if(|&mut limit| in_collective > limit) {
            let reason = format!("{me} has waited over {limit:?} (its group's timeout)");
            return self.ask(Trigger::Ending(reason));
        }
        let waits = [host_waits(), device_waits].concat();
        let is_passed =
            |&limit: &_| waits.iter().any(|it| it.lasted > limit && it.awaited.is_timed());
        let is_new = |wait: &&Wait| self.answered.is_none_or(|at| wait.lasted < at.elapsed());
        let longest = waits.iter().filter(is_new).map(|wait| wait.lasted).max();
        let overdue = self.report_after.filter(|&after| longest > Some(after));
        let was_overdue = std::mem::replace(&mut self.was_overdue, overdue.is_some());
        if let Some(limit) = self.timeout.filter(is_passed) {
            self.timeout = None;
            self.ask(Trigger::Ending(format!("{me} has waited over {limit:?} (OXSHMEM_TIMEOUT)")));
        } else if let Some(after) = overdue.filter(|_| was_overdue && self.asked.is_none()) {
            self.ask(Trigger::Overdue(format!(
                "the job may be stuck, and goes on waiting: {me} has waited over {after:?} \
                 (OXSHMEM_REPORT_AFTER)"
            )));
        } else if count_sigusr1() != self.signals {
            self.signals = count_sigusr1();
            self.ask(Trigger::Signal);
        }
    }

    /// The device's waits if it is time to read them, which takes a copy.
    fn device_waits_if_due(&mut self) -> Vec<Wait> {
        let idle = self.report_after.map_or(IDLE_PAUSE, |it| IDLE_PAUSE.min(it / IDLE_POLLS));
        let pause = if self.timeout.is_some() { Duration::ZERO } else { idle };
        let mut waits = Vec::new();
        if self.next_poll <= Some(Instant::now()) {
            waits = self.device_waits();
            self.next_poll = waits.is_empty().then(|| Instant::now() + pause);
        }
        waits
    }

    fn device_waits(&self) -> Vec<Wait> {
        let waits = lock(&self.kernels).as_mut().map_or(Ok(Vec::new()), |poll| poll());
        waits.unwrap_or_else(|error| link::fail(self.link.as_deref(), &error.to_string()))
    }

    fn ask(&mut self, trigger: Trigger) {
        let Some(link) = &self.link else { return self.report_alone(trigger) };
        link.send(&Request::HangReport(trigger.clone()));
        self.asked = self.asked.take().max(Some((trigger, Instant::now())));
    }

    /// Prints this PE's own waits, in a job of one PE or if the coordinator does not answer.
    fn report_alone(&mut self, trigger: Trigger) {
        let mut report = HangReport::new(trigger);
        let waits = self.answer();
        exit::print_lines(&match &self.link {
            None => {
                report.answers.insert(0, waits);
                report.text(&[&self.me])
            }
            Some(link) => report.local_text(&link.coordinator, &self.me, &waits),
        });
        if let Trigger::Ending(reason) = report.trigger {
            exit::now(exit::FAILURE, Some(reason));
        }
    }

    fn answer(&mut self) -> Vec<WaitInfo> {
        let poll = || [host_waits(), self.device_waits()].concat();
        poll();
        thread::sleep(SECOND_POLL);
        let mut waits = poll();
        self.answered = Some(Instant::now());
        waits.sort_by_key(|wait| std::cmp::Reverse(wait.lasted));
        waits.into_iter().take(MAX_WAITS).map(describe).collect()
    }
}

/// Does `work`, which waits for other processes before there is a job. If that lasts longer than
/// `OXSHMEM_REPORT_AFTER`, it says once that this process waits for `awaited`.
pub fn say_if_slow<R>(settings: &Settings, awaited: &str, work: impl FnOnce() -> R) -> R {
    let (Some(after), Ok(me)) = (settings.report_after, Process::current(None, settings)) else {
        return work();
    };
    let (Process { pid, host, .. }, (_working, done)) = (me, mpsc::channel::<()>());
    let line =
        format!("oxshmem: process {pid} on host {host} has waited {after:?} for {awaited}\n");
    _ = threads::spawn("watchdog", move || {
        if done.recv_timeout(after) == Err(RecvTimeoutError::Timeout) {
            exit::print_lines(&line);
        }
    });
    work()
}

fn describe(Wait { waiter, call, awaited, lasted }: Wait) -> WaitInfo {
    let place = call.as_ref().map(|call| format!(" in {call}")).unwrap_or_default();
    let verb = match lasted.as_secs() {
        0 => "waits".into(),
        seconds => format!("has waited {seconds} s"),
    };
    let team = awaited.team().map(|team| [team.start(), team.stride(), team.size() as i32]);
    WaitInfo {
        text: format!("{waiter}, {verb}{place} for {awaited}"),
        collective: team.map(|team| (call.unwrap_or_default(), team)),
    }
}
