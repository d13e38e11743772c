//! What a slice costs the thread that records it. It fails if that is 100 ns or more.

use std::hint::black_box;
use std::time::{Duration, Instant};

use oxshmem::{Launch, Pe, PeResult, World, marker};
use oxshmem_trace::Trace;

const LIMIT_NS: f64 = 100.0;
const BURSTS: usize = 31;
const CALLS: u32 = 10_000;

/// The median over bursts, between which the writer empties the buffer.
fn nanoseconds(call: impl Fn()) -> f64 {
    let mut bursts = [(); BURSTS].map(|()| {
        std::thread::sleep(Duration::from_millis(30));
        let start = Instant::now();
        (0..CALLS).for_each(|_| call());
        start.elapsed()
    });
    bursts.sort();
    bursts[BURSTS / 2].as_secs_f64() * 1e9 / f64::from(CALLS)
}

fn measure(world: &World, state: &str) -> PeResult {
    let word = world.alloc::<u64>(1)?;
    let put = nanoseconds(|| world.put(&word, &[black_box(1)], Pe(0)).unwrap());
    let marker = nanoseconds(|| drop(marker(black_box("a marker"))));
    println!("tracing {state}: an 8-byte put takes {put:.1} ns, and a marker {marker:.1} ns");
    if put.max(marker) < LIMIT_NS { Ok(()) } else { Err("that is over the limit".into()) }
}

fn main() -> PeResult {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/costs.pftrace");
    let job = Launch::new(1).env("OXSHMEM_DEVICE", "cpu").env("ROCSHMEM_BACKEND", "ipc");
    job.clone().run(|world| measure(world, "off"))?;
    job.env("OXSHMEM_TRACE", path).run(|world| measure(world, "on"))?;
    let trace = Trace::read(path.as_ref())?;
    assert!(trace.dropped.is_empty() && trace.slices.len() > 2 * BURSTS * CALLS as usize);
    Ok(std::fs::remove_file(path)?)
}
