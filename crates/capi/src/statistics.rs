//! Counts of the calls that this PE has made.

use std::ffi::c_char;
use std::io::Write as _;

use crate::boundary::Call;

/// Prints a line on standard output for each kind of call that this PE has made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_dump_statistics(call: *const c_char) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.run(|process| {
        let text = process.engine.statistics_report()?;
        _ = std::io::stdout().write_all(text.as_bytes());
        Ok(())
    });
}

/// Sets all counts to zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_reset_statistics(call: *const c_char) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.run(|process| process.engine.reset_statistics());
}
