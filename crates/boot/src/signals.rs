//! Hearing of signals: SIGUSR1 in a PE, and in a launcher all that it passes on.

use std::ffi::c_void;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use nix::libc;
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, kill, raise, sigaction};
use nix::unistd::{Pid, getpgid, getpgrp};

use crate::lock;
use crate::processes::{has_in_set, topmost, tree};

/// What a launcher passes on.
pub const RELAYED: [Signal; 6] = [SIGUSR1, SIGUSR2, SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Those that ask for the job's end.
pub const ENDING: [Signal; 3] = [SIGINT, SIGQUIT, SIGTERM];

/// Goes with a SIGUSR1 that a launcher passes on. The launcher asks for the report itself.
const PASSED_ON: usize = 0x6f78_7368;
/// Signals that come within this time are one. `timeout` signals its child, and then its group.
const BURST: Duration = Duration::from_millis(20);

/// How often each of [`RELAYED`] has come.
static COUNTS: [AtomicU32; RELAYED.len()] = [const { AtomicU32::new(0) }; _];

fn counts() -> [u32; RELAYED.len()] {
    COUNTS.each_ref().map(|count| count.load(SeqCst))
}

extern "C" fn count(number: i32, about: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel's record has a value if the signal was queued.
    let is_passed_on = unsafe {
        (*about).si_code == libc::SI_QUEUE && (*about).si_value().sival_ptr.addr() == PASSED_ON
    };
    let index = RELAYED.iter().position(|&signal| signal as i32 == number);
    index.filter(|_| !is_passed_on).inspect(|&index| _ = COUNTS[index].fetch_add(1, SeqCst));
}

/// Counts `signal` from now on if `may_replace` its handler, and gives the action that it had.
fn listen(signal: Signal, may_replace: impl Fn(libc::sighandler_t) -> bool) -> Option<SigAction> {
    // SAFETY: a null action only reads the present one, and `count` only adds to an atomic.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &mut present);
        let action =
            SigAction::new(SigHandler::SigAction(count), SaFlags::SA_RESTART, SigSet::empty());
        may_replace(present.sa_sigaction).then(|| sigaction(signal, &action).ok())?
    }
}

/// Hears of SIGUSR1, unless the program has a use of its own for that.
pub struct Ear(u32);

impl Ear {
    pub fn new() -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| _ = listen(SIGUSR1, |handler| handler == libc::SIG_DFL));
        Self(counts()[0])
    }

    /// Whether the signal has come since the last call.
    pub fn heard(&mut self) -> bool {
        let count = counts()[0];
        std::mem::replace(&mut self.0, count) != count
    }
}

/// How many relays this process has, and the actions that they have replaced.
static RELAYS: Mutex<(usize, Vec<(Signal, SigAction)>)> = Mutex::new((0, Vec::new()));

/// Takes a launcher's signals for as long as its job runs.
pub struct Relay {
    grace_period: Duration,
    state: Mutex<State>,
}

struct State {
    taken: [u32; RELAYED.len()],
    latest: Option<Instant>,
    witness: Option<Witness>,
}

/// A signal that the launcher has got.
#[derive(Clone, Copy)]
pub struct Heard {
    pub signal: Signal,
    /// Whether all of the launcher's process group has got it, as on Ctrl-C.
    by_the_group: bool,
}

impl Relay {
    /// It leaves a signal that is ignored. It leaves one that has a handler too, unless `takes_all`.
    pub fn start(takes_all: bool, grace_period: Duration) -> Self {
        Ear::new();
        let state = Mutex::new(State { taken: counts(), latest: None, witness: None });
        let may_replace = |it| it == libc::SIG_DFL || takes_all && it != libc::SIG_IGN;
        let (relays, replaced) = &mut *lock(&RELAYS);
        *relays += 1;
        replaced.extend(RELAYED.iter().filter_map(|&it| Some((it, listen(it, may_replace)?))));
        if takes_all {
            _ = SigSet::from_iter(RELAYED).thread_unblock();
        }
        Self { grace_period, state }
    }

