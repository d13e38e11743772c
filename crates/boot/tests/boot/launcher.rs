//! Our own launcher.

use std::time::Duration;
use std::{fs, process, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use oxshmem_boot::Launcher;
use oxshmem_core::{Bootstrap, ErrorKind, MAX_PES};
use oxshmem_testing::{TIME_LIMIT, assert_has, wait_for};
use rstest::rstest;

use crate::pes::*;

fn shell(n_pes: usize, script: &str) -> Launcher {
    Launcher::new(n_pes, "sh").args(["-c", script]).time_limit(TIME_LIMIT)
}

#[rstest]
fn pes_know_their_place(#[values(1, 2, 200)] n_pes: usize) {
    let program = Program::new(|| {
        let job = join().unwrap();
        assert!(oxshmem_boot::launched());
        assert_eq!((job.my_pe().index(), job.n_pes()), (rank(), n_pes));
        assert_eq!((job.local_rank(), job.local_size()), (rank(), n_pes));
        work_and_leave(job);
    });
    let (outcome, output) = run(program.launcher(n_pes));
    outcome.into_result().expect(&output);
}

#[test]
fn jobs_launched_from_several_threads_do_not_meet() {
    let program = Program::new(|| work_and_leave(join().unwrap()));
    thread::scope(|scope| {
        for n_pes in 1..6 {
            let program = &program;
            let launch = move |_| run(program.launcher(n_pes)).0.into_result();
            scope.spawn(move || (0..10).try_for_each(launch).unwrap());
        }
    });
}

#[test]
fn a_program_that_never_joins_runs() {
    let (outcome, output) = run(shell(2, "echo $WORD $OXSHMEM_LAUNCH_RANK").env("WORD", "hi"));
    outcome.into_result().unwrap();
    assert!(["hi 0\nhi 1\n", "hi 1\nhi 0\n"].contains(&&*output), "{output}");
}

#[test]
fn only_pe_0_gets_the_input() {
    let program = Program::new(|| {
        let script = "[ $OXSHMEM_LAUNCH_RANK = 0 ] && sleep 0.2; sed s/^/$OXSHMEM_LAUNCH_RANK:/";
        shell(3, script).run(&settings()).unwrap().into_result().unwrap();
    });
    assert_has(program.in_script(r#"echo input | "$@""#).spawn([]).succeed(), "0:input");
}

#[rstest]
#[case("exit 3", 3, "exited with status 3")]
#[case("kill -TERM $$", 143, "was killed by signal 15 (SIGTERM)")]
fn the_first_failure_gives_the_status_and_the_rest_are_killed(
    #[case] failure: &str,
    #[case] status: i32,
    #[case] message: &str,
) {
    let script =
        format!("[ $OXSHMEM_LAUNCH_RANK = 1 ] && {failure}; sleep 999 & echo pid $!; wait");
    let (outcome, output) = run(shell(3, &script));
    assert_eq!(outcome.status(), status);
    assert!(outcome.failure().unwrap().starts_with("PE 1 (process "));
    assert_has(outcome.failure().unwrap(), message);
    assert_eq!(wait_for_named_processes(&output), 2);
}

#[rstest]
fn a_pe_that_exits_before_joining_fails_the_job(#[values(0, 300)] delay: u64) {
    let program = Program::new(|| {
        if rank() == 1 {
            thread::sleep(Duration::from_millis(delay));
            process::exit(0);
        }
        join().unwrap();
    });
    let (outcome, output) = run(program.launcher(2));
    assert_eq!(outcome.status(), 1);
    assert_has(outcome.failure().unwrap(), "exited without joining the job");
    assert_has(output, "PE 0 ends because PE 1 (process ");
}

#[test]
fn a_failure_after_leaving_is_reported() {
    let program = Program::new(|| {
        work_and_leave(join().unwrap());
        process::exit(rank() as i32 * 4);
    });
    assert_eq!(run(program.launcher(2)).0.status(), 4);
}

#[test]
fn pes_that_outlast_a_failed_one_are_awaited_with_a_line() {
    let program = Program::new(|| {
        if oxshmem_boot::launched() {
            work_and_leave(join().unwrap());
            thread::sleep(Duration::from_millis(1500) * rank() as u32);
            println!("PE {} is done", rank());
            process::exit(4 + rank() as i32);
        }
        let outcome = Program(std::env::args().collect()).launcher(2).run(&settings());
        assert_eq!(outcome.unwrap().status(), 4);
    });
    let output = program.spawn([("OXSHMEM_REPORT_AFTER", "100ms".into())]).succeed();
    assert_has(output, "exited with status 4; other PEs have yet to exit\nPE 1 is done");
}

#[test]
fn a_stopped_pe_that_outlasts_the_others_is_named() {
    let program = Program::new(|| {
        let script = "[ $OXSHMEM_LAUNCH_RANK = 0 ] || kill -STOP $$";
        shell(2, script).run(&settings()).unwrap().into_result().unwrap();
    });
    let launcher = program.spawn([("OXSHMEM_REPORT_AFTER", "100ms".into())]);
    let named =
        |output: String| output.split_once("for process ")?.1.split_once(',')?.0.parse().ok();
    kill(Pid::from_raw(wait_for(|| named(launcher.output()))), Signal::SIGCONT).unwrap();
    assert_eq!(launcher.succeed().matches("which is stopped").count(), 1);
}

#[test]
fn the_time_limit_ends_the_job() {
    let (outcome, _) = run(shell(2, "exec sleep 999").time_limit(Duration::from_millis(50)));
    assert!(outcome.timed_out());
    assert_eq!(outcome.status(), 124);
    assert_has(outcome.failure().unwrap(), "time limit of 50ms");
}

#[test]
fn a_job_that_cannot_start_is_an_error() {
    let error = Launcher::new(2, "/no/such/program").run(&settings()).unwrap_err();
    assert_has(error, r#"cannot start "/no/such/program" as PE 0: No such file"#);
    for n_pes in [0, MAX_PES + 1] {
        let error = Launcher::new(n_pes, "true").run(&settings()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadArgument);
    }
}

#[rstest]
fn pes_do_not_outlive_the_launcher(
    #[values(Signal::SIGKILL, Signal::SIGTERM)] signal: Signal,
    #[values("exec \"$@\"", "\"$@\"; true")] wrapper: &str,
) {
    let program = Program::new(|| {
        if oxshmem_boot::launched() {
            let _job = join().unwrap();
            println!("pid {}", process::id());
            hang();
        }
        let again = Program(std::env::args().collect()).in_script(wrapper);
        _ = again.launcher(2).run(&settings());
    });
    let launcher = program.spawn([]);
    wait_for(|| (launcher.output().matches("pid ").count() == 2).then_some(()));
    kill(Pid::from_raw(launcher.child.id() as i32), signal).unwrap();
    assert_eq!(wait_for_named_processes(&launcher.finish().1), 2);
}

#[test]
fn too_few_descriptors_is_a_clear_failure() {
    let program = Program::new(|| {
        if oxshmem_boot::launched() {
            return work_and_leave(join().unwrap());
        }
        let outcome = Program(std::env::args().collect()).launcher(40).run(&settings());
        println!("launcher: {}", outcome.and_then(|it| it.into_result()).unwrap_err());
    });
    let output = program.in_script(r#"ulimit -n 24; exec "$@""#).spawn([]).succeed();
    let line = output.lines().find(|line| line.starts_with("launcher: ")).unwrap();
    assert_has(line, "too few file descriptors");
}

#[test]
fn jobs_leave_no_descriptor_or_thread() {
    let program = Program::new(|| {
        let count =
            || ["fd", "task"].map(|it| fs::read_dir(format!("/proc/self/{it}")).unwrap().count());
        let before = count();
        for _ in 0..50 {
            Launcher::new(2, "true").run(&settings()).unwrap().into_result().unwrap();
        }
        wait_for(|| (count() == before).then_some(()));
    });
    program.spawn([]).succeed();
}
