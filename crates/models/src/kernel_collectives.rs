//! The shots, the direct algorithm and the syncs of kernels: by one group, and by a stream's grid.
//!
//! Where only PE 0 has two lanes or workgroups, the model also shows that members need not agree on that.

use std::ops::Range;

use oxshmem_core::layout::Algorithm::{self, Direct, OneShot, TwoShot};
use oxshmem_core::layout::CollectiveKind::{self, AllToAll, Broadcast, Reduce, ReduceScatter};
use oxshmem_core::layout::{NO_TICKET, WORLD_SLOT};
use oxshmem_core::selector::Caller;
use oxshmem_core::transport::Completion::NonBlocking;
use rstest::rstest;

use crate::harness::Net::Sim;
use crate::harness::Route::{self, *};
use crate::harness::{Lane, Model};

const SOURCE: usize = 0;
const DEST: usize = 64;
/// Words that no collective touches.
const OTHER: usize = 128;

/// The least that gives each of two members a cache line in each bank.
const TINY_BANKS: u64 = 512;

fn model(route: Route, n_pes: usize, algorithm: Algorithm) -> Model {
    let model = Model::new(route, n_pes).within(1, 1);
    model.with(|it| (it.algorithm, it.setup.words, it.reorderings) = (Some(algorithm), 96, 1))
}

/// Three threads are too many for both preemptions and several calls, which get a stale read instead.
fn once_or_in_a_row(algorithm: Algorithm, rounds: u64) -> Model {
    model(Mapped, 2, algorithm).within(usize::from(rounds == 1), usize::from(rounds > 1))
}

/// A collective whose blocks have `words`. A broadcast is from PE 0, and a reduce-scatter is in place.
#[derive(Clone, Copy)]
struct Call {
    kind: CollectiveKind,
    algorithm: Algorithm,
    words: usize,
}

impl Call {
    fn dest(self) -> usize {
        if self.kind == ReduceScatter { SOURCE } else { DEST }
    }

    fn block(self) -> Range<usize> {
        SOURCE..SOURCE + self.words
    }

    /// No two words of any PE's source, in any round, are equal.
    fn value(pe: u64, word: usize, round: u64) -> u64 {
        1000 * round + 100 * pe + word as u64 + 1
    }

    fn result(self, me: &Lane, round: u64) -> Vec<u64> {
        let (pes, own) = (0..me.host().n_pes() as u64, me.pe() as usize * self.words);
        let sum = |word| pes.clone().map(|pe| Self::value(pe, word, round)).sum();
        let block =
            |pe, first| (first..first + self.words).map(move |it| Self::value(pe, it, round));
        match self.kind {
            Broadcast => block(0, 0).collect(),
            AllToAll => pes.flat_map(|pe| block(pe, own)).collect(),
            Reduce => (0..self.words).map(sum).collect(),
            _ => (own..own + self.words).map(sum).collect(),
        }
    }

    /// Overwrites both buffers, which races with any member that still uses them.
    fn fill(self, me: &Lane, round: u64) {
        let blocks =
            if matches!(self.kind, AllToAll | ReduceScatter) { me.host().n_pes() } else { 1 };
        let source = (0..blocks * self.words).map(|word| Self::value(me.pe(), word, round));
        me.store(DEST, &vec![0; blocks * self.words]);
        me.store(SOURCE, &source.collect::<Vec<_>>());
    }

    /// Checks the result at `at`, and fills the buffers for the next round.
    fn check(self, me: &Lane, at: usize, round: u64) {
        let result = self.result(me, round);
        assert_eq!(me.load(at..at + result.len()), result);
        self.fill(me, round + 1);
    }

    fn make(self, me: &Lane) {
        let Self { kind, algorithm, words } = self;
        assert_eq!(
            me.host().world().selector().algorithm(Caller::Kernel, kind, 8 * words),
            algorithm
        );
        match kind {
            Broadcast => me.broadcast(DEST, self.block(), 0),
            AllToAll => me.all_to_all(DEST, SOURCE, words),
            Reduce => me.sum(DEST, self.block()),
            _ => me.sum_scatter(SOURCE, SOURCE, words),
        }
    }

