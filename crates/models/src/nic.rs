//! The kernels' send queue: C++ producers against a NIC that reads entries as plain memory. The
//! queue has two or four blocks, and its counts pass 16 bits at the third.
#![expect(clippy::undocumented_unsafe_blocks, reason = "all memory is leaked, or in the heap")]

#[allow(dead_code)]
#[path = "../../gda/src/layout.rs"]
mod layout;

use layout::{NicQpSet, NicQueue, NicState};
use oxshmem_core::layout::INLINE_PAYLOAD_BYTES;
use oxshmem_core::shim::model::{self, exact};
use oxshmem_core::shim::{self, Ordering::*};
use oxshmem_core::transport::{Atomic, AtomicOp, Width::Eight};
use rstest::rstest;

use crate::harness::Net::Ipc;
use crate::harness::Route::Batched;
use crate::harness::{Lane, Model, Outcome};

const X: usize = 0;
const FIRST: u64 = 0xfffe;

/// What tells the NIC of entries.
#[derive(Clone, Copy, PartialEq)]
enum Cue {
    Record,
    Doorbell,
}

/// All that the producers and the NIC share.
#[repr(C, align(64))]
struct Shared {
    entries: [u64; 32],
    completions: [u64; 32],
    payloads: [u8; 4 * INLINE_PAYLOAD_BYTES],
    record: u64,
    doorbell: u64,
    sink: u64,
    finished: u64,
    queue: NicQueue,
    lane: NicQpSet,
}

/// A job of one PE, whose two producers post through a queue of `blocks` blocks.
fn queue<A: Outcome + 'static, B: Outcome + 'static>(
    blocks: u32,
    cue: Cue,
    words: usize,
    first: fn(&Lane) -> A,
    second: fn(&Lane) -> B,
) -> Model {
    let it: &mut Shared = Box::leak(Box::new(unsafe { std::mem::zeroed() }));
    it.completions.iter_mut().skip(7).step_by(8).for_each(|last| *last = 0xf << 60);
    it.record = (FIRST as u32).to_be().into();
    it.queue = NicQueue {
        entries: it.entries.as_mut_ptr(),
        record: (&raw mut it.record).cast(),
        doorbell: &raw mut it.doorbell,
        completions: it.completions.as_ptr(),
        payloads: it.payloads.as_mut_ptr(),
        block_mask: blocks - 1,
        reserved: FIRST,
        published: FIRST,
        completed: FIRST << 16,
        fetched: FIRST,
        flushed: FIRST,
        ..it.queue
    };
    // The ring is not used, so its count stays at its first ticket.
    it.lane.ring_freed = 4u64.wrapping_neg();
    let state = Box::leak(Box::new(NicState {
        queues: &raw mut it.queue,
        sets: &raw mut it.lane,
        set_count: 1,
        window: blocks,
        payload_count: blocks,
        striped_from: u64::MAX,
        reorders: true,
        sink: (&raw mut it.sink).expose_provenance() as u64,
        ..unsafe { std::mem::zeroed() }
    }));
    let at = std::ptr::from_mut(it).expose_provenance();
    let shared = move || std::ptr::with_exposed_provenance_mut::<Shared>(at);
    let model = Model::new(Batched(Ipc), 1).within(1, 1).with(|model| {
        model.nic = std::ptr::from_mut(state).expose_provenance();
        model.setup.regions.push(at..at + size_of::<Shared>());
        model.setup.words = 80;
        model.finals = (X..X + words).map(|word| (0, word)).collect();
    });
    let finish = move |result: Vec<u64>| {
        let one = Atomic { op: AtomicOp::Add, width: Eight, operand: 1, expected: 0 };
        unsafe { exact::update((&raw mut (*shared()).finished).cast(), one, Relaxed) };
        model::nudge();
        result
    };
    let model = model.on(0, move |me| finish(first(me).words()));
    let model = model.on(0, move |me| finish(second(me).words()));
    model.on(0, move |me| unsafe { serve(me, shared(), cue) })
}

