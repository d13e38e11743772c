//! The promises of `Transport`, on every backend. Its ordering rules are in `litmus`, word by word;
//! here they are at size.

use std::collections::BTreeSet;

use oxshmem::device::{Grid, Kernel, Program};
use oxshmem::{Compare, Pe, ReduceOp, Signal, TeamRank, World};
use oxshmem_core::Bootstrap;
use oxshmem_core::transport::{Atomic, AtomicOp, Fetch, Width};
use oxshmem_engine::backend::Connected;
use oxshmem_testing::Backend;
use rstest_reuse::apply;

use crate::every_backend;

/// Around a word, a cache line, a page and a mebibyte.
const SIZES: [usize; 13] = [0, 1, 2, 3, 4, 7, 8, 9, 63, 64, 65, 4097, (1 << 20) + 3];

fn noise(seed: usize, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed as u64).fill(&mut noise);
    noise
}

/// Waits for all PEs, and makes no call of the transport meanwhile.
fn meet_elsewhere(world: &World) -> oxshmem::Result<()> {
    world.engine().job().all_gather(&[]).map(drop)
}

#[apply(every_backend)]
fn a_transfer_of_any_size_and_alignment_moves_its_bytes_and_no_others(
    backend: Backend,
    #[values(0, 1)] steps: isize,
) {
    backend.run(2, |world| {
        let (me, peer) = (world.my_pe().index(), world.pe_after(steps));
        let cases =
            SIZES.into_iter().flat_map(|bytes| [(bytes, 8, 0), (bytes, 3, 0), (bytes, 4, 1)]);
        for (round, (bytes, at, skew)) in cases.enumerate() {
            let block = world.alloc::<u8>(bytes + 16)?;
            let (place, blocking) = (block.slice(at..at + bytes), round % 2 == 0);
            let sent = |pe: usize| noise(2 * round + pe, skew + bytes);
            let mut source = sent(me);
            match blocking {
                true => world.put(&place, &source[skew..], peer)?,
                false => world.nbi(|nbi| nbi.put(&place, &source[skew..], peer))?,
            }
            source.fill(0xee);
            world.barrier()?;
            let wanted = [&[0; 8][..at], &sent(peer.index())[skew..], &[0; 16][at..]].concat();
            assert!(block.to_vec()? == wanted, "a put of {bytes} bytes at {at}");

            let mut dest = vec![0xee; skew + bytes + 8];
            let into = &mut dest[skew..skew + bytes];
            match blocking {
                true => world.get(into, &place, peer)?,
                false => world.nbi(|nbi| nbi.get(into, &place, peer))?,
            }
            let wanted = [&[0xee][..skew], &sent(me)[skew..], &[0xee; 8]].concat();
            assert!(dest == wanted, "a get of {bytes} bytes at {at}");
            block.free()?;
        }
        Ok(())
    });
}

#[apply(every_backend)]
fn each_atomic_gives_the_old_value_and_leaves_its_neighbours_alone(backend: Backend) {
    const START: u64 = 0xfedc_ba98_f654_3210;
    const OPERAND: u64 = 0x0ff0_0ff0_0ff0_0ff1;
    let updates = [
        (AtomicOp::Fetch, 0, START),
        (AtomicOp::Swap, 0, OPERAND),
        (AtomicOp::CompareSwap, START, OPERAND),
        (AtomicOp::CompareSwap, START + 1, START),
        (AtomicOp::Add, 0, START.wrapping_add(OPERAND)),
        (AtomicOp::And, 0, START & OPERAND),
        (AtomicOp::Or, 0, START | OPERAND),
        (AtomicOp::Xor, 0, START ^ OPERAND),
    ];
    backend.run(2, |world| {
        let (runtime, block) = (world.engine().runtime(), world.alloc::<u8>(24)?);
        let places = [(Width::Eight, 8), (Width::Four, 8), (Width::Four, 12)];
        let cases = places.into_iter().flat_map(|place| updates.map(|update| (place, update)));
        for ((width, at), (op, expected, result)) in cases {
            let (bytes, mask) = (width.bytes(), u64::MAX >> (64 - 8 * width.bytes()));
            let holding = |value: u64| {
                [&[0xee; 16][..at], &value.to_le_bytes()[..bytes], &[0xee; 24][at + bytes..]]
                    .concat()
            };
            let mut later = 0_u64;
            let fetches = [Fetch::No, Fetch::Now, Fetch::Later((&raw mut later).cast())];
            for (fetch, steps) in fetches.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
                block.write(&holding(START))?;
                world.barrier()?;
                let atomic =
                    Atomic { op, width, operand: OPERAND & mask, expected: expected & mask };
                let (word, rank) = (block.at(at).as_ptr(), TeamRank(world.pe_after(steps).0));
                // SAFETY: `later` outlives the barrier's quiet, and is reached only by that pointer.
                let old = unsafe {
                    let now = runtime.atomic(world.raw(), word, atomic, rank, fetch)?;
                    world.barrier()?;
                    match fetch {
                        Fetch::No => START & mask,
                        Fetch::Now => now,
                        Fetch::Later(into) => into.cast::<u64>().replace(0),
                    }
                };
                assert_eq!((old, block.to_vec()?), (START & mask, holding(result)), "{atomic:?}");
            }
        }
        Ok(())
    });
}

