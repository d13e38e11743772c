//! Streams, events and graphs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use oxshmem_core::ErrorKind::{BadAddress, BadArgument};
use oxshmem_device::{Grid, MemoryOp, Stream};
use oxshmem_testing::assert_refused;
use rstest::rstest;

use crate::harness::{Harness, Words, harness, launch};

const A_MOMENT: Duration = Duration::from_millis(20);

fn memory_op(stream: &Stream, op: MemoryOp) {
    // SAFETY: each test keeps its words until it has synchronised.
    unsafe { stream.memory_ops(&[op]) }.unwrap();
}

/// Holds the stream until the first word is 1.
fn hold(stream: &Stream, release: &Words) {
    memory_op(stream, MemoryOp::WaitEqual { address: release.at(0), value: 1 });
}

#[rstest]
fn thousands_of_launches_all_run(harness: Harness) {
    let (kernel, out) = (harness.kernel("add_id"), harness.zeros(4 * 64));
    for _ in 0..5000 {
        launch(&harness.stream, &kernel, Grid::new(4, 64), &out, 1).unwrap();
    }
    harness.device.synchronize().unwrap();
    assert!(out.read().into_iter().eq((1..=256).map(|each| 5000 * each)));
}

#[rstest]
fn work_is_queued_at_once_and_done_in_order(harness: Harness) {
    let (release, out, done) =
        (harness.zeros(1), harness.zeros(2), harness.device.create_event().unwrap());
    let kernel = harness.kernel("add_id");
    assert!(done.is_done().unwrap());
    hold(&harness.stream, &release);
    // SAFETY: the words outlive the synchronisation.
    unsafe {
        harness.stream.fill(out.at(0).cast(), 1, 2).unwrap();
        launch(&harness.stream, &kernel, Grid::new(1, 1), &out, 1).unwrap();
        harness.stream.copy(out.at(1).cast(), out.at(0).cast(), 8).unwrap();
    }
    harness.stream.record(&done).unwrap();
    std::thread::sleep(A_MOMENT);
    assert!(!harness.stream.is_idle().unwrap() && !done.is_done().unwrap());
    assert_eq!(out.read(), [0, 0]);
    release.write(0, 1);
    done.synchronize().unwrap();
    assert_eq!(out.read(), [0x102, 0x102]);
    assert!(harness.stream.is_idle().unwrap());
}

#[rstest]
fn a_copy_does_not_wait_for_a_spinning_kernel(harness: Harness) {
    let (kernel, word) = (harness.kernel("wait_for_word"), harness.zeros(1));
    launch(&harness.device.default_stream(), &kernel, Grid::new(1, 1), &word, 9).unwrap();
    assert!(!harness.device.default_stream().is_idle().unwrap());
    word.write(0, 9);
    harness.device.default_stream().synchronize().unwrap();
}

#[rstest]
fn a_fill_does_not_wait_for_a_kernel_that_fills_the_device(harness: Harness) {
    let (kernel, word) = (harness.kernel("wait_for_word"), harness.zeros(1));
    launch(&harness.stream, &kernel, Grid::new(4 * harness.device.compute_units(), 1024), &word, 9)
        .unwrap();
    std::thread::sleep(A_MOMENT);
    // SAFETY: the first byte of the word.
    unsafe { harness.device.fill(word.at(0).cast(), 9, 1) }.unwrap();
    harness.stream.synchronize().unwrap();
}

#[rstest]
fn a_copy_does_not_wait_behind_seven_held_streams(harness: Harness) {
    let (release, streams) =
        (harness.zeros(1), [(); 7].map(|()| harness.device.create_stream().unwrap()));
    streams.iter().for_each(|stream| hold(stream, &release));
    std::thread::sleep(A_MOMENT);
    release.write(0, 1);
    harness.device.synchronize().unwrap();
}

#[rstest]
fn only_blocking_streams_order_with_stream_zero(
    harness: Harness,
    #[values(false, true)] zero_first: bool,
) {
    let (release, out) = (harness.zeros(1), harness.zeros(2));
    // SAFETY: null is stream 0.
    let zero = unsafe { harness.device.borrow_stream(std::ptr::null_mut()) };
    let blocking = harness.device.create_blocking_stream().unwrap();
    let (first, second) = if zero_first { (zero, blocking) } else { (blocking, zero) };
    hold(&first, &release);
    memory_op(&second, MemoryOp::Write { address: out.at(0), value: 1 });
    memory_op(&harness.stream, MemoryOp::Write { address: out.at(1), value: 1 });
    harness.stream.synchronize().unwrap();
    std::thread::sleep(A_MOMENT);
    assert_eq!(out.read(), [0, 1]);
    release.write(0, 1);
    second.synchronize().unwrap();
    assert_eq!(out.read(), [1, 1]);
}

