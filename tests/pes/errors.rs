//! Bad input is refused by name, and a PE's death ends the job.

use std::time::{Duration, SystemTime};
use std::{env, fs, process};

use oxshmem::device::{Grid, Program};
use oxshmem::{Compare, ErrorKind, Pe, ReduceOp, Settings, TeamRank, World};
use oxshmem_testing::{assert_has_all, assert_refused, job};

#[test]
fn a_bad_call_is_named_and_the_job_goes_on() {
    let outcome = job(2).env("ROCSHMEM_HEAP_SIZE", "1MiB").run(|world| {
        let me = world.my_pe().to_string();
        let (words, stream) = (world.alloc::<u64>(4)?, world.device().create_stream()?);
        assert_refused(
            world.put(&words, &[0; 4], Pe(2)),
            ErrorKind::BadPe,
            &["put on", &me, "no PE 2"],
        );
        let on_stream = world.on(&stream).get(&words, &words, Pe(9));
        assert_refused(on_stream, ErrorKind::BadPe, &["get_on_stream", "no PE 9"]);
        let too_short = world.get(&mut [0; 3], &words, Pe(0));
        assert_refused(too_short, ErrorKind::BadArgument, &["get on", "4 values", "other 3"]);
        let uneven = world.team().all_gather(&words, &words.slice(..3));
        assert_refused(uneven, ErrorKind::BadArgument, &["all_gather", "2 and 1 blocks"]);
        let shifted = world.team().broadcast(&words.slice(1..), &words.slice(..3), TeamRank(0));
        assert_refused(shifted, ErrorKind::BadAddress, &["broadcast", "overlaps"]);
        let too_large = world.alloc::<u8>(1 << 20);
        assert_refused(too_large, ErrorKind::OutOfMemory, &["alloc", &me, "ROCSHMEM_HEAP_SIZE"]);
        assert_refused(world.alloc::<u64>(usize::MAX), ErrorKind::OutOfMemory, &["no room"]);
        let unequal = world.alloc::<u8>(1 + world.my_pe().index());
        assert_refused(unequal, ErrorKind::Mismatch, &["1 to 2 bytes"]);
        let broken = world.compile(&Program::new("broken.hip", "\nint x = ;"));
        assert_refused(broken, ErrorKind::Compile, &["compile on", "broken.hip", "2"]);

        words.write(&[1, 2, 3, 4])?;
        world.team().all_reduce(&words, &words, ReduceOp::Sum)?;
        assert_eq!(words.to_vec()?, [2, 4, 6, 8]);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn dropping_a_team_does_not_hide_its_streams_failure() {
    let outcome = job(1).env("OXSHMEM_DEVICE", "cpu").run(|world| {
        let ((team, _), stream) = (world.team().split_2d(1)?, world.device().create_stream()?);
        world.on(&stream).barrier(&team)?;
        stream.call(|| panic!("on purpose"))?;
        drop(team);
        assert_refused(stream.synchronize(), ErrorKind::Device, &["panicked"]);
        Ok(())
    });
    outcome.unwrap();
}

/// Safe code cannot make these mistakes, so they are made one layer down, as the C front does.
#[test]
fn a_stray_address_and_a_double_free_are_refused() {
    let outcome = job(2).run(|world| {
        let (runtime, block) = (world.engine().runtime(), world.alloc::<u8>(8)?);
        let (address, on_stack) = (block.as_ptr(), 0u8);
        assert_refused(
            runtime.offset(&on_stack, 1),
            ErrorKind::BadAddress,
            &["not in the symmetric"],
        );
        assert_refused(runtime.offset(address, 1 << 40), ErrorKind::BadAddress, &["pass the end"]);
        block.free()?;
        assert_refused(runtime.free(address), ErrorKind::BadAddress, &["freed already"]);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn dropped_arrays_give_their_space_back() {
    let outcome = job(3).env("ROCSHMEM_HEAP_SIZE", "1MiB").run(|world| {
        for _ in 0..5 {
            let most = world.alloc::<u8>(900 << 10)?;
            assert!(most.to_vec()?.iter().all(|&byte| byte == 0));
            world.barrier()?;
            world.put(&most.slice(..3), &[1, 2, 3], world.pe_after(1))?;
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_bad_setting_is_named() {
    let outcome = job(2).env("ROCSHMEM_HEAP_SIZE", "lots").run(|_| Ok(()));
    assert_refused(outcome, ErrorKind::Setting, &["ROCSHMEM_HEAP_SIZE", "lots"]);
}

#[rstest::rstest]
#[case::heaps(|it: &mut Settings, pe: usize| it.heap_size = ((1 + pe) << 20).into(), ["ROCSHMEM_HEAP_SIZE=1 MiB", "ROCSHMEM_HEAP_SIZE=2 MiB"])]
#[case::nodes(|it: &mut Settings, pe| it.sim_nodes = vec![0, pe], ["OXSHMEM_SIM_NODES=[0, 0]", "OXSHMEM_SIM_NODES=[0, 1]"])]
fn pes_whose_settings_differ_are_told_so(
    #[case] change: fn(&mut Settings, usize),
    #[case] both: [&str; 2],
) {
    let settings = |pe: u32| {
        let mut settings = Settings::from_env().unwrap();
        change(&mut settings, pe as usize);
        settings.bootstrap_interface = Some("lo".into());
        settings
    };
    // The outer job only supplies two processes and a way to share the id.
    let outcome = job(2).run(|world| {
        let mut id = [0; oxshmem::UniqueId::BYTES];
        if world.my_pe() == Pe(0) {
            id = oxshmem::UniqueId::new(&settings(0))?.to_bytes();
        }
        world.team().all_reduce_values(&mut id, ReduceOp::Or)?;
        let (id, me) = (oxshmem::UniqueId::from_bytes(&id)?, world.my_pe());
        Err(World::join(&id, me, 2, settings(me.0)).err().expect("they cannot join").into())
    });
    assert_has_all(outcome.unwrap_err(), &both);
}

#[test]
fn a_death_ends_waiting_hosts_and_kernels_within_two_seconds() {
    const NOTES: &str = "TEST_NOTES";
    const WAITER: &str = "#include <rocshmem/rocshmem.hpp>
        __global__ void waiter(int* word) {
            rocshmem::rocshmem_int_wait_until(word, rocshmem::ROCSHMEM_CMP_EQ, 1);
        }";
    let folder = env::var_os(NOTES).is_none().then(|| tempfile::tempdir().unwrap());
    let notes = folder.as_ref().map(|it| it.path().display().to_string()).unwrap_or_default();
    let outcome = job(3).env(NOTES, &notes).run(|world| {
        let module = world.compile(&Program::new("waiter.hip", WAITER).kernel("waiter"))?;
        let (word, stream) = (world.alloc::<i32>(1)?, world.device().create_stream()?);
        // SAFETY: the kernel takes one word of the heap.
        unsafe { stream.launch(&module.kernel("waiter")?, Grid::new(1, 1), (word.as_ptr(),))? };
        world.barrier()?;
        fs::write(format!("{}/{}", env::var(NOTES)?, process::id()), "")?;
        world.barrier()?;
        match world.my_pe().0 {
            0 => stream.synchronize()?,
            1 => process::abort(),
            _ => drop(word.at(0).wait_until(Compare::Eq, 1)?),
        }
        unreachable!("nothing sets the word")
    });
    let ended = SystemTime::now();
    assert_refused(outcome, ErrorKind::PeFailed, &["PE 1"]);
    let notes: Vec<_> = fs::read_dir(notes).unwrap().map(|note| note.unwrap()).collect();
    assert_eq!(notes.len(), 3);
    let died = notes.iter().map(|note| note.metadata().unwrap().modified().unwrap()).max().unwrap();
    assert!(ended.duration_since(died).unwrap() < Duration::from_secs(2));
    for note in notes {
        let process = std::path::Path::new("/proc").join(note.file_name());
        assert!(!process.exists(), "{process:?} is left");
    }
}
