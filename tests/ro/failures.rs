//! Every failure ends the job, and says why.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use oxshmem::mpi::{self, Threading};
use oxshmem::{Pe, PeResult, World};
use oxshmem_boot::{Launcher, Outcome};
use oxshmem_testing::compilers::mpi_wrapper;
use oxshmem_testing::paths::{checkout, scratch};
use oxshmem_testing::{succeed, this_program};
use rstest::rstest;
use rustix::process::{Signal, getpid, kill_process};

use crate::jobs::{mpirun, ranks, traffic};

fn assert_fails((outcome, output): (Outcome, String), words: &str) {
    assert!(outcome.status() != 0 && output.contains(words), "{outcome:?}\n{output}");
}

/// Ranks whose MPI has a fault of `failing_mpi.c`.
fn with_fault(fault: &str) -> Launcher {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let library = scratch("failing_mpi.so");
        let mut mpicc = Command::new(mpi_wrapper("mpicc"));
        mpicc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&library);
        succeed(mpicc.arg(checkout().join("tests/ro/failing_mpi.c")));
        library
    });
    mpirun(3).env("LD_PRELOAD", &*LIBRARY).env("FAULT", fault).env("OXSHMEM_DEVICE", "cpu")
}

/// Large puts and barriers.
fn work(world: &World, rounds: u64) -> PeResult {
    let block = world.alloc::<u64>(1 << 14)?;
    for round in 0..rounds {
        let values = vec![round; block.len()];
        world.put(&block, &values[..], world.pe_after(1))?;
        world.barrier()?;
        assert!(block.to_vec()? == values);
        world.barrier()?;
    }
    Ok(())
}

fn whole_job() -> PeResult {
    let world = World::init()?;
    work(&world, 50)?;
    Ok(world.finalize()?)
}

#[rstest]
#[case::send("send", "MPI_Isend failed (")]
#[case::flush("flush", "MPI_Win_flush failed (")]
#[case::threads("threads", "thread level Funneled, and the ro backend needs MPI_THREAD_SERIALIZED")]
fn an_error_of_mpi_is_named(#[case] fault: &str, #[case] words: &str) {
    assert_fails(ranks(|| with_fault(fault), whole_job), words);
}

#[test]
fn a_job_that_can_have_no_window_uses_messages() {
    let (outcome, output) = ranks(
        || with_fault("window").env("ROCSHMEM_DEBUG_LEVEL", "warn"),
        || {
            let world = World::init()?;
            work(&world, 5)?;
            assert_eq!(traffic(&world).one_sided, 0);
            Ok(world.finalize()?)
        },
    );
    assert!(outcome.status() == 0 && output.contains("for want of a window"), "{output}");
}

#[test]
fn a_window_that_is_insisted_on_is_not_done_without() {
    let job = || with_fault("window").env("OXSHMEM_RO_WINDOWS", "always");
    assert_fails(ranks(job, whole_job), "the heap can have no window: MPI_Win_create failed");
}

#[test]
fn a_programs_thread_level_that_is_too_low_is_refused() {
    let job = ranks(
        || mpirun(2),
        || {
            // Finalizing would wait for a rank that has ended, before the error is printed.
            std::mem::forget(mpi::initialize_with_threading(Threading::Serialized));
            whole_job()
        },
    );
    assert_fails(job, "ask MPI_Init_thread for MPI_THREAD_MULTIPLE");
}

#[test]
fn finalizing_mpi_in_a_job_is_refused() {
    let job = ranks(
        || mpirun(2),
        || {
            let universe = mpi::initialize_with_threading(Threading::Multiple);
            let world = World::init()?;
            drop(universe);
            work(&world, 1)
        },
    );
    assert_fails(job, "MPI_Finalize was called in a job: finalize oxshmem first");
}

#[test]
fn pes_that_mpirun_did_not_start_are_told_so() {
    let job = ranks(|| Launcher::new(2, this_program()), whole_job);
    assert_fails(job, "they are not ranks of one MPI job");
}

#[test]
fn a_launcher_that_mpi_does_not_know_makes_no_job_of_one() {
    let job = || {
        let launcher = Launcher::new(1, "env").args(["-u", "OXSHMEM_LAUNCH_JOB"]);
        let launcher = launcher.args(["-u", "OMPI_COMM_WORLD_RANK", "PMIX_RANK=1"]);
        launcher.args([this_program()]).env("OMPI_MCA_oob_tcp_if_include", "lo")
    };
    assert_fails(ranks(job, whole_job), "nothing says how many ranks it has");
}

#[test]
fn nor_does_a_world_that_lacks_the_launchers_other_ranks() {
    let launcher = Launcher::new(2, this_program());
    let job = ranks(
        || launcher.env("OMPI_MCA_oob_tcp_if_include", "lo"),
        || {
            let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
            Ok(World::init_on(&universe.world(), Default::default())?.finalize()?)
        },
    );
    assert_fails(job, "2 ranks were launched and MPI counts 1");
}

#[rstest]
#[case::killed(|_: &World| kill_process(getpid(), Signal::KILL).unwrap())]
#[case::exits_without_finalizing(|_: &World| std::process::exit(0))]
#[case::panics(|_: &World| panic!("on purpose"))]
fn a_dead_rank_is_named(#[case] end: fn(&World)) {
    let (outcome, output) = ranks(
        || mpirun(3),
        || {
            let world = World::init()?;
            work(&world, 3)?;
            if world.my_pe() == Pe(1) {
                end(&world);
            }
            work(&world, u64::MAX)
        },
    );
    let is_named = outcome.failure().is_some_and(|it| it.starts_with("PE 1 "));
    assert!(outcome.status() != 0 && is_named, "{outcome:?}\n{output}");
}

#[rstest]
fn a_pe_can_end_the_job_with_any_status(#[values(0, 7)] status: i32) {
    let (outcome, output) = ranks(
        || mpirun(3),
        || {
            let world = World::init()?;
            if world.my_pe() == Pe(2) {
                world.exit(status);
            }
            work(&world, u64::MAX)
        },
    );
    assert_eq!((outcome.status(), outcome.failure()), (status, None), "{output}");
}
