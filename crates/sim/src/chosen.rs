//! A driver for PEs that are threads which something else schedules, such as a model checker.
//!
//! It has no thread of its own. Pieces land within the PEs' calls, as a [`Chooser`] says, and a PE
//! idles only while nothing is in flight.

use std::sync::Arc;

use oxshmem_core::shim::{Mutex, lock};
use oxshmem_core::{Backoff, Pe, Result};

use crate::{Call, Driver, Limits, Memory, Network, Sim};

/// Makes the choices that the standard leaves open.
pub trait Chooser: Send {
    /// Picks a number below `options`, which is at least 2. Zero is always the laziest or oldest.
    fn choose(&mut self, options: usize) -> usize;
}

impl<F: FnMut(usize) -> usize + Send> Chooser for F {
    fn choose(&mut self, options: usize) -> usize {
        self(options)
    }
}

/// Chooses at random, and alike for one seed.
pub struct Seeded(fastrand::Rng);

impl Seeded {
    /// The choices of `seed`.
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }
}

impl Chooser for Seeded {
    fn choose(&mut self, options: usize) -> usize {
        self.0.usize(..options)
    }
}

struct State<C> {
    network: Network,
    chooser: C,
}

impl<C: Chooser> State<C> {
    fn choose(&mut self, options: usize) -> usize {
        if options > 1 { self.chooser.choose(options) } else { 0 }
    }

    /// Lands one piece, if there is one.
    fn land_one(&mut self) -> bool {
        let ready = self.network.ready().len();
        if ready > 0 {
            let index = self.choose(ready);
            // SAFETY: each call's caller vouched for its buffers.
            unsafe { self.network.land(index) };
        }
        ready > 0
    }
}

struct Chosen<C>(Mutex<State<C>>);

// SAFETY: a call ends when the network says, and a PE that pauses or leaves lands what is left.
unsafe impl<C: Chooser> Driver for Chosen<C> {
    unsafe fn call(&self, pe: Pe, call: Call) -> Result<u64> {
        let mut state = lock(&self.0);
        // SAFETY: the caller's promise.
        let awaited = unsafe { state.network.begin(pe, call) };
        let value = loop {
            match state.network.finish(awaited) {
                Some(value) => break value,
                None => state.land_one(),
            };
            // Other PEs may look between two landings.
            drop(state);
            state = lock(&self.0);
        };
        loop {
            let ready = state.network.ready().len();
            let Some(index) = state.choose(ready + 1).checked_sub(1) else { return Ok(value) };
            // SAFETY: each call's caller vouched for its buffers.
            unsafe { state.network.land(index) };
        }
    }

    fn pause(&self, _: Pe, backoff: &mut Backoff) -> Result<()> {
        let landed = lock(&self.0).land_one();
        if !landed {
            backoff.pause();
        }
        Ok(())
    }

    fn leave(&self, _: Pe) {
        while lock(&self.0).land_one() {}
    }
}

impl Sim {
    /// A transport for each PE of `memory`, for threads of this process. A thread ends by dropping
    /// its own, or with [`leave`](Self::leave).
    pub fn for_threads(
        memory: &Memory,
        limits: Limits,
        chooser: impl Chooser + 'static,
    ) -> Vec<Self> {
        let network = Network::new(memory.clone(), limits, ());
        let driver = Arc::new(Chosen(Mutex::new(State { network, chooser })));
        let end = |pe| Self::new(Pe(pe), memory.clone(), driver.clone());
        (0..memory.n_pes() as u32).map(end).collect()
    }
}
