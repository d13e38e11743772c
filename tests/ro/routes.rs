//! Which way the bytes go, by the count of what is handed to MPI.

use std::fs;

use oxshmem::device::Grid;
use oxshmem::{Compare, DeviceKind, Pe, ReduceOp, Signal};
use rstest::rstest;

use crate::jobs::{as_placed, in_pairs, run_kernel, traffic, unmapped};

const MIB: usize = 1 << 20;

fn pattern(pe: Pe, bytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; bytes];
    fastrand::Rng::with_seed(pe.0.into()).fill(&mut bytes);
    bytes
}

#[rstest]
fn large_transfers_are_one_sided_where_there_is_a_window(#[values("auto", "never")] windows: &str) {
    let job = unmapped(2).env("OXSHMEM_RO_WINDOWS", windows).run(|world| {
        let (bytes, peer) = (9 * MIB + 5, world.pe_after(1));
        let (block, mut back) = (world.alloc::<u8>(bytes + 3)?, vec![0; bytes]);
        let (place, before) = (block.slice(3..), traffic(world));
        world.put(&place, &pattern(world.my_pe(), bytes)[..], peer)?;
        world.barrier()?;
        world.get(&mut back[..], &place, peer)?;
        world.barrier()?;
        assert!(place.to_vec()? == pattern(peer, bytes) && back == pattern(world.my_pe(), bytes));

        let after = traffic(world);
        let one_sided = (after.one_sided_bytes - before.one_sided_bytes) as usize;
        let in_messages = (after.message_bytes - before.message_bytes) as usize;
        // A GPU's heap has a window only under a GPU-aware MPI.
        if windows == "auto" && (world.device().kind() == DeviceKind::Cpu || one_sided > 0) {
            assert!(one_sided == 2 * bytes && in_messages < 4096, "{after:?}");
        } else {
            assert!(one_sided == 0 && (2 * bytes..2 * bytes + 4096).contains(&in_messages));
        }
        Ok(())
    });
    job.unwrap();
}

#[rstest]
#[case::one_node(as_placed, 4)]
#[case::two_nodes(in_pairs, 2)]
#[case::four_nodes(unmapped, 1)]
fn only_intra_node_pes_are_mapped_and_only_inter_node_ones_cost_mpi(
    #[case] job: fn(usize) -> oxshmem::Launch,
    #[case] per_node: usize,
) {
    let job = job(4).run(|world| {
        let (me, block) = (world.my_pe().index(), world.alloc::<u8>(4 * MIB)?);
        let shared = world.shared_team();
        assert_eq!((shared.size(), shared.rank().index()), (per_node, me % per_node));
        let carried = || traffic(world).one_sided_bytes + traffic(world).message_bytes;
        for pe in world.pes() {
            let (is_intra_node, before) = (pe.index() / per_node == me / per_node, carried());
            assert_eq!(block.peer_ptr(pe).is_some(), is_intra_node);
            world.put(
                &block.slice(me * MIB..(me + 1) * MIB),
                &pattern(world.my_pe(), MIB)[..],
                pe,
            )?;
            world.quiet()?;
            assert_eq!(carried() - before < MIB as u64, is_intra_node, "{pe}");
        }
        world.barrier()?;
        assert!(block.to_vec()? == Vec::from_iter(world.pes().flat_map(|pe| pattern(pe, MIB))));
        Ok(())
    });
    job.unwrap();
}

/// With a threshold of two words, the routes change at nearly every call.
#[rstest]
fn a_fence_or_signal_orders_puts_that_take_different_routes(#[values(16, 1 << 16)] large: usize) {
    let job = unmapped(2).env("OXSHMEM_RO_WINDOW_THRESHOLD", large).run(|world| {
        let (words, peer) = (large / 8, world.pe_after(1));
        let (block, flags) = (world.alloc::<u64>(2 * words)?, world.alloc::<u64>(2)?);
        let (first, second) = (block.slice(..words), block.slice(words..));
        for round in 1..=100 {
            let (stale, fresh) = (vec![u64::MAX; words], vec![round; words]);
            world.nbi(|nbi| {
                nbi.put(&first, &stale[..], peer)?;
                nbi.put(&second.slice(..1), &stale[..1], peer)?;
                world.fence()?;
                nbi.put(&first, &fresh[..], peer)?;
                nbi.put_signal(&second, &fresh[..], Signal::set(flags.at(0), round), peer)?;
                flags.at(0).wait_until(Compare::Eq, round)?;
                assert!(second.to_vec()? == fresh, "a signal has passed its payload");
                world.fence()?;
                world.put(&first.slice(..1), &[7], peer)?;
                world.fence()?;
                world.put(&flags.slice(1..), &[round], peer)?;
                flags.at(1).wait_until(Compare::Eq, round)?;
                assert!(first.to_vec()? == [&[7], &fresh[1..]].concat(), "round {round}");
                Ok(())
            })?;
            world.barrier()?;
        }
        Ok(())
    });
    job.unwrap();
}

