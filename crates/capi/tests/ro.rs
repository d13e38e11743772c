//! A C++ program that has its own MPI.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use oxshmem::{BackendKind, Settings};

#[test]
fn each_half_of_an_mpi_job_is_a_job_on_any_backend() {
    let (here, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let [library, program, log] =
        ["liboxshmem.so", "halves", "log"].map(|it| folder.path().join(it));
    let built = env::current_exe().unwrap().with_file_name("liboxshmem_capi.so");
    std::os::unix::fs::symlink(built, &library).unwrap();
    let mut mpicxx =
        Command::new(option_env!("MPICC").unwrap_or("mpicc").replace("mpicc", "mpicxx"));
    mpicxx.args(["-std=c++17", "-Wall", "-Wextra", "-Werror", "-DOMPI_SKIP_MPICXX", "-I"]);
    mpicxx.arg(here.join("../../include")).arg(here.join("tests/programs/halves.cpp"));
    mpicxx.arg(library).arg(format!("-Wl,-rpath={}", folder.path().display()));
    assert!(mpicxx.arg("-o").arg(&program).status().unwrap().success());

    let mut settings = Settings::from_env().unwrap();
    settings.backend = Some(BackendKind::Ro);
    for backend in ["ro", "ipc"] {
        let job = oxshmem_engine::launcher(4, &program, &settings).env("ROCSHMEM_BACKEND", backend);
        let job = job.env("ROCSHMEM_DISABLE_MIXED_IPC", "1").env("OXSHMEM_DEVICE", "cpu");
        let job = job.env("ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME", "lo");
        let job = job.time_limit(Duration::from_secs(120)).output(fs::File::create(&log).unwrap());
        let (outcome, output) = (job.run(&settings).unwrap(), fs::read_to_string(&log).unwrap());
        assert_eq!(outcome.status(), 0, "{output}");
        let mut lines = Vec::from_iter(output.lines().filter(|line| line.starts_with("rank")));
        lines.sort_unstable();
        let wanted = [(0, 0, 2), (1, 0, 3), (2, 1, 0), (3, 1, 1)];
        let line = |(rank, pe, from)| format!("rank {rank} is PE {pe} of 2, and hears from {from}");
        assert_eq!(lines, wanted.map(line));
    }
}
