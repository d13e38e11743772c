//! A stuck job says what each PE waits for.

use std::time::Duration;
use std::{fs, thread};

use oxshmem::device::Grid;
use oxshmem::{Compare, Pe, TeamRank, World};
use oxshmem_testing::{Backend, assert_line_has, given};
use rstest::rstest;
use rstest_reuse::apply;
use rustix::process::{Pid, Signal, kill_process};

use crate::every_backend;
use crate::job::*;
use crate::kernels::start_kernel;

fn on_ipc() -> Backend {
    Backend::named("ipc")
}

/// Signals until a report has `part`, since nothing tells when the PEs have begun to wait.
fn ask(job: &Job, whom: Pid, parts: &[&str]) -> String {
    for _ in 0..20 {
        let before = job.output();
        kill_process(whom, Signal::USR1).unwrap();
        job.await_output("oxshmem: PE 2", before.matches("oxshmem: PE 2").count() + 1);
        let report = job.output().split_off(before.len());
        if parts.iter().all(|part| report.contains(part)) {
            return report;
        }
    }
    panic!("no report has {parts:?}:\n{}", job.output());
}

/// Compiles the kernels while no wait is timed, and leaves them in the cache.
pub fn warm_up(world: &World) -> oxshmem::Result<()> {
    // SAFETY: the kernel has no parameter.
    unsafe { start_kernel(world, "barrier", Grid::new(1, 1), ())? }.synchronize()?;
    let stream = world.device().create_stream()?;
    let word = world.alloc::<u64>(1)?;
    world.on(&stream).wait_until(word.at(0), Compare::Le, 0)?;
    stream.synchronize()?;
    word.free()
}

fn time_out() -> String {
    Job::start(&[("TEST_WARM_UP", "true")]).expect(true);
    Job::start(&[("OXSHMEM_TIMEOUT", "2s")]).expect(false)
}

#[apply(every_backend)]
fn a_timeout_reports_hosts_and_kernels_and_ends_the_job(backend: Backend) {
    program(&backend, 4, |world| {
        if given("TEST_WARM_UP") == Some(true) {
            return Ok(warm_up(world)?);
        }
        let (_first, words) = (world.alloc::<u8>(256)?, world.alloc::<i32>(2)?);
        words.write(&[3, 4])?;
        match world.my_pe().0 {
            0 => drop(words.at(0).wait_until(Compare::Eq, 7)?),
            1 => world.barrier()?,
            // SAFETY: the kernel takes a word of the heap and a value.
            2 => unsafe {
                let args = (words.at(1).as_ptr(), -5);
                start_kernel(world, "await_word", Grid::new(1, 3), args)?.synchronize()?
            },
            // SAFETY: the kernel has no parameter.
            _ => unsafe { start_kernel(world, "barrier", Grid::new(1, 3), ())?.synchronize()? },
        }
        unreachable!("each PE waits for another")
    });
    let output = time_out();
    let host = "in wait_until for the word at heap offset 256 to be == 7, and it is 3";
    let kernel =
        "in rocshmem_int_wait_until for the word at heap offset 260 to be <= -5, and it is 4";
    assert_line_has(&output, &["PE 0, thread ", host]);
    assert_line_has(&output, &["PE 1, thread ", "in barrier for", "; PEs 0, 2-3 have not arrived"]);
    assert_line_has(&output, &["PE 2, a kernel's workgroup 0, thread 2, ", kernel]);
    assert_line_has(
        &output,
        &["PE 3, ", "in rocshmem_barrier_all_wg for", "; PEs 0-2 have not arrived"],
    );
    assert_line_has(&output, &["ends because PE ", "has waited over 2s (OXSHMEM_TIMEOUT)"]);
    assert_eq!(output.matches(host).count(), 1, "{output}");
}

#[test]
fn a_timeout_reports_receives_that_nothing_meets() {
    program(&on_ipc(), 2, |world| {
        let (messenger, stream) = (world.create_messenger()?, world.device().create_stream()?);
        let inbox = world.alloc::<u8>(1)?;
        if given("TEST_WARM_UP") != Some(true) {
            // SAFETY: the buffer has a byte, and outlasts the stream's work.
            unsafe { messenger.receive(&stream, inbox.as_ptr(), 1, world.pe_after(1))? };
        }
        Ok(messenger.synchronize(&stream)?)
    });
    assert_line_has(&time_out(), &["PE 1, ", "in a receive that no send has met"]);
}

#[test]
fn a_timeout_reports_streams_locks_and_arrays() {
    program(&on_ipc(), 4, |world| {
        if given("TEST_WARM_UP") == Some(true) {
            return Ok(warm_up(world)?);
        }
        let (words, reals) = (world.alloc::<u64>(32)?, world.alloc::<f32>(4)?);
        let (runtime, stream) = (world.engine().runtime(), world.device().create_stream()?);
        if world.my_pe() == Pe(0) {
            runtime.set_lock(words.at(1).as_ptr())?;
        }
        world.barrier()?;
        // SAFETY: the kernel takes four words of the heap.
        let _any = unsafe { start_kernel(world, "await_any", Grid::new(1, 1), (reals.as_ptr(),))? };
        match world.my_pe().0 {
            0 => world.on(&stream).wait_until(words.at(2), Compare::Ge, 9)?,
            1 => world.on(&stream).barrier(&world.team())?,
            2 => runtime.set_lock(words.at(1).as_ptr())?,
            _ => drop(words.slice(3..).wait_any(Compare::Ne, 0)?),
        }
        Ok(stream.synchronize()?)
    });
    let output = time_out();
    assert_line_has(&output, &["PE 0, ", "on a stream for the word at heap offset 16 to be >= 9"]);
    assert_line_has(&output, &["PE 1, ", "barrier_on_stream", "PEs 0, 2-3 have not arrived"]);
    assert_line_has(&output, &["PE 2, ", "for the lock at heap offset 8"]);
    assert_line_has(
        &output,
        &["PE 3, ", "in wait_any for any of 29 words at heap offset 24 to be != 0"],
    );
    assert_line_has(
        &output,
        &["PE 3, ", "any of 3 words at heap offset 260 to be > 1.5, and the first is 0"],
    );
}

