//! Work that succeeds.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use oxshmem::device::Grid;
use oxshmem::{Compare, Pe, Signal, TeamRank};
use oxshmem_boot::local_rank_from_env;
use oxshmem_core::transport::Completion;
use oxshmem_engine::backend::Connected;
use oxshmem_testing::run_kernel;
use rstest_reuse::apply;

use crate::jobs::{every_provider, job, program, program_with_coalesced_groups};

#[apply(every_provider)]
fn every_operation_of_a_kernel_gives_the_right_bytes(
    provider: &str,
    #[values((2, false), (1024, false), (16, true))] shape: (usize, bool),
) -> oxshmem::Result<()> {
    let (depth, mixed) = shape;
    // PEs 0 and 1 are on one machine, and PE 2 is on another.
    let launch =
        job(3, provider).env("ROCSHMEM_BOOTSTRAP_HOSTID", local_rank_from_env().unwrap_or(0) / 2);
    launch.env("ROCSHMEM_GDA_SQ_SIZE", depth).env("ROCSHMEM_DISABLE_MIXED_IPC", !mixed).run(
        |world| {
            let (module, me) = (world.compile(&program())?, world.my_pe());
            assert_eq!(
                world.engine().runtime().shared().members().size(),
                if mixed && me.0 < 2 { 2 } else { 1 }
            );
            let (failed, counter) = (world.alloc::<i32>(1)?, world.alloc::<i32>(1)?);
            let (heap, global) = (world.alloc::<u8>(8192)?, world.device().alloc(4096)?);
            let (signal, words) = (world.alloc::<u64>(1)?, world.alloc::<u64>(8 * 140)?);
            let numbers = world.alloc::<i32>(2 * 3 * 1001)?;

            let args = (heap.as_ptr(), global.ptr(), signal.as_ptr(), failed.as_ptr());
            // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
            unsafe { run_kernel(world, &module, "transfers", Grid::new(1, 7), args)? };
            let args = (words.as_ptr(), counter.as_ptr(), failed.as_ptr());
            // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
            unsafe { run_kernel(world, &module, "words", Grid::new(2, 70), args)? };
            let args = (numbers.as_ptr(), 1001, failed.as_ptr());
            // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
            unsafe { run_kernel(world, &module, "reductions", Grid::new(1, 7), args)? };
            world.barrier()?;
            assert_eq!(failed.to_vec()?, [0], "the check at this line of ring/kernels.hip failed");
            assert_eq!(counter.to_vec()?, [if me == Pe(0) { 3 * 140 * 2 } else { 0 }]);
            Ok(world.barrier()?)
        },
    )
}

/// The count passes the 16 bits by which an mlx5 numbers its blocks.
#[apply(every_provider)]
fn a_short_queue_survives_70000_operations(
    provider: &str,
    #[values(2, 16)] depth: usize,
    #[values("host", "kernel")] poster: &str,
) -> oxshmem::Result<()> {
    const COUNT: usize = 70_000;
    job(1, provider).env("ROCSHMEM_GDA_SQ_SIZE", depth).run(|world| {
        world.create_context()?.quiet()?;
        let (words, me) = (world.alloc::<u64>(COUNT)?, world.my_pe());
        let (tickets, failed) = (world.alloc::<u32>(1)?, world.alloc::<i32>(1)?);
        if poster == "kernel" {
            let args = (words.as_ptr(), COUNT, tickets.as_ptr(), failed.as_ptr());
            // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
            unsafe {
                run_kernel(world, &world.compile(&program())?, "mix", Grid::new(4, 70), args)?
            };
        }
        // Atomics go by the NIC even to oneself.
        for (at, value) in (0..COUNT).zip(1..).filter(|_| poster == "host") {
            match at % 16 {
                0 => world.atomic_add(tickets.at(0), 1, me)?,
                1 => assert_eq!(world.atomic_fetch_or(words.at(at), value, me)?, 0),
                _ => {}
            }
            if at % 16 != 1 {
                world.atomic_add(words.at(at), value, me)?;
            }
        }
        world.barrier()?;
        assert!(words.to_vec()?.into_iter().eq(1..=COUNT as u64));
        assert_eq!((tickets.at(0).load()?, failed.to_vec()?), (COUNT as u32 / 16, vec![0]));
        Ok(())
    })
}

