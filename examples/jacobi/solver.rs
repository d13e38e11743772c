//! Splits the grid over rows and columns of PEs, and queues the iterations.

use std::ops::Range;
use std::time::{Duration, Instant};

use oxshmem::device::{Grid, Program};
use oxshmem::{DeviceKind, Pe, Result, Symmetric, Team, TeamRank, World, marker};

pub const SOURCE: &str = include_str!("jacobi.hip");

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub size: usize,
    pub iterations: u64,
    /// How many PEs lie side by side. It divides the number of PEs.
    pub across: usize,
    /// Whether one kernel makes all iterations.
    pub persistent: bool,
}

/// The whole grid, row by row, as PE 0 has gathered it.
pub struct Solution {
    pub cells: Vec<f64>,
    /// The Euclidean norm of the last iteration's change.
    pub residual: f64,
    pub elapsed: Duration,
}

/// The kernels' arguments, as `jacobi.hip` lays them out.
#[derive(Clone, Copy)]
#[repr(C)]
struct GridArg(*mut f64, *mut u64);

#[derive(Clone, Copy)]
#[repr(C)]
struct Part {
    shape: [i32; 3],
    neighbours: [[[i32; 2]; 2]; 2],
}

const NOBODY: [i32; 2] = [-1, 0];

/// The rows or columns of one of `parts`. The first take the spare ones, and the last may have none.
fn share(size: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| size / parts * index + index.min(size % parts);
    start(index)..start(index + 1)
}

/// The PEs before and after this one in a row or column of PEs, and their halos that face it.
fn neighbours(line: &Team, size: usize) -> [[i32; 2]; 2] {
    let me = line.rank().0;
    let cells = |rank: u32| share(size, line.size(), rank as usize).len() as i32;
    let pe = |rank| line.pe(TeamRank(rank)).filter(|_| cells(rank) > 0).map(|pe| pe.0 as i32);
    let before = me.checked_sub(1).and_then(|rank| Some([pe(rank)?, cells(rank) + 1]));
    [before, pe(me + 1).map(|pe| [pe, 0])].map(|it| it.unwrap_or(NOBODY))
}

/// Runs the kernels in `source` on all PEs. Only PE 0 gets the solution.
pub fn solve(world: &World, source: &str, problem: Problem) -> Result<Option<Solution>> {
    let init = marker("init");
    let (Problem { size, iterations, across, persistent }, n_pes) = (problem, world.n_pes());
    let cells_of =
        |pe: usize| (share(size, n_pes / across, pe / across), share(size, across, pe % across));
    let ((rows, columns), pitch) = (cells_of(world.my_pe().index()), cells_of(0).1.len() + 2);
    let mut part = Part {
        shape: [rows.len(), columns.len(), pitch].map(|it| it as i32),
        neighbours: {
            let (my_row, my_column) = world.team().split_2d(across)?;
            [neighbours(&my_column, size), neighbours(&my_row, size)]
        },
    };
    if rows.is_empty() || columns.is_empty() {
        part.neighbours = [[NOBODY; 2]; 2];
    }

    let cells = (cells_of(0).0.len() + 2) * pitch;
    let (grids, signals) = ([world.alloc(cells)?, world.alloc(cells)?], world.alloc::<u64>(9)?);
    if rows.start == 0 {
        grids.iter().try_for_each(|grid| grid.slice(..pitch).write(&vec![1.0; pitch]))?;
    }
    let turn = |iteration: u64| iteration as usize % 2;
    let arg = |i| GridArg(grids[turn(i)].as_ptr(), signals.at(4 * turn(i)).as_ptr());

    let (device, name) = (world.device(), if persistent { "jacobi_solve" } else { "jacobi_step" });
    let kernel = world.compile(&Program::new("jacobi.hip", source).kernel(name))?.kernel(name)?;
    let stream = device.create_stream()?;
    let (workgroups, threads) = match device.kind() {
        // The CPU runs a workgroup's lanes one at a time, so it wants few of both.
        DeviceKind::Cpu => (device.compute_units().div_ceil(n_pes as u32), 2),
        _ if !persistent => (u32::MAX, 256),
        // Persistent workgroups wait for each other, so those of all PEs on a GPU must fit at once.
        _ if device.shares_at_once() => {
            (device.compute_units().div_ceil(n_pes.div_ceil(2) as u32), 256)
        }
        _ => (device.compute_units(), 256),
    };
    let shape = Grid::new(workgroups.min(rows.len().max(1) as u32), threads);

    world.team().sync()?;
    drop(init);
    let (run, start) = (marker("run"), Instant::now());
    // SAFETY: these are the kernels' parameters, and they stay within the grids and signals.
    unsafe {
        if persistent {
            let done = signals.at(8).as_ptr();
            stream.launch(&kernel, shape, (arg(1), arg(0), part, iterations, done))?;
        } else {
            for i in 1..=iterations {
                stream.launch(&kernel, shape, (arg(i), arg(i - 1), part, i))?;
            }
        }
    }
    stream.synchronize()?;
    // The last halos may still be on their way, and nobody reads them.
    world.team().sync()?;
    let elapsed = start.elapsed();
    drop(run);

    let gather = |grid: &Symmetric<f64>| -> Result<Vec<f64>> {
        let mut cells = vec![0.0; size * size];
        for pe in world.pes() {
            let (rows, columns) = cells_of(pe.index());
            for (row, first) in rows.zip((pitch + 1..).step_by(pitch)) {
                let theirs = grid.slice(first..first + columns.len());
                world.get(&mut cells[row * size..][columns.clone()], &theirs, pe)?;
            }
        }
        Ok(cells)
    };
    let mut solution = None;
    if world.my_pe() == Pe(0) {
        let cells = gather(&grids[turn(iterations)])?;
        let before = gather(&grids[turn(iterations + 1)])?;
        let squares = cells.iter().zip(before).map(|(now, before)| (now - before).powi(2));
        solution = Some(Solution { residual: squares.sum::<f64>().sqrt(), cells, elapsed });
    }
    grids.into_iter().try_for_each(Symmetric::free)?;
    signals.free()?;
    Ok(solution)
}