#[test]
fn a_job_of_one_times_out_too() {
    if folder().is_some() {
        let world = World::init().unwrap();
        world.alloc::<u8>(1).unwrap().at(0).wait_until(Compare::Gt, 0).unwrap();
    }
    let output = Job::start(&[("OXSHMEM_TIMEOUT", "100ms")]).expect(false);
    assert_line_has(&output, &["PE 0, ", "in wait_until for the word at heap offset 0 to be > 0"]);
    assert_line_has(&output, &["has waited over 100ms"]);
}

#[test]
fn many_waits_that_each_end_in_time_are_no_timeout() {
    program(&on_ipc(), 2, |world| {
        if given("TEST_WARM_UP") == Some(true) {
            return Ok(warm_up(world)?);
        }
        let (word, stream) = (world.alloc::<i32>(1)?, world.device().create_stream()?);
        for round in 1..=8 {
            if world.my_pe() == Pe(0) {
                // SAFETY: the kernel takes a word of the heap and a value.
                unsafe {
                    start_kernel(world, "await_word", Grid::new(1, 1), (word.as_ptr(), -round))?
                };
                word.at(0).wait_until(Compare::Le, -round)?;
            } else {
                thread::sleep(Duration::from_millis(300));
                world.put(&word, &[-round], Pe(0))?;
            }
            // With a time limit, a stream's collectives take another way.
            world.on(&stream).broadcast(&world.team(), &word, &word, TeamRank(0))?;
            stream.synchronize()?;
            assert_eq!(word.to_vec()?, [-round]);
        }
        Ok(())
    });
    Job::start(&[("TEST_WARM_UP", "true")]).expect(true);
    Job::start(&[("OXSHMEM_TIMEOUT", "1.5")]).expect(true);
}

#[apply(every_backend)]
fn sigusr1_reports_and_the_job_goes_on(backend: Backend) {
    program(&backend.env("OXSHMEM_SIM_PATIENCE", "50ms"), 3, |world| {
        let outer = world.team().split_strided(TeamRank(0), 2, 2)?;
        println!("ready");
        if world.my_pe() == Pe(2) {
            await_release();
        }
        Ok(outer
            .iter()
            .try_for_each(|team| team.all_reduce_values(&mut [1], oxshmem::ReduceOp::Sum))?)
    });
    let job = Job::start(&[]);
    job.await_output("ready", 3);
    for whom in [job.launcher(), job.pe(1)] {
        let report = ask(&job, whom, &["in all_reduce_values", "in finalize"]);
        assert_line_has(&report, &["PE 0, ", "in all_reduce_values", "; PE 2 has not arrived"]);
        assert_line_has(&report, &["PE 1, ", "in finalize", "; PEs 0, 2 have not arrived"]);
        assert_line_has(&report, &["PE 2 (process ", "is in no wait"]);
    }
    fs::write(job.path().join("go"), "").unwrap();
    job.expect(true);
}

#[rstest]
#[case::ipc(on_ipc(), "in barrier")]
#[cfg_attr(
    feature = "ro",
    case::ro(Backend::named("ro").env("ROCSHMEM_DISABLE_MIXED_IPC", 1), "for the network")
)]
fn a_stopped_pe_is_named(#[case] backend: Backend, #[case] wait: &str) {
    program(&backend, 3, |world| {
        let word = world.alloc::<u64>(1)?;
        println!("ready");
        await_release();
        world.atomic_fetch_add(word.at(0), 1, Pe(2))?;
        Ok(world.barrier()?)
    });
    let job = Job::start(&[]);
    job.await_output("ready", 3);
    job.stop(2);
    fs::write(job.path().join("go"), "").unwrap();
    assert_line_has(&ask(&job, job.pe(0), &[wait]), &["PE 2 (process ", "does not answer"]);
    kill_process(job.pe(2), Signal::CONT).unwrap();
    job.expect(true);
}

#[test]
fn sigusr1_in_start_up_names_those_that_have_not_arrived() {
    if rank() == Some(1) {
        println!("ready");
        await_release();
    }
    program(&on_ipc(), 2, |_| Ok(()));
    let job = Job::start(&[]);
    job.await_output("ready", 1);
    for _ in 0..100 {
        if !job.output().contains("start-up") {
            kill_process(job.launcher(), Signal::USR1).unwrap();
            thread::sleep(Duration::from_millis(300));
        }
    }
    fs::write(job.path().join("go"), "").unwrap();
    assert_line_has(&job.expect(true), &["start-up waits; PE 1 has not arrived"]);
}
