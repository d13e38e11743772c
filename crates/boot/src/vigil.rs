//! The thread that notices when its PE has waited too long, or is asked why it waits.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use oxshmem_core::stuck::{self, Wait};
use oxshmem_core::{Pe, Result, Settings, threads};

use crate::inquiry::{self, Inquiry, Occasion, Statement};
use crate::link::Line;
use crate::signals::Ear;
use crate::wire::{Request, Verdict, Who};
use crate::{cannot, exit, job, lock};

/// How often signals and the age of waits are looked at.
const TICK: Duration = Duration::from_millis(250);
/// A device on which nothing waits is looked at this often in the time that makes a wait overdue.
const IDLE_LOOKS: u32 = 30;
/// The longest time between two looks, which also find streams whose collectives differ.
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// The time between the two looks of an answer. Kernels' waits that miss either are left out.
const SECOND_LOOK: Duration = Duration::from_millis(100);
/// How long a wait of a doomed job lasts before it is taken to be one for the PE that has ended.
const HOPELESS: Duration = Duration::from_secs(1);
/// The most waits that a PE reports. They are its longest.
pub const MAX_STATEMENTS: usize = 32;

pub enum Order {
    Answer,
    /// The job has failed, and this PE may go on for as long as it needs no other.
    EndWhenHeldUp(Verdict),
    Stop,
}

/// Gives the waits of a PE's kernels that its last call found too.
pub type Kernels = Box<dyn FnMut() -> Result<Vec<Wait>> + Send>;

/// A running vigil. Dropping it stops it, and waits for that.
pub struct Vigil {
    orders: mpsc::Sender<Order>,
    kernels: Arc<Mutex<Kernels>>,
    thread: Option<JoinHandle<()>>,
}

impl Vigil {
    /// `line` is `None` in a solo job.
    pub fn start(me: Who, settings: &Settings, line: Option<Arc<Line>>) -> Result<Self> {
        let (orders, inbox) = mpsc::channel();
        line.iter().for_each(|line| line.pass_questions_to(orders.clone()));
        let kernels = Arc::new(Mutex::<Kernels>::new(Box::new(|| Ok(Vec::new()))));
        let watch = Watch {
            me,
            limit: settings.timeout,
            report_after: settings.report_after,
            line,
            ear: Ear::new(),
            kernels: kernels.clone(),
            next_look: Instant::now(),
            was_overdue: false,
            answered: None,
            asked: None,
            doom: None,
        };
        let thread = threads::spawn("vigil", move || watch.run(&inbox));
        let thread = thread.map_err(|cause| cannot("start the thread that times waits", cause))?;
        Ok(Self { orders, kernels, thread: Some(thread) })
    }

    pub fn follow(&self, kernels: Kernels) {
        *lock(&self.kernels) = kernels;
    }
}

