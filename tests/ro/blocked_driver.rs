//! Peers reach a PE whose GPU waits for them, whatever its program does to CUDA's driver meanwhile.

use std::thread;
use std::time::Duration;

use oxshmem::device::{Grid, Program, Stream};
use oxshmem::{Compare, DeviceKind, Pe, Result, Signal, TeamRank, World};
use oxshmem_device::MemoryOp;
use oxshmem_testing::{Backend, program};
use rstest::rstest;

use crate::jobs::bootstrap_barrier;

const BYTES: usize = 100_003;
/// More than the 32 hardware queues that CUDA can be given.
const STREAMS: usize = 40;

/// How the GPU waits.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    InTheLibrary,
    BySignalFetches,
    ByAtomicFetches,
    InItsOwnLoop,
    OnAStream,
}

impl Wait {
    fn kernel(self) -> &'static str {
        match self {
            InTheLibrary => "library_wait",
            BySignalFetches => "signal_fetches",
            ByAtomicFetches => "atomic_fetches",
            InItsOwnLoop | OnAStream => "own_loop",
        }
    }

    fn calls_the_library(self) -> bool {
        !matches!(self, InItsOwnLoop | OnAStream)
    }
}

/// What the program does once that has begun.
#[derive(Clone, Copy, PartialEq)]
enum Block {
    LoadsAKernel,
    TakesEveryHardwareQueue,
    CopiesToPageableMemory,
    FillsTheLaunchQueue,
    FillsTheGpu,
}

use {Block::*, Wait::*};

fn late_program() -> Program {
    Program::new("late.hip", "__global__ void late() {}").kernel("late")
}

fn pattern(pe: Pe) -> Vec<u8> {
    let mut bytes = vec![0; BYTES];
    fastrand::Rng::with_seed(pe.0.into()).fill(&mut bytes);
    bytes
}

/// Makes PE 1's GPU wait for the flag, blocks the driver, and returns once the wait is over.
fn wait_and_block(
    world: &World,
    wait: Wait,
    block: Block,
    places: (*mut u64, *mut u8),
) -> Result<()> {
    let (device, one, (flag, bytes)) = (world.device(), Grid::new(1, 1), places);
    let source = include_str!("blocked_driver.hip");
    let kernels = "library_wait signal_fetches atomic_fetches own_loop nothing";
    let module = world.compile(&program("blocked.hip", source, kernels))?;
    let waiter = module.kernel(wait.kernel())?;
    let (nothing, stream) = (module.kernel("nothing")?, device.default_stream());
    let streams = (0..STREAMS).map(|_| device.create_stream()).collect::<Result<Vec<_>>>()?;
    // It is then in the cache, and loading it again is quick.
    device.compile(&late_program())?;
    bootstrap_barrier(world)?;
    // SAFETY: the kernels have these parameters, and all that they use outlasts the last wait.
    unsafe {
        let begin = |stream: &Stream, grid| match wait {
            OnAStream => stream.memory_ops(&[MemoryOp::WaitEqual { address: flag, value: 1 }]),
            _ => stream.launch(&waiter, grid, (flag, bytes, BYTES)),
        };
        let mut pageable = [0u8; 8];
        match block {
            LoadsAKernel => {
                begin(&stream, one)?;
                stream.launch(&device.compile(&late_program())?.kernel("late")?, one, ())?;
            }
            TakesEveryHardwareQueue => {
                for stream in &streams {
                    begin(stream, one)?;
                    stream.launch(&nothing, one, ())?;
                }
            }
            CopiesToPageableMemory => {
                begin(&stream, one)?;
                stream.copy(pageable.as_mut_ptr(), flag.cast(), 8)?;
            }
            FillsTheLaunchQueue => thread::scope(|scope| {
                begin(&stream, one)?;
                let event = scope.spawn(|| {
                    thread::sleep(Duration::from_millis(100));
                    device.create_event().map(drop)
                });
                (0..5000).try_for_each(|_| stream.launch(&nothing, one, ()))?;
                event.join().unwrap()
            })?,
            FillsTheGpu => begin(&stream, Grid::new(32 * device.compute_units(), 128))?,
        }
        device.synchronize()
    }
}

fn ro() -> Backend {
    Backend::named("ro")
}

#[cfg(feature = "gda")]
fn gda() -> Backend {
    Backend::gda("mlx5-model")
}

