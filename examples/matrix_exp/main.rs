//! The exponential of a matrix, by host threads that each have a stream and a context.
//!
//! Each PE has a block of rows. Thread t sums the terms t, t + 4, t + 8… of the Taylor series, by
//! Horner's rule in the fourth power. Its quiet completes only its own context's gets, so no
//! thread waits for another.

use std::process::ExitCode;

use clap::{Parser, value_parser};
use oxshmem::device::{Grid, Program, Stream};
use oxshmem::{DeviceKind, PeResult, Result, Slice, World};

const TERMS: usize = 18;
const THREADS: usize = 4;

/// Sums 18 terms of the series for exp(A), and checks them against one process's answer.
#[derive(Parser)]
struct Options {
    /// How many PEs to start. Under a launcher, its PEs are used.
    #[arg(long, default_value_t = 2)]
    pes: usize,
    /// The rows and columns of the matrix.
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u16).range(1..))]
    size: u16,
}

fn main() -> ExitCode {
    let options = Options::parse();
    match oxshmem::launch(options.pes, |world| run_and_check(world, options.size.into())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("matrix_exp: {error}");
            ExitCode::FAILURE
        }
    }
}

/// This PE's rows of the series, given its rows of the identity and of the matrix.
fn exponential(world: &World, size: usize, identity: &[f64], matrix: &[f64]) -> Result<Vec<f64>> {
    let (block, device) = (matrix.len(), world.device());
    let arrays = |count, len| (0..count).map(|_| world.alloc(len)).collect::<Result<Vec<_>>>();
    let (powers, sums) = (arrays(THREADS + 1, block)?, arrays(2 * THREADS, block)?);
    let wholes = arrays(THREADS, block * world.n_pes())?;

    let program = Program::new("multiply.hip", include_str!("multiply.hip"));
    let kernel = world.compile(&program.kernel("multiply_add"))?.kernel("multiply_add")?;
    let grid = match device.kind() {
        DeviceKind::Cpu => Grid::new(1, 1),
        _ => Grid::new((block / size) as u32, 256),
    };
    let multiply_add = |stream: &Stream, arrays: [&Slice<f64>; 4], scale: f64| {
        let [out, left, right, addend] = arrays.map(Slice::as_ptr);
        let args = (out, left, right, scale, addend, block / size, size);
        // SAFETY: these are the kernel's parameters. `right` is a whole matrix, and the rest blocks.
        unsafe { stream.launch(&kernel, grid, args) }
    };

    powers[0].write(identity)?;
    powers[1].write(matrix)?;
    world.team().all_gather(&wholes[0], &powers[1])?;
    let stream = device.create_stream()?;
    for k in 2..=THREADS {
        multiply_add(&stream, [&powers[k], &powers[k - 1], &wholes[0], &powers[0]], 0.0)?;
    }
    stream.synchronize()?;
    world.team().sync()?;

    let sum_terms = |thread: usize| {
        let (context, stream) = (world.create_context()?, device.create_stream()?);
        let whole = &wholes[thread];
        let blocks: Vec<_> = world
            .pes()
            .map(|pe| whole.slice(pe.index() * block..(pe.index() + 1) * block))
            .collect();
        context.nbi(|nbi| {
            world.pes().try_for_each(|pe| nbi.get(&blocks[pe.index()], &powers[THREADS], pe))
        })?;
        let (mut sum, mut next) = (&sums[2 * thread], &sums[2 * thread + 1]);
        for term in (thread..TERMS).step_by(THREADS).rev() {
            let factorial = (1..=term).product::<usize>() as f64;
            multiply_add(&stream, [next, sum, whole, &powers[thread]], 1.0 / factorial)?;
            (sum, next) = (next, sum);
        }
        stream.synchronize()?;
        sum.to_vec()
    };
    let parts = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|it| scope.spawn(move || sum_terms(it))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    Ok((0..block).map(|i| parts.iter().map(|part| part[i]).sum()).collect())
}

fn run_and_check(world: &World, size: usize) -> PeResult {
    // The last PEs' blocks may end in rows of zeros.
    let rows = size.div_ceil(world.n_pes());
    let cells = || (0..rows * size).map(|i| (world.my_pe().index() * rows + i / size, i % size));
    // Its norm is about 2, so even the last term counts.
    let a = |(row, column): (usize, usize)| {
        f64::from(row < size) * ((3 * row + 7 * column) % 11 + 5) as f64 / (5 * size) as f64
    };
    let identity: Vec<_> = cells().map(|(row, column)| f64::from(row == column)).collect();
    let found = exponential(world, size, &identity, &cells().map(a).collect::<Vec<_>>())?;

    let (mut term, mut serial) = (identity.clone(), identity);
    for k in 1..TERMS {
        let product = |i: usize| -> f64 {
            (0..size).map(|j| term[i / size * size + j] * a((j, i % size))).sum()
        };
        term = (0..rows * size).map(|i| product(i) / k as f64).collect();
        serial.iter_mut().zip(&term).for_each(|(sum, term)| *sum += term);
    }
    if !found.iter().zip(&serial).all(|(found, serial)| (found - serial).abs() <= 1e-13 * serial) {
        return Err("the sum differs from the serial answer".into());
    }
    println!("{}: right; {rows} rows of {size}, {TERMS} terms on {THREADS} threads", world.my_pe());
    Ok(())
}

#[cfg(test)]
#[rstest::rstest]
#[case::alone(1, "ipc")]
#[case::ipc(3, "ipc")]
#[cfg_attr(feature = "sim", case::sim(3, "sim"))]
#[cfg_attr(feature = "ro", case::ro(2, "ro"))]
#[cfg_attr(feature = "gda", case::gda(2, "gda"))]
fn the_series_equals_the_serial_one(#[case] pes: usize, #[case] backend: &str) {
    let launch = oxshmem::Launch::in_test(pes).env("ROCSHMEM_BACKEND", backend);
    let launch = launch.env("ROCSHMEM_GDA_PROVIDER", "mlx5-model").env("ROCSHMEM_HEAP_SIZE", "16M");
    let launch = launch.env("ROCSHMEM_DISABLE_MIXED_IPC", backend != "ipc");
    let job =
        launch.run(|world| [1, 7, 40].into_iter().try_for_each(|it| run_and_check(world, it)));
    job.unwrap();
}
