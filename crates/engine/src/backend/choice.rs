//! Which backend a job gets.

use oxshmem_core::Capability::{PeerAtomics, PeerMapping};
use oxshmem_core::settings::{BackendKind, DeviceKind};
use oxshmem_core::{Pairs, Result, Settings, bail};
use strum::VariantArray;

use super::Entry;

/// The backend that the settings name, or else the first that can join the job's PEs.
pub fn choose(n_pes: usize, pairs: &Pairs, settings: &Settings) -> Result<Entry> {
    let suits = |kind| {
        let (entry, all) = (probe(kind, settings)?, pairs.within_job());
        if !entry.capabilities.spans_nodes && pairs.host().len() < n_pes {
            bail!(Unavailable, "the {kind} backend needs all PEs on one machine");
        }
        if !entry.capabilities.spans_nodes && !all.shares_host_memory() {
            bail!(
                Unavailable,
                "the {kind} backend needs PEs that can open each other's memory: give them the \
                 same user and the same PID namespace"
            );
        }
        let is_direct = all.capabilities.has(PeerMapping) && all.capabilities.has(PeerAtomics);
        Ok(if entry.capabilities.maps_every_pe && !is_direct { entry.relayed() } else { entry })
    };
    if let Some(kind) = settings.backend {
        return suits(kind);
    }
    let mut reasons = Vec::new();
    for &kind in BackendKind::VARIANTS.iter().filter(|&&kind| !is_simulated(kind)) {
        match suits(kind) {
            Ok(entry) => return Ok(entry),
            Err(reason) => reasons.push(reason.to_string()),
        }
    }
    bail!(Unavailable, "no backend can run this job: {}", reasons.join("; "))
}

fn is_simulated(kind: BackendKind) -> bool {
    Entry::of(kind).is_ok_and(|it| it.capabilities.is_simulated)
}

/// The device that `settings` name, or else the one that their backend needs.
pub fn default_device(settings: &Settings) -> Option<DeviceKind> {
    settings.device.or(settings.backend.is_some_and(is_simulated).then_some(DeviceKind::Cpu))
}

/// Finds a backend, or says why it cannot run here, whatever the job, and the cure.
pub fn probe(kind: BackendKind, settings: &Settings) -> Result<Entry> {
    Entry::of(kind).and_then(|entry| (entry.probe)(settings).map(|()| entry))
}

/// As [`probe`], with what `oxshmem info` adds of how the backend would run here.
pub fn readiness(kind: BackendKind, settings: &Settings) -> Result<Option<String>> {
    (probe(kind, settings)?.readiness)(settings)
}
