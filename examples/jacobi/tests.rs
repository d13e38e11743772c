use oxshmem::Launch;
use rstest::rstest;

use crate::solver::{SOURCE, solve};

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
            if let Some(solution) = solve(world, SOURCE, size, iterations)? {
                assert!(solution.cells == serial(size, iterations), "size {size}");
            }
        }
        Ok(())
    });
    job.unwrap();
}
