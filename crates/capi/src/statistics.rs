//! Counts of the calls that the host, its streams and its kernels have made.

use std::ffi::c_char;
use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxshmem_core::Result;
use oxshmem_core::layout::{Activity, Tally};
use strum::VariantArray;

use crate::boundary::Call;
use crate::process::Process;

const ACTIVITIES: usize = Activity::VARIANTS.len();

/// The calls and bytes of each [`Activity`] of the host and its streams.
pub struct Statistics {
    on: bool,
    tallies: [[AtomicU64; 2]; ACTIVITIES],
}

impl Statistics {
    pub(crate) fn new(on: bool) -> Self {
        Self { on, tallies: Default::default() }
    }

    /// Counts a call, if the settings ask for that.
    #[inline(always)]
    pub fn count(&self, activity: Activity, bytes: usize) {
        if self.on {
            std::hint::cold_path();
            let [calls, total] = &self.tallies[activity as usize];
            calls.fetch_add(1, Relaxed);
            total.fetch_add(bytes as u64, Relaxed);
        }
    }
}

impl Process {
    /// A line for each kind of call that this PE has made.
    pub fn statistics_report(&self) -> Result<String> {
        let host = self
            .statistics
            .tallies
            .each_ref()
            .map(|[calls, bytes]| Tally { calls: calls.load(Relaxed), bytes: bytes.load(Relaxed) });
        let (me, mut text) = (self.engine.runtime().my_pe(), String::new());
        for (side, tallies) in [("host", &host[..]), ("kernel", &self.engine.kernel_tallies()?)] {
            for (activity, Tally { calls, bytes }) in Activity::VARIANTS.iter().zip(tallies) {
                if *calls > 0 {
                    _ = writeln!(text, "{me} {side} {activity}: {calls} calls, {bytes} bytes");
                }
            }
        }
        if text.is_empty() {
            text = format!(
                "{me} has counted no call: set OXSHMEM_STATS=1 for the host, and compile kernels \
                 with -DOXSHMEM_STATS\n"
            );
        }
        Ok(text)
    }

    /// Sets all counts to zero.
    pub fn reset_statistics(&self) -> Result<()> {
        self.statistics.tallies.iter().flatten().for_each(|count| count.store(0, Relaxed));
        self.engine.reset_kernel_tallies()
    }
}

/// Prints a line on standard output for each kind of call that this PE has made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_dump_statistics(call: *const c_char) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.run(|process| {
        let text = process.statistics_report()?;
        _ = std::io::stdout().write_all(text.as_bytes());
        Ok(())
    });
}

/// Sets all counts to zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_reset_statistics(call: *const c_char) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.run(|process| process.reset_statistics());
}
