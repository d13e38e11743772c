//! `oxshmem verify`.

use std::fs;
use std::process::Command;

use oxshmem_testing::{Ran, assert_has, assert_has_all, oxshmem, paths, run};
use rstest::rstest;
use tempfile::TempDir;

use crate::headers::broken;

const ON_THE_CPU: [(&str, &str); 2] = [("OXSHMEM_DEVICE", "cpu"), ("ROCSHMEM_BACKEND", "ipc")];

fn verify(args: &str) -> Ran {
    let args: Vec<_> = ["verify"].into_iter().chain(args.split_whitespace()).collect();
    oxshmem(&ON_THE_CPU, &args)
}

fn passes(args: &[&str], wave_width: &str, rows: usize) {
    let env = [ON_THE_CPU[0], ON_THE_CPU[1], ("OXSHMEM_CPU_WAVE_WIDTH", wave_width)];
    let ran = oxshmem(&env, args).expect(0, &[&format!("waves of {wave_width}")]);
    assert!(ran.out.ends_with(&format!("\n{rows} passed, 0 failed, 0 skipped\n")), "{}", ran.out);
}

#[rstest]
fn the_standard_tier_passes(#[values("32", "64")] wave_width: &str) {
    passes(&["verify"], wave_width, 114);
}

#[test]
fn streams_and_collectives_work_every_way_and_at_every_count() {
    let names = "stream,hostteamsyncbarrier,host_collectives,wave_collectives,wg_collectives";
    passes(&["verify", names], "64", 21);
}

#[rstest]
#[ignore = "takes minutes: make test-matrix"]
fn the_whole_matrix_passes(#[values("32", "64")] wave_width: &str) {
    passes(&["verify", "--tier", "extended"], wave_width, 307);
}

fn passes_on_the_simulator(tier: &str, seed: &str, rows: usize) {
    let args = ["verify", "--backend", "sim", "--tier", tier];
    let ran = oxshmem(&[("OXSHMEM_SIM_SEED", seed)], &args).expect(0, &["sim on cpu"]);
    assert!(ran.out.ends_with(&format!("\n{rows} passed, 0 failed, 0 skipped\n")), "{}", ran.out);
}

#[rstest]
fn the_quick_tier_passes_on_the_simulator(#[values("1", "2", "3")] seed: &str) {
    passes_on_the_simulator("quick", seed, 12);
}

#[test]
#[ignore = "takes minutes: make test-matrix"]
fn the_whole_matrix_of_the_full_tier_passes_on_the_simulator() {
    passes_on_the_simulator("full", "0", 293);
}

fn verify_with(headers: &TempDir, args: &str) -> Ran {
    verify(&format!("--headers {} {args}", headers.path().display()))
}

fn failed_rows(ran: &Ran) -> Vec<&str> {
    let ends = ran.out.lines().filter_map(|line| line.split_once("] FAIL "));
    ends.filter_map(|(_, rest)| rest.split(' ').next()).collect()
}

const FETCH: &str =
    "return transport::fetch_atomic_directly(at.there, width, op, operand, expected);";

/// docs/verify.md names these rows. The one that is spared shows that the kernels still compile.
#[rstest]
#[case::a_copy_that_drops_its_tail(
    broken("oxshmem/device/long_copy.hpp", "tail = unsigned(bytes - head - body)", "tail = 0"),
    "put_n2_w1_z1_1048576B get_n2_w1_z1_1048576B wgputsignal_n2_w2_z32_1048576B",
    "p_n2_w1_z1_128B"
)]
#[case::an_atomic_that_sees_half_its_word(
    broken("oxshmem/device/rma.hpp", FETCH, &FETCH.replace("width", "4")),
    "amo_fadd_n2_w1_z1 amo_fetch_n2_w1_z1 amo_fcswap_n2_w1_z1 amo_fetchand_n2_w1_z1",
    "amo_add_n2_w1_z1"
)]
#[case::a_context_that_ignores_its_team(
    broken(
        "oxshmem/device/rma.hpp",
        "return context.start + rank * context.stride",
        "return rank"
    ),
    "teamctxput_n2_w4_z128_1024B teamctxget_n2_w4_z128_1024B",
    "defaultctxput_n2_w4_z128_1024B"
)]
#[case::a_translation_that_ignores_the_stride(
    broken("rocshmem/team.hpp", "src_pe * from.stride", "src_pe"),
    "teamsplit2d_n4_w1_z1 teamctxoddeveninfra_n4_w1_z1 teamctxsubsetparentinfra_n4_w1_z1",
    "teamctxblockinfra_n4_w1_z1"
)]
#[case::a_reduction_that_leaves_out_a_member(
    broken("oxshmem/device/total.hpp", "if (i >= first) total", "if (i > first) total"),
    "teamreduction_n2_w1_z64_32768B teamreducescatter_n2_w1_z64_32768B reduce_wave_n2_w1_z64_32768B",
    "fcollect_n2_w1_z64_32768B"
)]
fn the_matrix_catches(#[case] headers: TempDir, #[case] catching: &str, #[case] spared: &str) {
    let ran = verify_with(&headers, &format!("{catching} {spared}")).expect(1, &["\n1 passed"]);
    assert_eq!(failed_rows(&ran), catching.split(' ').collect::<Vec<_>>(), "{}", ran.out);
}

