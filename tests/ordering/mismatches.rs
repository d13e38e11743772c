//! Members whose host collectives differ all get an error that names both calls, and can go on.

use oxshmem::{ErrorKind, PeResult, ReduceOp, Result, Slice, TeamRank, World};
use oxshmem_testing::Backend;
use rstest_reuse::apply;

use crate::every_backend;

/// More words than a mailbox holds, and than a tree takes on up to 20 PEs.
const LARGE: usize = 400;
const ROOM: usize = 20 * LARGE;

/// Each differs from all others, and an error shows it by these words.
const CALLS: [&str; 14] = [
    "sync",
    "barrier",
    "alloc",
    "split_2d",
    "all_reduce for the Sum of 8 bytes of U64",
    "all_reduce for the Sum of 16 bytes of U64",
    "all_reduce for the Max of 8 bytes of U64",
    "all_reduce for the Sum of 8 bytes of F64",
    "all_reduce for the Sum of 3200 bytes of U64",
    "broadcast for 8 bytes from root 0",
    "broadcast for 8 bytes from root 1",
    "all_gather for 8 bytes",
    "all_to_all for 8 bytes",
    "reduce_scatter for the Sum of 8 bytes of U64",
];

fn call(
    world: &World,
    which: usize,
    [dest, source]: [&Slice<u64>; 2],
    real: &Slice<f64>,
) -> Result<()> {
    let (team, all) = (world.team(), world.n_pes());
    let reduce = |len, op| team.all_reduce(&dest.slice(..len), &source.slice(..len), op);
    let broadcast = |root| team.broadcast(&dest.slice(..1), &source.slice(..1), TeamRank(root));
    match which {
        0 => team.sync(),
        1 => team.barrier(),
        2 => world.alloc::<u8>(1).map(drop),
        3 => team.split_2d(1).map(drop),
        4 => reduce(1, ReduceOp::Sum),
        5 => reduce(2, ReduceOp::Sum),
        6 => reduce(1, ReduceOp::Max),
        7 => team.all_reduce(real, real, ReduceOp::Sum),
        8 => reduce(LARGE, ReduceOp::Sum),
        9 => broadcast(0),
        10 => broadcast(1),
        11 => team.all_gather(&dest.slice(..all), &source.slice(..1)),
        12 => team.all_to_all(&dest.slice(..all), &source.slice(..all)),
        _ => team.reduce_scatter(&dest.slice(..1), &source.slice(..all), ReduceOp::Sum),
    }
}

/// One PE makes one call and the rest another, for one pair of calls in each `stride`.
fn pairs_of_calls(world: &World, stride: usize) -> PeResult {
    let (dest, source, real) = (world.alloc(ROOM)?, world.alloc(ROOM)?, world.alloc(1)?);
    source.write(&[1; ROOM])?;
    let pairs = (0..CALLS.len()).flat_map(|odd| (0..CALLS.len()).map(move |rest| (odd, rest)));
    for (turn, (odd, rest)) in pairs.filter(|it| it.0 != it.1).enumerate().step_by(stride) {
        let is_odd = world.my_pe().index() == turn % world.n_pes();
        let (mine, theirs) = if is_odd { (odd, rest) } else { (rest, odd) };
        let error = call(world, mine, [&dest, &source], &real).unwrap_err();
        let (text, mine, theirs) = (error.to_string(), CALLS[mine], CALLS[theirs]);
        assert_eq!(error.kind(), ErrorKind::Mismatch, "{text}");
        assert!(text.contains(&format!("this PE calls {mine}, but PE ")), "{text}");
        assert!(text.contains(&format!(" calls {theirs}: all members")), "{text}");

        let mut sum = [turn];
        world.team().all_reduce_values(&mut sum, ReduceOp::Sum)?;
        assert_eq!(sum, [turn * world.n_pes()]);
    }
    assert!(dest.to_vec()? == [0; ROOM], "a call that was refused has written its destination");
    Ok(())
}

/// Ten PEs take two rounds, and sum by a tree.
#[apply(every_backend)]
fn any_two_different_calls_are_both_named(backend: Backend, #[values(2, 10)] n_pes: usize) {
    backend.run(n_pes, |world| pairs_of_calls(world, if n_pes == 2 { 1 } else { 5 }));
}

#[test]
fn one_odd_call_is_found_wherever_it_stands_among_20_pes() {
    Backend::named("ipc").run(20, |world| pairs_of_calls(world, 1));
}

#[test]
fn a_large_reduction_of_different_arrays_is_refused() {
    Backend::named("ipc").run(2, |world| {
        let arrays = [world.alloc::<u64>(LARGE)?, world.alloc(LARGE)?];
        let mine = &arrays[world.my_pe().index()];
        let error = world.team().all_reduce(mine, mine, ReduceOp::Sum).unwrap_err();
        assert!(error.to_string().contains("on other buffers"), "{error}");
        Ok(())
    });
}
