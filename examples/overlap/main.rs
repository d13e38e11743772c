//! Overlaps transfers with kernels: while one stream computes, others fetch and put.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, value_parser};
use oxshmem::device::{Grid, Program, Stream};
use oxshmem::{DeviceKind, PeResult, World};

/// Each PE cubes the next one's array, on one stream and then in chunks on several.
#[derive(Parser)]
struct Options {
    /// How many PEs to start. Under a launcher, its PEs are used.
    #[arg(long, default_value_t = 2)]
    pes: usize,
    /// How many chunks there are, each on a stream of its own.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u8).range(1..=64))]
    streams: u8,
    /// The numbers in each PE's array.
    #[arg(long, default_value_t = 1 << 22)]
    count: usize,
}

fn main() -> ExitCode {
    let options = Options::parse();
    match oxshmem::launch(options.pes, |world| compare(world, options.streams, options.count)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("overlap: {error}");
            ExitCode::FAILURE
        }
    }
}

fn compare(world: &World, streams: u8, count: usize) -> PeResult {
    let (me, peer, device) = (world.my_pe(), world.pe_after(1), world.device());
    let (array, work) = (world.alloc::<f64>(count)?, world.alloc::<f64>(count)?);
    let numbers: Vec<_> = (0..count).map(|i| (i % 1000) as f64 + f64::from(me.0)).collect();
    let cubes: Vec<_> = numbers.iter().map(|x| x * x * x).collect();

    let program = Program::new("cube.hip", include_str!("cube.hip"));
    let module = world.compile(&program.kernel("cube").kernel("baseline"))?;
    let streams = (0..streams).map(|_| device.create_stream()).collect::<Result<Vec<_>, _>>()?;
    let grid = match device.kind() {
        DeviceKind::Cpu => Grid::new(1, 1),
        _ => Grid::new(2 * device.compute_units(), 256),
    };

    let time = |name, streams: &[Stream]| -> Result<Duration, Box<dyn std::error::Error>> {
        let (_marker, kernel) = (oxshmem::marker(name), module.kernel(name)?);
        array.write(&numbers)?;
        world.team().sync()?;
        let start = Instant::now();
        for (index, stream) in streams.iter().enumerate() {
            let chunk = count * index / streams.len()..count * (index + 1) / streams.len();
            let (theirs, mine) = (array.slice(chunk.clone()), work.slice(chunk));
            world.on(stream).get(&mine, &theirs, peer)?;
            // SAFETY: these are the kernel's parameters, and it stays within the chunk.
            unsafe { stream.launch(&kernel, grid, (mine.as_ptr(), mine.len()))? };
            world.on(stream).put(&theirs, &mine, peer)?;
        }
        // A put is complete once its stream has passed it, so a sync is enough.
        streams.iter().try_for_each(Stream::synchronize)?;
        world.team().sync()?;
        let elapsed = start.elapsed();
        if array.to_vec()? == cubes { Ok(elapsed) } else { Err("the cubes are wrong".into()) }
    };

    // The first run pays for each stream's start and for untouched memory.
    time("baseline", &streams)?;
    let (one, many) = (time("baseline", &streams[..1])?, time("cube", &streams)?);
    let (chunks, gain) = (streams.len(), one.div_duration_f64(many));
    println!("{me}: right; 1 stream {one:.2?}, {chunks} streams {many:.2?}, gain {gain:.2}x");
    Ok(())
}

#[cfg(test)]
#[rstest::rstest]
#[case::alone(1, "ipc")]
#[case::ipc(3, "ipc")]
#[cfg_attr(feature = "sim", case::sim(3, "sim"))]
#[cfg_attr(feature = "ro", case::ro(2, "ro"))]
#[cfg_attr(feature = "gda", case::gda(2, "gda"))]
fn every_cube_equals_the_serial_one(#[case] pes: usize, #[case] backend: &str) {
    let launch = oxshmem::Launch::in_test(pes).env("ROCSHMEM_BACKEND", backend);
    let launch = launch.env("ROCSHMEM_GDA_PROVIDER", "mlx5-model").env("ROCSHMEM_HEAP_SIZE", "16M");
    let job = launch.env("ROCSHMEM_DISABLE_MIXED_IPC", backend != "ipc").run(|world| {
        [(4, 10_001), (5, 3), (1, 0)].into_iter().try_for_each(|it| compare(world, it.0, it.1))
    });
    job.unwrap();
}