#[rstest]
fn a_full_ring_loses_nothing_and_puts_share_packets(#[values(2, 16, 8192)] depth: usize) {
    const WORDS: usize = 70_000;
    let job = unmapped(2).env("OXSHMEM_RING_DEPTH", depth).run(|world| {
        let words = world.alloc::<i64>(WORDS)?;
        if world.my_pe() == Pe(0) {
            // SAFETY: the kernel writes that many words.
            unsafe {
                run_kernel(world, "fill", Grid::new(4, 256), (words.as_ptr(), WORDS as i32, 1))?
            };
            world.quiet()?;
            let sent = traffic(world);
            assert!(sent.message_bytes >= 8 * WORDS as u64, "{sent:?}");
            assert!(depth < 8192 || sent.messages < WORDS as u64 / 4, "{sent:?}");
        }
        world.barrier()?;
        assert!(world.my_pe() == Pe(0) || words.to_vec()?.into_iter().eq(1..=WORDS as i64));
        Ok(())
    });
    job.unwrap();
}

#[test]
fn atomics_from_intra_node_inter_node_and_self_on_one_word_lose_no_update() {
    const ROUNDS: u64 = 200;
    let job = in_pairs(4).run(|world| {
        let words = world.alloc::<u64>(3)?;
        let (counter, address) = (words.at(0), words.as_ptr().expose_provenance());
        std::thread::scope(|scope| {
            // SAFETY: the kernel uses three words.
            let kernel = scope
                .spawn(|| unsafe { run_kernel(world, "count_up", Grid::new(2, 50), (address, 4)) });
            for _ in 0..ROUNDS {
                world.atomic_add(counter, 1, Pe(0))?;
                world.atomic_xor(counter, 1 << 63, Pe(0))?;
                let mut seen = 0;
                while let found = world.atomic_compare_swap(counter, seen, seen + 1, Pe(0))?
                    && found != seen
                {
                    seen = found;
                }
            }
            kernel.join().unwrap()
        })?;
        world.barrier()?;
        assert_eq!(world.atomic_fetch(counter, Pe(0))?, 4 * (2 * ROUNDS + 100 * 3 * 4));
        Ok(())
    });
    job.unwrap();
}

#[rstest]
#[ignore = "needs 9 GiB of memory: make test-ro-long"]
fn a_transfer_past_4_gib_is_whole(#[values("auto", "never")] windows: &str) {
    const WORDS: usize = (4 << 27) + 3;
    let job = unmapped(2).env("OXSHMEM_RO_WINDOWS", windows).env("ROCSHMEM_HEAP_SIZE", "5GiB");
    let job = job.run(|world| {
        let block = world.alloc::<u64>(WORDS)?;
        let parts = || (0..WORDS).step_by(MIB).map(|at| at..WORDS.min(at + MIB));
        let values = |part: std::ops::Range<usize>| Vec::from_iter(part.map(|at| at as u64 + 1));
        if world.my_pe() == Pe(0) {
            parts().try_for_each(|part| block.slice(part.clone()).write(&values(part)))?;
            world.put(&block, &block.slice(..), Pe(1))?;
            world.quiet()?;
            parts().try_for_each(|part| block.slice(part.clone()).write(&vec![0; part.len()]))?;
            world.get(&block.slice(..), &block, Pe(1))?;
        }
        world.barrier()?;
        for part in parts() {
            assert!(block.slice(part.clone()).to_vec()? == values(part));
        }
        Ok(())
    });
    job.unwrap();
}

#[test]
#[ignore = "needs OXSHMEM_MPIRUN=tests/ro/two-machines: make test-ro"]
fn on_two_machines_the_inter_node_half_of_a_collective_crosses_the_cable() {
    let job = as_placed(4).run(|world| {
        let machine = ["first", "second"][world.my_pe().index() / 2];
        assert_eq!(fs::read_to_string("/proc/sys/kernel/hostname")?.trim(), machine);
        assert_eq!(world.shared_team().size(), 2);
        let (source, dest) = (world.alloc::<u8>(4 * MIB)?, world.alloc::<u8>(4 * MIB)?);
        source.write(&pattern(world.my_pe(), MIB).repeat(4))?;
        world.team().all_to_all(&dest, &source)?;
        assert!(dest.to_vec()? == Vec::from_iter(world.pes().flat_map(|pe| pattern(pe, MIB))));
        world.team().all_reduce_values(&mut [0], ReduceOp::Sum)?;

        let counts = fs::read_to_string("/proc/self/net/dev")?;
        let received = counts.split_once("cable:").and_then(|it| it.1.split_whitespace().next());
        let received: usize = received.ok_or("there is no cable")?.parse()?;
        assert!((4 * MIB..5 * MIB).contains(&received), "{received} bytes came by the cable");
        Ok(())
    });
    job.unwrap();
}
