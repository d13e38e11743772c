//! The one list of backends on which the suites run.

use std::time::Duration;

use oxshmem::{Launch, PeResult, World};
use rstest_reuse::template;

/// Runs a test on each backend that is built. A new backend joins every suite with a line here.
#[template]
#[rstest::rstest]
#[cfg_attr(feature = "ipc", case::ipc(crate::backends::Backend::named("ipc")))]
#[cfg_attr(feature = "gda", case::gda_model(crate::backends::Backend::gda("mlx5-model", false)))]
#[cfg_attr(
    feature = "gda",
    case::gda_model_mixed(crate::backends::Backend::gda("mlx5-model", true))
)]
#[cfg_attr(
    feature = "gda",
    ignore = "needs an RDMA device: `make test-verbs` runs it",
    case::gda_nic(crate::backends::Backend::gda("auto", false))
)]
#[cfg_attr(
    feature = "gda",
    ignore = "needs an RDMA device: `make test-verbs` runs it",
    case::gda_nic_mixed(crate::backends::Backend::gda("auto", true))
)]
#[cfg_attr(feature = "ro", case::ro(crate::backends::Backend::named("ro").env("ROCSHMEM_DISABLE_MIXED_IPC", 1)))]
#[cfg_attr(feature = "ro", case::ro_mixed(crate::backends::Backend::named("ro").in_pairs()))]
#[cfg_attr(feature = "sim", case::sim(crate::backends::Backend::named("sim")))]
#[cfg_attr(feature = "sim", case::sim_free(crate::backends::Backend::named("sim").set_free()))]
pub fn every_backend(#[case] backend: crate::backends::Backend) {}

/// How a test's PEs are started.
#[derive(Clone)]
pub struct Backend {
    name: &'static str,
    env: Vec<(&'static str, String)>,
    is_set_free: bool,
    time_limit: Duration,
}

impl Backend {
    pub fn named(name: &'static str) -> Self {
        Self { name, env: Vec::new(), is_set_free: false, time_limit: Duration::from_secs(300) }
            .env("ROCSHMEM_BACKEND", name)
            .env("ROCSHMEM_HEAP_SIZE", "64MiB")
    }

    /// With `mixed`, PEs map each other and only atomics go by the NIC.
    #[cfg(feature = "gda")]
    pub fn gda(provider: &str, mixed: bool) -> Self {
        Self::named("gda")
            .env("ROCSHMEM_GDA_PROVIDER", provider)
            .env("ROCSHMEM_DISABLE_MIXED_IPC", !mixed)
            .env("ROCSHMEM_HEAP_SIZE", "16MiB")
            .env("OXSHMEM_GDA_QUEUES", 3)
    }

    pub fn env(mut self, name: &'static str, value: impl ToString) -> Self {
        self.env.push((name, value.to_string()));
        self
    }

    /// Only PEs 0 and 1, 2 and 3, … are near, unless a launcher of the tester's has placed them.
    #[cfg(feature = "ro")]
    pub fn in_pairs(self) -> Self {
        match (std::env::var_os("OXSHMEM_MPIRUN"), oxshmem_boot::local_rank_from_env()) {
            (None, Some(rank)) => self.env("ROCSHMEM_BOOTSTRAP_HOSTID", rank / 2),
            _ => self,
        }
    }

    /// The simulator with all PEs running at once, as it is after a second thread has called it.
    pub fn set_free(self) -> Self {
        Self { is_set_free: true, ..self }
    }

    /// Adds `time` to what a job may take.
    #[allow(dead_code, reason = "only the soak needs it")]
    pub fn for_longer(self, time: Duration) -> Self {
        Self { time_limit: self.time_limit + time, ..self }
    }

    /// Whether this is the simulator, whose PEs take seeded turns.
    pub fn is_serialized(&self) -> bool {
        self.name == "sim" && !self.is_set_free
    }

    /// Runs `pe` on `n_pes` processes, and panics if any fails.
    pub fn run(&self, n_pes: usize, pe: impl FnOnce(&World) -> PeResult) {
        let launch = Launch::in_test(n_pes).time_limit(self.time_limit);
        let launch = self.env.iter().fold(launch, |launch, (name, value)| launch.env(*name, value));
        let outcome = launch.run(|world| {
            assert_eq!(world.backend().to_string(), self.name);
            if self.is_set_free {
                std::thread::scope(|scope| scope.spawn(|| world.quiet()).join().unwrap())?;
            }
            pe(world)
        });
        outcome.unwrap();
    }
}
