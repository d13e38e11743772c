//! The seeded choices of one PE. They lean toward what breaks programs.
//!
//! Operations linger, the newest tends to land first, and a PE that something has landed on tends
//! to run next. A PE that has long been busy is interrupted less, since a turn costs microseconds.

use fastrand::Rng;
use oxshmem_core::Pe;

/// No chance is worse than one in this many, so a program that polls by hand goes on.
const RAREST: usize = 256;

pub struct Whims {
    rng: Rng,
    /// One call in this many lands something unasked. A seed gives all PEs the same.
    laziness: usize,
    /// Calls and landings since this PE last had to wait.
    streak: usize,
}

impl Whims {
    pub fn new(seed: u64, me: Pe) -> Self {
        let mut shared = Rng::with_seed(seed);
        let laziness = [3, 8, 8, 32][shared.usize(..4)];
        Self { rng: Rng::with_seed(shared.u64(..) ^ u64::from(me.0) << 32), laziness, streak: 0 }
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.rng.usize(..end)
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds.min(RAREST)) == 0
    }

    pub fn lands_in_a_call(&mut self) -> bool {
        self.one_in(self.laziness)
    }

    /// How many of `ready` pieces land when this PE has polled in vain.
    pub fn landings_in_a_pause(&mut self, ready: usize) -> usize {
        self.streak = 0;
        match ready {
            0 => 0,
            1..=8 => usize::from(!self.one_in(4)),
            _ => 1 + self.below(ready),
        }
    }

    /// Where the search for a piece begins, among `ready`. It goes on toward the older ones.
    pub fn first_to_try(&mut self, ready: usize) -> usize {
        if self.rng.bool() { ready - 1 } else { self.below(ready) }
    }

    pub fn yields_in_a_call(&mut self) -> bool {
        self.streak += 1;
        self.one_in(8 + self.streak / 2)
    }

    pub fn yields_after_a_landing(&mut self) -> bool {
        self.streak += 1;
        let odds = 1 + self.streak / 8;
        self.one_in(odds) && !self.one_in(4)
    }
}