#[test]
fn a_failure_gives_its_command_and_goes_into_the_xml() {
    let headers = broken("oxshmem/device/rma.hpp", FETCH, &FETCH.replace("width", "4"));
    let xml = headers.path().join("results.xml");
    let args = format!("--junit {} -a 4 -w 2 -z 3", xml.display());
    let ran = verify_with(&headers, &args).expect(1, &["on 64 bits: fetched value"]);
    let command = ran.out.lines().find_map(|line| line.trim().strip_prefix("repeat: ")).unwrap();
    assert_has(run(Command::new("sh").args(["-c", command])).out, "FAIL amo_fadd_n2_w2_z3 ");
    let parts = [r#"failures="1""#, r#"<testcase name="amo_fadd_n2_w2_z3""#, "<failure message="];
    assert_has_all(fs::read_to_string(xml).unwrap(), &parts);
}

#[test]
fn a_hang_costs_one_row() {
    let headers =
        broken("oxshmem/device/rma.hpp", FETCH, &format!("for (;;) shim::relax(); {FETCH}"));
    verify_with(&headers, "init").expect(0, &[]);
    let ran = verify_with(&headers, "--timeout 4 amo_add_n2_w1_z1 amo_fadd_n2_w1_z1 init");
    let ran = ran.expect(1, &["time limit of 4s", "2 passed, 1 failed"]);
    assert_eq!(failed_rows(&ran), ["amo_fadd_n2_w1_z1"]);
}

#[test]
fn a_job_that_cannot_start_fails_its_rows() {
    let env = [("OXSHMEM_DEVICE", "hip"), ("HIP_VISIBLE_DEVICES", "-1")];
    oxshmem(&env, &["verify", "amo_set"]).expect(1, &["hip", "0 passed, 3 failed"]);
}

#[rstest]
#[case("-a 26 -w 3 -z 70 -s 4KiB -noverif -localbuftype host", 0, "pass wgput_n2_w3_z70_4096B")]
#[case("-a GetNbi -n 3 -z 8 -v 1k -localbuftype device", 0, "pass getnbi_n3_w1_z8_1024B")]
#[case("-a alltoall -w 2", 125, "0 passed, 0 failed, 1 skipped")]
#[case("--list --tier quick AMO,init", 0, "amo_add_n2_w1_z1 ")]
#[case("puts", 2, "\"puts\" is no row, kind or label")]
#[case("--tier quick tile", 2, "give --tier comprehensive")]
#[case("-a 155", 2, "no kind's name or number")]
#[case("-a put -z 1025", 2, "1..=1024")]
#[case("-a put -s 0", 2, "give a size from 1")]
#[case("init --junit /nowhere/results.xml", 2, "cannot write /nowhere/results.xml")]
fn flags_do_as_they_say(#[case] args: &str, #[case] status: i32, #[case] shown: &str) {
    verify(args).expect(status, &[shown]);
}

#[test]
fn under_a_launcher_rows_take_the_jobs_size() {
    let command = paths::oxshmem();
    let args = ["run", "-n", "3", command.to_str().unwrap(), "verify", "barrierall", "init"];
    let ran = oxshmem(&ON_THE_CPU, &args).expect(0, &["pass barrierall_n3_w1_z1"]);
    assert!(ran.out.ends_with(" s\n2 passed, 0 failed, 0 skipped\n"), "{}", ran.out);
}
