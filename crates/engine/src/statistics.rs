//! Counts of the calls that the host, its streams and its kernels have made.

use std::fmt::Write as _;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxshmem_core::Pe;
use oxshmem_core::layout::{Activity, CallCounter};
use strum::VariantArray;

use crate::kernels::state::Counters;

/// The calls and bytes of each [`Activity`] of the host and its streams.
pub struct Statistics {
    on: bool,
    counters: [[AtomicU64; 2]; Activity::VARIANTS.len()],
}

impl Statistics {
    pub(crate) fn new(on: bool) -> Self {
        Self { on, counters: Default::default() }
    }

    /// Counts a call, if the settings ask for that.
    #[inline(always)]
    pub fn count(&self, activity: Activity, bytes: usize) {
        if self.on {
            std::hint::cold_path();
            let [calls, total] = &self.counters[activity as usize];
            calls.fetch_add(1, Relaxed);
            total.fetch_add(bytes as u64, Relaxed);
        }
    }

    pub(crate) fn report(&self, me: Pe, of_kernels: Counters) -> String {
        let read = |[calls, bytes]: &[AtomicU64; 2]| CallCounter {
            calls: calls.load(Relaxed),
            bytes: bytes.load(Relaxed),
        };
        let mut text = String::new();
        for (side, counters) in
            [("host", self.counters.each_ref().map(read)), ("kernel", of_kernels)]
        {
            for (activity, CallCounter { calls, bytes }) in Activity::VARIANTS.iter().zip(counters)
            {
                if calls > 0 {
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
        text
    }

    pub(crate) fn reset(&self) {
        self.counters.iter().flatten().for_each(|count| count.store(0, Relaxed));
    }
}
