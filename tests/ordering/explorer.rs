//! What `oxshmem::sim` promises to those who test their own protocols with it.

use std::cell::Cell;

use oxshmem::sim::{Explorer, FailureKind, Schedule, name};
use oxshmem::{Compare, Pe, PeResult, World};
use rstest::rstest;

use crate::script::{Op, Verb, on_host};

/// Sends x and then a flag. PE 1 insists that x has come.
fn message(world: &World, fenced: bool) -> PeResult {
    let (x, flag) = (world.alloc::<u64>(1)?, world.alloc::<u64>(1)?);
    name(&x, "x");
    name(&flag, "flag");
    if world.my_pe() == Pe(0) {
        world.put(&x, &[42], Pe(1))?;
        if fenced {
            world.fence()?;
        }
        world.put(&flag, &[1], Pe(1))?;
    } else {
        flag.at(0).wait_until(Compare::Eq, 1)?;
        assert!(x.at(0).load()? == 42, "x is stale");
    }
    Ok(())
}

#[rstest]
fn a_failure_is_a_numbered_story_that_replays_from_a_file(#[values(false, true)] seeded: bool) {
    let explorer = if seeded { Explorer::new(2).seeds(0..50) } else { Explorer::new(2) };
    let failure = explorer.run(|world| message(world, false)).unwrap_err();
    println!("{failure}");
    assert_eq!(failure.kind(), FailureKind::PeFails);
    assert!(failure.to_string().starts_with("PE 1 panics: x is stale\n   1. PE "), "{failure}");
    let story = failure.story().unwrap();
    let mut steps = story.steps().iter();
    for told in ["x on PE 1", "flag on PE 1", "lands on PE 1: flag = 1", "PE 1 reads x = 0"] {
        assert!(steps.any(|step| step.ends_with(told)), "{told} is not told in turn: {story}");
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{}\r\n", story.schedule())).unwrap();
    let schedule: Schedule = std::fs::read_to_string(&file).unwrap().parse().unwrap();
    let again = Explorer::replay(&schedule).run(|world| message(world, false)).unwrap_err();
    assert_eq!(again.story(), Some(story));

    assert_eq!(explorer.run(|world| message(world, true)).unwrap().iter().len(), 1);
}

#[test]
fn any_schedule_reads_back_however_it_is_pasted_and_a_damaged_one_is_named() {
    for mut dice in (0..500).map(fastrand::Rng::with_seed) {
        let kind = dice.choice(["exhaustive", "seeded"]).unwrap();
        let mut line = format!("oxshmem-schedule v1 {} {kind}/{}", dice.u8(..), dice.u8(..));
        (0..dice.u8(..30)).for_each(|_| line += &format!(" {}", dice.usize(..) >> dice.u8(..64)));
        let pasted = [
            format!("\u{feff}{}\r\n", line.to_uppercase()),
            format!("'{}'", line.replace(' ', "\n\t")),
            format!("To replay: {line}"),
        ];
        for text in pasted {
            assert_eq!(text.parse::<Schedule>().unwrap().to_string(), line);
        }
        line.insert(dice.usize(..line.len()), dice.choice(['x', ',', '-', '\0', 'é']).unwrap());
        assert!(line.parse::<Schedule>().unwrap_err().to_string().contains("schedule"), "{line}");
    }
    let error = " ".repeat((16 << 20) + 1).parse::<Schedule>().unwrap_err();
    assert!(error.to_string().contains("passes 16 MiB"));
}

#[rstest]
#[case("", "no schedule")]
#[case("oxshmem-schedule v2 2 exhaustive/2 0", "version \"v2\"")]
#[case("oxshmem-schedule v1 2 exhaustive/2 0 -1", "damaged at \"-1\"")]
#[case("oxshmem-schedule v1 2", "damaged at \"\"")]
#[case("oxshmem-schedule v1 9999999 seeded/2", "give 1 to 64")]
#[case("oxshmem-schedule v1 2 exhaustive/2 77", "does not follow its schedule")]
#[case("oxshmem-schedule v1 2 exhaustive/2", "does not follow its schedule")]
fn a_schedule_that_does_not_fit_is_refused_with_the_reason(
    #[case] text: &str,
    #[case] reason: &str,
) {
    let replay = || Explorer::replay(&text.parse()?).run(|world| message(world, true));
    let failure = replay().unwrap_err();
    assert!(
        failure.kind() == FailureKind::Refused && failure.to_string().contains(reason),
        "{failure}"
    );
}

#[test]
fn a_hang_says_who_waits_on_what() {
    let failure = Explorer::new(3).run(|world| {
        let counts = world.alloc::<u32>(4)?;
        name(&counts, "counts");
        // Two sets where adds were meant.
        match world.my_pe() {
            Pe(2) => world.nbi(|_| counts.at(3).wait_until(Compare::Eq, 2).map(drop))?,
            _ => world.atomic_set(counts.at(3), 1, Pe(2))?,
        }
        Ok(())
    });
    let failure = failure.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Hang);
    let ending = [
        "PE 0 waits for ever in a collective",
        "PE 1 waits for ever in a collective",
        "PE 2 waits for ever on counts[3], which is 1",
    ];
    assert!(failure.story().unwrap().steps().ends_with(&ending.map(String::from)), "{failure}");
}

