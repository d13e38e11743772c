//! A PE is an ordinary process: it has threads, signals, children and descriptors, and may crash.

use std::fs;

use rstest::rstest;

use crate::site::{Site, site};

const BUILD: &str = "oshcc -Wall -Wextra -Werror process.c -pthread";

/// A launch on each backend that is built, in which no PE maps another unless it must. A test that
/// uses this has `on_every_backend` in its name, so that `make test-ci` runs it again.
fn launchers() -> Vec<&'static str> {
    let gda = "ROCSHMEM_DISABLE_MIXED_IPC=1 ROCSHMEM_GDA_PROVIDER=mlx5-model oshrun --backend gda";
    let all = [
        (true, "oshrun"),
        (true, "oshrun --backend sim"),
        (cfg!(feature = "ro"), "ROCSHMEM_DISABLE_MIXED_IPC=1 oshrun --backend ro"),
        (cfg!(feature = "gda"), gda),
    ];
    all.into_iter().filter(|it| it.0).map(|it| it.1).collect()
}

#[track_caller]
fn passes_everywhere(site: &Site, program: &str) {
    for launcher in launchers() {
        assert_eq!(site.run(&format!("{launcher} -n 2 {program}")), "2 PEs pass\n", "{launcher}");
    }
}

#[rstest]
#[case::the_program_takes_its_own_signals("signals")]
#[case::no_thread_loses_a_write_or_wakes_at_init_or_finalize("threads")]
#[case::a_forked_child_has_a_copy_of_what_was_touched("forks")]
#[case::a_childs_first_signal_is_its_own("signalled_child")]
#[case::closed_standard_descriptors_stay_useless("no_standard_descriptors")]
fn on_every_backend(site: Site, #[case] case: &str) {
    site.run(BUILD);
    passes_everywhere(&site, &format!("./a.out {case}"));
}

#[rstest]
#[case::a_signal_still_interrupts_a_system_call("signal_in_pause")]
#[case::a_long_read_into_a_variable_loses_nothing("long_read")]
fn while_threads_are_paused(site: Site, #[case] case: &str) {
    assert_eq!(site.run(&format!("{BUILD}; ./a.out {case}")), "1 PEs pass\n");
}

#[rstest]
fn a_child_cannot_touch_a_heap_that_is_too_large_to_copy(site: Site) {
    let printed = site.run(&format!("{BUILD}; OXSHMEM_HOST_MEMORY=400M ./a.out large_heap"));
    assert_eq!(printed, "1 PEs pass\n");
}

#[rstest]
fn on_every_backend_closing_the_jobs_descriptors_ends_it_with_a_line_and_harms_no_file(site: Site) {
    assert_eq!(site.run(&format!("{BUILD}; ./a.out closed_descriptors")), "1 PEs pass\n");
    for launcher in launchers().into_iter().chain(["oshrun --trace trace"]) {
        let (status, errors) = site.fail(&format!("{launcher} -n 2 ./a.out closed_descriptors"));
        assert!(status == 1 && errors.contains("has closed oxshmem's"), "{launcher}: {errors}");
        assert_eq!(fs::read(site.path("own")).unwrap(), b"", "{launcher}");
    }
}

#[rstest]
fn on_every_backend_closing_descriptors_after_finalize_troubles_only_mpi_which_says_so(site: Site) {
    site.run(BUILD);
    for launcher in launchers() {
        let (status, errors) = site.fail(&format!("{launcher} -n 2 ./a.out closed_after_finalize"));
        if launcher.ends_with("--backend ro") {
            assert!(status < 124 && errors.contains("MPI cannot be finalized"), "{errors}");
        } else {
            assert_eq!((status, &*errors), (0, ""), "{launcher}");
        }
    }
}

#[rstest]
fn a_core_holds_what_its_own_pe_has_touched_and_no_more(site: Site) {
    let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    if pattern.contains(['|', '@', '/']) || site.run("ulimit -Hc") != "unlimited\n" {
        return eprintln!("skipped: this machine writes no whole core to the working folder");
    }
    site.run(&format!("{BUILD}; mkdir cores"));
    let (status, errors) = site.fail("cd cores; ulimit -c unlimited; oshrun -n 3 ../a.out core");
    assert_eq!(status, 128 + 11, "{errors}");
    let kib: u32 = site.run("du -sk cores | cut -f 1").trim().parse().unwrap();
    assert!(kib < 64 << 10, "the core takes {kib} KiB");
    let found = site
        .run("cat cores/* | tr -s '\\0' '\\n' | grep -aoE '(heap|variable) of PE [0-9]' | sort -u");
    assert_eq!(found, "heap of PE 1\nvariable of PE 1\n");
}