    /// A kernel's calls. The last lane uses the buffers, and only the calls sync the group.
    fn in_a_row(self, me: &Lane, rounds: u64) {
        let is_last = me.id.lane + 1 == me.id.lanes;
        if is_last {
            self.fill(me, 0);
        }
        for round in 0..rounds {
            self.make(me);
            if is_last {
                self.check(me, self.dest(), round);
            }
        }
    }

    /// A stream's calls. `wait` comes after each, and `ticket` gives what each leaves for it.
    fn on_stream(self, me: &Lane, rounds: u64, ticket: fn(u64) -> u64, wait: impl Fn(u64)) {
        let is_last = me.id.workgroup + 1 == me.id.workgroups;
        // The stream's own copy would bring such a result to the first block.
        let is_left = (self.kind, self.algorithm) == (ReduceScatter, Direct);
        let result = self.dest() + if is_left { me.pe() as usize * self.words } else { 0 };
        if is_last {
            self.fill(me, 0);
        }
        for round in 0..rounds {
            me.end_kernel();
            me.launch(self.kind, self.algorithm, self.dest(), self.block(), ticket(round));
            wait(round);
            if is_last {
                self.check(me, result, round);
            }
        }
    }
}

/// The third comes back to the first one's bank.
#[rstest]
#[case::broadcast(Broadcast, OneShot, 1)]
#[case::all_to_all(AllToAll, OneShot, 1)]
#[case::sum(Reduce, OneShot, 1)]
#[case::scatter_in_place(ReduceScatter, OneShot, 1)]
#[case::two_shot_sum(Reduce, TwoShot, 2)]
fn shots_in_a_row_keep_apart(
    #[case] kind: CollectiveKind,
    #[case] algorithm: Algorithm,
    #[case] words: usize,
    #[values(Mapped, PassThrough(Sim), Batched(Sim))] route: Route,
) {
    let model = model(route, 2, algorithm).with(|it| it.staging = 96 << 10);
    let model = match route {
        Mapped => model,
        // Each poll would be a choice of the network's, so it lands each piece as late as it can.
        PassThrough(_) => model.within(1, 0).with(|it| it.reorderings = 0),
        _ => model.within(0, 0).with(|it| it.reorderings = 2),
    };
    model.on_each(move |me| Call { kind, algorithm, words }.in_a_row(me, 3)).holds();
}

/// The root needs no data from the others, and they need none from each other.
#[test]
fn a_broadcasts_root_cannot_run_ahead_into_a_bank_that_is_being_read() {
    let call = Call { kind: Broadcast, algorithm: OneShot, words: 1 };
    model(Mapped, 3, OneShot).within(0, 2).on_each(move |me| call.in_a_row(me, 3)).holds();
}

/// The second comes back to the first one's slots. A share is a cache line, so both PEs have one.
#[rstest]
fn direct_collectives_in_a_row_keep_apart(
    #[values(Broadcast, AllToAll, Reduce, ReduceScatter)] kind: CollectiveKind,
) {
    let call = Call { kind, algorithm: Direct, words: 18 };
    model(Mapped, 2, Direct)
        .with(|it| it.setup.words = 192)
        .on_each(move |me| call.in_a_row(me, 2))
        .holds();
}

#[rstest]
#[case::broadcast(Broadcast, OneShot, 1)]
#[case::scatter_in_place(ReduceScatter, OneShot, 2)]
#[case::two_shot_sum(Reduce, TwoShot, 3)]
#[case::direct_sum(Reduce, Direct, 4)]
#[case::direct_scatter_in_place(ReduceScatter, Direct, 4)]
fn two_lanes_share_a_collective(
    #[case] kind: CollectiveKind,
    #[case] algorithm: Algorithm,
    #[case] words: usize,
    #[values(1, 3)] rounds: u64,
) {
    let model = once_or_in_a_row(algorithm, rounds).with(|it| it.lanes = 2);
    model.on_each(move |me| Call { kind, algorithm, words }.in_a_row(me, rounds)).holds();
}

