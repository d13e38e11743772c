//! A driver for PEs that are threads which something else schedules, such as a model checker.
//!
//! It has no thread of its own. Pieces land within the PEs' calls, as a closure chooses, and a PE
//! idles only while nothing is in flight.

use std::sync::Arc;

use oxshmem_core::shim::{Mutex, lock};
use oxshmem_core::{Backoff, Pe, Result};

use crate::{Call, Driver, Limits, Memory, Network, Sim};

struct State<C> {
    network: Network,
    choose: C,
}

impl<C: FnMut(usize) -> usize> State<C> {
    /// Lands one piece, and says whether it did. If it `may_skip`, landing none is the first choice.
    fn land_one(&mut self, may_skip: bool) -> bool {
        let (ready, skips) = (self.network.ready().len(), usize::from(may_skip));
        let choice = if ready + skips > 1 { (self.choose)(ready + skips) } else { 0 };
        let index = choice.checked_sub(skips).filter(|_| ready > 0);
        // SAFETY: each call's caller vouched for its buffers.
        index.map(|index| unsafe { self.network.land(index) }).is_some()
    }
}

// SAFETY: a call ends when the network says, and a PE that pauses or leaves lands what is left.
unsafe impl<C: FnMut(usize) -> usize + Send> Driver for Mutex<State<C>> {
    unsafe fn call(&self, pe: Pe, call: Call) -> Result<u64> {
        let mut state = lock(self);
        // SAFETY: the caller's promise.
        let awaited = unsafe { state.network.begin(pe, call) };
        let value = loop {
            match state.network.finish(awaited) {
                Some(value) => break value,
                None => state.land_one(false),
            };
            // Other PEs may look between two landings.
            drop(state);
            state = lock(self);
        };
        while state.land_one(true) {}
        Ok(value)
    }

    fn pause(&self, backoff: &mut Backoff) -> Result<()> {
        let landed = lock(self).land_one(false);
        if !landed {
            backoff.pause();
        }
        Ok(())
    }

    fn leave(&self) {
        while lock(self).land_one(false) {}
    }
}

impl Sim {
    /// A transport for each PE of `memory`, for threads of this process. A thread ends by dropping
    /// its own, or with [`leave`](Self::leave).
    ///
    /// `choose` picks a number below its argument, which is at least 2. Zero is the laziest or oldest.
    pub fn for_threads(
        memory: &Memory,
        limits: Limits,
        choose: impl FnMut(usize) -> usize + Send + 'static,
    ) -> Vec<Self> {
        let network = Network::new(memory.clone(), limits, ());
        let driver = Arc::new(Mutex::new(State { network, choose }));
        let end = |pe| Self::new(Pe(pe), memory.clone(), driver.clone());
        (0..memory.n_pes() as u32).map(end).collect()
    }
}
