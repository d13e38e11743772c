//! What the host keeps for all of a PE's streams.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use oxshmem_core::layout::TeamArea;
use oxshmem_core::mutex::lock;
use oxshmem_core::{Result, Team};
use oxshmem_device::Device;

use super::builtins::Builtins;
use super::order::Order;
use super::waits::Queued;
use crate::gpus::GpuSharing;
use crate::kernels::state::KernelSide;

pub struct StreamSide {
    pub sharing: GpuSharing,
    pub builtins: Builtins,
    /// For each team slot.
    orders: Box<[Mutex<Order>]>,
    /// On a crowded GPU all groups take turns, so that a PE has one collective waiting at most.
    groups_order: Mutex<Order>,
    /// The address of the first slot's area.
    areas: usize,
    pub queued: Arc<Queued>,
}

impl StreamSide {
    pub fn new(device: &Device, kernels: &KernelSide, sharing: GpuSharing) -> Result<Self> {
        let team_slots = kernels.state.team_slots as usize;
        Ok(Self {
            sharing,
            queued: Arc::new(Queued::new(device, team_slots)?),
            builtins: Builtins::new(device, kernels),
            orders: (0..team_slots).map(|_| Mutex::default()).collect(),
            groups_order: Mutex::default(),
            areas: kernels.state.teams.addr(),
        })
    }

    /// The row in which the collectives of `team` run.
    #[inline]
    pub fn order(&self, team: &Team) -> &Mutex<Order> {
        match team.is_group() && self.sharing.is_crowded {
            true => &self.groups_order,
            false => &self.orders[team.slot() as usize],
        }
    }

    /// Waits for any work that streams have on `team`, which is being destroyed, and forgets it.
    pub fn forget(&self, team: &Team, device: &Device) {
        let is_in_use = &self.queued.teams_in_use[team.slot() as usize];
        if is_in_use.load(SeqCst) {
            // Its streams are watched for as long as this takes.
            device.drain();
            is_in_use.store(false, SeqCst);
            self.queued.teams_at_barriers[team.slot() as usize].store(false, SeqCst);
            *lock(&self.orders[team.slot() as usize]) = Order::default();
            let area = self.areas + team.slot() as usize * size_of::<TeamArea>();
            lock(&self.groups_order).forget(area..area + size_of::<TeamArea>());
        }
    }
}