/// With two nodes, the members are mapped but their team takes the ways of a network.
#[rstest]
fn a_shot_shows_a_kernels_earlier_stores(
    #[values(Broadcast, Reduce)] kind: CollectiveKind,
    #[values([0, 0], [0, 1])] nodes: [u32; 2],
    #[values(1, 2)] lanes: u32,
) {
    let each = move |me: &Lane| {
        let is_last = me.id.lane + 1 == me.id.lanes;
        if is_last {
            me.store(OTHER, &[me.pe() + 1; 2]);
        }
        Call { kind, algorithm: OneShot, words: 1 }.make(me);
        assert_eq!(me.load_from(OTHER..OTHER + 2, 1 - me.pe()), [2 - me.pe(); 2]);
    };
    let model = model(Mapped, 2, OneShot).within(3 - lanes as usize, 2 - lanes as usize);
    model
        .with(|it| (it.nodes, it.lanes, it.staging) = (Some(nodes.into()), lanes, 96 << 10))
        .on_each(each)
        .holds();
}

/// The first and the last shot have the same flags. The one between them is in the other bank.
#[rstest]
fn a_bank_is_cleared_before_its_flags_come_round_again(
    #[values(0, 0xffff)] first: u64,
    #[values(1, 2)] workgroups: u32,
) {
    let call = Call { kind: Reduce, algorithm: OneShot, words: 2 };
    let each = move |me: &Lane| {
        let is_last = me.id.workgroup + 1 == me.id.workgroups;
        for (round, skipped) in (0..).zip([first, 0xfffe, 0]) {
            if is_last {
                call.fill(me, round);
                me.skip_shots(skipped);
            }
            if workgroups == 1 {
                call.make(me);
            } else {
                me.end_kernel();
                me.launch(call.kind, call.algorithm, DEST, call.block(), NO_TICKET);
                me.end_kernel();
            }
            if is_last {
                call.check(me, DEST, round);
            }
        }
    };
    let model = model(Mapped, 2, OneShot).within(usize::from(workgroups == 1), 1);
    let tiny = |it: &mut Model| (it.banks_bytes, it.setup.words) = (Some(TINY_BANKS), 192);
    model.with(tiny).with(|it| it.workgroups = workgroups).on_each(each).holds();
}

/// Each workgroup has a unit or a vector. Only a broadcast's members must have the same grid.
#[rstest]
#[case::broadcast(Broadcast, OneShot, 2)]
#[case::all_to_all(AllToAll, OneShot, 2)]
#[case::scatter_in_place(ReduceScatter, OneShot, 2)]
#[case::two_shot_sum(Reduce, TwoShot, 4)]
#[case::direct_all_to_all(AllToAll, Direct, 4)]
#[case::direct_sum(Reduce, Direct, 4)]
#[case::direct_scatter_in_place(ReduceScatter, Direct, 4)]
fn two_workgroups_share_a_streams_collective(
    #[case] kind: CollectiveKind,
    #[case] algorithm: Algorithm,
    #[case] words: usize,
    #[values(1, 3)] rounds: u64,
) {
    let each = move |me: &Lane| {
        Call { kind, algorithm, words }.on_stream(me, rounds, |_| NO_TICKET, |_| me.end_kernel())
    };
    let model = once_or_in_a_row(algorithm, rounds).with(|it| it.workgroups = 2).on(0, each);
    model.with(|it| it.workgroups = if kind == Broadcast { 2 } else { 1 }).on(1, each).holds();
}

/// Each call has two pieces. One PE offers its source in one of the calls, and all else is staged.
#[rstest]
#[case::broadcast(Broadcast, 8, true)]
#[case::all_to_all(AllToAll, 4, false)]
#[case::sum_in_two_hops(Reduce, 8, true)]
#[case::sum_in_one_hop(Reduce, 4, false)]
fn staged_collectives_in_a_row_keep_their_banks_and_offers_apart(
    #[case] kind: CollectiveKind,
    #[case] words: usize,
    #[case] has_shares: bool,
    #[values(0, 1)] offering: u64,
) {
    let each = move |me: &Lane| {
        let call = Call { kind, algorithm: Direct, words };
        call.fill(me, 0);
        for round in 0..2 {
            let offers = (me.pe(), round) == (offering, offering);
            me.staged(kind, (DEST, call.block(), OTHER), offers, has_shares);
            call.check(me, DEST, round);
        }
    };
    model(Mapped, 2, Direct).with(|it| it.setup.words = 128).on_each(each).holds();
}

