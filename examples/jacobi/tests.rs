use oxshmem::{Launch, PeResult, World};
use rstest::rstest;

use crate::solver::{Problem, SOURCE, solve};

fn by_rows(size: usize, iterations: u64) -> Problem {
    Problem { size, iterations, across: 1, persistent: false }
}

/// Solves with a kernel for each iteration and with one for all, and compares with [`serial`].
fn check(world: &World, across: usize, size: usize, iterations: u64) -> PeResult {
    for persistent in [false, true] {
        let problem = Problem { across, persistent, ..by_rows(size, iterations) };
        if let Some(solution) = solve(world, SOURCE, problem)? {
            assert!(solution.cells == serial(size, iterations), "{problem:?}");
        }
    }
    Ok(())
}

/// One grid in one process, with no library.
pub fn serial(size: usize, iterations: u64) -> Vec<f64> {
    let mut last = vec![vec![0.0; size + 2]; size + 2];
    last[0].fill(1.0);
    for _ in 0..iterations {
        let mut next = last.clone();
        for (y, x) in (1..=size).flat_map(|y| (1..=size).map(move |x| (y, x))) {
            next[y][x] = (last[y - 1][x] + last[y + 1][x] + last[y][x - 1] + last[y][x + 1]) / 4.0;
        }
        last = next;
    }
    last[1..=size].iter().flat_map(|row| row[1..=size].to_vec()).collect()
}

#[rstest]
fn every_cell_equals_the_serial_solvers(#[values(1, 2, 3, 4, 5, 6, 7, 8)] pes: usize) {
    let job = Launch::in_test(pes).run(|world| {
        for (size, iterations) in [(1, 3), (5, 0), (5, 12), (11, 30), (67, 81), (301, 9)] {
            for across in (1..=pes).filter(|across| pes.is_multiple_of(*across)) {
                check(world, across, size, iterations)?;
            }
        }
        Ok(())
    });
    job.unwrap();
}

#[cfg(feature = "ro")]
#[rstest]
fn it_is_right_on_ro(#[values(0, 1)] disable_mixed_ipc: u8) {
    let launch = Launch::in_test(4).env("ROCSHMEM_BACKEND", "ro");
    let job = launch.env("ROCSHMEM_DISABLE_MIXED_IPC", disable_mixed_ipc).run(|world| {
        check(world, 1, 67, 81)?;
        check(world, 2, 21, 25)
    });
    job.unwrap();
}

#[cfg(feature = "gda")]
#[test]
fn it_is_right_on_gda() {
    let launch = Launch::in_test(4).env("ROCSHMEM_BACKEND", "gda");
    let launch = launch.env("ROCSHMEM_GDA_PROVIDER", "mlx5-model").env("ROCSHMEM_HEAP_SIZE", "16M");
    launch.env("ROCSHMEM_DISABLE_MIXED_IPC", 1).run(|world| check(world, 2, 21, 25)).unwrap();
}

/// Whether any cell comes out wrong on the simulator, for each of 20 seeds.
#[cfg(feature = "sim")]
fn is_wrong_on_the_simulator(source: &str) -> Vec<bool> {
    let run = |seed| {
        let launch = Launch::in_test(3).env("ROCSHMEM_BACKEND", "sim");
        let job = launch.env("OXSHMEM_SIM_SEED", seed).run(|world| {
            let solution = solve(world, source, by_rows(12, 40))?;
            if solution.is_some_and(|solution| solution.cells != serial(12, 40)) {
                world.exit(WRONG);
            }
            Ok(world.barrier()?)
        });
        job.inspect_err(|error| {
            assert!(error.to_string().contains(&format!("status {WRONG}")), "{error}")
        })
        .is_err()
    };
    const WRONG: i32 = 77;
    (0..20).map(run).collect()
}

#[cfg(feature = "sim")]
#[test]
fn it_is_right_under_20_seeds_of_the_simulator() {
    assert_eq!(is_wrong_on_the_simulator(SOURCE), [false; 20]);
}

#[cfg(feature = "sim")]
#[rstest]
#[case::in_two_dimensions(4, 2)]
#[case::alone_with_several_workgroups(1, 1)]
fn both_kernels_are_right_on_the_simulator(#[case] pes: usize, #[case] across: usize) {
    for seed in 0..5 {
        let launch = Launch::in_test(pes).env("ROCSHMEM_BACKEND", "sim");
        launch.env("OXSHMEM_SIM_SEED", seed).run(|world| check(world, across, 7, 12)).unwrap();
    }
}

#[cfg(feature = "sim")]
#[rstest]
#[case::wrong_with_no_fence("", true)]
#[case::right_with_one("rocshmem_fence();", false)]
fn with_a_flag_in_place_of_its_signal_it_is(#[case] fence: &str, #[case] wrong: bool) {
    let (head, body) = SOURCE.split_once("using namespace rocshmem;").unwrap();
    let source = format!(
        "{head} using namespace rocshmem;
        __device__ void put_then_flag(double* dest, const double* source, size_t count,
                                      uint64_t* flag, uint64_t value, int, int pe) {{
          rocshmem_double_put_wg(dest, source, count, pe);
          if (threadIdx.x == 0) {{ {fence} rocshmem_uint64_p(flag, value, pe); }}
        }}
        {}",
        body.replace("rocshmem_double_put_signal_wg", "put_then_flag")
    );
    let wrong_seeds = is_wrong_on_the_simulator(&source).into_iter().filter(|&it| it).count();
    println!("{wrong_seeds} of 20 seeds give a wrong sum");
    assert_eq!(wrong_seeds > 0, wrong);
}
