//! What only the standard's front uses: locks, active sets and scans.

use oxshmem_core::{Fold, Members, Offset, ReduceOp, Segment};
use rstest::rstest;

use crate::harness::Net::*;
use crate::harness::Route::{self, *};
use crate::harness::{Lane, Model};

const COUNTER: usize = 0;
const LOCK: usize = 2;
const PSYNC: usize = 512;

fn address(me: &Lane, word: usize) -> *mut u64 {
    me.host().address(Offset::new(Segment::HEAP, 8 * word)).cast()
}

/// Adds to a counter on PE 0 with a get and a put, which race unless the lock orders them.
fn count_and_unlock(me: &Lane) -> u64 {
    let count = me.get_values(COUNTER..COUNTER + 2, 0)[0] + 1;
    me.put_values(COUNTER, &[count; 2], 0);
    me.host().clear_lock(address(me, LOCK)).unwrap();
    count
}

fn lock_and_count(me: &Lane) -> u64 {
    me.host().set_lock(address(me, LOCK)).unwrap();
    count_and_unlock(me)
}

fn model(route: Route, n_pes: usize) -> Model {
    Model::new(route, n_pes).with(|it| it.bound = if route.is_simulated() { 1 } else { 2 })
}

#[rstest]
fn a_lock_has_one_holder_who_sees_the_last_ones_puts(
    #[values(Host(Ipc), Host(Bare), Host(Sim))] route: Route,
) {
    model(route, 2).on_each(lock_and_count).gives([[1, 2], [2, 1]]);
}

#[test]
fn clearing_a_lock_completes_the_holders_puts() {
    let holder = |me: &Lane| {
        me.host().set_lock(address(me, LOCK)).unwrap();
        me.set(COUNTER, 1, 1);
        me.host().clear_lock(address(me, LOCK)).unwrap();
        me.get_values(COUNTER..COUNTER + 1, 1)[0]
    };
    // The lock's own updates, and then the get, must each be free to pass the set.
    Model::new(Host(Sim), 2).with(|it| it.reorderings = 3).on(0, holder).gives([[1]]);
}

#[test]
fn a_lock_passes_along_a_queue_of_three() {
    let orders = [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]];
    Model::new(Host(Ipc), 3).within(1, 0).on_each(lock_and_count).gives(orders);
}

#[test]
fn two_threads_of_a_pe_contend_for_a_lock() {
    model(Host(Ipc), 1).on(0, lock_and_count).on(0, lock_and_count).gives([[1, 2], [2, 1]]);
}

#[test]
fn a_test_of_a_lock_takes_it_only_if_it_is_free() {
    let tester = |me: &Lane| {
        if me.host().try_lock(address(me, LOCK)).unwrap() { count_and_unlock(me) } else { 0 }
    };
    model(Host(Ipc), 2).on(0, lock_and_count).on(1, tester).gives([[1, 0], [1, 2], [2, 1]]);
}

#[rstest]
fn an_active_set_scans_twice_and_leaves_its_words_zero(
    #[values(Host(Ipc), Host(Sim))] route: Route,
) {
    let each = |me: &Lane| {
        let set = me.host().active_set(Members::all(2), address(me, PSYNC)).unwrap();
        let add = |into: &mut [u8], from: &[u8]| into[0] += from[0];
        let in_place = (address(me, COUNTER).cast(), address(me, COUNTER).cast_const().cast());
        me.store(COUNTER, &[1, 0]);
        for sum in [2, 3] {
            me.host()
                .scan(&set, in_place, 16, Fold::foreign(0, ReduceOp::Sum, &add), true)
                .unwrap();
            assert_eq!(me.load(COUNTER..COUNTER + 1), [if me.pe() == 0 { 1 } else { sum }]);
        }
        // The first slot follows the two counters of a tree.
        assert_eq!(me.host().load(address(me, PSYNC + 2)).unwrap(), 0);
    };
    model(route, 2).with(|it| it.bound = 1).on_each(each).holds();
}

/// The second sync must not take the first one's report for its own.
#[test]
fn syncs_of_an_active_set_leave_its_words_zero() {
    let each = |me: &Lane| {
        let team = me.host().active_set(Members::all(2), address(me, PSYNC)).unwrap();
        (0..2).for_each(|_| me.host().sync(&team).unwrap());
        assert_eq!(me.load(PSYNC..PSYNC + 24), [0; 24]);
    };
    model(Host(Sim), 2).with(|it| it.setup.words = 64).on_each(each).holds();
}
