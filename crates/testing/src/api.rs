//! Jobs of the safe API, and the one list of backends on which the suites run.

use std::time::Duration;

use oxshmem::device::{Args, Grid, Module};
use oxshmem::{Launch, PeResult, Result, World};

/// It only turns a hang into a failure.
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// Defines the `rstest_reuse` template `every_backend`, which runs a test on each backend that the
/// calling crate's features build. A new backend joins every suite with a line here.
#[macro_export]
#[rustfmt::skip]
macro_rules! define_every_backend {
    () => {
        #[rstest_reuse::template]
        #[rstest::rstest]
        #[cfg_attr(feature = "ipc", case::ipc(Backend::named("ipc")))]
        #[cfg_attr(feature = "ipc", case::relayed(Backend::named("ipc").with_odd_links()))]
        #[cfg_attr(feature = "hip", case::stand_in(Backend::named("ipc").on_stand_in(7)))]
        #[cfg_attr(feature = "sim", case::sim(Backend::named("sim")))]
        #[cfg_attr(feature = "sim", case::sim_free(Backend::named("sim").free_running()))]
        #[cfg_attr(feature = "ro", case::ro(Backend::named("ro").unmapped()))]
        #[cfg_attr(feature = "ro", case::ro_mixed(Backend::named("ro").in_pairs()))]
        #[cfg_attr(feature = "gda", case::gda_model(Backend::gda("mlx5-model").unmapped()))]
        #[cfg_attr(feature = "gda", case::gda_model_mixed(Backend::gda("mlx5-model")))]
        #[cfg_attr(feature = "gda", case::gda_model_bare(Backend::gda("mlx5-model").unmapped().bare()))]
        #[cfg_attr(
            feature = "gda",
            ignore = "needs an RDMA device: make test-verbs",
            case::gda_nic(Backend::gda("auto").unmapped())
        )]
        #[cfg_attr(
            feature = "gda",
            ignore = "needs an RDMA device: make test-verbs",
            case::gda_nic_mixed(Backend::gda("auto"))
        )]
        fn every_backend(#[case] backend: Backend) {}
    };
}

/// A job whose PEs run the calling test, on the backend and device that the environment chooses.
pub fn job(n_pes: usize) -> Launch {
    Launch::in_test(n_pes).time_limit(TIME_LIMIT)
}

/// Runs a kernel to its end, on a new stream.
///
/// # Safety
/// `args` are its parameters, and it keeps within their memory.
pub unsafe fn run_kernel(
    world: &World,
    module: &Module,
    name: &str,
    grid: Grid,
    args: impl Args,
) -> Result<()> {
    let stream = world.device().create_stream()?;
    // SAFETY: the caller's promise.
    unsafe { stream.launch(&module.kernel(name)?, grid, args)? };
    stream.synchronize()
}

/// A backend, and the settings with which a test's PEs start on it.
#[derive(Clone)]
pub struct Backend {
    name: &'static str,
    env: Vec<(&'static str, String)>,
    is_free_running: bool,
    time_limit: Duration,
}

impl Backend {
    /// The backend that `ROCSHMEM_BACKEND` calls `name`, with a small heap.
    pub fn named(name: &'static str) -> Self {
        Self { name, env: Vec::new(), is_free_running: false, time_limit: TIME_LIMIT }
            .env("ROCSHMEM_BACKEND", name)
            .env("ROCSHMEM_HEAP_SIZE", "64MiB")
    }

    /// The RDMA backend. Unless it is [`unmapped`](Self::unmapped), only atomics go by the NIC.
    pub fn gda(provider: &str) -> Self {
        Self::named("gda")
            .env("ROCSHMEM_GDA_PROVIDER", provider)
            .env("ROCSHMEM_DISABLE_MIXED_IPC", 0)
            .env("ROCSHMEM_HEAP_SIZE", "16MiB")
            .env("OXSHMEM_GDA_QUEUES", 3)
    }

    /// Gives the PEs a setting.
    pub fn env(mut self, name: &'static str, value: impl ToString) -> Self {
        self.env.push((name, value.to_string()));
        self
    }

    /// No PE maps another's heap, so all traffic is inter-node.
    pub fn unmapped(self) -> Self {
        self.env("ROCSHMEM_DISABLE_MIXED_IPC", 1)
    }

    /// PE 1 has no atomics on its peers, and PE 2 maps none. Neither has stream operations or word copies.
    pub fn with_odd_links(self) -> Self {
        match oxshmem_boot::local_rank_from_env() {
            Some(1) => self.env("OXSHMEM_WITHOUT", "peer-atomics,stream-ops,word-copies"),
            Some(2) => self.env("OXSHMEM_WITHOUT", "peer-mapping,stream-ops,word-copies"),
            _ => self,
        }
    }

    /// Two NICs for each PE, whose writes need a flush, and whose doorbells kernels cannot ring.
    pub fn bare(self) -> Self {
        self.env("OXSHMEM_WITHOUT", "ordered-writes,mapped-doorbell").env("OXSHMEM_GDA_RAILS", 2)
    }

    /// The `hip` device, on the stand-in for that version of ROCm.
    pub fn on_stand_in(self, version: u32) -> Self {
        self.env("OXSHMEM_DEVICE", "hip")
            .env("ROCM_PATH", crate::paths::rocm_stand_in(version).display())
    }

    /// PEs 0 and 1, 2 and 3, … share a node, unless the `mpirun` in `OXSHMEM_MPIRUN` places them.
    pub fn in_pairs(self) -> Self {
        match (std::env::var_os("OXSHMEM_MPIRUN"), oxshmem_boot::local_rank_from_env()) {
            (None, Some(rank)) => self.env("ROCSHMEM_BOOTSTRAP_HOSTID", rank / 2),
            _ => self,
        }
    }

    /// Each PE is on the node that its digit of `nodes` names.
    pub fn on_nodes(self, nodes: &str) -> Self {
        let nodes: Vec<_> = nodes.chars().map(String::from).collect();
        match (self.name, oxshmem_boot::local_rank_from_env()) {
            ("sim", _) => self.env("OXSHMEM_SIM_NODES", nodes.join(",")),
            // A PE passes over the launches of other jobs, which may be smaller.
            (_, Some(rank)) if rank < nodes.len() => {
                self.env("ROCSHMEM_BOOTSTRAP_HOSTID", &nodes[rank])
            }
            _ => self,
        }
    }

    /// The simulator with all PEs running at once, as it is after a second thread has called it.
    pub fn free_running(self) -> Self {
        Self { is_free_running: true, ..self }
    }

    /// Adds `time` to what a job may take.
    pub fn for_longer(self, time: Duration) -> Self {
        Self { time_limit: self.time_limit + time, ..self }
    }

    /// Whether this is the simulator, running one PE at a time in a seeded order.
    pub fn is_serialized(&self) -> bool {
        self.name == "sim" && !self.is_free_running
    }

    /// A job with these settings, whose PEs run the calling test.
    pub fn job(&self, n_pes: usize) -> Launch {
        let job = job(n_pes).time_limit(self.time_limit);
        self.env.iter().fold(job, |job, (name, value)| job.env(*name, value))
    }

    /// Runs `pe` on `n_pes` processes, and panics if any fails.
    pub fn run(&self, n_pes: usize, pe: impl FnOnce(&World) -> PeResult) {
        let outcome = self.job(n_pes).run(|world| {
            assert_eq!(world.backend().to_string(), self.name);
            if self.is_free_running {
                std::thread::scope(|scope| scope.spawn(|| world.quiet()).join().unwrap())?;
            }
            pe(world)
        });
        outcome.unwrap();
    }
}
