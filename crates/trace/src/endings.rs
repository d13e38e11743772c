//! Getting a process's last events into the file when it ends without finalizing.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Once, OnceLock};
use std::time::Duration;
use std::{mem, ptr, thread};

use crate::{now, record};

/// It is less than the time that the launcher gives a PE to end.
const FLUSH_LIMIT_NS: u64 = 700_000_000;

/// Each signal, and whether it is likely to end even a process that handles it.
const SIGNALS: [(c_int, bool); 16] = {
    use libc::*;
    [
        (SIGINT, true),
        (SIGTERM, true),
        (SIGHUP, true),
        (SIGQUIT, true),
        (SIGABRT, true),
        (SIGSEGV, true),
        (SIGBUS, true),
        (SIGILL, true),
        (SIGFPE, true),
        (SIGUSR2, false),
        (SIGPIPE, false),
        (SIGALRM, false),
        (SIGTRAP, false),
        (SIGXCPU, false),
        (SIGXFSZ, false),
        (SIGSYS, false),
    ]
};

/// How many flushes have been asked for.
static ASKED: AtomicU64 = AtomicU64::new(0);
/// How many of those are done. It is the highest value while there is no writer.
static DONE: AtomicU64 = AtomicU64::new(u64::MAX);
static EARLIER: [OnceLock<libc::sigaction>; SIGNALS.len()] = [const { OnceLock::new() }; _];

/// Waits briefly until what has been recorded is in the file. A signal handler may call it.
pub fn flush() {
    let (ticket, limit) = (ASKED.fetch_add(1, SeqCst), now() + FLUSH_LIMIT_NS);
    while DONE.load(SeqCst) <= ticket && now() < limit {
        thread::sleep(Duration::from_millis(1));
    }
}

/// The writer's side of [`flush`]. `write` is told whether anyone is waiting.
pub(crate) fn answer(write: impl FnOnce(bool)) {
    let asked = ASKED.load(SeqCst);
    write(asked > DONE.load(SeqCst));
    DONE.store(asked, SeqCst);
}

pub(crate) fn writer_has_ended() {
    DONE.store(u64::MAX, SeqCst);
}

/// Keeps handlers off the writer's thread, where they would wait for themselves.
pub(crate) fn block_signals() {
    // SAFETY: the set is filled before it is read.
    unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
    }
}

/// Has `exit` and fatal signals flush, before they do what they did before.
pub(crate) fn writer_begins() {
    extern "C" fn at_exit() {
        flush();
    }
    extern "C" fn in_forked_child() {
        record::turn_off();
        writer_has_ended();
    }
    static HOOKS: Once = Once::new();
    DONE.store(ASKED.load(SeqCst), SeqCst);
    // SAFETY: each handler uses only atomics, the clock and calls that are async-signal-safe.
    HOOKS.call_once(|| unsafe {
        libc::atexit(at_exit);
        libc::pthread_atfork(None, None, Some(in_forked_child));
        for ((signal, is_last), earlier) in SIGNALS.into_iter().zip(&EARLIER) {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            let handler = earlier.get_or_init(|| action).sa_sigaction;
            if handler == libc::SIG_DFL || is_last && handler != libc::SIG_IGN {
                action.sa_sigaction = on_signal as *const () as usize;
                action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    });
}

/// Whether the program has a handler for `signal`. The one that flushes a trace does not count.
pub fn program_handles(signal: c_int) -> bool {
    // SAFETY: a null action only reads the present one.
    let mut handler = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    };
    if handler == on_signal as *const () as usize {
        handler = earlier(signal).map_or(libc::SIG_DFL, |action| action.sa_sigaction);
    }
    handler != libc::SIG_DFL && handler != libc::SIG_IGN
}

fn earlier(signal: c_int) -> Option<&'static libc::sigaction> {
    EARLIER[SIGNALS.iter().position(|it| it.0 == signal)?].get()
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Plain = extern "C" fn(c_int);
    type Informed = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let Some(earlier) = earlier(signal) else { return };
    // SAFETY: `errno` is this thread's, and the flags say which type the earlier handler has.
    unsafe {
        let errno = *libc::__errno_location();
        flush();
        *libc::__errno_location() = errno;
        match earlier.sa_sigaction {
            libc::SIG_DFL => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Informed>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, Plain>(handler)(signal),
        }
    }
}
