//! The kernel language.

use oxshmem_core::ErrorKind::BadArgument;
use oxshmem_device::Grid;
use oxshmem_testing::assert_refused;
use rstest::rstest;

use crate::harness::{Harness, harness, launch};

type Shape = (u32, u32, u32);

fn count((x, y, z): Shape) -> u64 {
    (x * y * z).into()
}

#[rstest]
fn every_lane_runs_once_and_meets_its_workgroup(
    harness: Harness,
    #[values((1, 1, 1), (3, 2, 2), (64, 1, 1))] groups: Shape,
    #[values((1, 1, 1), (33, 1, 1), (5, 7, 3), (1024, 1, 1))] threads: Shape,
) {
    let (grid, lanes) = (Grid::new(groups, threads), count(threads));
    let all = count(groups) * lanes;
    let ids = harness.run(&harness.kernel("add_id"), grid, all as usize, 7).unwrap();
    assert!(ids.into_iter().eq(7..7 + all));
    let reversed = harness.run(&harness.kernel("reverse"), grid, all as usize, lanes).unwrap();
    assert!(
        reversed.into_iter().eq((0..all).map(|id| id / lanes * lanes + lanes - 1 - id % lanes))
    );
}

#[rstest]
fn lanes_that_have_exited_do_not_hold_a_barrier(harness: Harness) {
    let out = harness.run(&harness.kernel("reverse"), Grid::new(1, 200), 200, 70).unwrap();
    assert!(out.into_iter().eq((0..70).rev().chain([0; 130])));
}

#[rstest]
fn dynamic_shared_memory_reaches_64_kib(harness: Harness) {
    let grid = Grid::new(2, 128).shared_bytes(65536);
    let out = harness.run(&harness.kernel("reverse_dynamic"), grid, 256, 128).unwrap();
    assert!(out.into_iter().eq((0..128).rev().chain((128..256).rev())));
}

#[rstest]
fn a_barrier_counts_votes(
    harness: Harness,
    #[values((0, 0), (40, 4010), (96, 9611))] case: (u64, u64),
) {
    let out =
        harness.run(&harness.kernel("vote_at_barrier"), Grid::new(1, 96), 96, case.0).unwrap();
    assert_eq!(out, [case.1; 96]);
}

#[rstest]
fn shuffles_and_votes_stay_within_a_wave(harness: Harness) {
    let (width, lanes) = (u64::from(harness.device.wave_width()), 144);
    let out = harness.run(&harness.kernel("shuffle"), Grid::new(1, (16, 9)), 7 * 144, 0).unwrap();
    for (id, got) in (0..).zip(out.chunks(7)) {
        let first = id / width * width;
        let up = if id - first < 2 { id } else { id - 2 };
        let down = if id % 8 == 7 { id } else { id + 1 };
        assert_eq!(got[..4], [first + 3, up, down, id ^ 5].map(|from| (from << 32) + 1), "{id}");
        let wave = first..lanes.min(first + width);
        let ballot = wave.filter(|lane| lane % 3 == 0).map(|lane| 1 << (lane - first)).sum();
        assert_eq!(got[4..], [ballot, u64::from(first == 0), u64::from(first != 0)], "{id}");
    }
}

#[rstest]
#[case::polling_with_atomics("meet<true>", 256)]
#[case::spinning_in_silence("meet<false>", 12)]
fn workgroups_can_wait_for_each_other(harness: Harness, #[case] kernel: &str, #[case] groups: u32) {
    let out = harness.run(&harness.kernel(kernel), Grid::new(groups, 8), 2, 0).unwrap();
    assert_eq!(out, [groups, groups * 8].map(u64::from));
}

#[rstest]
fn a_lane_that_polls_lets_later_lanes_run(harness: Harness) {
    assert_eq!(
        harness.run(&harness.kernel("wait_for_last_lane"), Grid::new(1, 130), 1, 5).unwrap(),
        [6]
    );
}

#[rstest]
fn atomics_lose_no_update(harness: Harness) {
    let out = harness.run(&harness.kernel("update"), Grid::new(100, 1000), 6, 0).unwrap();
    let expected = [200_000, 99_999, (1 << 40) - 1, 50_000f64.to_bits(), 100_000 % 7, 5_310_408];
    assert_eq!(out, expected);
}

#[rstest]
fn arguments_of_mixed_sizes_arrive(harness: Harness) {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Triple(i8, f64, i16);
    let out = harness.zeros(1);
    let args = (1i8, out.at(0), Triple(20, 300.0, 4000), 50_000f32);
    // SAFETY: these are the kernel's parameters.
    unsafe { harness.stream.launch(&harness.kernel("mixed"), Grid::new(1, 1), args) }.unwrap();
    harness.stream.synchronize().unwrap();
    assert_eq!(out.read(), [54_321]);
}

#[rstest]
fn wrong_arguments_are_refused(harness: Harness) {
    let (kernel, grid, out) = (harness.kernel("add_id"), Grid::new(1, 1), harness.zeros(1));
    // SAFETY: neither is launched.
    unsafe {
        assert_refused(harness.stream.launch(&kernel, grid, ()), BadArgument, &["add_id takes 2"]);
        assert_refused(
            harness.stream.launch(&kernel, grid, (out.at(0), 1u32)),
            BadArgument,
            &["[8, 4]"],
        );
    }
}

#[rstest]
#[case(Grid::new(0, 1), "0x1x1 workgroups")]
#[case(Grid::new((1, 65536), 1), "1x65536x1 workgroups")]
#[case(Grid::new(1, (8, 0)), "8x0x1 threads")]
#[case(Grid::new(1, (33, 32)), "33x32x1 threads")]
#[case(Grid::new(1, (u32::MAX, u32::MAX, u32::MAX)), "threads")]
#[case(Grid::new(1, 1).shared_bytes(1 << 32), "4294967296 bytes")]
fn bad_shapes_are_refused(harness: Harness, #[case] grid: Grid, #[case] phrase: &str) {
    let launched = launch(&harness.stream, &harness.kernel("add_id"), grid, &harness.zeros(1), 0);
    assert_refused(launched, BadArgument, &[phrase]);
}
