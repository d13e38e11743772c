//! The known faults of `docs/failures.md` that no other suite rules out.

use std::process::Command;

use oxshmem::device::Grid;
use oxshmem::{Compare, Signal};
use oxshmem_testing::paths::checkout;
use oxshmem_testing::{Backend, succeed};
use rstest::rstest;

use crate::kernels::start_kernel;

#[test]
fn each_test_that_the_manual_names_exists() {
    let manual = include_str!("../../docs/failures.md");
    let rows =
        manual.split_once("## Known faults").unwrap().1.lines().filter(|it| it.starts_with("| "));
    let mut grep = Command::new("grep");
    grep.args(["-rhoE", r"(fn |def |CASE\(|case::)\w+", "tests", "crates"]);
    let found = succeed(grep.current_dir(checkout()));
    let defined: Vec<_> = found.lines().flat_map(|it| it.rsplit([' ', '(', ':']).next()).collect();
    for row in rows.skip(1) {
        let tests: Vec<_> = row.split('|').nth(2).unwrap().split('`').skip(1).step_by(2).collect();
        assert!(!tests.is_empty() && tests.iter().all(|test| defined.contains(test)), "{row}");
    }
}

#[test]
fn a_signal_never_overtakes_its_payload_after_any_kind_of_wait() {
    const WORDS: usize = 64;
    Backend::named("sim").run(2, |world| {
        let (inbox, flag) = (world.alloc::<u64>(WORDS)?, world.alloc::<u64>(1)?);
        let (seen, peer) = (world.alloc::<u64>(WORDS)?, world.pe_after(1));
        let stream = world.device().create_stream()?;
        for round in 1..=8 * 12 {
            world.put_signal(&inbox, &[round; WORDS], Signal::set(flag.at(0), round), peer)?;
            let mut read = &inbox;
            match round % 12 {
                0 => drop(flag.at(0).wait_until(Compare::Eq, round)?),
                1 => flag.wait_all(Compare::Eq, round)?,
                2 => drop(flag.wait_any(Compare::Eq, round)?),
                3 => while flag.at(0).load()? != round {},
                4 => {
                    world.on(&stream).wait_until(flag.at(0), Compare::Eq, round)?;
                    stream.synchronize()?;
                }
                kind => {
                    let args =
                        (seen.as_ptr(), inbox.as_ptr(), flag.as_ptr(), round, kind as i32 - 5);
                    // SAFETY: the kernel's one thread copies 64 words.
                    unsafe { start_kernel(world, "read_after_wait", Grid::new(1, 1), args)? }
                        .synchronize()?;
                    read = &seen;
                }
            }
            assert_eq!(read.to_vec()?, [round; WORDS], "after wait {}", round % 12);
            world.barrier()?;
        }
        Ok(())
    });
}

#[rstest]
fn waves_and_workgroups_of_any_shape_put_whole_blocks(
    #[values("ipc", "sim")] backend: &'static str,
    #[values(32, 64)] width: u32,
) {
    Backend::named(backend).env("OXSHMEM_CPU_WAVE_WIDTH", width).run(2, |world| {
        const COUNT: usize = 333;
        for (x, y, z) in [(70, 1, 1), (10, 7, 1), (3, 5, 9), (1, 1, 33)] {
            let waves = u32::div_ceil(x * y * z, world.device().wave_width()) as usize;
            let numbers = |pe: u32| (0..(1 + waves) * COUNT).map(move |at| at as u32 * 2 + pe + 1);
            let numbers = |pe| numbers(pe).collect::<Vec<_>>();
            let (dest, source) =
                (world.alloc::<u32>((1 + waves) * COUNT)?, world.alloc((1 + waves) * COUNT)?);
            source.write(&numbers(world.my_pe().0))?;
            let args = (dest.as_ptr(), source.as_ptr(), COUNT as i32, world.pe_after(1));
            // SAFETY: both arrays have a block for the workgroup and one for each wave.
            unsafe { start_kernel(world, "put_by_groups", Grid::new(1, (x, y, z)), args)? }
                .synchronize()?;
            assert_eq!(dest.to_vec()?, numbers(world.pe_after(-1).0), "{x} × {y} × {z}");
        }
        Ok(())
    });
}
