//! What all PEs of a job agree on before they make queues.

use oxshmem_backend::Setup;
use oxshmem_core::Capability::{InOrderPlacement, OrderedWrites, RelaxedOrdering};
use oxshmem_core::transport::Width;
use oxshmem_core::{Bootstrap, CapabilitySet, Result};

use crate::nic::Nic;
use crate::provider::Limits;

/// Each NIC must have this much of a transfer, or one would be done before the others have begun.
const LEAST_STRIPE: usize = 128 << 10;

/// What every PE's NICs allow.
#[derive(Clone, Copy)]
pub struct Terms {
    /// How many NICs a PE has.
    pub rails: usize,
    /// How many QP sets each has.
    pub sets: usize,
    /// How many requests a queue holds.
    pub kernel_depth: usize,
    pub host_depth: usize,
    pub message_bytes: usize,
    /// See [`Limits`].
    pub narrowest_atomic: Option<Width>,
    pub has_global_atomics: bool,
    /// Some of ordered writes, placement in order and relaxed ordering.
    pub capabilities: CapabilitySet,
}

impl Terms {
    /// All PEs call it.
    pub fn agree(&Setup { job, pairs, settings, .. }: &Setup, nics: &[Nic]) -> Result<Self> {
        let n_pes = job.n_pes();
        // There is a queue to every PE, and no more need be in flight because there are more of them.
        let sets = settings.gda_queues.unwrap_or((128 / n_pes).clamp(2, 8));
        let depth = settings.gda_queue_depth.unwrap_or(((32 << 10) / n_pes).clamp(64, 1024));
        let of_nic = |limits: Limits| {
            [
                // A QP set takes at most two rows of queues, and half of a NIC's are left to other programs.
                sets.min(limits.queues / (4 * n_pes * pairs.host().len())).max(1),
                1 << depth.next_power_of_two().min(limits.depth).ilog2(),
                settings.gda_queue_depth.map_or(256, |_| usize::MAX),
                1 << limits.message_bytes.ilog2(),
                limits.narrowest_atomic.map_or(0, |width| 16 - width.bytes()),
                limits.has_global_atomics.into(),
            ]
        };
        let least = |a: [usize; 6], b: [usize; 6]| std::array::from_fn(|at| a[at].min(b[at]));
        let mine = nics.iter().map(Nic::limits).map(of_nic).fold([usize::MAX; _], least);
        let [sets, depth, most_for_host, message_bytes, atomics, global] =
            job.gather_values(mine)?.into_iter().fold(mine, least);
        let hoped = CapabilitySet::from_iter([InOrderPlacement, RelaxedOrdering]);
        let terms = Self {
            rails: nics.len(),
            sets,
            kernel_depth: depth,
            host_depth: depth.min(most_for_host),
            message_bytes,
            narrowest_atomic: Width::from_bytes(16 - atomics),
            has_global_atomics: global == 1,
            capabilities: hoped.with(OrderedWrites, pairs.own().has(OrderedWrites)),
        };
        terms.within(job, CapabilitySet::ALL - settings.without)
    }

    /// The same, with only those capabilities that every PE has, and has `found`. All PEs call it.
    pub fn within(self, job: &dyn Bootstrap, found: CapabilitySet) -> Result<Self> {
        let all = job.gather_values(self.capabilities & found)?;
        Ok(Self { capabilities: all.into_iter().fold(found, |a, b| a & b), ..self })
    }

    /// The size from which a transfer is spread over all NICs.
    pub fn striped_from(&self) -> usize {
        if self.rails > 1 { self.rails * LEAST_STRIPE } else { usize::MAX }
    }
}
