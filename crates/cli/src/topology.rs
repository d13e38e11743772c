//! What each PE of a job runs on, and what joins it to the others.

use oxshmem::{Pe, World};
use oxshmem_core::{Bootstrap, CapabilitySet};
use oxshmem_engine::backend::Connected;
use serde::{Deserialize, Serialize};

use crate::program::Result;

/// It names no host: a machine is known by its first PE.
#[derive(Serialize, Deserialize)]
pub struct Place {
    pub pe: u32,
    pub machine: u32,
    pub linux: String,
    pub device: String,
    pub pci_address: Option<String>,
    pub driver: String,
    pub backend: String,
    pub network: Option<String>,
    /// Those of its device, and of its NICs.
    pub capabilities: Vec<String>,
    /// The other PEs of its machine. It reaches the rest through the network.
    pub peers: Vec<Peer>,
    pub start_up_bytes: usize,
    pub pinned_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Peer {
    pub pe: u32,
    pub shares_device: bool,
    pub capabilities: Vec<String>,
}

fn names(set: CapabilitySet) -> Vec<String> {
    set.iter().map(|it| it.to_string()).collect()
}

/// All PEs call it, and only PE 0 gets any.
pub fn gather(world: &World) -> Result<Vec<Place>> {
    let (engine, device, me) = (world.engine(), world.device(), world.my_pe());
    let (pairs, footprint) = (engine.pairs(), engine.footprint());
    let network = engine.runtime().transport().description();
    let peer = |&pe: &Pe| Peer {
        pe: pe.0,
        shares_device: pairs.link(pe).shares_device(),
        capabilities: names(pairs.link(pe).capabilities),
    };
    let is_relayed = engine.backend().is_relayed();
    let mine = serde_json::to_vec(&Place {
        pe: me.0,
        machine: pairs.host()[0].0,
        linux: rustix::system::uname().release().to_string_lossy().into(),
        device: format!("{device:?}"),
        pci_address: device.pci_address().map(Into::into),
        driver: device.version()?,
        backend: world.backend().to_string(),
        network: network
            .path
            .or(is_relayed.then_some("a relay through host memory"))
            .map(Into::into),
        capabilities: names(pairs.own().iter().chain(network.capabilities.iter()).collect()),
        peers: pairs.host().iter().filter(|&&pe| pe != me).map(peer).collect(),
        start_up_bytes: footprint.traffic.sent + footprint.traffic.received,
        pinned_bytes: footprint.pinned_bytes,
    })?;
    let mut pieces = vec![&[][..]; world.n_pes()];
    pieces[0] = &mine;
    let all = engine.job().all_to_all(&pieces)?.into_iter().filter(|it| !it.is_empty());
    all.map(|it| Ok(serde_json::from_slice(&it)?)).collect()
}
