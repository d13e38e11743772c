//! The command, where it starts `mpirun` itself.

use oxshmem_testing::{Ran, assert_has};

const DISABLE_MIXED_IPC: &str = "ROCSHMEM_DISABLE_MIXED_IPC";

fn on_the_cpu(env: &[(&str, &str)], args: &[&str]) -> Ran {
    oxshmem_testing::oxshmem(&[&[("OXSHMEM_DEVICE", "cpu")], env].concat(), args)
}

#[test]
fn a_programs_arguments_reach_it_as_they_are() {
    let words = [":", "--mca", "-n", "$HOME `x` \"y\"", ""];
    let run = ["run", "--backend", "ro", "-n", "1", "printf", "<%s>"];
    let ran = on_the_cpu(&[], &[&run[..], &words].concat());
    assert_eq!(ran.printed(), words.map(|word| format!("<{word}>")).concat());
}

#[test]
fn run_exits_as_its_failing_program_does() {
    on_the_cpu(&[], &["run", "--backend", "ro", "-n", "3", "sh", "-c", "exit 3"]).expect(3, &[]);
}

#[test]
fn a_missing_mpirun_is_named() {
    let env = [("OXSHMEM_MPIRUN", "no-such-mpirun")];
    let ran = on_the_cpu(&env, &["run", "--backend", "ro", "-n", "2", "true"]);
    assert_has(ran.printed(), "\"no-such-mpirun\" (see OXSHMEM_MPIRUN)");
}

#[test]
fn info_says_how_mpi_is_used() {
    let with = |windows| on_the_cpu(&[("OXSHMEM_RO_WINDOWS", windows)], &["info"]).printed();
    assert!(with("auto").contains("transfers from 64 KiB are one-sided"));
    assert!(with("never").contains("all transfers go in messages"));
}

/// The counts of `MPI carried …`, in its order.
fn verify(args: &[&str], disable_mixed_ipc: Option<&str>) -> Vec<u64> {
    let env = disable_mixed_ipc.map(|value| (DISABLE_MIXED_IPC, value));
    let text =
        on_the_cpu(env.as_slice(), &[&["verify", "--backend", "ro"], args].concat()).printed();
    assert!(text.ends_with(" passed, 0 failed, 0 skipped\n"), "{text}");
    let line = text.lines().find(|line| line.starts_with("MPI carried")).unwrap();
    line.split(' ').flat_map(str::parse).collect()
}

#[test]
fn the_quick_tier_passes_and_its_bytes_go_through_mpi() {
    let counts = verify(&["--tier", "quick"], None);
    assert!(counts[0] > 1 << 16 && counts[2] > 1 << 20, "{counts:?}");
}

#[test]
fn verify_leaves_intra_node_pes_mapped_when_it_is_told_to() {
    assert_eq!(verify(&["-a", "put"], Some("0")), [0; 4]);
}

/// A fetch-add takes nanoseconds on shared memory, and a round trip of messages through MPI.
#[test]
fn bench_times_mpi_unless_it_is_told_to_map_intra_node_pes_and_then_says_so() {
    let bench = |disable_mixed_ipc| {
        let args = ["bench", "--json", "--backend", "ro", "host_fetch_add"];
        let ran = on_the_cpu(&[(DISABLE_MIXED_IPC, disable_mixed_ipc)], &args);
        let report: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
        let result = &report["results"][0];
        (result["nanoseconds"].as_f64().unwrap(), result["caveat"].to_string())
    };
    let ((by_default, no_caveat), (mapped, caveat)) = (bench(""), bench("0"));
    assert!(by_default > 3.0 * mapped, "{by_default} ns by default, and {mapped} ns mapped");
    assert!(no_caveat == "null" && caveat.contains("ran on shared memory"), "{no_caveat} {caveat}");
}
