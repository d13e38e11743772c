//! The `oxshmem` command.

use oxshmem_testing::paths::{rocm_stand_in, scratch};
use oxshmem_testing::{Ran, assert_line_has};
use rstest::rstest;

fn oxshmem(version: u32, env: &[(&str, &str)], args: &str) -> Ran {
    let rocm = rocm_stand_in(version);
    let on_it = [("OXSHMEM_DEVICE", "hip"), ("ROCM_PATH", rocm.to_str().unwrap())];
    oxshmem_testing::oxshmem(&[&on_it, env].concat(), &Vec::from_iter(args.split(' ')))
}

/// The assumptions race copies that go byte by byte, shared hardware queues and a full GPU.
#[rstest]
#[case::mapped(6, &[])]
#[case::over_pcie(7, &[("STAND_IN_PCIE", "1")])]
#[case::unmapped(7, &[("OXSHMEM_WITHOUT", "peer-mapping")])]
fn the_assumptions_hold_and_the_quick_tier_passes(
    #[case] version: u32,
    #[case] env: &[(&str, &str)],
) {
    let file = scratch(format!("{version}{}.json", env.first().map_or("", |it| it.0)));
    let args = format!("verify --tier quick -n 2 --timeout 120 --report {}", file.display());
    let passes = ["words-stay-whole", "host-runs-beside-waiting-streams", "puts-reach-a-full-gpu"];
    let ran = oxshmem(version, env, &args).expect(0, &["on hip (a stand-in", " 0 failed"]);
    passes.iter().for_each(|it| assert_line_has(&ran.out, &[it, "pass"]));
}

#[test]
fn info_shows_what_gpus_and_pes_can_do_with_each_other() {
    oxshmem(6, &[], "info")
        .expect(0, &["hip 3: none", "peer-mapping to 0, 2, 3; peer-atomics to 0, 2, 3"]);
    let over_pcie = [("STAND_IN_PCIE", "1"), ("HIP_VISIBLE_DEVICES", "1,2")];
    oxshmem(6, &over_pcie, "info").expect(0, &["peer-mapping to 1; peer-atomics to none"]);
    let parts = ["ipc, with a relay through host memory", "with PE 1: peer-mapping\n"];
    oxshmem(6, &over_pcie, "info --pairs").expect(0, &parts);
}

#[test]
fn code_is_not_taken_from_the_cache_for_another_xnack_mode() {
    for mode in ["0", "1"] {
        oxshmem(6, &[("HSA_XNACK", mode)], "verify amo_add_n2_w1_z1").expect(0, &["1 passed"]);
    }
}

/// Open MPI says that it is GPU-aware though its windows are not.
#[cfg(feature = "ro")]
#[test]
fn open_mpi_has_no_window_on_a_gpu_unless_it_is_asked_for() {
    let is_aware = ("MPICH_GPU_SUPPORT_ENABLED", "1");
    oxshmem(6, &[is_aware], "info").expect(0, &["Open MPI", "heaps are staged through the host"]);
    let env = [("OXSHMEM_RO_WINDOWS", "always")];
    let ran =
        oxshmem(6, &env, "verify --backend ro put_n2_w1_z1_1048576B").expect(0, &["1 passed"]);
    assert!(!ran.out.contains(" 0 one-sided calls"), "{}", ran.out);
}
