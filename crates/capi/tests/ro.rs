//! A C++ program that has its own MPI.

use oxshmem::{BackendKind, Settings};
use oxshmem_testing::compilers::{STRICT, compiler, link, mpi_wrapper};
use oxshmem_testing::paths::checkout;
use oxshmem_testing::run_job;

#[test]
fn each_half_of_an_mpi_job_is_a_job_on_any_backend() {
    let mut mpicxx = compiler(mpi_wrapper("mpicxx"));
    mpicxx.args(STRICT).arg("-DOMPI_SKIP_MPICXX");
    let program =
        link(mpicxx.arg(checkout().join("crates/capi/tests/programs/halves.cpp")), "halves");

    let mut settings = Settings::from_env().unwrap();
    settings.backend = Some(BackendKind::Ro);
    for backend in ["ro", "ipc"] {
        let env = [
            ("ROCSHMEM_BACKEND", backend),
            ("ROCSHMEM_DISABLE_MIXED_IPC", "1"),
            ("ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME", "lo"),
            ("OXSHMEM_DEVICE", "cpu"),
        ];
        let (outcome, output) = run_job(oxshmem_engine::launcher(4, &program, &settings), &env);
        assert_eq!(outcome.status(), 0, "{output}");
        let mut lines = Vec::from_iter(output.lines().filter(|line| line.starts_with("rank")));
        lines.sort_unstable();
        let wanted = [(0, 0, 2), (1, 0, 3), (2, 1, 0), (3, 1, 1)];
        let line = |(rank, pe, from)| format!("rank {rank} is PE {pe} of 2, and hears from {from}");
        assert_eq!(lines, wanted.map(line));
    }
}
