//! Space comes back however the PEs let go of it, and nothing reaches the block that has it next.

use std::time::Duration;

use oxshmem::{Compare, ErrorKind, Launch, Pe};
use rstest::rstest;

const QUARTER: usize = 256 << 10;

/// Its heap has four quarters, and a page for flags.
fn job(n_pes: usize, backend: &str) -> Launch {
    let job = oxshmem_testing::job(n_pes).env("ROCSHMEM_BACKEND", backend);
    job.env("ROCSHMEM_HEAP_SIZE", 4 * QUARTER + 4096)
}

#[rstest]
fn arrays_that_pes_drop_at_different_moments_come_back(#[values("ipc", "sim")] backend: &str) {
    let outcome = job(3, backend).run(|world| {
        // So many that the PEs compare more than one word of bits.
        let small = (0..70).map(|_| world.alloc::<u8>(1)).collect::<Result<Vec<_>, _>>()?;
        let kept = (world.my_pe() == Pe(1)).then_some(small);
        kept.iter().flatten().try_for_each(|it| it.write(&[9]))?;
        let mut recent = std::collections::VecDeque::new();
        for step in 1..=20 {
            let array = world.alloc::<u8>(QUARTER)?;
            array.slice(..1).write(&[step])?;
            recent.push_back((step, array));
            while recent.len() > world.my_pe().index() {
                let (step, array) = recent.pop_front().unwrap();
                assert_eq!(array.at(0).load()?, step);
            }
        }
        assert!(kept.iter().flatten().all(|it| it.at(0).load().unwrap() == 9));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_full_heap_says_that_another_pe_holds_the_space() {
    let outcome = job(2, "ipc").run(|world| {
        let array = world.alloc::<u8>(3 * QUARTER)?;
        let kept = (world.my_pe() == Pe(0)).then_some(array);
        let error = world.alloc::<u8>(3 * QUARTER).err().expect("PE 0 has the space");
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert_eq!(error.to_string().contains("still holds 786432"), kept.is_none(), "{error}");
        drop(kept);
        world.alloc::<u8>(3 * QUARTER)?;
        Ok(())
    });
    outcome.unwrap();
}

#[rstest]
fn a_put_that_a_stream_still_holds_misses_the_next_array(#[values(false, true)] frees: bool) {
    let outcome = job(2, "ipc").run(|world| {
        let (flag, old) = (world.alloc::<u64>(1)?, world.alloc::<u64>(2)?);
        let stream = world.device().create_stream()?;
        old.write(&[7, 7])?;
        world.on(&stream).wait_until(flag.at(0), Compare::Eq, 1)?;
        world.on(&stream).put(&old.slice(..1), &old.slice(1..), world.pe_after(1))?;
        let place = old.as_ptr();
        if frees {
            old.free()?
        } else {
            drop(old)
        }

        let new = world.alloc::<u64>(2)?;
        new.write(&[1, 2])?;
        world.barrier()?;
        world.atomic_set(flag.at(0), 1, world.my_pe())?;
        stream.synchronize()?;
        world.barrier()?;
        assert_eq!(new.to_vec()?, [1, 2]);
        assert_ne!(new.as_ptr(), place);
        Ok(())
    });
    outcome.unwrap();
}

#[rstest]
fn an_allocation_that_needs_the_space_waits_for_the_streams(#[values("ipc", "sim")] backend: &str) {
    let outcome = job(2, backend).run(|world| {
        let (old, stream) = (world.alloc::<u8>(3 * QUARTER)?, world.device().create_stream()?);
        let (dest, source) = (old.slice(..1), old.slice(QUARTER..=QUARTER));
        source.write(&[7])?;
        if world.my_pe() == Pe(0) {
            // Longer than an allocation waits for space that it can do without.
            stream.call(|| std::thread::sleep(Duration::from_millis(1200)))?;
            world.on(&stream).put(&dest, &source, Pe(1))?;
        }
        drop(old);
        let new = world.alloc::<u8>(3 * QUARTER)?;
        assert!(stream.is_idle()?);
        world.barrier()?;
        assert_eq!(new.at(0).load()?, 0);
        Ok(())
    });
    outcome.unwrap();
}

#[cfg(feature = "sim")]
#[test]
fn a_put_in_flight_on_another_context_misses_the_next_array() {
    let outcomes = oxshmem::sim::Explorer::new(2).run(|world| {
        let (context, old) = (world.create_context()?, world.alloc::<u64>(1)?);
        context.put(&old, &[7], world.pe_after(1))?;
        let place = old.as_ptr();
        drop(old);
        let new = world.alloc::<u64>(1)?;
        assert_eq!(new.as_ptr(), place);
        Ok(new.at(0).load()?)
    });
    assert!(outcomes.unwrap().iter().eq([[0, 0]]));
}