/// The opening sync's number is counted only at the end, which a workgroup that starts late relies on.
#[test]
fn direct_grids_in_a_row_keep_apart_under_a_preemption() {
    let call = Call { kind: Reduce, algorithm: Direct, words: 4 };
    let each = move |me: &Lane| call.on_stream(me, 2, |_| NO_TICKET, |_| me.end_kernel());
    model(Mapped, 2, Direct).within(1, 0).with(|it| it.workgroups = 2).on_each(each).holds();
}

/// Nothing but the ticket comes between the kernel and the use of its buffers.
#[rstest]
#[case::one_shot(Reduce, OneShot, 2)]
#[case::direct(ReduceScatter, Direct, 4)]
fn a_ticket_shows_another_stream_all_of_a_grids_work(
    #[case] kind: CollectiveKind,
    #[case] algorithm: Algorithm,
    #[case] words: usize,
) {
    let each = move |me: &Lane| {
        let call = Call { kind, algorithm, words };
        call.on_stream(me, 1, |round| round + 2, |round| me.await_ticket(round + 2))
    };
    model(Mapped, 2, algorithm).within(1, 0).with(|it| it.workgroups = 2).on_each(each).holds();
}

/// The PEs and nodes of a team of few, and of teams that follow a schedule of one step and of two.
#[rstest]
#[case::few(&[0, 0], 8, 1)]
#[case::few_with_two_peers(&[0, 0, 0], 8, 0)]
#[case::one_step(&[0, 1], 8, 1)]
#[case::one_step_with_two_peers(&[0, 1, 2], 8, 0)]
#[case::two_steps(&[0, 0, 0], 2, 0)]
#[case::up_across_and_down(&[0, 0, 1], 2, 0)]
fn a_sync_shows_the_stores_of_all_lanes(
    #[case] nodes: &'static [u32],
    #[case] radix: usize,
    #[case] bound: usize,
    #[values(1, 2)] lanes: u32,
) {
    let each = move |me: &Lane| {
        let is_last = me.id.lane + 1 == me.id.lanes;
        if is_last {
            me.store(OTHER, &[me.pe() + 1]);
        }
        me.sync(WORLD_SLOT);
        for pe in 0..nodes.len() as u64 {
            assert_eq!(me.load_from(OTHER..OTHER + 1, pe), [pe + 1]);
        }
        me.sync(WORLD_SLOT);
        if is_last {
            me.store(OTHER, &[0]);
        }
    };
    let bound = bound + usize::from(lanes == 1);
    let model = model(Mapped, nodes.len(), Direct).within(bound, if bound == 0 { 2 } else { 0 });
    let model =
        model.with(|it| (it.nodes, it.setup.radix, it.lanes) = (Some(nodes.into()), radix, lanes));
    model.on_each(each).holds();
}

/// The team is this PE alone, and the put goes to a PE outside it.
#[test]
fn a_barrier_of_few_completes_a_put_on_the_network() {
    let sender = |me: &Lane| {
        me.store(SOURCE, &[1; 2]);
        me.put(DEST, SOURCE..SOURCE + 2, 1, NonBlocking);
        me.barrier_of_shared();
        me.store(SOURCE, &[2; 2]);
    };
    let model =
        Model::new(PassThrough(Sim), 2).with(|it| it.finals = vec![(1, DEST), (1, DEST + 1)]);
    model.on(0, sender).gives([[1, 1]]);
}

/// PE 1 fetches the length of PE 0's block, and must have it before it puts its own.
#[rstest]
fn a_collect_awaits_the_lengths_from_other_nodes(
    #[values(PassThrough(Sim), Batched(Sim))] route: Route,
) {
    let each = |me: &Lane| {
        me.store(SOURCE, &[me.pe() + 1]);
        me.collect(DEST, SOURCE..SOURCE + 1);
        assert_eq!(me.load(DEST..DEST + 2), [1, 2]);
    };
    model(route, 2, Direct).within(0, 0).on_each(each).holds();
}