impl Drop for Vigil {
    fn drop(&mut self) {
        _ = self.orders.send(Order::Stop);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Watch {
    me: Who,
    limit: Option<Duration>,
    report_after: Option<Duration>,
    line: Option<Arc<Line>>,
    ear: Ear,
    kernels: Arc<Mutex<Kernels>>,
    /// When the device's waits are next read.
    next_look: Instant,
    /// Whether the last tick found an overdue wait. So does the first after a process was stopped.
    was_overdue: bool,
    /// When this PE last told of its waits. Those that had begun are not reported again.
    answered: Option<Instant>,
    /// A report that the coordinator has not begun, and when it was asked for.
    asked: Option<(Occasion, Instant)>,
    doom: Option<(Verdict, Instant)>,
}

impl Watch {
    fn run(mut self, orders: &mpsc::Receiver<Order>) {
        loop {
            match (orders.recv_timeout(TICK), self.line.clone()) {
                (Ok(Order::Answer), Some(line)) => {
                    // The coordinator may yet be stopped before it has ended the job.
                    let ending = self.asked.take().filter(|it| matches!(it.0, Occasion::Ending(_)));
                    self.asked = ending.map(|it| (it.0, Instant::now() + inquiry::PATIENCE));
                    line.send(&Request::Answer(self.answer()));
                }
                (Ok(Order::EndWhenHeldUp(verdict)), _) => {
                    self.doom = Some((verdict, Instant::now()));
                }
                (Err(RecvTimeoutError::Timeout), _) => self.tick(),
                _ => return,
            }
        }
    }

    fn tick(&mut self) {
        if let Some((verdict, since)) = &self.doom
            && since.elapsed().min(stuck::held_up_for()) > HOPELESS
        {
            exit::because(Pe(self.me.pe.unwrap_or_default()), verdict);
        }
        if let Some((occasion, _)) = self.asked.take_if(|it| it.1.elapsed() > inquiry::PATIENCE) {
            self.report_alone(occasion);
        }
        let (waits, me) = (self.timed_waits(), self.me.clone());
        let is_passed =
            |&limit: &_| waits.iter().any(|it| it.lasted > limit && it.awaited.is_timed());
        let is_new = |wait: &&Wait| self.answered.is_none_or(|at| wait.lasted < at.elapsed());
        let longest = waits.iter().filter(is_new).map(|wait| wait.lasted).max();
        let overdue = self.report_after.filter(|&after| longest > Some(after));
        let was_overdue = std::mem::replace(&mut self.was_overdue, overdue.is_some());
        if let Some(limit) = self.limit.filter(is_passed) {
            self.limit = None;
            self.ask(Occasion::Ending(format!("{me} has waited over {limit:?} (OXSHMEM_TIMEOUT)")));
        } else if let Some(after) = overdue.filter(|_| was_overdue && self.asked.is_none()) {
            self.ask(Occasion::Overdue(format!(
                "the job may be stuck, and goes on waiting: {me} has waited over {after:?} \
                 (OXSHMEM_REPORT_AFTER)"
            )));
        } else if self.ear.heard() {
            self.ask(Occasion::Signal);
        }
    }

    /// The host's waits, and the device's if it is time to read them, which takes a copy.
    fn timed_waits(&mut self) -> Vec<Wait> {
        let idle = self.report_after.map_or(IDLE_PAUSE, |it| IDLE_PAUSE.min(it / IDLE_LOOKS));
        let pause = if self.limit.is_some() { Duration::ZERO } else { idle };
        let mut waits = Vec::new();
        if self.next_look <= Instant::now() {
            waits = self.device_waits();
            self.next_look = Instant::now() + if waits.is_empty() { pause } else { Duration::ZERO };
        }
        [stuck::host_waits(), waits].concat()
    }

    fn device_waits(&self) -> Vec<Wait> {
        let waits = lock(&self.kernels)();
        waits.unwrap_or_else(|error| job::fail(self.line.as_deref(), &error.to_string()))
    }

    fn ask(&mut self, occasion: Occasion) {
        let Some(line) = &self.line else { return self.report_alone(occasion) };
        line.send(&Request::Inquire(occasion.clone()));
        self.asked = self.asked.take().max(Some((occasion, Instant::now())));
    }

    /// Tells of this PE's waits, in a job of one or of a coordinator that does not answer.
    fn report_alone(&mut self, occasion: Occasion) {
        let mut inquiry = Inquiry::new(occasion);
        let statements = self.answer();
        match &self.line {
            None => {
                inquiry.answers.insert(0, statements);
                print(&inquiry.report(&[&self.me]));
            }
            Some(line) => print(&inquiry.report_without(&line.coordinator, &self.me, &statements)),
        }
        if let Occasion::Ending(reason) = inquiry.occasion {
            exit::now(exit::FAILURE, Some(reason));
        }
    }

    fn answer(&mut self) -> Vec<Statement> {
        let look = || [stuck::host_waits(), self.device_waits()].concat();
        look();
        thread::sleep(SECOND_LOOK);
        let mut waits = look();
        self.answered = Some(Instant::now());
        waits.sort_by_key(|wait| std::cmp::Reverse(wait.lasted));
        waits.into_iter().take(MAX_STATEMENTS).map(state).collect()
    }
}

/// Does `work`, which waits for other processes before there is a job. If that lasts longer than
/// `OXSHMEM_REPORT_AFTER`, it says once that this process waits for `awaited`.
pub fn say_if_slow<R>(settings: &Settings, awaited: &str, work: impl FnOnce() -> R) -> R {
    let (Some(after), Ok(me)) = (settings.report_after, Who::this_process(None, settings)) else {
        return work();
    };
    let (Who { pid, host, .. }, (_working, done)) = (me, mpsc::channel::<()>());
    let line =
        format!("oxshmem: process {pid} on host {host} has waited {after:?} for {awaited}\n");
    _ = threads::spawn("vigil", move || {
        if done.recv_timeout(after) == Err(RecvTimeoutError::Timeout) {
            print(&line);
        }
    });
    work()
}

fn state(Wait { waiter, call, awaited, lasted }: Wait) -> Statement {
    let place = call.as_ref().map(|call| format!(" in {call}")).unwrap_or_default();
    let verb = match lasted.as_secs() {
        0 => "waits".into(),
        seconds => format!("has waited {seconds} s"),
    };
    let team = awaited.team().map(|team| [team.start(), team.stride(), team.size() as i32]);
    Statement {
        text: format!("{waiter}, {verb}{place} for {awaited}"),
        collective: team.map(|team| (call.unwrap_or_default(), team)),
    }
}

/// Writes past the lock on `Stderr`, which a stuck thread may hold.
pub fn print(report: &str) {
    for line in report.split_inclusive('\n') {
        _ = nix::unistd::write(io::stderr(), line.as_bytes());
    }
}
