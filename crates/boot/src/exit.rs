//! Ending this process from any thread, whatever the others are doing.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, ptr};

use nix::libc;
use oxshmem_core::{Pe, threads};

use crate::coordinator;
use crate::wire::Verdict;

/// The exit status of a PE that ends because the job has failed.
pub const FAILURE: i32 = 1;

/// How long output may take. Another thread may hold a stream's lock, or a pipe may be full.
const OUTPUT_LIMIT: Duration = Duration::from_millis(300);

static EXPLAINED: AtomicBool = AtomicBool::new(false);

/// Flushes the program's output, and prints `line` unless this process has said why it ends.
pub fn last_words(line: Option<String>) {
    let line = line.filter(|_| !EXPLAINED.swap(true, Relaxed));
    // One write, so that the lines of several PEs do not mix, and past the lock on `Stderr`.
    let say = move || {
        if let Some(line) = &line {
            _ = nix::unistd::write(io::stderr(), format!("oxshmem: {line}\n").as_bytes());
        }
    };
    let flush_rust = || _ = io::stdout().flush();
    let flush_c = || {
        // SAFETY: a null stream stands for all of them, and C locks each.
        unsafe { libc::fflush(ptr::null_mut()) };
    };
    let tasks: [Box<dyn FnOnce() + Send>; 3] =
        [Box::new(flush_c), Box::new(flush_rust), Box::new(say.clone())];
    let (sender, done) = mpsc::channel::<()>();
    let mut said = false;
    for task in tasks {
        let sender = sender.clone();
        let task = move || {
            task();
            drop(sender);
        };
        said = threads::spawn("exit", task).is_ok();
    }
    if !said {
        say();
    }
    drop(sender);
    _ = done.recv_timeout(OUTPUT_LIMIT);
}

/// Exits without running handlers, which could wait for a kernel or a PE that never comes.
pub fn now(status: i32, line: Option<String>) -> ! {
    last_words(line);
    oxshmem_trace::flush();
    coordinator::flush();
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

pub fn because(pe: Pe, verdict: &Verdict) -> ! {
    now(if let Verdict::Exit(status) = verdict { *status } else { FAILURE }, reason(pe, verdict))
}

/// The line with which `pe` ends.
pub fn reason(pe: Pe, verdict: &Verdict) -> Option<String> {
    match verdict {
        Verdict::Exit(_) => None,
        // That PE prints its reason itself.
        Verdict::Failed(who, _) => Some(format!("{pe} ends because {who} failed")),
        _ => Some(format!("{pe} ends because {verdict}")),
    }
}