#[rstest]
fn the_handler_for_cores_ends_a_process_that_calls_it_with_no_details(site: Site) {
    if site.run("ulimit -Hc") == "0\n" {
        return eprintln!("skipped: no core may be written, so there is no handler");
    }
    let printed = site.run(&format!("{BUILD}; ulimit -Sc 1; ./a.out chained_handler"));
    assert_eq!(printed, "1 PEs pass\n");
}

#[rstest]
#[ignore = "needs pkg-config: make test-ci"]
fn ci_a_program_with_the_static_library_in_it_has_threads_and_children(site: Site) {
    site.run(
        "cc process.c -pthread -I$PREFIX/include $PREFIX/lib/liboxshmem.a -Wl,--as-needed \
         $(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig pkg-config --static --libs oxshmem)",
    );
    for case in ["threads", "forks"] {
        assert_eq!(site.run(&format!("oshrun -n 2 ./a.out {case}")), "2 PEs pass\n");
    }
}

#[rstest]
#[ignore = "needs pkg-config, a static C library and a build without MPI: make test-default"]
fn a_static_executable_has_threads_and_children_or_says_how_to_link(site: Site) {
    let by_hand = "cc -static process.c -pthread -I$PREFIX/include";
    let options = "$(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig pkg-config --static --libs oxshmem)";
    for build in [format!("{BUILD} -static"), format!("{by_hand} {options}")] {
        site.run(&build);
        ["./a.out threads", "./a.out forks"].iter().for_each(|it| passes_everywhere(&site, it));
        assert_eq!(site.run("./a.out forks_among_threads"), "1 PEs pass\n");
    }
    site.run(&format!("{by_hand} $PREFIX/lib/liboxshmem.a -lm"));
    let (status, errors) = site.fail("oshrun -n 2 ./a.out forks");
    assert!(status == 1 && errors.contains("link it with `oshcc -static`"), "{errors}");
}

#[cfg(feature = "ro")]
#[rstest]
fn a_build_with_ro_links_all_but_the_c_library_and_mpi_statically(site: Site) {
    site.shell(&format!("{BUILD} -static")).expect(0, &["still loads the C library"]);
    assert_eq!(site.run("rm $PREFIX/lib/liboxshmem*; oshrun -n 2 ./a.out forks"), "2 PEs pass\n");
}

#[rstest]
fn different_executables_share_the_heap_and_no_variable(
    site: Site,
    #[values("sha1", "none")] build_id: &str,
) {
    site.run(&format!(
        "build='oshcc two_builds.c -Wl,--build-id={build_id}'; $build -o first; \
         $build -DEXTRA=1 -o near; $build -DEXTRA=99999 -o far; strip first -o copy"
    ));
    let with = |other: &str, memory: &str| {
        let choose = format!("mkdir taken 2>&- && exec ./first $0; exec ./{other} $0");
        format!("rm -rf taken; oshrun -n 2 sh -c '{choose}' {memory}")
    };
    assert_eq!(site.run(&with("copy", "variable")), "42 1\n");
    for other in ["near", "far"] {
        assert_eq!(site.run(&with(other, "heap")), "42 0\n");
        let (status, errors) = site.fail(&with(other, "variable"));
        assert!(status == 1 && errors.contains("the PEs run different executables"), "{errors}");
    }
}

#[rstest]
fn large_constants_are_symmetric_or_refused_by_name(site: Site) {
    assert_eq!(site.run("oshcc '-DBYTES=(20 << 20)' constants.c; ./a.out"), "7\n");
    // This model puts large constants between the small variables and the large.
    if cfg!(target_arch = "x86_64") {
        assert_eq!(site.run("oshcc -mcmodel=medium -DBYTES=999999 constants.c; ./a.out"), "7\n");
    }
    let (status, errors) = site.fail("oshcc '-DBYTES=(65 << 20)' constants.c; ./a.out");
    assert!(status == 1 && errors.contains("over 64 MiB of constants"), "{errors}");
}

#[rstest]
fn on_every_backend_a_registered_buffer_is_one_memory_with_the_heap_or_is_refused(site: Site) {
    site.run("oshc++ -O0 -Wall -Werror registered.cpp");
    passes_everywhere(&site, "./a.out");
}
