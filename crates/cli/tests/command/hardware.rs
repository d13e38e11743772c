//! `oxshmem verify` on hardware that lacks capabilities, and its `--report`.

use std::fs;

use oxshmem_testing::{Ran, assert_has, assert_line_has, oxshmem, paths};
use rstest::rstest;
use serde_json::Value;
use tempfile::TempDir;

use crate::headers::{and_broken, broken};

type Env<'a> = &'a [(&'a str, &'a str)];

fn run(env: Env, args: &str) -> Ran {
    let env = [&[("OXSHMEM_DEVICE", "cpu"), ("ROCSHMEM_BACKEND", "ipc")], env].concat();
    oxshmem(&env, &Vec::from_iter(args.split_whitespace()))
}

/// Runs a command that ends in `--report`, and gives the file too.
fn report(env: Env, args: &str) -> (Ran, String, Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let ran = run(env, &format!("{args} --report {}", file.path().display()));
    let text = fs::read_to_string(file).unwrap();
    let json = serde_json::from_str(&text).unwrap_or_else(|_| panic!("{}", ran.printed()));
    (ran, text, json)
}

fn results(json: &Value, part: &str) -> Vec<String> {
    let line =
        |it: &Value| format!("{} {}", it["name"].as_str().unwrap(), it["result"].as_str().unwrap());
    json[part].as_array().unwrap().iter().map(line).collect()
}

#[rstest]
#[ignore = "takes minutes: make test-matrix"]
fn the_whole_matrix_passes_without(
    #[values("peer-mapping", "peer-atomics", "stream-ops", "word-copies")] capability: &str,
) {
    let ran = run(&[("OXSHMEM_WITHOUT", capability)], "verify --tier extended");
    ran.expect(0, &["\n307 passed, 0 failed, 0 skipped"]);
}

/// Headers in which an atomic on a peer's heap ends the kernel, where over PCIe it would be lost.
fn as_over_pcie() -> TempDir {
    const UPDATE: &str = "  if (width == 4) {\n    return update_word";
    let refusing = format!(
        "  void refuse_peers(const void*);\n  if (op != AtomicOp::Fetch) refuse_peers(at);\n{UPDATE}"
    );
    let definition = r#"}
        inline void oxshmem::shim::refuse_peers(const void* at) {
          using namespace device;
          for (int pe = 0; pe < state().n_pes; ++pe) {
            const int64_t offset = state().peer_offsets[pe];
            const bool is_there = offset != UNMAPPED && heap_offset(at) - offset < state().segment_bytes;
            if (is_there && pe != state().my_pe) fail("an atomic", "it crosses PCIe to PE", pe, "");
          }
        }"#;
    let folder = broken("oxshmem/device/shim.hpp", UPDATE, &refusing);
    and_broken(folder, "oxshmem/device/state.hpp", "}  // namespace oxshmem::device", definition)
}

#[test]
#[ignore = "takes a minute: make test-ci"]
fn ci_without_peer_atomics_no_kernel_makes_one() {
    let headers = as_over_pcie();
    let verify = format!("verify --headers {}", headers.path().display());
    run(&[], &format!("{verify} amo_add_n2_w1_z1")).expect(1, &["it crosses PCIe"]);
    run(&[("OXSHMEM_WITHOUT", "peer-atomics")], &verify).expect(0, &["\n114 passed"]);
}

#[rstest]
#[case("peer-atomics", "with PE 1: peer-mapping, stream-ops\n")]
#[case(" Stream_Ops; peer-atomics,", "with PE 1: peer-mapping\n")]
#[case("peer-mapping", "with PE 1: none\n")]
fn info_shows_what_is_left(#[case] without: &str, #[case] line: &str) {
    run(&[("OXSHMEM_WITHOUT", without)], "info --pairs").expect(0, &[line, "a relay through host"]);
}

