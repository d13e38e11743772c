//! The cases of `programs/host.cpp`, on each backend and under each way to start.

use std::process::Command;

use oxshmem::{BackendKind, Settings};
use oxshmem_testing::{run_job, succeed};
use rstest::rstest;

use crate::host::{CASES, HOST};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    Launcher,
    UniqueId,
    Mpirun,
    /// The program starts its own PEs.
    Itself,
}

fn all_cases_pass(backend: BackendKind, start: Start) {
    let mut settings = Settings::default();
    settings.backend = Some(backend);
    for &(case, sizes, own) in CASES {
        let (n_pes, name) = (sizes[sizes.len() / 2], backend.to_string());
        let mut env = vec![
            ("ROCSHMEM_BACKEND", &*name),
            ("ROCSHMEM_HEAP_SIZE", "16MiB"),
            ("ROCSHMEM_GDA_PROVIDER", "mlx5-model"),
            ("ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME", "lo"),
        ];
        env.extend((backend != BackendKind::Ipc).then_some(("ROCSHMEM_DISABLE_MIXED_IPC", "1")));
        env.extend((start == Start::UniqueId).then_some(("TEST_BY_UNIQUE_ID", "1")));
        env.extend(own);
        let mut command = Command::new("timeout");
        command.arg("120").envs(env.iter().copied());
        match start {
            Start::Launcher | Start::UniqueId => {
                let launcher = oxshmem_engine::launcher(n_pes, &*HOST, &settings);
                let (outcome, log) = run_job(launcher.args([case]), &env);
                assert_eq!(outcome.status(), 0, "{case}:\n{log}");
                continue;
            }
            Start::Mpirun => {
                command.args(["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]);
                command.args(["--bind-to", "none", "-n", &n_pes.to_string()])
            }
            Start::Itself => command.env("ROCSHMEM_SLR_NP", n_pes.to_string()),
        };
        succeed(command.arg(&*HOST).arg(case));
    }
}

#[rstest]
#[case::ipc(BackendKind::Ipc, Start::Itself)]
#[case::sim(BackendKind::Sim, Start::UniqueId)]
#[cfg_attr(feature = "gda", case::gda(BackendKind::Gda, Start::Launcher))]
#[cfg_attr(feature = "ro", case::ro(BackendKind::Ro, Start::Mpirun))]
fn the_hosts_calls_work(#[case] backend: BackendKind, #[case] start: Start) {
    all_cases_pass(backend, start);
}

#[rstest]
#[case::ipc(BackendKind::Ipc)]
#[case::sim(BackendKind::Sim)]
#[cfg_attr(feature = "gda", case::gda(BackendKind::Gda))]
#[cfg_attr(feature = "ro", case::ro(BackendKind::Ro))]
#[ignore = "slow, and needs MPI: make test-failures"]
fn the_hosts_calls_work_in_every_pairing(
    #[case] backend: BackendKind,
    #[values(Start::Launcher, Start::UniqueId, Start::Mpirun, Start::Itself)] start: Start,
) {
    all_cases_pass(backend, start);
}
