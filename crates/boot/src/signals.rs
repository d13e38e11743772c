//! Catching signals: SIGUSR1 in a PE, and in a launcher all that it passes on.

use std::ffi::c_void;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use nix::libc;
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, kill, raise, sigaction};
use nix::unistd::{Pid, getpgid, getpgrp};

use crate::children::{Helper, pid};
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

/// How often SIGUSR1 has come. The first call starts the count, unless the program has a use of its
/// own for that signal.
pub fn count_sigusr1() -> u32 {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| _ = listen(SIGUSR1, |handler| handler == libc::SIG_DFL));
    counts()[0]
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
    sentinel: Option<Helper>,
}

/// A signal that the launcher has got.
#[derive(Clone, Copy)]
pub struct Received {
    pub signal: Signal,
    /// Whether all of the launcher's process group has got it, as on Ctrl-C.
    by_the_group: bool,
}

impl Relay {
    /// It leaves a signal that is ignored. It leaves one that has a handler too, unless `takes_all`.
    pub fn start(takes_all: bool, grace_period: Duration) -> Self {
        count_sigusr1();
        let state = Mutex::new(State { taken: counts(), latest: None, sentinel: None });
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
        lock(&self.state).sentinel = start_sentinel();
    }

    /// The signals that have come since the last call.
    pub fn take(&self) -> Vec<Received> {
        let mut state = lock(&self.state);
        if state.taken == counts() {
            return Vec::new();
        }
        thread::sleep(BURST);
        let before = std::mem::replace(&mut state.taken, counts());
        let new = (0..RELAYED.len()).filter(|&at| before[at] != state.taken[at]);
        let receive =
            |at: usize| Received { signal: RELAYED[at], by_the_group: state.saw(RELAYED[at]) };
        let received: Vec<_> = new.map(receive).collect();
        if RELAYED.iter().any(|&signal| state.saw(signal)) {
            state.sentinel = start_sentinel();
        }
        state.latest = Some(Instant::now());
        received
    }

    /// Until when the PEs' signal handlers may be running, if they may be now.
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
        self.sentinel.as_ref().is_some_and(|it| has_in_set(pid(&it.0), "ShdPnd", signal))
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

impl Received {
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

/// Starts a child that blocks the relayed signals. One that is pending there went to the whole group,
/// and nothing else shows that. Passing it on would give each PE the signal twice.
/// It lasts until its input ends, so it does not outlive this process.
fn start_sentinel() -> Option<Helper> {
    let mut cat = Command::new("cat");
    block_in(cat.stdin(Stdio::piped()), SigSet::from_iter(RELAYED));
    Helper::spawn(&mut cat).ok()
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
