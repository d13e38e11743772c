//! How `oshrun` ends a job: statuses, signals, and the output of PEs that have done nothing wrong.

use rstest::rstest;

use crate::site::{Site, site};

/// The `ro` feature adds one, so `make test-ci` runs this file again.
const LAUNCHERS: &[&str] = &[
    "oshrun -n 2",
    #[cfg(feature = "ro")]
    "oshrun -n 2 --backend ro",
];

/// Gives a shell's status for the job, and all its output.
fn run(site: &Site, command: &str) -> (i32, String) {
    let launcher = format!("export LAUNCHER=$$; exec env --default-signal {command}");
    let script = format!("ulimit -c 0; exec setsid sh -c '{launcher}' 2>&1");
    let ran = site.shell(&script);
    (ran.status, ran.out)
}

/// Runs `job_exit.c` with `arguments` under each launcher.
#[track_caller]
fn expect(site: &Site, arguments: &str, status: i32, parts: &[&str]) {
    site.run("test -e a.out || oshcc -Wall -Wextra -Werror job_exit.c");
    for launcher in LAUNCHERS {
        let (ended, output) = run(site, &format!("{launcher} {arguments}"));
        let has_all = parts.iter().all(|part| output.contains(part));
        assert!(ended == status && has_all, "{launcher} {arguments}: {ended}\n{output}");
    }
}

#[rstest]
#[case::status(0, 3, "exited with status 3")]
#[case::crash(6, 134, "was killed by signal 6 (SIGABRT)")]
fn a_failure_after_finalize_costs_the_others_no_output(
    site: Site,
    #[case] signal: i32,
    #[case] status: i32,
    #[case] line: &str,
) {
    let parts = ["before 0", "before 1", "after 0", "oxshmem: PE 1 (process ", line];
    expect(&site, &format!("./a.out late {signal}"), status, &parts);
}

#[rstest]
fn a_signal_that_kills_a_pe_is_named(site: Site) {
    expect(&site, "./a.out crash 11", 139, &["PE 1 (process ", "signal 11 (SIGSEGV)", "before 0"]);
    let (status, output) = run(&site, "ROCSHMEM_SLR_NP=2 ./a.out crash 11");
    assert!(status == 139 && output.contains("(SIGSEGV)"), "{output}");
}

/// A negative one goes to the launcher's process group, as Ctrl-C does.
#[rstest]
fn a_signal_reaches_each_pe_once_and_its_handler_has_time(
    site: Site,
    #[values(1, 2, 10, 12, 15, -2, -15)] signal: i32,
) {
    expect(
        &site,
        &format!("./a.out save {signal}"),
        0,
        &["saved 0 after 1\n", "saved 1 after 1\n"],
    );
}

#[rstest]
#[case::exits_first("./a.out exit 15", 1)]
#[case::has_no_handler("./a.out alone 15", 143)]
#[case::dies_of_ctrl_c("./a.out alone -2", 130)]
#[case::is_a_script_that_dies(r#"sh -c "./a.out save 15; true""#, 143)]
fn a_pe_saves_its_work_though_another(site: Site, #[case] command: &str, #[case] status: i32) {
    expect(&site, command, status, &["saved 0 after 1\n"]);
}

#[rstest]
fn pes_that_go_on_after_a_signal_are_ended_with_their_output(site: Site) {
    site.run("oshcc job_exit.c");
    for launcher in LAUNCHERS {
        let command = format!("OXSHMEM_GRACE_PERIOD=500ms {launcher} ./a.out deaf 15");
        let (status, output) = run(&site, &command);
        let parts = ["before 1", "did not end within 500ms of SIGTERM (OXSHMEM_GRACE_PERIOD)"];
        assert!(status == 143 && parts.iter().all(|part| output.contains(part)), "{output}");
    }
}

#[rstest]
fn a_pe_that_exits_with_0_before_init_is_named_at_once(site: Site) {
    let command = r#"sh -c "test \$OXSHMEM_LAUNCH_RANK = 1 || exec ./a.out crash 0""#;
    expect(&site, command, 1, &["PE 1 (process ", "exited without joining the job"]);
}
