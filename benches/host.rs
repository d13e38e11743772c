//! The host's paths on the CPU device, from PE 0 of two.
//!
//! A collective needs both PEs, so PE 0 tells PE 1 which to run and how often.

use std::hint::black_box;
use std::time::Instant;

use criterion::{BenchmarkId, Criterion, Throughput};
use oxshmem::{Compare, Launch, Pe, ReduceOp, Result, Signal, Slice, TeamRank, World};

const PEER: Pe = Pe(1);
const LARGEST: usize = 64 << 20;

type Collective = fn(&World, &Slice<f32>, &Slice<f32>) -> Result<()>;

/// Each with its name, and the length of its arrays.
const COLLECTIVES: [(&str, usize, Collective); 8] = [
    ("barrier", 0, |world, _, _| world.barrier()),
    ("all_reduce", 1, |world, to, from| world.team().all_reduce(to, from, ReduceOp::Sum)),
    ("all_reduce", 1 << 18, |world, to, from| world.team().all_reduce(to, from, ReduceOp::Sum)),
    ("broadcast", 2, |world, to, from| world.team().broadcast(to, from, TeamRank(0))),
    ("broadcast", 1 << 18, |world, to, from| world.team().broadcast(to, from, TeamRank(0))),
    ("all_to_all", 4, |world, to, from| world.team().all_to_all(to, from)),
    ("all_to_all", 1 << 18, |world, to, from| world.team().all_to_all(to, from)),
    ("alloc_and_free", 0, |world, _, _| world.alloc::<u8>(64)?.free()),
];

fn small_calls(criterion: &mut Criterion, world: &World) -> Result<()> {
    let words = world.alloc::<u64>(3)?;
    let (one, counter, flag) = (words.slice(..1), words.at(1), words.at(2));
    if world.my_pe() == PEER {
        return Ok(());
    }
    let mut time = |name, call: &dyn Fn() -> Result<()>| {
        criterion.bench_function(name, |bencher| bencher.iter(|| call().unwrap()));
    };
    time("put_and_quiet", &|| world.put(&one, &[black_box(1)], PEER).and(world.quiet()));
    time("put_signal", &|| world.put_signal(&one, &[black_box(1)], Signal::set(flag, 1), PEER));
    time("get", &|| world.get(black_box(&mut [0]), &one, PEER));
    time("fetch_add", &|| world.atomic_fetch_add(counter, 1, PEER).map(drop));
    time("wait_that_is_over", &|| flag.wait_until(Compare::Eq, 0).map(drop));
    Ok(())
}

fn copies(criterion: &mut Criterion, world: &World) -> Result<()> {
    let dest = world.alloc::<u8>(LARGEST)?;
    if world.my_pe() == PEER {
        return Ok(());
    }
    let (source, mut group) = (vec![7; LARGEST], criterion.benchmark_group("copy"));
    for bytes in [4 << 10, 64 << 10, 1 << 20, LARGEST] {
        let (dest, source) = (dest.slice(..bytes), &source[..bytes]);
        group.throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(BenchmarkId::new("put", bytes), |bencher| {
            bencher.iter(|| world.put(&dest, black_box(source), PEER).unwrap())
        });
        let there = dest.peer_ptr(PEER).expect("the peer is mapped");
        group.bench_function(BenchmarkId::new("memcpy", bytes), |bencher| {
            // SAFETY: the peer's copy has as many bytes, and the peer does not touch it.
            bencher.iter(|| unsafe { black_box(there).copy_from(source.as_ptr(), bytes) })
        });
    }
    Ok(())
}

fn collectives(criterion: &mut Criterion, world: &World) -> Result<()> {
    let (dest, source) = (world.alloc::<f32>(1 << 18)?, world.alloc::<f32>(1 << 18)?);
    source.write(&vec![1.0; source.len()])?;
    // Gives the time that PE 0's order took, or `None` if the order was to stop.
    let obey = |mut order: [u64; 2]| -> Result<_> {
        world.team().all_reduce_values(&mut order, ReduceOp::Max)?;
        let Some(&(_, len, call)) = COLLECTIVES.get(order[0] as usize) else { return Ok(None) };
        let (dest, source, start) = (dest.slice(..len), source.slice(..len), Instant::now());
        (0..order[1]).try_for_each(|_| call(world, &dest, &source))?;
        Ok(Some(start.elapsed()))
    };
    if world.my_pe() == PEER {
        while obey([0, 0])?.is_some() {}
        return Ok(());
    }
    for (index, (name, len, _)) in (0..).zip(COLLECTIVES) {
        criterion.bench_function(&format!("{name}/{}", 4 * len), |bencher| {
            bencher.iter_custom(|times| obey([index, times]).unwrap().unwrap())
        });
    }
    obey([u64::MAX, 0]).map(drop)
}

fn main() -> Result<()> {
    Launch::new(2).env("OXSHMEM_DEVICE", "cpu").env("ROCSHMEM_BACKEND", "ipc").run(|world| {
        let mut criterion = Criterion::default().configure_from_args();
        for part in [small_calls, copies, collectives] {
            part(&mut criterion, world)?;
        }
        Ok(())
    })
}
