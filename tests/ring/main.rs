//! Kernels that reach their peers through the command ring, on whichever device there is.

mod counting;
mod routes;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use counting::Counting;
use oxshmem::device::{Grid, Program};
use oxshmem::{Launch, Pe, TeamRank};
use oxshmem_core::proxy::ProxyMode;
use oxshmem_core::transport::AtomicAgent;
use oxshmem_core::{ContextId, Transport};
use oxshmem_testing::{Backend, run_kernel};
use rstest::rstest;

fn program() -> Program {
    let kernels = "transfers words flood misaligned";
    oxshmem_testing::program("ring.hip", include_str!("kernels.hip"), kernels)
}

fn job(n_pes: usize, depth: usize) -> Launch {
    let job = Backend::named("ipc").job(n_pes);
    job.env("ROCSHMEM_HEAP_SIZE", "16MiB").env("OXSHMEM_RING_DEPTH", depth)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    /// Only a PE's own heap is mapped.
    Unmapped,
    /// The same, and no buffer that can be staged is used in place.
    Staged,
    /// PEs 0 and 1 map each other.
    Mixed(AtomicAgent),
    /// Not even a PE's own heap is mapped.
    PassThrough,
}

#[rstest]
fn every_operation_gives_the_right_bytes(
    #[values(
        Route::Unmapped,
        Route::Staged,
        Route::Mixed(AtomicAgent::Network),
        Route::Mixed(AtomicAgent::Processor),
        Route::PassThrough
    )]
    route: Route,
    #[values(2, 1024)] depth: usize,
) -> oxshmem::Result<()> {
    job(3, depth).run(|world| {
        let mode =
            if route == Route::PassThrough { ProxyMode::PassThrough } else { ProxyMode::Batched };
        let me = world.my_pe();
        let network = match route {
            Route::Unmapped | Route::Staged => {
                Counting::new(world, |pe| pe == me, AtomicAgent::Network)
            }
            Route::Mixed(agent) => Counting::new(world, |pe| pe.0 / 2 == me.0 / 2, agent),
            Route::PassThrough => Counting::unmapped(world),
        };
        let ring = network.behind_ring(world, mode)?;
        let mut state = counting::state(world, &ring);
        if route == Route::Staged {
            state.ring.staged_bytes = u64::MAX;
        }
        // A predefined team's sync counts on the mappings that this test hides. Others have their own table.
        let all = world.team().split_strided(TeamRank(0), 1, 3)?.expect("every PE is a member");
        let team = format!("(rocshmem_team_t)((char*)0 + {})", all.handle().addr());
        let module = counting::compile(world, &program().define("TEAM", team), &state)?;
        let (failed, counter) = (world.alloc::<i32>(1)?, world.alloc::<i32>(1)?);
        let (heap, global) = (world.alloc::<u8>(8192)?, world.device().alloc(4096)?);
        let (signal, words) = (world.alloc::<u64>(1)?, world.alloc::<u64>(8 * 140)?);

        let args = (heap.as_ptr(), global.ptr(), signal.as_ptr(), failed.as_ptr());
        // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
        unsafe { run_kernel(world, &module, "transfers", Grid::new(1, 7), args)? };
        let args = (words.as_ptr(), counter.as_ptr(), failed.as_ptr());
        // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
        unsafe { run_kernel(world, &module, "words", Grid::new(2, 70), args)? };
        ring.quiet(ContextId::DEFAULT, None)?;
        world.barrier()?;
        assert_eq!(failed.to_vec()?, [0], "the check at this line of kernels.hip failed");
        assert_eq!(counter.to_vec()?, [if me == Pe(0) { 3 * 140 * 2 } else { 0 }]);
        Ok(world.barrier()?)
    })
}

#[rstest]
#[case(ProxyMode::Batched, 2)]
#[case(ProxyMode::Batched, 16)]
#[case(ProxyMode::PassThrough, 2)]
fn a_full_ring_loses_nothing_and_a_hosts_quiet_completes_it(
    #[case] mode: ProxyMode,
    #[case] depth: usize,
) -> oxshmem::Result<()> {
    const COUNT: i64 = 70_001;
    job(1, depth).run(|world| {
        let ring = Counting::unmapped(world).behind_ring(world, mode)?;
        ring.quiet(ContextId::DEFAULT, None)?;
        let module = counting::compile(world, &program(), &counting::state(world, &ring))?;
        let words = world.alloc::<i64>(COUNT as usize)?;
        // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
        unsafe { run_kernel(world, &module, "flood", Grid::new(2, 33), (words.as_ptr(), COUNT))? };
        ring.quiet(ContextId::DEFAULT, None)?;
        assert!(words.to_vec()?.into_iter().eq(1..=COUNT));
        assert_eq!(ring.inner().bytes.load(Relaxed), 8 * COUNT as u64);

        // Only one thread's puts are sure to follow each other in the ring.
        let before = ring.inner().puts.load(Relaxed);
        // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
        unsafe { run_kernel(world, &module, "flood", Grid::new(1, 1), (words.as_ptr(), COUNT))? };
        ring.quiet(ContextId::DEFAULT, None)?;
        let merged = ring.inner().puts.load(Relaxed) - before < COUNT as u64;
        assert_eq!(merged, mode == ProxyMode::Batched);
        Ok(())
    })
}

#[test]
fn a_command_that_cannot_be_carried_out_ends_the_job() {
    let outcome = job(1, 16).run(|world| {
        let ring = Counting::unmapped(world).behind_ring(world, ProxyMode::Batched)?;
        let module = counting::compile(world, &program(), &counting::state(world, &ring))?;
        // SAFETY: these are the kernel's parameters, with the sizes that it asks for.
        unsafe {
            run_kernel(
                world,
                &module,
                "misaligned",
                Grid::new(1, 1),
                (world.alloc::<u64>(1)?.as_ptr(),),
            )?
        };
        Ok(ring.quiet(ContextId::DEFAULT, None)?)
    });
    assert_eq!(outcome.unwrap_err().kind(), oxshmem::ErrorKind::PeFailed);
}

#[test]
fn an_idle_proxy_uses_under_two_percent_of_a_core() -> oxshmem::Result<()> {
    use rustix::time::{ClockId, clock_gettime};
    job(1, 16).run(|world| {
        let _ring = Counting::unmapped(world).behind_ring(world, ProxyMode::Batched)?;
        let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
        std::thread::sleep(Duration::from_millis(200));
        let before = used()?;
        std::thread::sleep(Duration::from_secs(2));
        let used = used()? - before;
        assert!(used < Duration::from_millis(40), "{used:?} in 2 s");
        Ok(())
    })
}