/// The NIC. An atomic takes effect as late as it may: at a fenced entry, a read or the batch's end.
unsafe fn serve(me: &Lane, it: *mut Shared, cue: Cue) {
    let load = |at: *const u64, order| unsafe { exact::load(at.cast(), Eight, order) };
    let copy =
        |to: u64, from: u64, bytes: u64| unsafe { shim::copy(to as _, from as _, bytes as _) };
    let read = |from: u64| {
        let mut word = 0u64;
        copy((&raw mut word).expose_provenance() as u64, from, 8);
        word
    };
    let write = |to: u64, word: u64| copy(to, (&raw const word).expose_provenance() as u64, 8);
    let heap = me.at(0).expose_provenance() as u64;
    let (mut next, mut rung, mut reported) = (FIRST, 0, 0);
    unsafe {
        let (record, doorbell) = (&raw const (*it).record, &raw const (*it).doorbell);
        let ahead = |order, next: u64| {
            (u32::from_be(load(record, order) as u32) as u16).wrapping_sub(next as u16)
        };
        while model::peek(&raw const (*it).finished) < 2
            || model::peek(&raw const (*it).queue.reserved) != next
        {
            let ring = if cue == Cue::Doorbell { load(doorbell, Acquire) } else { 0 };
            let posted = match cue {
                Cue::Record => ahead(Acquire, next),
                Cue::Doorbell if ring != std::mem::replace(&mut rung, ring) => ahead(Relaxed, next),
                Cue::Doorbell => {
                    model::pause();
                    continue;
                }
            };
            if posted == 0 {
                assert!(cue == Cue::Record, "the doorbell has rung before its record is written");
                model::pause();
                continue;
            }
            let (end, mut late, mut signalled) = (next + u64::from(posted), Vec::new(), Vec::new());
            let settle = |late: &mut Vec<(u64, u64, bool, u64)>| {
                for (word, operand, adds, reply) in late.drain(..) {
                    let old = read(word);
                    write(word, if adds { old + operand } else { operand });
                    write(reply, old);
                }
            };
            while next < end {
                let mask = u64::from((*it).queue.block_mask) * 8 + 7;
                let place =
                    |word: u64| (*it).queue.entries.add(((next * 8 + word) & mask) as usize) as u64;
                let field = |word| u64::from_be(read(place(word)));
                let (head, remote) = (field(0), heap + field(2));
                assert_eq!((head >> 40) as u16, next as u16, "an entry is of another lap");
                let opcode = (head >> 32) as u8;
                if field(1) >> 32 & 0xe0 == 0x80 || opcode == 0x10 {
                    settle(&mut late);
                }
                match opcode {
                    0x08 if field(4) >> 63 == 1 => write(remote, read(place(4)) >> 32),
                    0x08 => copy(remote, field(5), field(4) >> 32),
                    0x10 => copy(field(5), remote, field(4) >> 32),
                    0x12 => late.push((remote, field(4), true, field(7))),
                    _ => late.push((remote, field(4), false, field(9))),
                }
                signalled.extend((field(1) >> 32 & 8 != 0).then_some(next));
                next += (head & 0x3f).div_ceil(4);
                if head.to_be() == ring {
                    break;
                }
            }
            settle(&mut late);
            for first in signalled {
                let size = u64::from((*it).queue.block_mask) + 1;
                let slot = &raw mut (*it).completions[(reported % size * 8 + 7) as usize];
                let word = u64::from((first as u16).to_be()) << 32 | (reported / size % 2) << 56;
                exact::store(slot.cast(), Eight, word, Release);
                reported += 1;
            }
        }
    }
}

#[rstest]
fn two_producers_lose_nothing_in_a_queue_that_wraps(
    #[values(Cue::Record, Cue::Doorbell)] cue: Cue,
) {
    let first = |me: &Lane| (0..2).for_each(|i| me.put_values(X + i, &[1 + i as u64], 0));
    let second = |me: &Lane| me.put_values(X + 2, &[3], 0);
    queue(2, cue, 3, first, second).gives([[1, 2, 3]]);
}

#[test]
fn a_reply_is_read_before_another_producer_has_its_payload() {
    let first = |me: &Lane| vec![me.fetch_add(X, 5, 0)];
    let second = |me: &Lane| {
        me.put_values(X + 1, &[1], 0);
        me.put_values(X + 2, &[2, 3, 4], 0);
    };
    queue(2, Cue::Record, 5, first, second).gives([[0, 5, 1, 2, 3, 4]]);
}

#[test]
fn entries_of_two_blocks_go_round_the_end() {
    let first = |me: &Lane| (0..2).for_each(|i| me.set(X + i, 1 + i as u64, 0));
    let second = |me: &Lane| me.put_values(X + 2, &[3], 0);
    queue(4, Cue::Doorbell, 3, first, second).gives([[1, 2, 3]]);
}

#[rstest]
#[case(true, &[[2, 3]])]
#[case(false, &[[1, 3], [2, 3]])]
fn a_put_passes_an_atomic_unless_it_is_fenced(#[case] fences: bool, #[case] outcomes: &[[u64; 2]]) {
    fn both<const FENCES: bool>(me: &Lane) {
        me.set(X, 1, 0);
        if FENCES {
            me.fence();
        }
        me.put_values(X, &[2], 0);
    }
    let other = |me: &Lane| me.put_values(X + 1, &[3], 0);
    queue(4, Cue::Record, 2, if fences { both::<true> } else { both::<false> }, other)
        .gives(outcomes);
}

#[test]
fn a_quiet_completes_its_put_whoever_posts_the_read() {
    fn put_and_look<const WORD: usize>(me: &Lane) -> Vec<u64> {
        me.put_values(WORD, &[7], 0);
        me.quiet();
        me.load(WORD..WORD + 1)
    }
    queue(2, Cue::Record, 0, put_and_look::<1>, put_and_look::<2>).gives([[7, 7]]);
}
