//! Keeps large variables that were never touched out of a core dump.
//!
//! Linux skips such pages of private memory, but makes and writes those of shared memory. Which
//! they are is known only when the process dies, so this takes a handler.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{mem, ptr};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV};
use rustix::process::{Resource, getrlimit};

use super::pages::pointer;
use super::region::REGIONS;

/// Smaller variables are not worth a handler.
const LEAST_BYTES: usize = 16 << 20;
/// Each gap costs a mapping, of which a process has some 65,000.
const LEAST_GAP: usize = 1 << 20;

/// Handles the signals that would dump core, if the program has left them alone.
pub fn spare_untouched(bytes_of_variables: usize) {
    if bytes_of_variables < LEAST_BYTES || getrlimit(Resource::Core).current == Some(0) {
        return;
    }
    for signal in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGQUIT, SIGSEGV] {
        // SAFETY: zero is a valid action, and the handler makes only system calls.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = before_dump as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESETHAND | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
}

extern "C" fn before_dump(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let exclude = |gap: Range<usize>| {
        if gap.len() >= LEAST_GAP {
            oxshmem_core::core_dump::exclude(pointer(gap.start).cast(), gap.len());
        }
    };
    if let Ok(regions) = REGIONS.try_lock() {
        for region in regions.iter().filter(|it| it.file.is_some()) {
            let mut reached = region.pages.start;
            region.touched(|run| exclude(mem::replace(&mut reached, run.end)..run.start));
            exclude(reached..region.pages.end);
        }
    }
    // The same signal, with the same details, ends the process as soon as this returns.
    // A program that has put this handler back by `signal`, or calls it from its own, gives none.
    // SAFETY: only the system reads `info`, and it checks the address.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        let (process, thread) = (libc::getpid(), libc::gettid());
        if libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, info) != 0 {
            libc::raise(signal);
        }
    }
}
