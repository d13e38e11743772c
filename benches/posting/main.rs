//! What it costs a kernel to post 8-byte puts: to reserve, write the entry and ring the doorbell.
//!
//! Every burst fits its queues, so no time of the NIC's is in the figure. The provider is the
//! software mlx5 unless `ROCSHMEM_GDA_PROVIDER` names another.

use oxshmem::device::{Grid, Program};
use oxshmem::{Launch, Pe};

/// Puts in each queue, which holds twice as many.
const BURST: u32 = 8192;
const RUNS: i64 = 5;

fn main() -> oxshmem::Result<()> {
    let provider = std::env::var("ROCSHMEM_GDA_PROVIDER").unwrap_or("mlx5-model".into());
    let launch =
        Launch::new(2).env("ROCSHMEM_BACKEND", "gda").env("ROCSHMEM_GDA_PROVIDER", provider);
    let launch = launch.env("ROCSHMEM_DISABLE_MIXED_IPC", 1).env("ROCSHMEM_HEAP_SIZE", "16MiB");
    launch.env("ROCSHMEM_GDA_SQ_SIZE", BURST).env("OXSHMEM_GDA_QUEUES", 32).run(|world| {
        let program = Program::new("posting.hip", include_str!("kernels.hip"));
        let module = world.compile(&program.kernel("post").kernel("complete"))?;
        let (device, posts) = (world.device(), world.my_pe() == Pe(0));
        let (stream, start, end) =
            (device.create_stream()?, device.create_event()?, device.create_event()?);
        for (queues, threads) in [(1, 1), (1, 32), (1, 256), (8, 256), (32, 256)] {
            let (words, mut times) = (world.alloc::<i64>((queues * BURST) as usize)?, Vec::new());
            for run in (1..=RUNS).filter(|_| posts) {
                let args = (words.as_ptr(), BURST / threads, run);
                stream.record(&start)?;
                // SAFETY: these are the kernels' parameters, and each put has a word.
                unsafe {
                    stream.launch(&module.kernel("post")?, Grid::new(queues, threads), args)?;
                    stream.record(&end)?;
                    stream.launch(&module.kernel("complete")?, Grid::new(queues, 1), ())?;
                }
                stream.synchronize()?;
                times.push(end.elapsed_since(&start)?);
            }
            world.barrier()?;
            assert!(posts || words.to_vec()?.iter().all(|&word| word == RUNS));
            times.sort();
            if let Some(median) = times.get(times.len() / 2) {
                let rate = f64::from(queues * BURST) / median.as_secs_f64() / 1e6;
                println!(
                    "{}: {queues} queues, {threads} threads on each: {rate:.2} M posts/s",
                    device.name()
                );
            }
        }
        Ok(())
    })
}
