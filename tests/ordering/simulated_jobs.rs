//! What `ROCSHMEM_BACKEND=sim` promises beyond conformance: it repeats, bites, and never sticks.

use std::collections::BTreeSet;
use std::time::Duration;

use oxshmem::device::{Grid, Kernel, Program};
use oxshmem::{Compare, Pe, PeResult, ReduceOp, Settings, World};
use oxshmem_testing::paths::scratch;
use oxshmem_testing::{Backend, job, status_kib};
use rstest::rstest;

/// Runs `pe` once for each seed, and gives each run's log.
fn logs(
    n_pes: usize,
    seeds: &[u64],
    patience: &str,
    pe: impl Fn(&World) -> PeResult,
) -> Vec<String> {
    let test = std::thread::current().name().unwrap().replace("::", "-");
    let path = |run| scratch(format!("{test}-{run}.log"));
    for (run, seed) in seeds.iter().enumerate() {
        let backend = Backend::named("sim").env("OXSHMEM_SIM_PATIENCE", patience);
        backend
            .env("OXSHMEM_SIM_SEED", seed)
            .env("OXSHMEM_SIM_LOG", path(run).display())
            .run(n_pes, &pe);
    }
    let take = |path| {
        let log = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        log.strip_prefix("oxshmem simulator log 1: seed ")
            .unwrap()
            .split_once('\n')
            .unwrap()
            .1
            .into()
    };
    (0..seeds.len()).map(path).map(take).collect()
}

fn kernel(world: &World, name: &str) -> oxshmem::Result<Kernel> {
    let program = Program::new("simulated_jobs.hip", include_str!("simulated_jobs.hip"));
    world.compile(&program.kernel("scramble").kernel("spin"))?.kernel(name)
}

/// Races from the host, by plain loads too, and from kernels on two streams if it is told to.
fn scramble(world: &World, with_kernels: bool) -> PeResult {
    let (words, peer) = (world.alloc::<u64>(10)?, world.pe_after(1));
    let streams = [world.device().create_stream()?, world.device().create_stream()?];
    for (arrived, stream) in (8..).zip(&streams).filter(|_| with_kernels) {
        let args = (words.as_ptr(), words.at(arrived).as_ptr(), peer.0);
        // SAFETY: these are the kernel's parameters.
        unsafe { stream.launch(&kernel(world, "scramble")?, Grid::new(6, 8), args)? };
    }
    for _ in 0..20 {
        let ticket = world.atomic_fetch_add(words.at(0), 1, Pe(0))?;
        // SAFETY: the heap is host memory, and no other thread runs meanwhile.
        let plain = unsafe { words.at(1 + ticket as usize % 7).as_ptr().read_volatile() };
        world.put(&words.slice(1..4), &[ticket, plain, 3], peer)?;
    }
    if with_kernels {
        world.on(&streams[0]).barrier(&world.team())?;
    }
    while !streams[1].is_idle()? {}
    world.device().synchronize()?;
    world.barrier()?;
    Ok(world.team().all_reduce(&words, &words, ReduceOp::Sum)?)
}

#[rstest]
fn one_seed_gives_one_log_in_20_runs_and_another_seed_another(
    #[values(false, true)] with_kernels: bool,
) {
    let seeds = [[7; 20].as_slice(), &[8, 9]].concat();
    let logs = logs(3, &seeds, "60s", |world| scramble(world, with_kernels));
    assert!(logs[0].lines().count() > 300 && !logs[0].contains("does not repeat"));
    for log in &logs[1..20] {
        let first_difference = log.lines().zip(logs[0].lines()).find(|(a, b)| a != b);
        assert!(*log == logs[0], "{first_difference:?}");
    }
    assert_eq!(BTreeSet::from_iter(&logs).len(), 3);
}

