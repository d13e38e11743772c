//! The host's collectives, teams and heap, back to back, on every backend and under many seeds.

use oxshmem::{PeResult, ReduceOp, Team, TeamRank, World};
use oxshmem_testing::Backend;
use rstest_reuse::apply;

use crate::every_backend;

/// Lengths in words, on both sides of a mailbox's size and of a reduction's share.
const LENGTHS: [usize; 8] = [0, 1, 2, 17, 128, 129, 300, 1];

/// Each barrier completes the put before it, and lets no PE run a round ahead.
fn barriers(world: &World, rounds: u64) -> PeResult {
    let inbox = world.alloc::<u64>(2)?;
    for round in 1..=rounds {
        let slot = round as usize % 2;
        world.put(&inbox.slice(slot..=slot), &[round], world.pe_after(round as isize))?;
        world.barrier()?;
        assert_eq!(inbox.at(slot).load()?, round);
    }
    Ok(())
}

/// Runs every collective on `team`, which is `None` outside it, with no sync between them.
fn every_collective(world: &World, team: Option<&Team>, lengths: &[usize]) -> PeResult {
    let room = world.n_pes() * lengths.iter().max().unwrap();
    let (source, dest) = (world.alloc::<u64>(room)?, world.alloc::<u64>(room)?);
    let Some(team) = team else { return Ok(()) };
    let (size, me) = (team.size(), team.rank().index());
    for (round, &len) in lengths.iter().enumerate() {
        let value = |rank: usize, index: usize| (round << 40 | rank << 20 | index) as u64;
        let sum = |index| (0..size).map(|rank| value(rank, index)).sum::<u64>();
        let all = size * len;
        let fill = || source.slice(..all).write(&Vec::from_iter((0..all).map(|it| value(me, it))));
        let check = |name, slice: &oxshmem::Slice<u64>, wanted: &dyn Fn(usize) -> u64| {
            let wanted = Vec::from_iter((0..slice.len()).map(wanted));
            assert!(slice.to_vec()? == wanted, "{name} of {len} words on rank {me} of {size}");
            // The source is free and the destination filled, so both may be spoilt at once.
            dest.write(&vec![7; room]).and(source.write(&vec![9; room])).and(fill())
        };
        let [from_one, from_all, to_one, to_all] =
            [source.slice(..len), source.slice(..all), dest.slice(..len), dest.slice(..all)];
        let root = round % size;

        fill()?;
        team.broadcast(&to_one, &from_one, TeamRank(root as u32))?;
        check("broadcast", &to_one, &|index| value(root, index))?;
        team.broadcast(&from_one, &from_one, TeamRank(root as u32))?;
        check("broadcast in place", &from_one, &|index| value(root, index))?;
        team.all_gather(&to_all, &from_one)?;
        check("all_gather", &to_all, &|index| value(index / len, index % len))?;
        team.all_to_all(&to_all, &from_all)?;
        check("all_to_all", &to_all, &|index| value(index / len, me * len + index % len))?;
        team.all_reduce(&to_one, &from_one, ReduceOp::Sum)?;
        check("all_reduce", &to_one, &sum)?;
        team.all_reduce(&from_one, &from_one, ReduceOp::Sum)?;
        check("all_reduce in place", &from_one, &sum)?;
        team.reduce_scatter(&to_one, &from_all, ReduceOp::Sum)?;
        check("reduce_scatter", &to_one, &|index| sum(me * len + index))?;
        team.reduce_scatter(&from_one, &from_all, ReduceOp::Sum)?;
        check("reduce_scatter in place", &from_one, &|index| sum(me * len + index))?;

        let mut values = Vec::from_iter((0..len).map(|index| value(me, index)));
        team.all_reduce_values(&mut values, ReduceOp::Sum)?;
        assert!(values.into_iter().eq((0..len).map(sum)), "all_reduce_values of {len} words");
    }
    Ok(())
}