#[apply(every_provider)]
fn a_flood_of_puts_that_no_kernel_completes_is_completed_by_the_host(
    provider: &str,
    #[values(2, 16)] depth: usize,
) -> oxshmem::Result<()> {
    const COUNT: i64 = 70_001;
    job(2, provider).env("ROCSHMEM_GDA_SQ_SIZE", depth).run(|world| {
        let words = world.alloc::<i64>(COUNT as usize)?;
        let args = (words.as_ptr(), COUNT);
        // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
        unsafe { run_kernel(world, &world.compile(&program())?, "flood", Grid::new(2, 33), args)? };
        world.barrier()?;
        assert!(words.to_vec()?.into_iter().eq(1..=COUNT));
        Ok(())
    })
}

/// The size is above the largest message of both Soft-RoCE and the software mlx5.
#[apply(every_provider)]
fn a_large_buffer_arrives_whole_registered_or_not(
    provider: &str,
    #[values(false, true)] registers: bool,
) -> oxshmem::Result<()> {
    const HALF: usize = (9 << 20) + 5;
    job(2, provider).run(|world| {
        let (runtime, device) = (world.engine().runtime(), world.device());
        let (heap, local) = (world.alloc::<u8>(HALF + 3)?, device.alloc(2 * HALF)?);
        let (there, peer) = (heap.as_ptr().wrapping_add(3), TeamRank(world.pe_after(1).0));
        let (mut sent, mut back) = (vec![0; HALF], vec![0; HALF]);
        // SAFETY: all ranges lie in their allocations, and the registration ends first.
        unsafe {
            let _held = registers
                .then(|| runtime.transport().register(local.ptr(), 2 * HALF))
                .transpose()?;
            for (seed, by_kernel) in [(1, false), (2, true)] {
                fastrand::Rng::with_seed(2 * seed + u64::from(peer.0)).fill(&mut sent);
                device.copy(local.ptr(), sent.as_ptr(), HALF)?;
                let second = local.ptr().add(HALF);
                if by_kernel {
                    let args = (there, local.ptr(), HALF);
                    run_kernel(
                        world,
                        &world.compile(&program())?,
                        "copies",
                        Grid::new(1, 64),
                        args,
                    )?;
                } else {
                    runtime.put(
                        world.raw(),
                        there,
                        local.ptr(),
                        HALF,
                        peer,
                        Completion::Blocking,
                    )?;
                    world.quiet()?;
                    runtime.get(world.raw(), second, there, HALF, peer, Completion::Blocking)?;
                }
                device.copy(back.as_mut_ptr(), second, HALF)?;
                assert!(back == sent, "by a kernel: {by_kernel}");
            }
        }
        Ok(world.barrier()?)
    })
}

/// Each part of a transfer goes by another NIC, and a signal or a fence follows them all.
#[rstest::rstest]
fn several_nics_share_a_large_transfer(#[values(2, 3)] rails: usize) -> oxshmem::Result<()> {
    const BYTES: usize = (1 << 20) + 13;
    job(2, "mlx5-model").env("OXSHMEM_GDA_RAILS", rails).run(|world| {
        let (heap, flag) = (world.alloc::<u8>(3 * BYTES)?, world.alloc::<u64>(1)?);
        let [source, dest, back] = [0, 1, 2].map(|at| heap.slice(at * BYTES..(at + 1) * BYTES));
        let (module, peer) = (world.compile(&program())?, world.pe_after(1));
        for round in 1..=12 {
            let mut sent = vec![0; BYTES];
            fastrand::Rng::with_seed(round).fill(&mut sent);
            source.write(&sent)?;
            match round % 3 {
                0 => world.put_signal(&dest, &source, Signal::set(flag.at(0), round), peer)?,
                1 => world.put(&dest, &source, peer).and_then(|()| world.fence())?,
                // SAFETY: these are the kernel's parameters. It puts to the peer's `back`, and gets that into `dest`.
                _ => unsafe {
                    let args = (back.as_ptr(), source.as_ptr(), BYTES);
                    run_kernel(world, &module, "copies", Grid::new(1, 64), args)?
                },
            }
            if round % 3 != 0 {
                world.atomic_set(flag.at(0), round, peer)?;
            }
            flag.at(0).wait_until(Compare::Eq, round)?;
            assert!(dest.to_vec()? == sent, "round {round}");
            world.get(&back, &source, peer)?;
            assert!(back.to_vec()? == sent, "round {round}");
            world.barrier()?;
        }
        Ok(())
    })
}

