//! Splits the grid's rows over the PEs, and queues the iterations.

use std::time::{Duration, Instant};

use oxshmem::device::{Grid, Program};
use oxshmem::{DeviceKind, Pe, Result, Symmetric, World};

pub const SOURCE: &str = include_str!("jacobi.hip");

/// The whole grid, row by row, as PE 0 has gathered it.
pub struct Solution {
    pub cells: Vec<f64>,
    /// The Euclidean norm of the last iteration's change.
    pub residual: f64,
    pub elapsed: Duration,
}

/// The kernel's arguments, as `jacobi.hip` lays them out.
#[derive(Clone, Copy)]
#[repr(C)]
struct GridArg(*mut f64, *mut u64, *mut u64);

#[derive(Clone, Copy)]
#[repr(C)]
struct Part {
    size: i32,
    rows: i32,
    above: [i32; 2],
    below: [i32; 2],
}

/// Runs the kernel in `source` on all PEs. Only PE 0 gets the solution.
pub fn solve(
    world: &World,
    source: &str,
    size: usize,
    iterations: u64,
) -> Result<Option<Solution>> {
    let (me, n_pes, pitch) = (world.my_pe().index(), world.n_pes(), size + 2);
    // The first PEs take the spare rows. If PEs outnumber rows, the last have none.
    let rows_of = |pe: usize| size / n_pes + usize::from(pe < size % n_pes);
    let part = Part {
        size: size as i32,
        rows: rows_of(me) as i32,
        above: me.checked_sub(1).map_or([-1, 0], |pe| [pe as i32, rows_of(pe) as i32 + 1]),
        below: if me + 1 < n_pes.min(size) { [me as i32 + 1, 0] } else { [-1, 0] },
    };

    let grids = [world.alloc((rows_of(0) + 2) * pitch)?, world.alloc((rows_of(0) + 2) * pitch)?];
    let signals = world.alloc::<u64>(4)?;
    if me == 0 {
        grids.iter().try_for_each(|grid| grid.slice(..pitch).write(&vec![1.0; pitch]))?;
    }
    let turn = |iteration: u64| iteration as usize % 2;
    let arg = |iteration| {
        let signal = |side| signals.at(2 * turn(iteration) + side).as_ptr();
        GridArg(grids[turn(iteration)].as_ptr(), signal(0), signal(1))
    };

    let device = world.device();
    let module = world.compile(&Program::new("jacobi.hip", source).kernel("jacobi_step"))?;
    let (step, stream) = (module.kernel("jacobi_step")?, device.create_stream()?);
    // The CPU runs a workgroup's lanes in turn, so it wants few of both.
    let shape = match device.kind() {
        DeviceKind::Cpu => Grid::new(device.compute_units().div_ceil(n_pes as u32), 2),
        _ => Grid::new(rows_of(me).max(1) as u32, 256),
    };

    world.barrier()?;
    let start = Instant::now();
    for iteration in 1..=iterations {
        // SAFETY: these are the kernel's parameters, and it stays within the grids and signals.
        unsafe {
            stream.launch(&step, shape, (arg(iteration), arg(iteration - 1), part, iteration))?
        };
    }
    stream.synchronize()?;
    world.barrier()?;
    let elapsed = start.elapsed();

    let gather = |grid: &Symmetric<f64>| -> Result<Vec<f64>> {
        let mut cells = Vec::with_capacity(size * size);
        for pe in world.pes() {
            let mut rows = vec![0.0; rows_of(pe.index()) * pitch];
            let theirs = grid.slice(pitch..pitch + rows.len());
            world.get(&mut rows, &theirs, pe)?;
            cells.extend(rows.chunks(pitch).flat_map(|row| &row[1..=size]));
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
