//! Hides a pause from a thread that it has woken.
//!
//! A handler makes `sleep`, `poll` and their like fail with `EINTR`, whatever its flags. Stepping
//! the thread back to its system call makes the call again, as the kernel does for the others.

use libc::mcontext_t;

const INTERRUPTED: u64 = -libc::EINTR as u64;

/// A system call in which a thread was asleep just before the signal.
pub struct SystemCall {
    pub number: u64,
    pub arguments: [u64; 6],
    pub stack: u64,
    /// The address of the instruction after it.
    pub next: u64,
}

impl SystemCall {
    /// Steps a thread back, if it is this very call that the signal has interrupted.
    pub fn restart(&self, registers: &mut mcontext_t) {
        // An interrupted `close` has closed its descriptor.
        if self.number != libc::SYS_close as u64 {
            self.step_back(registers);
        }
    }

    #[cfg(target_arch = "x86_64")]
    fn step_back(&self, registers: &mut mcontext_t) {
        use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP};
        let value = |register: i32| registers.gregs[register as usize] as u64;
        if [REG_RAX, REG_RSP, REG_RIP].map(value) == [INTERRUPTED, self.stack, self.next]
            && [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9].map(value) == self.arguments
        {
            registers.gregs[REG_RAX as usize] = self.number as i64;
            registers.gregs[REG_RIP as usize] -= 2;
        }
    }

    #[cfg(target_arch = "aarch64")]
    fn step_back(&self, registers: &mut mcontext_t) {
        let found = [registers.regs[0], registers.regs[8], registers.sp, registers.pc];
        if found == [INTERRUPTED, self.number, self.stack, self.next]
            && registers.regs[1..6] == self.arguments[1..]
        {
            registers.regs[0] = self.arguments[0];
            registers.pc -= 4;
        }
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    fn step_back(&self, _: &mut mcontext_t) {}
}