#[test]
fn a_loop_that_polls_for_ever_is_a_hang() {
    let failure = Explorer::new(2).run(|world| {
        let flag = world.alloc::<u32>(1)?;
        while world.atomic_fetch(flag.at(0), Pe(0))? == 0 {}
        Ok(())
    });
    assert_eq!(failure.unwrap_err().kind(), FailureKind::Hang);
}

#[test]
fn an_error_or_a_panic_within_a_scope_is_reported_with_its_pe() {
    let failure =
        Explorer::new(2).run(|world| Ok(world.atomic_fetch(world.alloc::<u32>(1)?.at(0), Pe(2))?));
    assert!(failure.unwrap_err().to_string().contains("fails: atomic_fetch on PE"));

    let failure = Explorer::new(2).run(|world| {
        let x = world.alloc::<u32>(1)?;
        Ok(world.nbi(|nbi| {
            nbi.put(&x, &x, Pe(0))?;
            assert!(world.my_pe() == Pe(0), "too soon");
            world.barrier()
        })?)
    });
    assert!(failure.unwrap_err().to_string().starts_with("PE 1 panics: too soon"));
}

/// The counter's end values, when PEs add to it under a lock that they poll for by hand.
#[rstest]
#[case::sound(2, true, &[2])]
#[case::sound_for_three(3, true, &[3])]
#[case::released_too_early(2, false, &[1, 2])]
fn a_spin_lock_is_explored_to_the_end(
    #[case] n_pes: usize,
    #[case] quiets: bool,
    #[case] ends: &[u32],
) {
    let outcomes = Explorer::new(n_pes).run(|world| {
        let (lock, counter) = (world.alloc::<u32>(1)?, world.alloc::<u32>(1)?);
        while world.atomic_compare_swap(lock.at(0), 0, 1, Pe(0))? != 0 {}
        let mut value = [0];
        world.get(&mut value, &counter, Pe(1))?;
        world.put(&counter, &[value[0] + 1], Pe(1))?;
        if quiets { world.quiet() } else { world.fence() }?;
        world.atomic_set(lock.at(0), 0, Pe(0))?;
        world.barrier()?;
        Ok(counter.at(0).load()?)
    });
    let outcomes = outcomes.unwrap();
    println!("{} runs", outcomes.runs());
    assert_eq!(Vec::from_iter(outcomes.iter().map(|outcome| outcome[1])), ends);
}

#[test]
fn code_that_reads_a_word_many_times_is_not_taken_for_polling() {
    let outcomes = Explorer::new(2).run(|world| {
        let (idle, flag) = (world.alloc::<u32>(1)?, world.alloc::<u32>(1)?);
        if world.my_pe() == Pe(0) {
            (0..20).try_for_each(|_| idle.at(0).load().map(drop))?;
            world.atomic_set(flag.at(0), 1, Pe(1))?;
        }
        Ok(flag.at(0).load()?)
    });
    assert!(outcomes.unwrap().iter().eq([[0, 0], [0, 1]]));
}

/// Seeded runs skip nothing, so they check what the exhaustive search takes for the same state.
#[test]
fn no_seeded_run_of_a_random_racy_program_has_an_outcome_that_exhausting_misses() {
    use Verb::*;
    let verbs = [
        Put, PutFrom, PutNbi, SignalAdd, Get, GetNbi, Set, Add, Fetch, FetchAdd, Load, Store,
        Fence, Quiet,
    ];
    let (mut sampled, mut all) = (0, 0);
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut op = |pe| {
            let verb = verbs[rng.usize(..verbs.len())];
            let len = if matches!(verb, Put | Get | Load) { rng.u32(1..3) } else { 1 };
            let (at, local) = (rng.u32(..2), rng.u32(1..3));
            Op { verb, context: 0, pe, at, local, len, value: rng.u64(1..100) }
        };
        let scripts = [[1, 1, 0, 1].map(&mut op), [0, 1, 1, 0].map(&mut op)];
        let program = |world: &World| {
            let (memory, mut seen) = (world.alloc(4)?, Vec::new());
            on_host(world, &scripts[world.my_pe().index()], &memory, &mut seen)?;
            world.barrier()?;
            Ok([seen, memory.to_vec()?])
        };
        let exhausted = Explorer::new(2).run(program).unwrap();
        let seeded = Explorer::new(2).seeds(0..200).run(program).unwrap();
        for outcome in seeded.iter() {
            assert!(exhausted.story(outcome).is_some(), "{:?}", seeded.story(outcome));
        }
        (sampled, all) = (sampled + seeded.iter().len(), all + exhausted.iter().len());
    }
    println!("seeds find {sampled} of {all} outcomes");
    assert!(all > 300 && 2 * sampled > all);
}

