//! Programs of the OpenSHMEM standard, built by `oshcc` and started by `oshrun`.

use rstest::rstest;

use crate::site::{Site, site};

pub const STRICT: &str = "-Wall -Wextra -pedantic -Werror";

#[rstest]
#[case::ipc("oshrun")]
#[case::sim("oshrun --backend sim")]
#[cfg_attr(feature = "ro", case::ro("ROCSHMEM_DISABLE_MIXED_IPC=1 oshrun --backend ro"))]
#[cfg_attr(
    feature = "gda",
    case::gda_model(
        "ROCSHMEM_DISABLE_MIXED_IPC=1 ROCSHMEM_GDA_PROVIDER=mlx5-model oshrun --backend gda"
    )
)]
#[cfg_attr(
    feature = "gda",
    ignore = "boots a virtual machine: make test-verbs",
    case::soft_roce(
        r#"ROCSHMEM_DISABLE_MIXED_IPC=1 OXSHMEM_GDA_QUEUES=3 RXE_MEMORY=3G "$CHECKOUT/scripts/soft-roce-vm" oshrun --backend gda"#
    )
)]
fn every_family_works_on_1_2_3_and_8_pes(site: Site, #[case] launcher: &str) {
    site.run(&format!("oshcc -std=c11 {STRICT} -fPIE -pie main.c remote.c collectives.c -pthread"));
    for n_pes in [1, 2, 3, 8] {
        let printed =
            site.run(&format!("export SHMEM_SYMMETRIC_SIZE=4M; {launcher} -np {n_pes} ./a.out"));
        assert_eq!(printed, format!("{n_pes} PEs pass\n"));
    }
}

#[rstest]
#[case::as_an_object("oshcc -c old.c -o one.o; oshcc one.o")]
#[case::as_cpp("oshc++ -x c++ old.c")]
#[ignore = "needs pkg-config: make test-ci"]
#[case::ci_statically(
    "cc -no-pie old.c -I$PREFIX/include $PREFIX/lib/liboxshmem.a -lm \
     $(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig pkg-config --static --libs oxshmem)"
)]
fn an_old_program_runs_under_a_profiling_tool_however_it_is_linked(
    site: Site,
    #[case] build: &str,
) {
    assert_eq!(site.run(&format!("{build}; oshrun -n 3 ./a.out")), "3 PEs, 1 add seen\n");
}

#[rstest]
fn both_dialects_work_in_one_file_and_in_an_exit_handler(site: Site) {
    assert_eq!(site.run("oshc++ -Wall -Werror both.cpp; oshrun -n 3 ./a.out"), "both\n");
}

#[rstest]
fn oshcc_answers_what_build_systems_ask(site: Site) {
    assert!(site.run("oshcc -E old.c").contains("shmem_int_fadd"));
    assert!(site.run("oshcc --showme -O1 old.c").starts_with("cc -I"));
    assert!(site.run("oshcc --version; oshcc -v").contains("cc"));
    // As `configure` looks for a function: with no header, and a wrong prototype.
    site.run("echo 'char shmem_init(); int main() { return shmem_init(); }' | oshcc -x c -");
    assert_eq!(site.fail("echo 'int x = ;' > bad.c; oshcc bad.c").0, 1);
}

#[rstest]
fn mistakes_end_the_job_by_name_and_settings_work(site: Site) {
    site.run("oshcc mistakes.c");
    for (mistake, words) in [
        ("early", "shmem_long_p: this process is in no job"),
        ("early_rank", "shmem_my_pe: this process is in no job"),
        ("stack", "shmem_long_p on PE 1: 0x"),
        ("pe", "shmem_long_atomic_inc on PE 1: there is no PE 5"),
        ("compare", "shmem_long_wait_until on PE 1: there is no comparison 9"),
        ("unlock", "shmem_clear_lock on PE 1: this PE does not hold"),
        ("outsider", "shmem_barrier on PE 1: this PE is not in the active set"),
        ("context", "shmem_ctx_long_p on PE 1: the context is invalid"),
    ] {
        let (status, errors) = site.fail(&format!("oshrun -n 2 ./a.out {mistake}"));
        assert!(status == 1 && errors.contains(words), "{mistake}: {status}: {errors}");
    }
    assert_eq!(site.run("oshrun -n 3 ./a.out exit || echo \" $?\""), "last words 42\n");

    for size in ["SHMEM_SYMMETRIC_SIZE=1.5m", "SMA_SYMMETRIC_SIZE=1536K"] {
        assert_eq!(site.run(&format!("{size} oshrun -n 2 ./a.out heap")), "heap 1 0\n");
    }
    assert_eq!(site.run("SHMEM_VERSION=1 oshrun -n 2 ./a.out").matches("OpenSHMEM 1.5").count(), 1);
    assert!(site.run("SHMEM_INFO=y ./a.out").contains("SHMEM_SYMMETRIC_SIZE = unset"));
    let said = site.run("SHMEM_DEBUG=1 ./a.out 2>&1");
    assert!(said.contains("PE 0 of 1 uses ipc") && said.lines().count() < 10, "{said}");
}

#[cfg(feature = "ro")]
#[rstest]
fn on_ro_a_strided_get_makes_no_round_trip_for_each_element(site: Site) {
    let job = "oshcc strided.c; ROCSHMEM_DISABLE_MIXED_IPC=1 oshrun -n 2 --backend ro ./a.out";
    let times_quicker: f64 = site.run(job).parse().unwrap();
    assert!(times_quicker > 3.0, "{times_quicker}");
}

#[rstest]
fn a_child_has_its_own_copy_of_a_heap_that_has_grown(site: Site) {
    let job = "ROCSHMEM_HEAP_SIZE=auto OXSHMEM_HOST_MEMORY=64GiB oshrun -n 2 ./a.out";
    assert_eq!(site.run(&format!("oshcc grown.c; ulimit -d 8000000; {job}")), "7 7\n7 7\n");
}

#[rstest]
#[ignore = "downloads and builds shmem4py: make test-peers"]
fn peer_shmem4py_builds_and_runs(site: Site) {
    site.run("python3 -m venv env; CFLAGS=-O0 OSHCC=oshcc env/bin/pip install -q --no-cache-dir shmem4py");
    assert_eq!(site.run("oshrun -n 4 env/bin/python with_shmem4py.py"), "4 PEs pass\n");
}
