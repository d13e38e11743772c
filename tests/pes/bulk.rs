//! Transfers through a shared-memory staging buffer. Only a Hopper GPU or later has TMA, which uses it.

use oxshmem::device::{Grid, Program};
use oxshmem_testing::job;
use rstest::rstest;

#[rstest]
fn bulk_transfers_are_whole_when_their_signal_or_flag_comes(#[values("ipc", "sim")] backend: &str) {
    const SLOT: usize = 256 << 10;
    let outcome = job(2).env("ROCSHMEM_BACKEND", backend).run(|world| {
        let names = ["trade<false>", "trade<true>"];
        let program = Program::new("bulk.hip", include_str!("bulk.hip"));
        let module = world.compile(&names.into_iter().fold(program, Program::kernel))?;
        let (stream, waves) = (world.device().create_stream()?, 64 / world.device().wave_width());
        for (name, groups) in names.into_iter().zip([2 * waves, 2]) {
            let memory = world.alloc::<u8>(groups as usize * 4 * SLOT)?;
            let (signals, counts) = (world.alloc::<u64>(4)?, world.alloc::<u32>(2)?);
            let args = (memory.as_ptr(), signals.as_ptr(), counts.as_ptr());
            // SAFETY: these are the kernel's parameters, with the room that it asks for.
            unsafe { stream.launch(&module.kernel(name)?, Grid::new(2, 64), args)? };
            stream.synchronize()?;
            world.barrier()?;
            assert_eq!(counts.to_vec()?, [0, 10 * groups], "wrong bytes and rounds of {name}");
        }
        Ok(())
    });
    outcome.unwrap();
}