    /// From now on, whatever goes to this process's group reaches all PEs that are in it.
    pub fn all_have_started(&self) {
        lock(&self.state).witness = Witness::start();
    }

    /// The signals that have come since the last call.
    pub fn take(&self) -> Vec<Heard> {
        let mut state = lock(&self.state);
        if state.taken == counts() {
            return Vec::new();
        }
        thread::sleep(BURST);
        let before = std::mem::replace(&mut state.taken, counts());
        let new = (0..RELAYED.len()).filter(|&at| before[at] != state.taken[at]);
        let hear = |at: usize| Heard { signal: RELAYED[at], by_the_group: state.saw(RELAYED[at]) };
        let heard: Vec<_> = new.map(hear).collect();
        if RELAYED.iter().any(|&signal| state.saw(signal)) {
            state.witness = Witness::start();
        }
        state.latest = Some(Instant::now());
        heard
    }

    /// Until when the PEs' handlers of a signal may be at work, if they may be now.
    ///
    /// A signal to the group may kill a PE before this process's handler has run.
    pub fn handlers_run_until(&self) -> Option<Instant> {
        let (state, now) = (lock(&self.state), Instant::now());
        let is_new = state.taken != counts() || RELAYED.iter().any(|&signal| state.saw(signal));
        let latest = if is_new { now } else { state.latest? };
        Some(latest + self.grace_period).filter(|&until| until > now)
    }
}

impl State {
    fn saw(&self, signal: Signal) -> bool {
        let pid = self.witness.as_ref().map(|witness| Pid::from_raw(witness.0.id() as i32));
        pid.is_some_and(|pid| has_in_set(pid, "ShdPnd", signal))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let (relays, replaced) = &mut *lock(&RELAYS);
        *relays -= 1;
        while *relays == 0
            && let Some((signal, action)) = replaced.pop()
        {
            // SAFETY: the process had this action before.
            _ = unsafe { sigaction(signal, &action) };
        }
    }
}

impl Heard {
    /// Gives the signal to the PE whose first process is `root`, and says whom it is meant for.
    ///
    /// Those that a terminal sends go to all its processes. A user signal would kill a script and
    /// a program's helpers, so it goes to the topmost that handle it.
    pub fn pass_to(self, root: Pid) -> Vec<Pid> {
        let Self { signal, by_the_group } = self;
        let meant = match (signal, topmost(root, &|pid| has_in_set(pid, "SigCgt", signal))) {
            (SIGUSR1, handlers) => handlers,
            (SIGUSR2, handlers) if !handlers.is_empty() => handlers,
            _ => tree(root),
        };
        for &pid in meant.iter().filter(|&&it| !by_the_group || getpgid(Some(it)) != Ok(getpgrp()))
        {
            if signal == SIGUSR1 {
                let value = libc::sigval { sival_ptr: ptr::without_provenance_mut(PASSED_ON) };
                // SAFETY: `sigqueue` has no preconditions.
                unsafe { libc::sigqueue(pid.as_raw(), signal as i32, value) };
            } else {
                _ = kill(pid, signal);
            }
        }
        meant
    }
}

/// A child that blocks all that is relayed. What is pending there was sent to the whole group, which
/// nothing else tells: passing that on would give each PE the signal twice.
struct Witness(Child);

impl Witness {
    /// It lasts until its input ends, so it does not outlive this process.
    fn start() -> Option<Self> {
        let mut cat = Command::new("cat");
        cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        block_in(&mut cat, SigSet::from_iter(RELAYED));
        cat.spawn().ok().map(Self)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Has a program start with `signals` blocked.
pub fn block_in(command: &mut Command, signals: SigSet) {
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(signals.thread_block()?)) };
}

/// Ends this process as `signal` does by default, which tells a shell to end its loop too.
pub fn die_of(signal: Signal) {
    // SAFETY: the default action runs no code of this process's.
    _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
    _ = raise(signal);
}