#[test]
fn four_pes_draw_tickets_in_all_24_orders() {
    let outcomes = Explorer::new(4).run(|world| {
        let counter = world.alloc::<u32>(1)?;
        Ok(world.atomic_fetch_add(counter.at(0), 1, Pe(0))?)
    });
    assert_eq!(outcomes.unwrap().iter().len(), 24);
}

#[test]
fn a_put_is_seen_torn_in_every_way() {
    let outcomes = Explorer::new(2).run(|world| {
        let x = world.alloc::<u64>(5)?;
        if world.my_pe() == Pe(0) {
            world.put(&x, &[1; 5], Pe(1))?;
        }
        Ok(x.to_vec()?)
    });
    assert_eq!(outcomes.unwrap().iter().len(), 32);
}

#[test]
fn an_exploration_that_stops_at_its_limit_fails() {
    let failure = Explorer::new(2).max_runs(2).run(|world| message(world, true)).unwrap_err();
    assert_eq!(failure.kind(), FailureKind::TooLarge);

    let failure = Explorer::new(1).run(|world| {
        let idle = world.alloc::<u32>(1)?;
        Ok((0..500).try_for_each(|_| idle.at(0).load().map(drop))?)
    });
    assert_eq!(failure.unwrap_err().kind(), FailureKind::TooLarge);
}

#[test]
fn a_closure_that_differs_from_run_to_run_is_refused() {
    let calls = Cell::new(0);
    let failure = Explorer::new(2).run(|world| {
        let is_first_run = calls.replace(calls.get() + 1) < 2;
        if is_first_run { message(world, true) } else { Ok(()) }
    });
    assert_eq!(failure.unwrap_err().kind(), FailureKind::Refused);
}

#[test]
fn a_call_from_another_thread_names_the_backend_to_use() {
    let failure = Explorer::new(2).run(|world| {
        Ok(std::thread::scope(|scope| scope.spawn(|| world.quiet()).join().unwrap())?)
    });
    assert!(failure.unwrap_err().to_string().contains("ROCSHMEM_BACKEND=sim"));
}

#[test]
fn no_stream_work_outlives_the_run_whose_memory_it_uses() {
    let stream = std::cell::OnceCell::new();
    let failure = Explorer::new(1).run(|world| -> PeResult {
        let stream = stream.get_or_init(|| world.device().create_stream().unwrap());
        let words = world.alloc::<u64>(2)?;
        stream.call(|| std::thread::sleep(std::time::Duration::from_millis(500)))?;
        world.on(stream).put(&words.slice(..1), &words.slice(1..), Pe(0))?;
        Err("it ends with the put still queued".into())
    });
    stream.get().unwrap().synchronize().unwrap();
    assert!(failure.unwrap_err().to_string().contains("ROCSHMEM_BACKEND=sim"));
}

#[test]
fn a_run_that_is_given_up_drops_what_its_pes_hold_and_lands_nothing_more() {
    /// Counts its drop, if no get has filled it.
    struct Buffer<'a>([u64; 1], &'a Cell<usize>);
    impl Drop for Buffer<'_> {
        fn drop(&mut self) {
            self.1.update(|count| count + usize::from(self.0 == [0]));
        }
    }
    let dropped = Cell::new(0);
    let failure = Explorer::new(2).run(|world| -> PeResult {
        let (word, mut buffer) = (world.alloc::<u64>(1)?, Buffer([0], &dropped));
        word.write(&[7])?;
        world.barrier()?;
        Ok(world.nbi(|nbi| {
            nbi.get(&mut buffer.0, &word, world.pe_after(1))?;
            assert!(world.my_pe() == Pe(0), "on purpose");
            word.at(0).wait_until(Compare::Eq, 0).map(drop)
        })?)
    });
    assert_eq!((failure.unwrap_err().kind(), dropped.get()), (FailureKind::PeFails, 2));
}