#[rstest]
#[case::lazy_loading_library_wait(ro(), LoadsAKernel, InTheLibrary)]
#[case::lazy_loading_own_loop(ro(), LoadsAKernel, InItsOwnLoop)]
#[case::hardware_queues_library_wait(ro(), TakesEveryHardwareQueue, InTheLibrary)]
#[case::hardware_queues_own_loop(ro(), TakesEveryHardwareQueue, InItsOwnLoop)]
#[case::hardware_queues_stream_wait(ro(), TakesEveryHardwareQueue, OnAStream)]
#[case::pageable_copy_library_wait(ro(), CopiesToPageableMemory, InTheLibrary)]
#[case::pageable_copy_own_loop(ro(), CopiesToPageableMemory, InItsOwnLoop)]
#[case::launch_queue_library_wait(ro(), FillsTheLaunchQueue, InTheLibrary)]
#[case::launch_queue_own_loop(ro(), FillsTheLaunchQueue, InItsOwnLoop)]
#[case::full_gpu_library_wait(ro(), FillsTheGpu, InTheLibrary)]
#[case::full_gpu_signal_fetches(ro(), FillsTheGpu, BySignalFetches)]
#[case::full_gpu_atomic_fetches(ro(), FillsTheGpu, ByAtomicFetches)]
#[case::full_gpu_own_loop(ro(), FillsTheGpu, InItsOwnLoop)]
// A NIC reaches the heap by itself, so on `gda` only what the blocked PE sends needs its kernels.
#[cfg_attr(feature = "gda", case::gda_lazy_loading(gda(), LoadsAKernel, InTheLibrary))]
#[cfg_attr(
    feature = "gda",
    case::gda_hardware_queues(gda(), TakesEveryHardwareQueue, InTheLibrary)
)]
#[cfg_attr(feature = "gda", case::gda_pageable_copy(gda(), CopiesToPageableMemory, InTheLibrary))]
#[cfg_attr(feature = "gda", case::gda_launch_queue(gda(), FillsTheLaunchQueue, InTheLibrary))]
#[cfg_attr(feature = "gda", case::gda_full_gpu(gda(), FillsTheGpu, InTheLibrary))]
#[ignore = "needs an NVIDIA GPU: make test-gpu"]
fn a_waiting_gpu_is_reached(#[case] backend: Backend, #[case] block: Block, #[case] wait: Wait) {
    let job = backend.unmapped().job(2).time_limit(Duration::from_secs(120));
    let job = job.run(|world| {
        assert_eq!(world.device().kind(), DeviceKind::Cuda);
        for name in ["CUDA_MODULE_LOADING", "CUDA_DEVICE_MAX_CONNECTIONS"] {
            assert!(std::env::var_os(name).is_none(), "unset {name}");
        }
        let (bytes, words) = (world.alloc::<u8>(BYTES)?, world.alloc::<u64>(2)?);
        bytes.write(&pattern(Pe(2 * world.my_pe().0)))?;
        words.write(&[0, 40])?;
        world.barrier()?;
        // No kernel can run on a GPU that is full under MPS, and only a kernel can add.
        let is_shut_out = block == FillsTheGpu && world.device().shares_at_once();
        let adds =
            !(is_shut_out && (!wait.calls_the_library() || world.backend().to_string() == "gda"));
        if world.my_pe() == Pe(1) {
            wait_and_block(world, wait, block, (words.as_ptr(), bytes.as_ptr()))?;
        } else {
            bootstrap_barrier(world)?;
            thread::sleep(Duration::from_millis(300));
            let mut theirs = vec![0; BYTES];
            world.get(&mut theirs[..], &bytes, Pe(1))?;
            assert!(theirs == pattern(Pe(2)));
            assert!(!adds || world.atomic_fetch_add(words.at(1), 2, Pe(1))? == 40);
            world.put_signal(&bytes, &pattern(Pe(1))[..], Signal::set(words.at(0), 1), Pe(1))?;
        }
        world.barrier()?;
        if world.my_pe() == Pe(1) {
            assert_eq!(words.to_vec()?, [1, if adds { 42 } else { 40 }]);
        }
        let has_come = world.my_pe() == Pe(1) || wait.calls_the_library();
        assert!(bytes.to_vec()? == pattern(Pe(has_come.into())));
        Ok(())
    });
    job.unwrap();
}

/// Under MPS, the waiting stream and the service kernel hold both hardware queues.
#[test]
#[ignore = "needs an NVIDIA GPU: make test-gpu"]
fn the_host_releases_its_own_stream_while_the_network_is_busy() {
    let job = ro().unmapped().job(2).time_limit(Duration::from_secs(60)).run(|world| {
        let (bytes, gate) = (world.alloc::<u8>(BYTES)?, world.alloc::<u64>(1)?);
        let (stream, me) = (world.device().create_stream()?, world.my_pe());
        let rounds = if world.device().shares_at_once() { 2000 } else { 20 };
        bytes.write(&pattern(me))?;
        for round in 1..=rounds {
            world.barrier()?;
            world.on(&stream).wait_until(gate.at(0), Compare::Ge, round)?;
            world.on(&stream).broadcast(&world.team(), &bytes, &bytes, TeamRank(0))?;
            thread::sleep(Duration::from_micros(round % 200));
            world.atomic_set(gate.at(0), round, me)?;
            stream.synchronize()?;
        }
        assert!(bytes.to_vec()? == pattern(Pe(0)));
        Ok(())
    });
    job.unwrap();
}
