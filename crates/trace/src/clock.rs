//! The trace's clock is the monotonic clock of PE 0's machine.

use std::sync::OnceLock;
use std::time::Instant;

use oxshmem_core::{Bootstrap, Result};
use rustix::time::{ClockId, clock_gettime};

/// The number of barriers from which the machines' clocks are compared.
const SYNC_ROUNDS: usize = 32;

/// This machine's monotonic clock, in nanoseconds.
#[inline]
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Reads another clock several times, and gives the quickest reading with its time on ours.
pub fn bracket<T>(mut read: impl FnMut() -> Result<T>) -> Result<(u64, T)> {
    let mut timed = || {
        let before = now();
        read().map(|reading| (now() - before, before, reading))
    };
    let mut best = timed()?;
    for _ in 0..7 {
        best = std::cmp::min_by_key(best, timed()?, |attempt| attempt.0);
    }
    Ok((best.1 + best.0 / 2, best.2))
}

/// What [`now`] gave at `instant`.
pub fn moment(instant: Instant) -> u64 {
    static PAIR: OnceLock<(u64, Instant)> = OnceLock::new();
    let &(time, then) =
        PAIR.get_or_init(|| bracket(|| Ok(Instant::now())).expect("it has no error"));
    let (after, before) = (instant.duration_since(then), then.duration_since(instant));
    time + after.as_nanos() as u64 - before.as_nanos() as u64
}

/// For each PE, what must be added to its [`now`] to give PE 0's. All PEs call it, each with the
/// first PE of its machine.
///
/// A barrier is complete at one moment, which lies within every PE's call. So each one bounds
/// the difference of two clocks from both sides.
pub(crate) fn shifts(job: &dyn Bootstrap, node_leader: u32) -> Result<Vec<i64>> {
    let firsts = job.gather_values(node_leader)?;
    if firsts.iter().all(|&first| first == 0) {
        return Ok(vec![0; firsts.len()]);
    }
    let mut calls = [[0; 2]; SYNC_ROUNDS];
    for call in &mut calls {
        call[0] = now() as i64;
        job.all_gather(&[])?;
        call[1] = now() as i64;
    }
    let calls = job.gather_values(calls)?;
    let shift = |&first: &u32| {
        let pairs = || calls[0].iter().zip(&calls[first as usize]);
        let least = pairs().map(|(ours, theirs)| ours[0] - theirs[1]).max();
        let most = pairs().map(|(ours, theirs)| ours[1] - theirs[0]).min();
        least.zip(most).map_or(0, |(least, most)| least.midpoint(most))
    };
    Ok(firsts.iter().map(shift).collect())
}