/// A get into any other buffer is copied there only by the next quiet.
#[apply(every_provider)]
fn the_nic_fills_a_registered_buffer_itself(provider: &str) -> oxshmem::Result<()> {
    job(2, provider).run(|world| {
        let (runtime, word) = (world.engine().runtime(), world.alloc::<u64>(1)?);
        let (local, peer) = (AtomicU64::new(0), TeamRank(world.pe_after(1).0));
        let (dest, source) = (local.as_ptr().cast(), word.as_ptr().cast());
        word.write(&[7])?;
        world.barrier()?;
        // SAFETY: both are words, and the quiet ends the use of the local one.
        unsafe {
            let _held = runtime.transport().register(dest, 8)?;
            runtime.get(world.raw(), dest, source, 8, peer, Completion::NonBlocking)?;
            let has_come = |_| {
                std::thread::sleep(Duration::from_millis(10));
                local.load(Relaxed) == 7
            };
            assert!((0..3000).any(has_come));
            world.quiet()?;
        }
        Ok(world.barrier()?)
    })
}

/// On an mlx5 the three have connections of their own, which no NIC orders.
#[apply(every_provider)]
fn a_fence_orders_the_host_and_kernels_built_with_and_without_send_queues(
    provider: &str,
) -> oxshmem::Result<()> {
    const STEPS: u64 = 300;
    job(2, provider).run(|world| {
        let (word, peer) = (world.alloc::<u64>(1)?, world.pe_after(1));
        if world.my_pe() == Pe(1) {
            let mut last = 0;
            while last < STEPS {
                let seen = word.at(0).wait_until(Compare::Ne, last)?;
                assert!(
                    seen > std::mem::replace(&mut last, seen),
                    "a step was passed by a later one"
                );
            }
        } else {
            let modules = [world.compile(&program())?, world.device().compile(&program())?];
            // SAFETY: no stream is given.
            unsafe { world.engine().init_module(&modules[1], None)? };
            let mut random = fastrand::Rng::with_seed(1);
            for value in 1..=STEPS {
                match modules.get(random.usize(..3)) {
                    Some(module) => {
                        // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
                        unsafe {
                            run_kernel(
                                world,
                                module,
                                "step",
                                Grid::new(1, 1),
                                (word.as_ptr(), value),
                            )?
                        }
                    }
                    None => {
                        world.put(&word, &[value], peer)?;
                        world.fence()?;
                    }
                }
            }
        }
        world.barrier()?;
        assert_eq!(word.at(0).load()?, STEPS * u64::from(world.my_pe().0));
        Ok(())
    })
}

#[apply(every_provider)]
fn a_streams_barrier_completes_what_the_host_began(provider: &str) -> oxshmem::Result<()> {
    job(2, provider).run(|world| {
        let (dest, flag) = (world.alloc::<u64>(100_000)?, world.alloc::<u64>(1)?);
        let (stream, peer) = (world.device().create_stream()?, world.pe_after(1));
        for round in 1..20 {
            world.put_signal(&dest, &vec![round; 100_000], Signal::add(flag.at(0), 1), peer)?;
            world.engine().on(&stream).barrier(world.engine().runtime().world())?;
            stream.synchronize()?;
            assert_eq!(flag.at(0).load()?, round);
            assert!(dest.to_vec()?.iter().all(|&it| it == round));
            world.barrier()?;
        }
        Ok(())
    })
}

/// Entries of two blocks that are awaited, as all atomics on a mapped PE are, from divergent lanes.
#[rstest::rstest]
fn coalesced_groups_of_a_wave_share_a_short_queue(
    #[values(2, 16, 1024)] depth: usize,
) -> oxshmem::Result<()> {
    const COUNT: usize = 16_000;
    job(1, "mlx5-model").env("ROCSHMEM_GDA_SQ_SIZE", depth).run(|world| {
        let (module, words) =
            (world.compile(&program_with_coalesced_groups())?, world.alloc::<u64>(COUNT)?);
        let (tickets, failed) = (world.alloc::<u32>(1)?, world.alloc::<i32>(1)?);
        let args = (words.as_ptr(), COUNT, tickets.as_ptr(), failed.as_ptr());
        // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
        unsafe { run_kernel(world, &module, "mix", Grid::new(2, 70), args)? };
        world.barrier()?;
        assert!(words.to_vec()?.into_iter().eq(1..=COUNT as u64));
        assert_eq!(tickets.at(0).load()?, COUNT as u32 / 16);

        tickets.write(&[0])?;
        let args = (words.as_ptr(), tickets.as_ptr(), failed.as_ptr());
        // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
        unsafe { run_kernel(world, &module, "words", Grid::new(2, 70), args)? };
        world.barrier()?;
        assert_eq!((tickets.at(0).load()?, failed.to_vec()?), (2 * 140, vec![0]));
        Ok(())
    })
}