#[rstest]
#[case::with_no_fence(false, 10..50)]
#[case::with_a_fence(true, 0..1)]
fn a_flag_overtakes_its_data_under_one_seed_in_five(
    #[case] fenced: bool,
    #[case] stale_runs: std::ops::Range<usize>,
) {
    let logs = logs(2, &Vec::from_iter(0..50), "60s", |world| {
        let words = world.alloc::<u64>(2)?;
        if world.my_pe() == Pe(0) {
            world.put(&words.slice(..1), &[42], Pe(1))?;
            if fenced {
                world.fence()?;
            }
            world.put(&words.slice(1..), &[1], Pe(1))?;
        } else {
            words.at(1).wait_until(Compare::Eq, 1)?;
            words.at(0).load()?;
        }
        Ok(())
    });
    let count = |line| logs.iter().filter(|log| log.contains(line)).count();
    let (stale, fresh) = (count("PE 1 reads heap+0 = 0\n"), count("PE 1 reads heap+0 = 42\n"));
    println!("{stale} of 50 seeds give a stale value");
    assert!(stale + fresh == 50 && stale_runs.contains(&stale), "{stale} stale, {fresh} fresh");
}

#[rstest]
fn a_pe_that_spins_on_plain_memory_goes_on_and_the_log_says_so(
    #[values(false, true)] in_a_kernel: bool,
) {
    let logs = logs(2, &[0], "100ms", |world| {
        let (flags, peer) = (world.alloc::<u64>(2)?, world.pe_after(1));
        if in_a_kernel {
            let (stream, args) = (world.device().create_stream()?, (flags.as_ptr(), peer.0));
            // SAFETY: these are the kernel's parameters.
            unsafe { stream.launch(&kernel(world, "spin")?, Grid::new(5, 1), args)? };
            return Ok(stream.synchronize()?);
        }
        for round in 1..=50 {
            world.atomic_add(flags.at(0), 1, peer)?;
            // SAFETY: the heap is host memory, and the word is aligned.
            while unsafe { flags.as_ptr().read_volatile() } < round {
                std::thread::yield_now();
            }
        }
        Ok(())
    });
    assert!(logs[0].contains("has made no call for 100ms (OXSHMEM_SIM_PATIENCE)"));
}

/// The processor time of this thread, and the most memory that this process has had.
fn usage() -> (Duration, usize) {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    (time.try_into().unwrap(), status_kib("VmHWM") << 10)
}

#[rstest]
fn ten_times_the_operations_take_ten_times_the_time_and_no_more_memory(
    #[values(false, true)] fenced: bool,
) {
    Backend::named("sim").run(2, |world| {
        let block = world.alloc::<u64>(100)?;
        let issue = |operations| -> oxshmem::Result<_> {
            let (began, _) = usage();
            for _ in 0..operations {
                world.put(&block, &[1; 100], world.pe_after(1))?;
                if fenced {
                    world.fence()?;
                }
            }
            let (ended, peak) = usage();
            Ok((ended - began, peak))
        };
        let (few, many) = (issue(20_000)?, issue(200_000)?);
        println!("{few:?}, then {many:?}");
        assert!(many.0 < 15 * few.0 && many.1 < few.1 + (1 << 20), "{few:?}, then {many:?}");
        Ok(())
    });
}

#[test]
fn a_pe_that_fails_with_the_run_token_ends_the_job() {
    let outcome = job(3).env("ROCSHMEM_BACKEND", "sim").run(|world| {
        world.barrier()?;
        if world.my_pe() == Pe(1) { Err("it gives up".into()) } else { Ok(world.barrier()?) }
    });
    assert!(outcome.unwrap_err().to_string().contains("PE 1"));
}

#[test]
fn a_log_that_cannot_be_written_is_refused_by_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let settings = Settings::from_lookup(|name| match name {
        "ROCSHMEM_BACKEND" => Some("sim".into()),
        "OXSHMEM_SIM_LOG" => Some(folder.path().display().to_string()),
        _ => None,
    });
    let error = World::init_with(settings.unwrap()).err().unwrap().to_string();
    assert!(error.contains("OXSHMEM_SIM_LOG=") && error.contains("name another file"), "{error}");
}