#[apply(every_backend)]
fn threads_of_all_pes_never_draw_the_same_ticket(backend: Backend) {
    const DRAWS: usize = 300;
    backend.run(3, |world| {
        let (counter, mine) = (world.alloc::<u32>(1)?, world.alloc::<u32>(2 * DRAWS)?);
        let draw = || -> oxshmem::Result<Vec<u32>> {
            let context = world.create_context()?;
            (0..DRAWS).map(|_| context.atomic_fetch_add(counter.at(0), 1, Pe(0))).collect()
        };
        let (first, second) = std::thread::scope(|scope| {
            let other = scope.spawn(draw);
            (draw(), other.join().unwrap())
        });
        mine.write(&[first?, second?].concat())?;
        let all = world.alloc::<u32>(6 * DRAWS)?;
        world.team().all_gather(&all, &mine)?;
        assert!(BTreeSet::from_iter(all.to_vec()?).into_iter().eq(0..6 * DRAWS as u32));
        Ok(())
    });
}

#[apply(every_backend)]
fn signals_and_atomics_of_different_kinds_exclude_each_other(backend: Backend) {
    const ROUNDS: u64 = 300;
    backend.run(3, |world| {
        let (word, payload) = (world.alloc::<u64>(1)?, world.alloc::<u8>(3)?);
        let (me, word) = (world.my_pe().index(), word.at(0));
        for _ in 0..ROUNDS {
            world.atomic_add(word, 1, Pe(1))?;
            world.put_signal(&payload.slice(me..=me), &[1], Signal::add(word, 1), Pe(1))?;
            world.atomic_xor(word, 1 << (60 + me), Pe(1))?;
            world.atomic_fetch_add(word, 1, Pe(1))?;
        }
        world.barrier()?;
        assert_eq!(world.atomic_fetch(word, Pe(1))?, 9 * ROUNDS);
        Ok(())
    });
}

#[apply(every_backend)]
fn a_lock_of_atomics_guards_plain_gets_and_puts(backend: Backend) {
    const ROUNDS: u64 = 100;
    backend.run(3, |world| {
        let (lock, guarded) = (world.alloc::<u32>(1)?, world.alloc::<u64>(40)?);
        let mut values = [0; 40];
        for _ in 0..ROUNDS {
            while world.atomic_compare_swap(lock.at(0), 0, 1, Pe(0))? != 0 {
                std::thread::yield_now();
            }
            world.get(&mut values, &guarded, Pe(2))?;
            world.put(&guarded, &values.map(|value| value + 1), Pe(2))?;
            world.quiet()?;
            world.atomic_set(lock.at(0), 0, Pe(0))?;
        }
        world.barrier()?;
        world.get(&mut values, &guarded, Pe(2))?;
        assert_eq!(values, [3 * ROUNDS; 40]);
        Ok(())
    });
}

#[apply(every_backend)]
fn a_payload_of_any_size_is_whole_when_its_signal_or_fenced_flag_comes(backend: Backend) {
    backend.run(2, |world| {
        let (inbox, flags) = (world.alloc::<u8>(2 << 20)?, world.alloc::<u64>(2)?);
        let (peer, flag, done) = (world.pe_after(1), flags.at(0), flags.at(1));
        let cases = SIZES.into_iter().flat_map(|bytes| (0..4).map(move |way| (bytes, way)));
        for (round, (bytes, way)) in (1..).zip(cases) {
            let (place, sent) = (inbox.slice(5..5 + bytes), noise(round as usize, bytes));
            world.nbi(|nbi| {
                match way {
                    0 => world.put_signal(&place, &sent, Signal::set(flag, round), peer)?,
                    1 => nbi.put_signal(&place, &sent, Signal::add(flag, 1), peer)?,
                    2 => world.put(&place, &sent, peer)?,
                    _ => nbi.put(&place, &sent, peer)?,
                }
                if way >= 2 {
                    world.fence()?;
                    world.put(&flags.slice(..1), &[round], peer)?;
                }
                flag.wait_until(Compare::Eq, round)?;
                assert!(place.to_vec()? == sent, "{bytes} bytes, sent in way {way}");
                world.atomic_add(done, 1, peer)?;
                done.wait_until(Compare::Ge, round)
            })?;
        }
        Ok(())
    });
}