#[rstest]
#[case::by_itself("verify -n 3 amo_add")]
#[case::under_a_launcher(&format!("run -n 3 {} verify amo_add", paths::oxshmem().display()))]
fn a_report_has_all_parts_and_names_no_host(#[case] command: &str) {
    let cache = paths::kernel_cache();
    let env = [
        ("ROCSHMEM_BOOTSTRAP_HOSTID", "secret-host"),
        ("OXSHMEM_CACHE_DIR", cache.to_str().unwrap()),
        ("OXSHMEM_WITHOUT", "stream-ops"),
    ];
    let (ran, text, json) = report(&env, command);
    assert_line_has(&ran.expect(0, &[" 0 failed"]).out, &["pass fence-orders-puts"]);
    assert_eq!((&json["format_version"], &json["unfinished"]), (&1.into(), &Value::Null));
    assert_eq!(json["settings"]["OXSHMEM_WITHOUT"], "stream-ops");
    assert_eq!(
        json["pes"][2]["peers"][1]["capabilities"].to_string(),
        r#"["peer-mapping","peer-atomics"]"#
    );
    let assumptions = results(&json, "assumptions");
    assert_eq!(
        assumptions.iter().filter(|it| it.ends_with(" passed")).count(),
        8,
        "{assumptions:?}"
    );
    assert_has(
        assumptions.join("\n"),
        "puts-reach-a-full-gpu skipped: the CPU device is never full",
    );
    assert!(
        json["speeds"][1]["to_pe"] == 2 && json["speeds"][1]["results"][0]["nanoseconds"].is_f64()
    );
    assert_eq!(results(&json, "matrix")[0], "amo_add_n3_w1_z1 passed");

    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let words = Vec::from_iter(text.split(|it: char| !it.is_alphanumeric() && !"-.".contains(it)));
    assert!(!words.contains(&host.trim()) && !words.contains(&"secret-host"), "{text}");
    assert!(!text.contains(paths::libraries().parent().unwrap().to_str().unwrap()), "{text}");
}

#[test]
fn a_report_of_a_job_that_does_not_start_says_so() {
    let (ran, _, json) =
        report(&[("OXSHMEM_DEVICE", "hip"), ("HIP_VISIBLE_DEVICES", "-1")], "verify init");
    ran.expect(1, &["hip"]);
    assert_eq!(
        (results(&json, "assumptions"), &json["backends"]["ipc"]),
        (vec!["start-up failed".into()], &"ready".into())
    );
    run(&[], "verify --report /nowhere/report.json")
        .expect(2, &["cannot write /nowhere/report.json"]);
}

#[cfg(feature = "gda")]
const ON_THE_MODEL: [(&str, &str); 3] = [
    ("ROCSHMEM_BACKEND", "gda"),
    ("ROCSHMEM_GDA_PROVIDER", "mlx5-model"),
    ("ROCSHMEM_DISABLE_MIXED_IPC", "1"),
];

/// A quiet rings more doorbells than a context has shared registers.
#[cfg(feature = "gda")]
#[test]
fn on_gda_no_ring_is_lost_among_16_pes() {
    run(&ON_THE_MODEL, "verify --timeout 120 -n 16 amo_add_n2_w1_z1").expect(0, &["1 passed"]);
}

/// The software mlx5 shows each of these faults, and the assumption that names it fails.
#[cfg(feature = "gda")]
#[rstest]
#[case::no_strong_order(
    "",
    "mlx5.hpp",
    "Strong ? STRONG : FENCED",
    "Strong ? FENCED : FENCED",
    "fence-orders-puts signal-follows-payload"
)]
#[case::a_relaxed_write_after_a_fence(
    "",
    "calls.hpp",
    "FROM && may_relax(qp_set)",
    "FROM",
    "fence-orders-puts"
)]
#[case::no_flush_at_a_fence(
    "ordered-writes",
    "calls.hpp",
    "is_fence && !nic().flushes",
    "is_fence",
    "fence-orders-puts"
)]
#[case::no_flush_before_a_signal(
    "ordered-writes",
    "calls.hpp",
    "signals && nic().flushes",
    "false",
    "signal-follows-payload"
)]
#[case::no_flush_after_a_get(
    "ordered-writes",
    "queue.hpp",
    "if (nic().flushes) await",
    "if (false) await",
    "get-is-whole-on-return"
)]
fn on_gda_a_report_catches(
    #[case] without: &str,
    #[case] header: &str,
    #[case] right: &str,
    #[case] wrong: &str,
    #[case] catching: &str,
) {
    let env = [&ON_THE_MODEL[..], &[("OXSHMEM_WITHOUT", without)]].concat();
    let headers = broken(&format!("oxshmem/nic/{header}"), right, wrong);
    let (ran, _, json) =
        report(&env, &format!("verify --headers {} init_n2_w1_z1", headers.path().display()));
    let found = results(&json, "assumptions").join("\n");
    ran.expect(1, &["FAIL"]);
    catching.split(' ').for_each(|it| assert_has(&found, &format!("{it} failed")));
}
