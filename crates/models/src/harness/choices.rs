//! Makes the simulator's choices loom's own, so that one search covers them with the schedules.
//!
//! A coin is an atomic that another thread has set with no ordering. Loom tries both of its values.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use loom::sync::atomic::AtomicBool;
use oxshmem_core::shim::Ordering::Relaxed;

const COINS: usize = 64;

thread_local! {
    static UNUSED: RefCell<Vec<AtomicBool>> = const { RefCell::new(Vec::new()) };
    static REORDERINGS: Cell<usize> = const { Cell::new(0) };
}

/// Makes an execution's coins, before exploration begins. It takes one of loom's five threads.
pub fn make(reorderings: usize) {
    REORDERINGS.set(reorderings);
    let coins: Rc<Vec<_>> = Rc::new((0..COINS).map(|_| AtomicBool::new(false)).collect());
    let theirs = coins.clone();
    loom::thread::spawn(move || theirs.iter().for_each(|coin| coin.store(true, Relaxed)));
    while Rc::strong_count(&coins) > 1 {
        loom::thread::yield_now();
    }
    UNUSED.set(Rc::into_inner(coins).expect("the other thread has let go"));
}

/// Gives each number below `options`, in one execution or another. Once the execution has used up its
/// reorderings, it gives zero: the network lands nothing until it must, and then the oldest piece.
pub fn choose(options: usize) -> usize {
    if REORDERINGS.get() == 0 {
        return 0;
    }
    let is_set = |_: &usize| {
        let coin = UNUSED.with_borrow_mut(Vec::pop).expect("the model needs more coins");
        coin.load(Relaxed)
    };
    let choice = (1..options).take_while(is_set).count();
    REORDERINGS.set(REORDERINGS.get() - usize::from(choice > 0));
    choice
}
