//! The life of the RDMA backend.

use std::sync::Arc;

use oxshmem_backend::*;
use oxshmem_core::proxy::{Proxied, ProxyMode};
use oxshmem_core::{Bootstrap, Capability, Mixed, Result, Settings};

use crate::choice;
use crate::nic::Nic;
use crate::transport::Gda;

/// Intra-node peers are mapped by `L`, and the rest are reached through an RDMA NIC.
pub struct GdaBackend<L: LocalTransport>(Proxied<Mixed<L, Gda<L>>>);

impl<L: LocalTransport + Lifecycle> Lifecycle for GdaBackend<L> {
    type Transport = Proxied<Mixed<L, Gda<L>>>;

    const CAPABILITIES: Capabilities =
        Capabilities { spans_nodes: true, maps_every_pe: false, is_simulated: false };

    fn probe(settings: &Settings) -> Result<()> {
        choice::probe(settings)
    }

    fn readiness(settings: &Settings) -> Result<Option<String>> {
        choice::describe(settings).map(Some)
    }

    fn launch_needs(_: usize, _: &Settings) -> LaunchNeeds {
        LaunchNeeds::default()
    }

    fn connect(setup: &Setup) -> Result<Self> {
        let Setup { device, settings, .. } = *setup;
        let inter_node = Gda::<L>::connect(setup)?;
        let intra_node = inter_node.local.only(|pe| setup.should_map(pe));
        let both = Mixed { inter_node, intra_node };
        // SAFETY: `L` makes the segments that it is asked for.
        unsafe { with_ring(both, ProxyMode::Batched, setup.place(), device, settings) }.map(Self)
    }

    #[inline(always)]
    fn transport(&self) -> &Self::Transport {
        &self.0
    }

    fn kernel_routes(&self) -> KernelRoutes {
        let kernels = self.0.inner().inter_node.rails[0].memory.kernels.as_ref();
        let nic = kernels.map_or(std::ptr::null(), |kernels| kernels.state.ptr().cast());
        KernelRoutes { ring: self.0.ring(), nic }
    }

    fn description(&self) -> Description<'_> {
        let gda = &self.0.inner().inter_node;
        let memory = &gda.rails[0].memory;
        let emulation = match &memory.nic {
            Nic::Model(_) => Some("a software mlx5"),
            Nic::Verbs(port) => port.is_software().then_some("Soft-RoCE"),
            Nic::Mlx5(_) => None,
        };
        let is_mapped = memory.kernels.as_ref().is_some_and(|it| it.ringer.is_none());
        Description {
            path: Some(&gda.path),
            emulation,
            capabilities: memory.terms.capabilities.with(Capability::MappedDoorbell, is_mapped),
            queue_bytes: gda.rails.iter().map(|rail| rail.queue_bytes).sum(),
            mpi_traffic: None,
        }
    }

    unsafe fn register(
        &self,
        buffer: *mut u8,
        bytes: usize,
    ) -> Result<Option<NetworkRegistration>> {
        let rails = self.0.inner().inter_node.rails.iter();
        // SAFETY: the caller's promise.
        let all = rails.map(|rail| unsafe { rail.memory.register(buffer, bytes) });
        Ok(Some(Box::new(all.collect::<Result<Vec<_>>>()?)))
    }

    fn hold_peers(&self) -> Option<Arc<()>> {
        self.0.inner().intra_node.hold_peers()
    }

    fn begin_program(&self) {}

    fn end_program(&self) {}

    fn disconnect(&self, job: &dyn Bootstrap) -> Result<()> {
        self.0.inner().inter_node.disconnect(job)?;
        self.0.inner().intra_node.disconnect(job)
    }
}
