//! The thread that notices when its PE has waited too long, or is asked why it waits.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Once};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use oxshmem_core::stuck::{self, Wait};
use oxshmem_core::{Result, threads};

use crate::inquiry::{Inquiry, Statement};
use crate::link::Line;
use crate::wire::{Request, Who};
use crate::{cannot, exit, lock};

/// How often signals and the age of waits are looked at.
pub const TICK: Duration = Duration::from_millis(250);
/// The time between the two looks of an answer. Kernels' waits that miss either are left out.
const SECOND_LOOK: Duration = Duration::from_millis(100);
/// The most waits that a PE reports. They are its longest.
pub const MAX_STATEMENTS: usize = 32;

static SIGNALS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_signal(_: i32) {
    SIGNALS.fetch_add(1, Relaxed);
}

/// Hears of SIGUSR1, unless the program has a use of its own for that.
pub struct Ear(u32);

impl Ear {
    pub fn new() -> Self {
        static HANDLER: Once = Once::new();
        // SAFETY: a null action only reads the present one, and the handler only adds to an atomic.
        HANDLER.call_once(|| unsafe {
            let mut present: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGUSR1, std::ptr::null(), &mut present);
            if present.sa_sigaction == libc::SIG_DFL {
                let handler = SigHandler::Handler(count_signal);
                let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
                _ = sigaction(Signal::SIGUSR1, &action);
            }
        });
        Self(SIGNALS.load(Relaxed))
    }

    /// Whether the signal has come since the last call.
    pub fn heard(&mut self) -> bool {
        let count = SIGNALS.load(Relaxed);
        std::mem::replace(&mut self.0, count) != count
    }
}

pub enum Order {
    Answer,
    Stop,
}

/// Gives the waits of a PE's kernels that its last call found too.
pub type Kernels = Box<dyn FnMut() -> Vec<Wait> + Send>;

/// A running vigil. Dropping it stops it, and waits for that.
pub struct Vigil {
    orders: mpsc::Sender<Order>,
    kernels: Arc<Mutex<Kernels>>,
    thread: Option<JoinHandle<()>>,
}

impl Vigil {
    /// `line` is `None` in a solo job.
    pub fn start(me: Who, limit: Option<Duration>, line: Option<Arc<Line>>) -> Result<Self> {
        let (orders, inbox) = mpsc::channel();
        line.iter().for_each(|line| line.pass_questions_to(orders.clone()));
        let kernels = Arc::new(Mutex::<Kernels>::new(Box::new(Vec::new)));
        let watch = Watch { me, limit, line, ear: Ear::new(), kernels: kernels.clone() };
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
    line: Option<Arc<Line>>,
    ear: Ear,
    kernels: Arc<Mutex<Kernels>>,
}

impl Watch {
    fn run(mut self, orders: &mpsc::Receiver<Order>) {
        loop {
            match (orders.recv_timeout(TICK), &self.line) {
                (Ok(Order::Answer), Some(line)) => line.send(&Request::Answer(self.answer())),
                (Err(RecvTimeoutError::Timeout), _) => {}
                _ => return,
            }
            let is_passed = |&limit: &Duration| self.waits().iter().any(|it| it.lasted > limit);
            if let Some(limit) = self.limit.filter(is_passed) {
                self.limit = None;
                self.ask(Some(format!("{} has waited over {limit:?} (OXSHMEM_TIMEOUT)", self.me)));
            } else if self.ear.heard() {
                self.ask(None);
            }
        }
    }

    fn waits(&self) -> Vec<Wait> {
        [stuck::host_waits(), lock(&self.kernels)()].concat()
    }

    fn ask(&self, ending: Option<String>) {
        if let Some(line) = &self.line {
            return line.send(&Request::Inquire { ending });
        }
        let mut inquiry = Inquiry::new();
        inquiry.answers.insert(0, self.answer());
        print(&inquiry.report(&[&self.me]));
        if ending.is_some() {
            exit::now(exit::FAILURE, ending);
        }
    }

    fn answer(&self) -> Vec<Statement> {
        self.waits();
        thread::sleep(SECOND_LOOK);
        let mut waits = self.waits();
        waits.sort_by_key(|wait| std::cmp::Reverse(wait.lasted));
        waits.into_iter().take(MAX_STATEMENTS).map(state).collect()
    }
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
