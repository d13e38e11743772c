//! Deaths at seeded moments. `KILLS` is how many each backend gets, and `KILL_SEED` is the first seed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, process, thread};

use oxshmem::device::Grid;
use oxshmem::{PeResult, ReduceOp, World};
use oxshmem_testing::{Backend, assert_line_has, given};
use rstest_reuse::apply;
use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

use crate::every_backend;
use crate::job::*;
use crate::kernels::start_kernel;

const N_PES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Crash,
    Exit,
    KillTheLauncher,
    CtrlC,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    StartUp,
    Work,
    Finalize,
}

/// A thread of the victim injects the fault, at a share of the time that the phase took in a clean run.
#[derive(Clone, Copy, Debug)]
struct Injection {
    fault: Fault,
    phase: Phase,
    victim: usize,
    share: f64,
}

impl Injection {
    /// Any 14 seeds in a row have each fault in each phase. An exit during finalize may be a proper one.
    fn new(seed: u64) -> Self {
        let faults = [Fault::Kill, Fault::Crash, Fault::Exit, Fault::KillTheLauncher, Fault::CtrlC];
        let phases = [Phase::StartUp, Phase::Work, Phase::Finalize];
        let all = (0..15).map(|at| (faults[at % 5], phases[at % 3]));
        let all: Vec<_> = all.filter(|&it| it != (Fault::Exit, Phase::Finalize)).collect();
        let ((fault, phase), mut dice) =
            (all[seed as usize % all.len()], fastrand::Rng::with_seed(seed));
        Self { fault, phase, victim: dice.usize(..N_PES), share: dice.f64() }
    }

    /// The phase begins on this PE.
    fn enter(phase: Phase) {
        let Some(injection) = given("TEST_INJECTION").map(Self::new) else { return };
        if injection.phase == phase && rank() == Some(injection.victim) {
            let delay = Duration::from_secs_f64(given("TEST_DELAY").unwrap());
            if delay.is_zero() {
                injection.inject();
            }
            thread::spawn(move || {
                thread::sleep(delay);
                injection.inject()
            });
        }
    }

    fn inject(self) {
        let folder = folder().unwrap();
        let launcher = fs::read_to_string(folder.join("launcher")).unwrap();
        let launcher = Pid::from_raw(launcher.parse().unwrap()).unwrap();
        fs::write(folder.join("injected"), "").unwrap();
        match self.fault {
            Fault::Kill => kill_process(getpid(), Signal::KILL).unwrap(),
            Fault::Crash => process::abort(),
            Fault::Exit => process::exit(0),
            Fault::KillTheLauncher => kill_process(launcher, Signal::KILL).unwrap(),
            Fault::CtrlC => kill_process_group(launcher, Signal::INT).unwrap(),
        }
    }
}

/// Traffic beside a kernel that spins. It ends only in a job that is to reach finalize.
fn work(world: &World) -> PeResult {
    let (word, block) = (world.alloc::<i32>(2)?, world.alloc::<u64>(4096)?);
    // SAFETY: the kernel takes a word of the heap and a value.
    let stream =
        unsafe { start_kernel(world, "await_word", Grid::new(2, 2), (word.as_ptr(), -1))? };
    world.barrier()?;
    Injection::enter(Phase::Work);
    let ends =
        given("TEST_INJECTION").is_none_or(|seed| Injection::new(seed).phase == Phase::Finalize);
    for round in (0..).take_while(|&round| !ends || round < 3) {
        world.put(&block, &vec![round; block.len()], world.pe_after(1))?;
        world.atomic_fetch_add(word.at(1), 1, world.pe_after(2))?;
        world.team().all_reduce_values(&mut [round], ReduceOp::Max)?;
    }
    world.put(&word.slice(..1), &[-1], world.my_pe())?;
    stream.synchronize()?;
    world.barrier()?;
    Injection::enter(Phase::Finalize);
    Ok(())
}

/// Gives how long the job outlived the fault, or `None` if the victim had ended before it.
fn carry_out(seed: u64, delay: Duration) -> Option<Duration> {
    let injection = Injection::new(seed);
    println!("seed {seed}: {injection:?} after {delay:?}");
    let (seed, delay) = (seed.to_string(), delay.as_secs_f64().to_string());
    let mut job = Job::start(&[("TEST_INJECTION", &seed), ("TEST_DELAY", &delay)]);
    let (success, ended, output) = (job.finish(), SystemTime::now(), job.output());
    // In finalize the process may end between the mark and the fault.
    if success && injection.phase == Phase::Finalize {
        return None;
    }
    assert!(!success, "{output}");
    let injected = fs::metadata(job.path().join("injected")).expect(&output).modified().unwrap();
    let lasted = ended.duration_since(injected).unwrap();
    assert!(lasted < Duration::from_secs(2), "it lasted {lasted:?}:\n{output}");

    if matches!(injection.fault, Fault::Kill | Fault::Crash | Fault::Exit) {
        let victim = format!("PE {} (process ", injection.victim);
        // Before a rank has joined, and after it has left, only `mpirun` knows of it.
        let by_mpirun =
            [format!("process rank {} ", injection.victim), format!(",1],{}]", injection.victim)];
        if injection.phase == Phase::Work || !by_mpirun.iter().any(|name| output.contains(name)) {
            assert_line_has(&output, &["called `Result::unwrap()`", &victim]);
        }
        let mut reasons = output.lines().filter(|line| line.contains(" ends because "));
        assert!(reasons.all(|line| line.contains(&victim)), "{output}");
    }
    Some(lasted)
}

#[apply(every_backend)]
fn a_death_at_any_moment_ends_the_job_in_2_s_and_leaves_nothing(backend: Backend) {
    let born = Instant::now();
    match (folder(), rank()) {
        (Some(folder), None) => {
            fs::write(folder.join("launcher"), process::id().to_string()).unwrap()
        }
        _ => Injection::enter(Phase::StartUp),
    }
    program(&backend, N_PES, |world| {
        println!("start-up took {} s", born.elapsed().as_secs_f64());
        work(world)
    });

    let clean = Job::start(&[]).expect(true);
    let took = clean.split("start-up took ").nth(1).and_then(|it| it.split(' ').next());
    let start_up = Duration::from_secs_f64(took.unwrap().parse().unwrap());
    let mut name = DefaultHasher::new();
    thread::current().name().hash(&mut name);
    let first = given("KILL_SEED").unwrap_or(name.finish() % 100_000);
    let kills = (first..).take(given("KILLS").unwrap_or(2)).map(|seed| {
        let Injection { phase, share, .. } = Injection::new(seed);
        let span = if phase == Phase::StartUp { start_up } else { Duration::from_millis(20) };
        let shorter = [1.0, 0.25, 0.05, 0.0].map(|factor| span.mul_f64(share * factor));
        shorter.into_iter().find_map(|delay| carry_out(seed, delay)).expect("the job ends well")
    });
    let times: Vec<_> = kills.collect();
    println!("{} kills; the slowest end took {:?}", times.len(), times.iter().max().unwrap());
}

#[test]
fn a_hundred_short_jobs_leave_no_process_or_file() {
    program(&Backend::named("ipc"), 2, |world| Ok(world.alloc::<u8>(1)?.free()?));
    (0..100).for_each(|_| drop(Job::start(&[]).expect(true)));
}