#[apply(every_backend)]
fn a_word_never_tears(backend: Backend) {
    const ROUNDS: u8 = 250;
    backend.run(2, |world| {
        let word = world.alloc::<u64>(1)?;
        let repeated = |byte| u64::from_le_bytes([byte; 8]);
        if world.my_pe() == Pe(0) {
            for byte in 1..=ROUNDS {
                world.put(&word, &[repeated(byte)], Pe(1))?;
                world.fence()?;
            }
        } else {
            let mut last = 0;
            while last != repeated(ROUNDS) {
                let seen = word.at(0).wait_until(Compare::Ne, last)?;
                assert!(seen == repeated(seen as u8) && seen > last, "{seen:#x} after {last:#x}");
                last = seen;
            }
        }
        Ok(())
    });
}

#[apply(every_backend)]
fn an_operation_lands_though_its_sender_makes_no_further_call(backend: Backend) {
    backend.run(2, |world| {
        let words = world.alloc::<u64>(4)?;
        if world.my_pe() == Pe(0) {
            world.put(&words.slice(..1), &[1], Pe(1))?;
            world.atomic_add(words.at(1), 1, Pe(1))?;
            world.put_signal(&words.slice(2..3), &[1], Signal::set(words.at(3), 1), Pe(1))?;
        } else {
            words.wait_all(Compare::Eq, 1)?;
        }
        Ok(meet_elsewhere(world)?)
    });
}

#[apply(every_backend)]
fn an_operation_completes_though_its_target_makes_no_call(backend: Backend) {
    backend.run(2, |world| {
        let words = world.alloc::<u64>(2)?;
        if world.my_pe() == Pe(0) {
            world.put(&words, &[5, 6], Pe(1))?;
            world.quiet()?;
            assert_eq!(world.atomic_fetch_add(words.at(0), 2, Pe(1))?, 5);
            let mut seen = [0; 2];
            world.get(&mut seen, &words, Pe(1))?;
            assert_eq!(seen, [7, 6]);
        }
        Ok(meet_elsewhere(world)?)
    });
}

#[apply(every_backend)]
fn more_operations_than_any_queue_holds_need_no_quiet(backend: Backend) {
    const WORDS: usize = 20_000;
    backend.run(2, |world| {
        let (words, peer) = (world.alloc::<u64>(WORDS)?, world.pe_after(1));
        let mut back = vec![0; WORDS];
        for index in 0..WORDS {
            world.put(&words.slice(index..=index), &[index as u64], peer)?;
        }
        world.quiet()?;
        let places = Vec::from_iter((0..WORDS).map(|index| words.slice(index..=index)));
        world.nbi(|nbi| {
            back.chunks_mut(1).zip(&places).try_for_each(|it| nbi.get(it.0, it.1, peer))
        })?;
        assert!(back.into_iter().eq(0..WORDS as u64));
        Ok(())
    });
}

fn kernel(world: &World, name: &str) -> oxshmem::Result<Kernel> {
    let program = Program::new("conformance.hip", include_str!("conformance.hip"));
    let kernels = ["scatter", "exchange", "fenced_ones", "leave_unfinished"];
    world.compile(&kernels.into_iter().fold(program, Program::kernel))?.kernel(name)
}

