//! Puts and gets in kernels, at each scope.

use oxshmem::device::{Args, Grid, Program};
use oxshmem::{Pe, PeResult, World};
use oxshmem_testing::{job, run_kernel};
use rstest::rstest;

const SCOPES: [&str; 3] = ["THREAD", "WAVE", "WORKGROUP"];

/// Runs a kernel of `copies.hip` on every PE, between two barriers.
fn run(world: &World, name: &str, scope: &str, grid: Grid, args: impl Args) -> PeResult {
    let names = SCOPES.map(|it| [format!("every_edge<{it}>"), format!("hand_off<{it}>")]);
    let program = Program::new("copies.hip", include_str!("copies.hip"));
    let module = world.compile(&names.into_iter().flatten().fold(program, Program::kernel))?;
    world.barrier()?;
    // SAFETY: each caller passes the kernel's parameters, and buffers that are large enough.
    unsafe { run_kernel(world, &module, &format!("{name}<{scope}>"), grid, args)? };
    Ok(world.barrier()?)
}

#[rstest]
fn every_length_at_every_offset_moves_its_bytes_and_no_other(#[values(32, 64)] wave: u32) {
    const CASES: usize = 301 * 16 * 16;
    const SLOT: usize = 352;
    const GUARD: u8 = 0xff;
    let outcome = job(2).env("OXSHMEM_CPU_WAVE_WIDTH", wave).run(|world| {
        let bytes_of = |pe: Pe| (0..SLOT as u32).map(move |at| ((at * 7 + pe.0 * 3) % 251) as u8);
        let (dest, source) = (world.alloc::<u8>(CASES * SLOT)?, world.alloc::<u8>(SLOT)?);
        source.write(&bytes_of(world.my_pe()).collect::<Vec<_>>())?;
        let theirs: Vec<u8> = bytes_of(world.pe_after(1)).collect();
        let mut wanted = vec![GUARD; CASES * SLOT];
        for (case, slot) in wanted.chunks_mut(SLOT).enumerate() {
            let (len, from, to) = (case / 256, case / 16 % 16, case % 16);
            slot[16 + to..][..len].copy_from_slice(&theirs[from..][..len]);
        }
        for (scope, get) in SCOPES.into_iter().flat_map(|scope| [(scope, false), (scope, true)]) {
            dest.write(&vec![GUARD; dest.len()])?;
            let args = (dest.as_ptr(), source.as_ptr(), CASES as u32, SLOT as u32, get);
            run(world, "every_edge", scope, Grid::new(4, 37), args)?;
            let found = dest.to_vec()?;
            let wrong = found.chunks(SLOT).zip(wanted.chunks(SLOT)).position(|(a, b)| a != b);
            assert_eq!(wrong, None, "the first wrong case at {scope} scope, get: {get}");
        }
        Ok(())
    });
    outcome.unwrap();
}

#[rstest]
fn a_flag_after_a_fence_brings_the_whole_copy(#[values(32, 64)] wave: u32) {
    const ROUNDS: u32 = 4;
    const ALL_WORDS: u32 = 1 << 18;
    let shapes = [((1, 1), (1, 1, 1)), ((1, 1), (1024, 1, 1)), ((7, 1), (100, 1, 1))];
    let shapes = shapes.into_iter().chain([((3, 2), (16, 8, 1)), ((16, 1), (5, 7, 3))]);
    let outcome = job(2).env("OXSHMEM_CPU_WAVE_WIDTH", wave).run(|world| {
        let source = world.alloc::<u32>((ALL_WORDS + ROUNDS) as usize)?;
        source.write(&(1..=ALL_WORDS + ROUNDS).collect::<Vec<_>>())?;
        for ((across, down), (x, y, z)) in shapes {
            let wave = world.device().wave_width();
            for (scope, width) in SCOPES.into_iter().zip([1, wave, x * y * z]) {
                let groups = across * down * (x * y * z).div_ceil(width);
                let words = (ALL_WORDS / groups).min(20_001);
                for get in [false, true] {
                    let dest = world.alloc::<u32>(ALL_WORDS as usize)?;
                    let flags = world.alloc::<u64>(2 * groups as usize)?;
                    let right = world.alloc::<u64>(1)?;
                    let (to, from) = (dest.as_ptr(), source.as_ptr());
                    let args = (to, from, words, flags.as_ptr(), ROUNDS, get, right.as_ptr());
                    run(world, "hand_off", scope, Grid::new((across, down), (x, y, z)), args)?;
                    assert_eq!(
                        world.atomic_fetch(right.at(0), Pe(1))?,
                        u64::from(ROUNDS * groups * words),
                        "{groups} groups at {scope} scope, get: {get}"
                    );
                }
            }
        }
        Ok(())
    });
    outcome.unwrap();
}
