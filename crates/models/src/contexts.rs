//! The pools of contexts, which here have one each.

use oxshmem_core::Contents;
use rstest::rstest;

use crate::harness::Net::*;
use crate::harness::Route::{self, *};
use crate::harness::{Lane, Model};

const X: usize = 0;

#[rstest]
fn a_context_has_one_holder_at_a_time(#[values(Host(Ipc), Mapped)] route: Route) {
    let holder = |me: &Lane| {
        if !me.take_context() {
            return 0;
        }
        let count = me.load(X..X + 1)[0] + 1;
        me.store(X, &[count]);
        me.release_context();
        count
    };
    Model::new(route, 1).on(0, holder).on(0, holder).gives([[0, 1], [1, 0], [1, 2], [2, 1]]);
}

#[rstest]
fn releasing_a_context_completes_it(
    #[values(Host(Sim), PassThrough(Sim), Batched(Sim))] route: Route,
) {
    let holder = |me: &Lane| {
        assert!(me.take_context());
        me.set(X, 1, 1);
        me.release_context();
        me.fetch(X, 1)
    };
    Model::new(route, 2).on(0, holder).gives([[1]]);
}

#[rstest]
#[case::all_contexts(true, &[[1]])]
#[case::only_the_default(false, &[[0], [1]])]
fn a_quiet_completes_the_contexts_that_it_names(#[case] all: bool, #[case] outcomes: &[[u64; 1]]) {
    let holder = move |me: &Lane| {
        let default = me.context.get();
        assert!(me.take_context());
        me.set(X, 1, 1);
        me.context.set(default);
        if all {
            me.host().quiet_all().unwrap()
        } else {
            me.quiet()
        }
        me.fetch(X, 1)
    };
    Model::new(Host(Sim), 2).on(0, holder).gives(outcomes);
}

/// An update in flight could otherwise reach the block's next owner. A lone PE waits for no message,
/// so nothing else lands it.
#[test]
fn taking_a_block_back_completes_every_context() {
    let holder = |me: &Lane| {
        let allocate = || me.host().allocate(8, 8, Contents::Any).unwrap();
        assert_eq!(allocate(), me.at(X));
        assert!(me.take_context());
        me.set(X, 1, 0);
        me.host().abandon(me.at(X)).unwrap();
        assert_eq!(allocate(), me.at(X));
        me.load(X..X + 1)
    };
    Model::new(Host(Sim), 1).on(0, holder).gives([[1]]);
}
