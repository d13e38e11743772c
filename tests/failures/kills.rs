//! Deaths at seeded moments. `KILLS` is how many each backend gets, and `KILL_SEED` is the first seed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, process, thread};

use oxshmem::device::Grid;
use oxshmem::{PeResult, ReduceOp, World};
use rstest_reuse::apply;
use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

use crate::backends::{Backend, every_backend};
use crate::support::*;

const N_PES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Deed {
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

/// A thread of the victim does the deed, at a share of the time that the phase took in a clean run.
#[derive(Clone, Copy, Debug)]
struct Plot {
    deed: Deed,
    phase: Phase,
    victim: usize,
    share: f64,
}

impl Plot {
    /// Any 14 seeds in a row have each deed in each phase. An exit during finalize may be a proper one.
    fn new(seed: u64) -> Self {
        let deeds = [Deed::Kill, Deed::Crash, Deed::Exit, Deed::KillTheLauncher, Deed::CtrlC];
        let phases = [Phase::StartUp, Phase::Work, Phase::Finalize];
        let all = (0..15).map(|at| (deeds[at % 5], phases[at % 3]));
        let all: Vec<_> = all.filter(|&it| it != (Deed::Exit, Phase::Finalize)).collect();
        let ((deed, phase), mut dice) =
            (all[seed as usize % all.len()], fastrand::Rng::with_seed(seed));
        Self { deed, phase, victim: dice.usize(..N_PES), share: dice.f64() }
    }

    /// The phase begins on this PE.
    fn enter(phase: Phase) {
        let Some(plot) = given("TEST_PLOT").map(Self::new) else { return };
        if plot.phase == phase && rank() == Some(plot.victim) {
            let delay = Duration::from_secs_f64(given("TEST_DELAY").unwrap());
            if delay.is_zero() {
                plot.strike();
            }
            thread::spawn(move || {
                thread::sleep(delay);
                plot.strike()
            });
        }
    }

    fn strike(self) {
        let folder = folder().unwrap();
        let launcher = fs::read_to_string(folder.join("launcher")).unwrap();
        let launcher = Pid::from_raw(launcher.parse().unwrap()).unwrap();
        fs::write(folder.join("struck"), "").unwrap();
        match self.deed {
            Deed::Kill => kill_process(getpid(), Signal::KILL).unwrap(),
            Deed::Crash => process::abort(),
            Deed::Exit => process::exit(0),
            Deed::KillTheLauncher => kill_process(launcher, Signal::KILL).unwrap(),
            Deed::CtrlC => kill_process_group(launcher, Signal::INT).unwrap(),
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
    Plot::enter(Phase::Work);
    let ends = given("TEST_PLOT").is_none_or(|seed| Plot::new(seed).phase == Phase::Finalize);
    for round in (0..).take_while(|&round| !ends || round < 3) {
        world.put(&block, &vec![round; block.len()], world.pe_after(1))?;
        world.atomic_fetch_add(word.at(1), 1, world.pe_after(2))?;
        world.team().all_reduce_values(&mut [round], ReduceOp::Max)?;
    }
    world.put(&word.slice(..1), &[-1], world.my_pe())?;
    stream.synchronize()?;
    world.barrier()?;
    Plot::enter(Phase::Finalize);
    Ok(())
}

/// Gives how long the job outlived the deed, or `None` if the victim had ended before it.
fn carry_out(seed: u64, delay: Duration) -> Option<Duration> {
    let plot = Plot::new(seed);
    println!("seed {seed}: {plot:?} after {delay:?}");
    let (seed, delay) = (seed.to_string(), delay.as_secs_f64().to_string());
    let mut job = Job::start(&[("TEST_PLOT", &seed), ("TEST_DELAY", &delay)]);
    let (success, ended, output) = (job.finish(), SystemTime::now(), job.output());
    // In finalize the process may end between the mark and the deed.
    if success && plot.phase == Phase::Finalize {
        return None;
    }
    assert!(!success, "{output}");
    let struck = fs::metadata(job.path().join("struck")).expect(&output).modified().unwrap();
    let lasted = ended.duration_since(struck).unwrap();
    assert!(lasted < Duration::from_secs(2), "it lasted {lasted:?}:\n{output}");

    if matches!(plot.deed, Deed::Kill | Deed::Crash | Deed::Exit) {
        let victim = format!("PE {} (process ", plot.victim);
        // Before a rank has joined, and after it has left, only `mpirun` knows of it.
        let by_mpirun = [format!("process rank {} ", plot.victim), format!(",1],{}]", plot.victim)];
        if plot.phase == Phase::Work || !by_mpirun.iter().any(|name| output.contains(name)) {
            assert_has(&output, &["called `Result::unwrap()`", &victim]);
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
        _ => Plot::enter(Phase::StartUp),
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
        let Plot { phase, share, .. } = Plot::new(seed);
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
