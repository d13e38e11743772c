//! The random policy: the seeded choices of one PE. They lean toward what breaks programs.
//!
//! Operations stay in flight for long, the newest tends to land first, and a PE that something has
//! landed on tends to run next, above all if it is the word that it polls. Under most seeds the
//! library's own messages are prompt, since a PE that is held up in a barrier sees nothing too early.

use fastrand::Rng;
use oxshmem_core::Pe;

/// No chance is worse than one in this many, so a program that polls by hand goes on.
const RAREST: usize = 256;

/// A PE yields one time in this many. Yielding costs microseconds, so the number doubles each time,
/// until the PE next joins a collective or waits for others.
struct Odds {
    in_a_call: usize,
    after_a_landing: usize,
    after_a_flag: usize,
}

const INITIAL: Odds = Odds { in_a_call: 16, after_a_landing: 2, after_a_flag: 1 };

pub struct Policy {
    rng: Rng,
    /// One call in this many lands something unasked. A seed gives all PEs the same.
    laziness: usize,
    /// Whether the messages of collectives land as they are issued.
    pub prompt_collectives: bool,
    odds: Odds,
}

fn try_odds(rng: &mut Rng, odds: &mut usize) -> bool {
    let wins = rng.usize(..*odds) == 0;
    if wins {
        *odds = RAREST.min(2 * *odds);
    }
    wins
}

impl Policy {
    pub fn new(seed: u64, me: Pe) -> Self {
        let mut shared = Rng::with_seed(seed);
        Self {
            laziness: [4, 16, 16, 64][shared.usize(..4)],
            prompt_collectives: shared.usize(..4) > 0,
            rng: Rng::with_seed(shared.u64(..) ^ u64::from(me.0) << 32),
            odds: INITIAL,
        }
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.rng.usize(..end)
    }

    /// The PE joins a collective or waits for others, so what it does next is worth interrupting.
    pub fn reset_odds(&mut self) {
        self.odds = INITIAL;
    }

    pub fn lands_in_a_call(&mut self) -> bool {
        self.below(self.laziness) == 0
    }

    /// How many of `ready` pieces land when this PE has polled without success.
    pub fn landings_in_a_pause(&mut self, ready: usize) -> usize {
        match ready {
            0 => 0,
            1..=8 => usize::from(self.below(4) > 0),
            _ => 1 + self.below(ready),
        }
    }

    /// Where the search for a piece begins, among `ready`. It goes on toward the older ones.
    pub fn first_to_try(&mut self, ready: usize) -> usize {
        if self.rng.bool() { ready - 1 } else { self.below(ready) }
    }

    pub fn yields_in_a_call(&mut self) -> bool {
        try_odds(&mut self.rng, &mut self.odds.in_a_call)
    }

    /// `is_flag` says that the target has been polling what landed.
    pub fn yields_after_a_landing(&mut self, is_flag: bool) -> bool {
        let Odds { after_a_flag, after_a_landing, .. } = &mut self.odds;
        try_odds(&mut self.rng, if is_flag { after_a_flag } else { after_a_landing })
    }
}