#[rstest]
fn events_order_streams_and_time_them(harness: Harness) {
    let [start, end] = [(); 2].map(|()| harness.device.create_event().unwrap());
    let (other, steps) = (harness.device.create_stream().unwrap(), Arc::new(AtomicU64::new(0)));
    let (early, late) = (steps.clone(), steps.clone());
    assert_refused(end.elapsed_since(&start), BadArgument, &["record it"]);
    harness.stream.record(&start).unwrap();
    start.synchronize().unwrap();
    let slow_step = move || {
        std::thread::sleep(A_MOMENT);
        early.store(1, SeqCst);
    };
    harness.stream.call(slow_step).unwrap();
    harness.stream.record(&end).unwrap();
    other.wait(&end).unwrap();
    other.call(move || _ = late.compare_exchange(1, 2, SeqCst, SeqCst)).unwrap();
    other.synchronize().unwrap();
    assert_eq!(steps.load(SeqCst), 2);
    assert!(end.elapsed_since(&start).unwrap() >= A_MOMENT / 2);
    assert_eq!(start.elapsed_since(&end).unwrap(), Duration::ZERO);
}

#[rstest]
fn a_wait_for_at_least_takes_a_greater_value(harness: Harness) {
    let word = harness.zeros(1);
    word.write(0, 4);
    memory_op(&harness.stream, MemoryOp::WaitAtLeast { address: word.at(0), value: 1 << 40 });
    std::thread::sleep(A_MOMENT);
    assert!(!harness.stream.is_idle().unwrap());
    word.write(0, 1 << 41);
    harness.stream.synchronize().unwrap();
}

#[rstest]
fn a_long_batch_of_memory_ops_is_done_whole(harness: Harness) {
    let out = harness.zeros(600);
    let write = |index| MemoryOp::Write { address: out.at(index), value: index as u64 };
    let unaligned = MemoryOp::Write { address: out.at(0).wrapping_byte_add(4), value: 0 };
    // SAFETY: the words outlive the synchronisation, and the misaligned one is refused.
    unsafe {
        harness.stream.memory_ops(&(0..600).map(write).collect::<Vec<_>>()).unwrap();
        assert_refused(harness.stream.memory_ops(&[unaligned]), BadAddress, &["align"]);
    }
    harness.stream.synchronize().unwrap();
    assert!(out.read().into_iter().eq(0..600));
}

#[rstest]
fn a_graph_with_a_fork_replays(harness: Harness) {
    let (kernel, out, sum) = (harness.kernel("add_id"), harness.zeros(1), harness.zeros(1));
    let [fork, join] = [(); 2].map(|()| harness.device.create_event().unwrap());
    let (side, calls) = (harness.device.create_stream().unwrap(), Arc::new(AtomicU64::new(0)));
    let counter = calls.clone();

    harness.stream.begin_capture().unwrap();
    launch(&harness.stream, &kernel, Grid::new(1, 1), &out, 1).unwrap();
    harness.stream.record(&fork).unwrap();
    side.wait(&fork).unwrap();
    assert!(side.is_capturing().unwrap());
    launch(&side, &kernel, Grid::new(1, 1), &out, 10).unwrap();
    side.record(&join).unwrap();
    harness.stream.call(move || _ = counter.fetch_add(1, SeqCst)).unwrap();
    harness.stream.wait(&join).unwrap();
    // SAFETY: the words outlive the synchronisation.
    unsafe { harness.stream.copy(sum.at(0).cast(), out.at(0).cast(), 8) }.unwrap();
    out.write(0, 5);
    assert_eq!(out.read(), [5], "a blocking copy is not captured, and nothing else has run");
    let graph = harness.stream.end_capture().unwrap();
    assert!(!side.is_capturing().unwrap() && !harness.stream.is_capturing().unwrap());

    // SAFETY: the captured memory is still there.
    (0..100).for_each(|_| unsafe { graph.launch(&harness.stream) }.unwrap());
    drop(graph);
    harness.stream.synchronize().unwrap();
    assert_eq!((sum.read(), calls.load(SeqCst)), (vec![1105], 100));
}

#[rstest]
fn misuse_of_capture_is_refused(harness: Harness) {
    assert_refused(harness.device.default_stream().begin_capture(), BadArgument, &["stream 0"]);
    assert!(harness.stream.end_capture().is_err());

    let (side, fork) =
        (harness.device.create_stream().unwrap(), harness.device.create_event().unwrap());
    harness.stream.begin_capture().unwrap();
    harness.stream.record(&fork).unwrap();
    side.wait(&fork).unwrap();
    side.call(|| ()).unwrap();
    assert!(harness.stream.end_capture().is_err(), "the side stream was never joined");
}
