//! How jobs end, under every method of start-up.

use std::time::Duration;
use std::{process, thread};

use nix::libc;
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{ForkResult, fork};
use oxshmem_core::Bootstrap;
use oxshmem_testing::{assert_has, wait_for};
use rstest::rstest;

use crate::pes::Method::{Launcher, Slurm, UniqueId};
use crate::pes::*;

/// Checks that each of the other PEs printed one line, which names `culprit`.
#[track_caller]
fn assert_named(output: &str, n_pes: usize, culprit: usize, what: &str) {
    for pe in (0..n_pes).filter(|&pe| pe != culprit) {
        let start = format!("oxshmem: PE {pe} ends because ");
        let lines: Vec<_> = output.lines().filter_map(|line| line.strip_prefix(&start)).collect();
        assert_eq!(lines.len(), 1, "{output}");
        assert!(lines[0].starts_with(&format!("PE {culprit} (process ")), "{output}");
        assert!(lines[0].ends_with(what), "{output}");
    }
}

#[rstest]
fn a_job_can_follow_a_job(#[values(Launcher, Slurm, UniqueId)] method: Method) {
    let program = Program::new(|| (0..20).for_each(|_| work_and_leave(join().unwrap())));
    let (statuses, output) = program.run(method, 4);
    assert!(statuses.iter().all(|&status| status == Some(0)), "{output}");
}

