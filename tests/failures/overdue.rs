//! With no time limit, a stuck job says once what it waits for, and goes on waiting.

use std::time::Duration;
use std::{fs, thread};

use oxshmem::device::Grid;
use oxshmem::{Compare, Pe, PeResult, Settings, World};
use oxshmem_testing::{Backend, assert_line_has, given};
use rstest::rstest;
use rstest_reuse::apply;
use rustix::process::{Signal, kill_process};

use crate::every_backend;
use crate::hang_reports::warm_up;
use crate::job::*;
use crate::kernels::start_kernel;

const HEADLINE: &str = "the job may be stuck, and goes on waiting";

/// As [`program`]. In the test it starts the job, once its kernels are in the cache.
fn start(backend: &Backend, n_pes: usize, pe: impl FnOnce(&World) -> PeResult) -> Job {
    program(&backend.clone().env("OXSHMEM_SIM_PATIENCE", "50ms"), n_pes, |world| {
        warm_up(world)?;
        world.create_messenger()?;
        if given("TEST_WARM_UP") == Some(true) { Ok(()) } else { pe(world) }
    });
    Job::start(&[("TEST_WARM_UP", "true")]).expect(true);
    Job::start(&[("OXSHMEM_REPORT_AFTER", "3s")])
}

/// A signal to the whole process would let this thread run on for a while.
fn stop_here() {
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(libc::SIGSTOP) };
}

fn release(job: &Job) {
    fs::write(job.path().join("go"), "").unwrap();
}

#[test]
fn that_is_after_a_minute_by_default() {
    let settings = Settings::default();
    assert_eq!((settings.report_after, settings.timeout), (Some(Duration::from_secs(60)), None));
}

#[apply(every_backend)]
fn hosts_kernels_streams_and_messages_are_reported_once(backend: Backend) {
    let job = start(&backend, 3, |world| {
        let (signal, word) = (world.alloc::<u64>(1)?, world.alloc::<i32>(2)?);
        let (messenger, me) = (world.create_messenger()?, world.my_pe().0);
        let [one, other] = [world.device().create_stream()?, world.device().create_stream()?];
        let letter = word.at(1).as_ptr().cast();
        world.barrier()?;
        // SAFETY: the kernel takes a word of the heap and a value, and the letter has four bytes.
        unsafe {
            if me == 0 {
                start_kernel(world, "await_word", Grid::new(1, 1), (word.as_ptr(), -1))?;
                world.on(&other).wait_until(signal.at(0), Compare::Ge, 9)?;
            } else if me == 1 {
                messenger.receive(&other, letter, 4, Pe(2))?;
            } else {
                await_release();
                messenger.send(&other, letter, 4, Pe(1))?;
                world.put(&word.slice(..1), &[-1], Pe(0))?;
                world.put(&signal, &[9], Pe(0))?;
            }
        }
        world.on(&one).barrier(&world.team())?;
        world.barrier()?;
        Ok(world.device().synchronize()?)
    });
    job.await_output("is in no wait", 1);
    thread::sleep(Duration::from_millis(1500));
    release(&job);
    let output = job.expect(true);
    assert_line_has(
        &output,
        &["PE 0, a kernel", "in rocshmem_int_wait_until", "<= -1, and it is 0"],
    );
    assert_line_has(
        &output,
        &["PE 0, ", "on a stream for the word at heap offset", ">= 9, and it is 0"],
    );
    assert_line_has(&output, &["PE 1, ", "in a receive that no send has met"]);
    for pe in ["PE 0, ", "PE 1, "] {
        assert_line_has(&output, &[pe, "stream", "; PE 2 has not arrived"]);
        assert_line_has(&output, &[pe, "in barrier", "; PE 2 has not arrived"]);
    }
    assert_eq!(output.matches(HEADLINE).count(), 1, "{output}");
}

#[rstest]
fn a_stream_alone_is_enough_for_a_report(#[values(2, 10)] n_pes: usize) {
    let job = start(&Backend::named("ipc"), n_pes, |world| {
        let stream = world.device().create_stream()?;
        if world.my_pe() == Pe(0) {
            await_release();
        }
        world.on(&stream).barrier(&world.team())?;
        Ok(stream.synchronize()?)
    });
    job.await_output("has not arrived", n_pes - 1);
    release(&job);
    assert_line_has(&job.expect(true), &["PE 1, a stream, has waited", "; PE 0 has not arrived"]);
}

#[apply(every_backend)]
fn a_stopped_pe_is_named_and_may_go_on(backend: Backend) {
    let job = start(&backend, 2, |world| {
        let word = world.alloc::<i32>(1)?;
        if world.my_pe() == Pe(1) {
            stop_here();
        }
        // A kernel then waits for the proxy, if only the stopped PE can answer.
        thread::sleep(Duration::from_millis(20));
        // SAFETY: the kernel takes a word of the heap and a PE.
        unsafe { start_kernel(world, "fetch", Grid::new(1, 1), (word.as_ptr(), 1))? }
            .synchronize()?;
        Ok(world.barrier()?)
    });
    job.await_output("does not answer", 1);
    kill_process(job.pe(1), Signal::CONT).unwrap();
    let output = job.expect(true);
    assert_line_has(&output, &["PE 1 (process ", "does not answer: it may be stopped"]);
    assert_line_has(&output, &["PE 0, ", "has waited"]);
}

#[test]
fn a_pe_that_is_stopped_with_the_run_token_passes_a_time_limit() {
    program(&Backend::named("sim"), 2, |world| {
        if world.my_pe() == Pe(1) {
            stop_here();
        }
        Ok(world.barrier()?)
    });
    let output = Job::start(&[("OXSHMEM_TIMEOUT", "2s")]).expect(false);
    assert_line_has(&output, &["PE 0, ", "for PE 1 to hand on the simulator's turn"]);
}

#[test]
fn waits_that_each_end_in_time_are_not_reported() {
    let job = start(&Backend::named("ipc"), 2, |world| {
        let (signal, stream) = (world.alloc::<u64>(1)?, world.device().create_stream()?);
        for _ in 0..8 {
            if world.my_pe() == Pe(0) {
                world.on(&stream).wait_until(signal.at(0), Compare::Eq, 1)?;
                stream.synchronize()?;
                signal.write(&[0])?;
            } else {
                thread::sleep(Duration::from_millis(600));
                world.put(&signal, &[1], Pe(0))?;
            }
            world.on(&stream).barrier(&world.team())?;
            stream.synchronize()?;
        }
        Ok(())
    });
    let output = job.expect(true);
    assert!(!output.contains(HEADLINE), "{output}");
}
