//! Ending this process from any thread, whatever the others are doing.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, ptr};

use nix::libc;
use oxshmem_core::{Pe, threads};

use crate::control;
use crate::wire::Verdict;

/// The exit status of a PE that ends because the job has failed.
pub const FAILURE: i32 = 1;

/// How long output may take. Another thread may hold a stream's lock, or a pipe may be full.
const OUTPUT_LIMIT: Duration = Duration::from_millis(300);

static EXPLAINED: AtomicBool = AtomicBool::new(false);

/// Flushes the program's output, and prints `line` unless this process has said why it ends.
pub fn flush_output(line: Option<String>) {
    let line = line.filter(|_| !EXPLAINED.swap(true, Relaxed));
    let say = move || line.iter().for_each(|line| print(&format!("oxshmem: {line}\n")));
    let (sender, done) = mpsc::channel::<()>();
    let spawn = move |task: Box<dyn FnOnce() + Send>| {
        // The channel hangs up when every task has ended.
        let sender = sender.clone();
        threads::spawn("exit", move || {
            task();
            drop(sender);
        })
    };
    // SAFETY: a null stream stands for all of them, and C locks each.
    _ = spawn(Box::new(|| _ = unsafe { libc::fflush(ptr::null_mut()) }));
    _ = spawn(Box::new(|| _ = io::stdout().flush()));
    if spawn(Box::new(say.clone())).is_err() {
        say();
    }
    drop(spawn);
    _ = done.recv_timeout(OUTPUT_LIMIT);
}

/// Bypasses the lock on `Stderr`, which a stuck thread may hold. It is one write, so that the text of
/// several PEs does not mix.
fn print(text: &str) {
    _ = nix::unistd::write(io::stderr(), text.as_bytes());
}

/// Prints a report with one write for each line.
pub fn print_lines(report: &str) {
    report.split_inclusive('\n').for_each(print);
}

/// Exits without running handlers, which could wait for a kernel or a PE that never comes.
pub fn now(status: i32, line: Option<String>) -> ! {
    flush_output(line);
    oxshmem_trace::flush();
    control::flush();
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