#[rstest]
fn a_script_can_run_one_program_after_another(#[values(Launcher, Slurm)] method: Method) {
    let program = Program::new(|| work_and_leave(join().unwrap()));
    let (statuses, output) = program.in_script(r#""$@" && "$@" && "$@""#).run(method, 3);
    assert!(statuses.iter().all(|&status| status == Some(0)), "{output}");
}

#[rstest]
fn a_killed_pe_is_named_by_the_others(
    #[values(Launcher, Slurm, UniqueId)] method: Method,
    #[values(0, 2)] culprit: usize,
) {
    let program = Program::new(|| {
        let job = join().unwrap();
        exchange(&job);
        // Locks that a stuck thread holds must not keep its process alive.
        let _locks = (std::io::stdout().lock(), std::io::stderr().lock());
        if rank() == culprit { crash() } else { hang() }
    });
    let (statuses, output) = program.run(method, 3);
    assert_named(&output, 3, culprit, "died");
    let mut expected = vec![Some(1); 3];
    expected[culprit] = None;
    assert_eq!(statuses, if method == Launcher { vec![Some(137)] } else { expected });
}

#[rstest]
fn a_pe_that_exits_without_leaving_has_died(#[values(Launcher, Slurm, UniqueId)] method: Method) {
    let program = Program::new(|| {
        let job = join().unwrap();
        if rank() == 1 {
            process::exit(0);
        }
        job.leave().unwrap();
    });
    let (statuses, output) = program.run(method, 3);
    assert_named(&output, 3, 1, "died");
    assert_eq!(statuses[0], Some(1));
}

#[rstest]
fn a_death_during_start_up_ends_those_that_wait(#[values(0, 1)] culprit: usize) {
    let program = Program::new(|| {
        if rank() == culprit {
            thread::spawn(|| {
                thread::sleep(Duration::from_secs(2));
                crash()
            });
        }
        if rank() < 2 {
            join().unwrap();
        }
    });
    let (statuses, output) = program.run(UniqueId, 3);
    assert_named(&output, 2, culprit, "died");
    assert_eq!(statuses[1 - culprit], Some(1));
}

#[rstest]
fn a_dropped_job_fails_but_its_pe_may_still_say_why(
    #[values(Launcher, Slurm, UniqueId)] method: Method,
    #[values(0, 1)] culprit: usize,
) {
    let program = Program::new(|| {
        let job = join().unwrap();
        if rank() != culprit {
            hang();
        }
        drop(job);
        eprintln!("the real error");
        process::exit(5);
    });
    let (statuses, output) = program.run(method, 2);
    assert_named(&output, 2, culprit, "failed");
    assert_has(output, "the real error");
    assert!(statuses.contains(&Some(5)));
}

#[rstest]
fn fail_prints_its_message_once(
    #[values(Launcher, Slurm, UniqueId)] method: Method,
    #[values(0, 2)] culprit: usize,
) {
    let program = Program::new(|| {
        let job = join().unwrap();
        if rank() == culprit { job.fail("no luck") } else { hang() }
    });
    let (statuses, output) = program.run(method, 3);
    assert_named(&output, 3, culprit, "failed");
    assert_eq!(output.matches("oxshmem: ").count(), 3, "{output}");
    assert_has(output, "oxshmem: no luck\n");
    assert!(statuses.iter().all(|&status| status == Some(1)));
}

#[rstest]
fn end_job_is_quiet_and_flushes_output(
    #[values(Launcher, Slurm, UniqueId)] method: Method,
    #[values((0, 0), (2, 7))] ending: (usize, i32),
) {
    let program = Program::new(|| {
        let job = join().unwrap();
        // SAFETY: the format is a C string with no conversions.
        unsafe { libc::printf(c"from C;".as_ptr()) };
        print!("from Rust;");
        exchange(&job);
        if rank() == ending.0 { job.end_job(ending.1) } else { hang() }
    });
    let (statuses, output) = program.run(method, 3);
    assert!(statuses.iter().all(|&status| status == Some(ending.1)), "{statuses:?} {output}");
    let counts = ["from C;", "from Rust;", "oxshmem:"].map(|it| output.matches(it).count());
    assert_eq!(counts, [3, 3, 0], "{output}");
}

#[rstest]
fn a_forked_child_does_not_keep_a_dead_pe_alive(#[values(0, 1)] culprit: usize) {
    let program = Program::new(|| {
        let job = join().unwrap();
        let pids = job.all_gather(&process::id().to_le_bytes()).unwrap();
        let other = u32::from_le_bytes(pids[1 - culprit][..].try_into().unwrap());
        let other = nix::unistd::Pid::from_raw(other as i32);
        if rank() != culprit {
            hang();
        }
        // SAFETY: the child makes only system calls.
        if let ForkResult::Child = unsafe { fork() }.unwrap() {
            wait_for(|| nix::sys::signal::kill(other, None).err());
        }
        crash();
    });
    assert_named(&program.run(UniqueId, 2).1, 2, culprit, "died");
}

#[test]
fn a_forked_child_that_leaves_and_drops_the_job_harms_nobody() {
    let program = Program::new(|| {
        let job = join().unwrap();
        // SAFETY: the child takes no lock but the allocator's, which glibc resets.
        match unsafe { fork() }.unwrap() {
            ForkResult::Child => {
                let refused = job.all_gather(&[]).is_err() && job.leave().is_ok();
                drop(job);
                // SAFETY: `_exit` has no preconditions.
                unsafe { libc::_exit(i32::from(!refused)) }
            }
            ForkResult::Parent { child } => {
                let status = nix::sys::wait::waitpid(child, None).unwrap();
                assert_eq!(status, nix::sys::wait::WaitStatus::Exited(child, 0));
                work_and_leave(job);
            }
        }
    });
    let (statuses, output) = program.run(Slurm, 2);
    assert_eq!(statuses, [Some(0); 2], "{output}");
}

#[test]
fn leaving_while_another_pe_gathers_is_no_hang() {
    let program = Program::new(|| {
        let job = join().unwrap();
        if rank() == 0 { job.leave().unwrap() } else { exchange(&job) }
    });
    let (statuses, output) = program.run(Launcher, 2);
    assert_has(output, "PE 0 finalizes while PE 1 is in another collective call");
    assert_eq!(statuses, [Some(1)]);
}

#[test]
fn the_death_of_a_coordinator_that_is_no_pe_ends_the_job() {
    let program = Program::new(|| {
        let Ok(id) = std::env::var("BOOT_TEST_ID") else {
            let id = oxshmem_boot::UniqueId::new(&settings()).unwrap();
            println!("id={};", hex::encode(id.to_bytes()));
            hang();
        };
        let id = oxshmem_boot::UniqueId::from_bytes(&hex::decode(id).unwrap()).unwrap();
        let _job = oxshmem_boot::Job::join(&id, 0, 1, &settings()).unwrap();
        println!("joined");
        hang();
    });
    let maker = program.spawn([]);
    let id = wait_for(|| Some(maker.output().split_once("id=")?.1.split_once(';')?.0.to_owned()));
    let pe = program.spawn([("BOOT_TEST_ID", id)]);
    wait_for(|| pe.output().find("joined"));
    let named = format!("PE 0 ends because the job's coordinator (process {} ", maker.child.id());
    drop(maker);
    let (status, output) = pe.finish();
    assert_has(output, &named);
    assert_eq!(status, Some(1));
}

#[rstest]
#[case::goes_on("OXSHMEM_REPORT_AFTER", 0)]
#[case::ends("OXSHMEM_TIMEOUT", 1)]
fn a_stopped_coordinator_is_named_by_those_that_wait(#[case] setting: &str, #[case] status: i32) {
    let program = Program::new(|| {
        let job = join().unwrap();
        job.start_watchdog(&settings()).unwrap();
        println!("joined");
        wait_for(|| std::fs::read(std::env::var("SLURM_JOB_ID").unwrap()).ok());
        work_and_leave(job);
    });
    let folder = tempfile::tempdir().unwrap();
    let go = folder.path().join("go").display().to_string();
    let start =
        |rank| program.spawn(srun(&go, rank, 2).into_iter().chain([(setting, "0.2".into())]));
    let [first, second] = [0, 1].map(start);
    wait_for(|| first.output().find("joined").and(second.output().find("joined")));
    let coordinator = nix::unistd::Pid::from_raw(first.child.id() as i32);
    kill(coordinator, Signal::SIGSTOP).unwrap();
    waitpid(coordinator, Some(WaitPidFlag::WUNTRACED)).unwrap();
    std::fs::write(&go, "").unwrap();
    wait_for(|| second.output().find("does not answer: it may be stopped"));
    if status == 0 {
        kill(coordinator, Signal::SIGCONT).unwrap();
    }
    let (ended, output) = second.finish();
    assert_has(&output, &format!("oxshmem: PE 0 (process {coordinator} "));
    assert_has(&output, " for all PEs");
    assert_eq!(ended, Some(status), "{output}");
}

#[test]
fn output_is_flushed_before_another_launcher_can_kill_a_pe_that_has_left() {
    let program = Program::new(|| {
        let job = join().unwrap();
        // SAFETY: the format is a C string with no conversions.
        unsafe { libc::printf(c"from C;".as_ptr()) };
        job.leave().unwrap();
        crash();
    });
    assert_eq!(program.run(Slurm, 2).1.matches("from C;").count(), 2);
}

/// PE 1 may have exited from its handler, and nothing tells whether PE 0 is in its own.
#[rstest]
fn a_pe_that_handles_sigterm_goes_on_until_it_needs_a_dead_one(
    #[values(Slurm, UniqueId)] method: Method,
) {
    extern "C" fn handle(_: i32) {}
    let program = Program::new(|| {
        let job = join().unwrap();
        job.start_watchdog(&settings()).unwrap();
        // SAFETY: the handler does nothing.
        unsafe { signal(Signal::SIGTERM, SigHandler::Handler(handle)) }.unwrap();
        exchange(&job);
        if rank() == 1 {
            process::exit(0);
        }
        thread::sleep(Duration::from_millis(1500));
        println!("saved");
        job.leave().unwrap();
    });
    let start = std::time::Instant::now();
    let (statuses, output) = program.run(method, 2);
    assert_named(&output, 2, 1, "died");
    assert_has(output, "saved");
    assert!(statuses[0] == Some(1) && start.elapsed() < settings().grace_period);
}