#[apply(every_backend)]
fn a_barrier_completes_what_a_large_grid_issued_beside_the_host(backend: Backend) {
    backend.run(2, |world| {
        // Each workgroup that waits for the ring is a polling thread, and hundreds of those starve
        // the proxy of an emulated machine. Twenty still overfill the ring.
        let is_emulated =
            world.engine().runtime().transport().description().emulation == Some("Soft-RoCE");
        let groups: u32 = if is_emulated { 20 } else { 256 };
        let (grid, lanes) = (Grid::new(groups, 256), 256 * groups as usize);
        let (words, count) = (world.alloc::<u64>(lanes)?, world.alloc::<u64>(1)?);
        let (stream, peer) = (world.device().create_stream()?, world.pe_after(1));
        let args = (words.as_ptr(), count.as_ptr(), peer.0);
        // SAFETY: these are the kernel's parameters, and each lane has a word.
        unsafe { stream.launch(&kernel(world, "scatter")?, grid, args)? };
        (0..100).try_for_each(|_| world.atomic_add(count.at(0), 1, peer))?;
        stream.synchronize()?;
        world.barrier()?;
        assert!(words.to_vec()?.into_iter().eq(1..=lanes as u64));
        assert_eq!(count.at(0).load()?, lanes as u64 + 100);
        Ok(())
    });
}

#[apply(every_backend)]
fn workgroups_that_wait_for_each_other_see_whole_payloads(backend: Backend) {
    const GROUPS: usize = 24;
    const WORDS: usize = 20_000;
    backend.run(2, |world| {
        let (dest, source) = (world.alloc::<u64>(GROUPS * WORDS)?, world.alloc(GROUPS * WORDS)?);
        let (flags, stream) = (world.alloc::<u64>(2)?, world.device().create_stream()?);
        source.write(&Vec::from_iter(1..=(GROUPS * WORDS) as u64))?;
        let (arrived, wrong, peer) =
            (flags.at(0).as_ptr(), flags.at(1).as_ptr(), world.pe_after(1));
        let args = (dest.as_ptr(), source.as_ptr(), WORDS, arrived, wrong, peer.0);
        // SAFETY: these are the kernel's parameters, and each workgroup has its block.
        unsafe { stream.launch(&kernel(world, "exchange")?, Grid::new(GROUPS as u32, 64), args)? };
        stream.synchronize()?;
        let mut flags = flags.to_vec()?;
        world.team().all_reduce_values(&mut flags, ReduceOp::Sum)?;
        assert_eq!(flags, [2 * GROUPS as u64, 0]);
        Ok(world.barrier()?)
    });
}

#[apply(every_backend)]
fn the_hosts_updates_follow_the_fence_of_a_finished_kernel(backend: Backend) {
    const ROUNDS: usize = 30;
    const WORDS: usize = 100;
    backend.run(2, |world| {
        let (words, peer) = (world.alloc::<u64>(ROUNDS * WORDS)?, world.pe_after(1));
        let (ones, stream) = (kernel(world, "fenced_ones")?, world.device().create_stream()?);
        let signal = world.alloc::<u64>(1)?;
        for round in 0..ROUNDS {
            let row = words.slice(round * WORDS..(round + 1) * WORDS);
            // SAFETY: these are the kernel's parameters, and the row has that many words.
            unsafe { stream.launch(&ones, Grid::new(1, 1), (row.as_ptr(), WORDS, peer.0))? };
            stream.synchronize()?;
            let last = row.slice(WORDS - 1..);
            match round % 3 {
                0 => world.put(&last, &[2], peer)?,
                1 => world.atomic_add(last.at(0), 1, peer)?,
                _ => world.put_signal(&last, &[2], Signal::add(signal.at(0), 1), peer)?,
            }
        }
        world.barrier()?;
        let lasts = Vec::from_iter(words.to_vec()?.into_iter().skip(WORDS - 1).step_by(WORDS));
        assert_eq!(lasts, [2; ROUNDS]);
        Ok(())
    });
}

#[apply(every_backend)]
fn the_end_of_the_job_completes_the_contexts_of_kernels(backend: Backend) {
    const CONTEXTS: usize = 8;
    backend.run(2, |world| {
        let (words, stream) = (world.alloc::<u64>(CONTEXTS)?, world.device().create_stream()?);
        let (grid, args) = (Grid::new(CONTEXTS as u32, 1), (words.as_ptr(), world.pe_after(1).0));
        let mut found = [0u64; CONTEXTS];
        // SAFETY: these are the kernel's parameters, and a PE's own heap outlasts its job.
        unsafe {
            stream.launch(&kernel(world, "leave_unfinished")?, grid, args)?;
            world.engine().finish()?;
            world.device().copy(found.as_mut_ptr().cast(), words.as_ptr().cast(), 8 * CONTEXTS)?;
        }
        assert!(found.into_iter().eq(1..=CONTEXTS as u64), "{found:?}");
        Ok(())
    });
}
