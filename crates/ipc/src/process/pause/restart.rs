//! Hides a pause from a thread that it has woken.
//!
//! A handler makes `sleep`, `poll` and their like fail with `EINTR`, whatever its flags. Stepping
//! the thread back to its system call makes the call again, as the kernel does for the others.
//! A signal of the program's that has come during the pause must still interrupt either kind.

use std::ffi::c_long;
use std::{mem, ptr};

use libc::{mcontext_t, sigset_t, ucontext_t};

const INTERRUPTED: u64 = -libc::EINTR as u64;

/// Calls that the kernel makes again only after a handler with `SA_RESTART`, as the pause's is.
const RESTARTED_BY_FLAG: [c_long; 16] = {
    use libc::*;
    [
        SYS_read,
        SYS_readv,
        SYS_write,
        SYS_writev,
        SYS_ioctl,
        SYS_openat,
        SYS_wait4,
        SYS_waitid,
        SYS_accept,
        SYS_accept4,
        SYS_connect,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_sendto,
        SYS_sendmsg,
        SYS_flock,
    ]
};

/// A system call in which a thread was asleep just before the signal.
#[derive(Clone, Copy)]
pub struct SystemCall {
    pub number: u64,
    pub arguments: [u64; 6],
    pub stack: u64,
    /// The address of the instruction after it.
    pub next: u64,
}

impl SystemCall {
    /// Whether it starts a thread or a process.
    pub fn is_clone(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if self.number == libc::SYS_vfork as u64 {
            return true;
        }
        [libc::SYS_clone, libc::SYS_clone3].contains(&(self.number as c_long))
    }

    /// Has a thread go on as if there had been no pause, if it is this very call that was interrupted.
    ///
    /// # Safety
    /// `context` is what the kernel has passed to the pause's handler.
    pub unsafe fn resume(&self, context: *mut ucontext_t) {
        // SAFETY: the caller's promise.
        let (registers, mask) = unsafe { (&mut (*context).uc_mcontext, &(*context).uc_sigmask) };
        let (number, failed) = (self.number as c_long, [INTERRUPTED, self.next]);
        match flags_of_due_handler(mask) {
            // An interrupted `close` has closed its descriptor.
            None if number != libc::SYS_close => self.step(registers, failed, self.entry()),
            Some(flags) if flags & libc::SA_RESTART == 0 && RESTARTED_BY_FLAG.contains(&number) => {
                self.step(registers, self.entry(), failed)
            }
            _ => {}
        }
    }

    /// The result's register and the program counter, as they are just before the call.
    fn entry(&self) -> [u64; 2] {
        if cfg!(target_arch = "x86_64") {
            [self.number, self.next - 2]
        } else {
            [self.arguments[0], self.next - 4]
        }
    }

    /// Changes those two registers, if they are `from` and the others are this call's.
    #[cfg(target_arch = "x86_64")]
    fn step(&self, registers: &mut mcontext_t, from: [u64; 2], to: [u64; 2]) {
        use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP};
        let value = |register: i32| registers.gregs[register as usize] as u64;
        if [REG_RAX, REG_RIP].map(value) == from
            && value(REG_RSP) == self.stack
            && [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9].map(value) == self.arguments
        {
            registers.gregs[REG_RAX as usize] = to[0] as i64;
            registers.gregs[REG_RIP as usize] = to[1] as i64;
        }
    }

    #[cfg(target_arch = "aarch64")]
    fn step(&self, registers: &mut mcontext_t, from: [u64; 2], to: [u64; 2]) {
        if [registers.regs[0], registers.pc] == from
            && [registers.regs[8], registers.sp] == [self.number, self.stack]
            && registers.regs[1..6] == self.arguments[1..]
        {
            [registers.regs[0], registers.pc] = to;
        }
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    fn step(&self, _: &mut mcontext_t, _: [u64; 2], _: [u64; 2]) {}
}

/// The flags of the handler that is next to run, once this thread has `mask` again.
fn flags_of_due_handler(mask: &sigset_t) -> Option<libc::c_int> {
    // SAFETY: zero is a valid set and action, and the calls get valid pointers.
    unsafe {
        let (mut pending, mut action) = (mem::zeroed(), mem::zeroed::<libc::sigaction>());
        libc::sigpending(&mut pending);
        // The C library refuses those between, which are its own.
        (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).find_map(|signal| {
            let is_due = libc::sigismember(&pending, signal) == 1
                && libc::sigismember(mask, signal) == 0
                && libc::sigaction(signal, ptr::null(), &mut action) == 0
                && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
            is_due.then_some(action.sa_flags)
        })
    }
}