/// Teams of changing shapes come and go, so that each takes over another's slot.
fn teams(world: &World, rounds: usize) -> PeResult {
    let n_pes = world.n_pes();
    for round in 0..rounds {
        let (row, column) = world.team().split_2d(1 + round % n_pes)?;
        every_collective(world, Some(&row), &[1, 130])?;
        drop(row);
        let last = TeamRank(n_pes as u32 - 1);
        let backwards = world.team().split_strided(last, -2, n_pes.div_ceil(2))?;
        every_collective(world, backwards.as_ref(), &[2])?;
        every_collective(world, Some(&column), &[3])?;
        // A team may end with no more than a sync, whose reports are then the last in flight.
        column.sync()?;
    }
    Ok(())
}

/// A block is zero when it is handed out, whatever was on its way to the one before it.
fn heap(world: &World, rounds: usize) -> PeResult {
    for round in 0..rounds {
        let block = world.alloc::<u64>(1 + round % 5 * 9)?;
        assert!(block.to_vec()?.iter().all(|&word| word == 0), "round {round}");
        world.team().sync()?;
        world.put(&block, &vec![5; block.len()], world.pe_after(1))?;
        if round % 3 == 0 {
            block.free()?;
        }
    }
    Ok(())
}

#[apply(every_backend)]
fn thousands_of_barriers_each_complete_the_put_before(
    backend: Backend,
    #[values(2, 5)] n_pes: usize,
) {
    backend.run(n_pes, |world| barriers(world, 2000));
}

#[apply(every_backend)]
fn every_collective_is_right_from_no_bytes_up(
    backend: Backend,
    #[values(1, 2, 3, 4, 9)] n_pes: usize,
) {
    backend.run(n_pes, |world| {
        every_collective(world, Some(&world.team()), &LENGTHS)?;
        every_collective(world, Some(&world.team()), &[300_001 / n_pes])
    });
}

/// On a network, kernels' teams of more than 8 use trees. Streams run those kernels.
#[rstest::rstest]
#[cfg(feature = "sim")]
fn kernels_broadcast_and_reduce_in_large_teams(#[values(9, 18)] n_pes: usize) {
    Backend::named("sim").run(n_pes, |world| {
        let (stream, me) = (world.device().create_stream()?, world.my_pe().index() as u64);
        let (on, team) = (world.on(&stream), world.team());
        for (root, len) in [(0, 1), (n_pes - 1, 3), (4, 100)] {
            let (source, dest) = (world.alloc::<u64>(len)?, world.alloc::<u64>(len)?);
            source.write(&vec![me + 1; len])?;
            on.broadcast(&team, &dest, &source, TeamRank(root as u32))?;
            on.all_reduce(&team, &source, &source, ReduceOp::Sum)?;
            stream.synchronize()?;
            assert_eq!(dest.to_vec()?, vec![root as u64 + 1; len]);
            assert_eq!(source.to_vec()?, vec![(1..=n_pes as u64).sum::<u64>(); len]);
        }
        Ok(())
    });
}

#[apply(every_backend)]
fn teams_and_blocks_leave_nothing_to_the_next(backend: Backend) {
    backend.run(5, |world| teams(world, 10).and_then(|()| heap(world, 30)));
}

/// From 9 PEs on, a sync has two rounds and no collective uses mailboxes.
#[cfg(feature = "sim")]
#[rstest::rstest]
fn all_of_it_holds_under_many_seeds(
    #[values((2, 60), (3, 40), (4, 20), (9, 4), (17, 1))] job: (usize, u64),
) {
    let scale: u64 = oxshmem_testing::given("SEEDS_TIMES").unwrap_or(1);
    let explorer = oxshmem::sim::Explorer::new(job.0).seeds(0..job.1 * scale).heap_size(256 << 10);
    explorer.run(|world| barriers(world, 100)).unwrap();
    explorer.run(|world| every_collective(world, Some(&world.team()), &LENGTHS)).unwrap();
    explorer.run(|world| teams(world, 4)).unwrap();
    explorer.run(|world| heap(world, 10)).unwrap();
}
