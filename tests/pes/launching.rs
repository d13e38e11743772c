//! A launch succeeds only if every PE has run its closure.

use std::process::Command;
use std::{env, thread};

use oxshmem::{ErrorKind, Launch};
use oxshmem_testing::{assert_has, job, run, this_program, this_test};

#[test]
fn a_launch_that_the_pes_never_reach_fails() {
    const IS_PE: &str = "TEST_IS_PE";
    if env::var_os(IS_PE).is_none() {
        let error = job(2).env(IS_PE, 1).run(|_| Ok(())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StartUp);
        assert!(error.to_string().contains("2 of 2 PEs ended without reaching"), "{error}");
    }
}

#[test]
fn a_launch_for_a_test_fails_on_a_thread_that_is_no_test() {
    let thread = thread::Builder::new().name("no such test".into());
    let outcome = thread.spawn(|| Launch::in_test(1).run(|_| Ok(()))).unwrap().join().unwrap();
    assert!(outcome.unwrap_err().to_string().contains("without reaching"));
}

#[test]
fn launches_from_threads_with_no_name_each_run_their_own_closure() {
    let outcomes = [false, true].map(|fails| {
        let job = job(1);
        let launch = move || job.run(|_| if fails { Err("on purpose".into()) } else { Ok(()) });
        thread::spawn(launch).join().unwrap().is_ok()
    });
    assert_eq!(outcomes, [true, false]);
}

#[test]
fn a_launch_within_a_pe_is_refused() {
    let outcome = job(1).run(|_| {
        let error = job(1).run(|_| Ok(())).unwrap_err();
        assert!(error.to_string().contains("within a PE's closure"), "{error}");
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_program_that_a_pe_starts_launches_its_own_job() {
    const IS_INNER: &str = "TEST_IS_INNER";
    if env::var_os(IS_INNER).is_some() {
        let error = job(2).run(|_| Err("the inner closure ran".into())).unwrap_err();
        return println!("{error}");
    }
    let outcome = job(1).run(|_| {
        let mut program = Command::new(this_program());
        assert_has(run(program.args(this_test()).env(IS_INNER, "1")).out, "the inner closure ran");
        Ok(())
    });
    outcome.unwrap();
}
