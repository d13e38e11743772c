//! Makes the simulator's choices loom's own, so that one search covers them with the schedules.
//!
//! A die is an atomic that another thread has set with no ordering. Loom tries both of its values.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use loom::sync::atomic::AtomicBool;
use oxshmem_core::shim::Ordering::Relaxed;

const DICE: usize = 64;

thread_local! {
    static UNUSED: RefCell<Vec<AtomicBool>> = const { RefCell::new(Vec::new()) };
    static WHIMS: Cell<usize> = const { Cell::new(0) };
}

/// Makes an execution's dice, before exploration begins. It takes one of loom's five threads.
pub fn make(whims: usize) {
    WHIMS.set(whims);
    let dice: Rc<Vec<_>> = Rc::new((0..DICE).map(|_| AtomicBool::new(false)).collect());
    let theirs = dice.clone();
    loom::thread::spawn(move || theirs.iter().for_each(|die| die.store(true, Relaxed)));
    while Rc::strong_count(&dice) > 1 {
        loom::thread::yield_now();
    }
    UNUSED.set(Rc::into_inner(dice).expect("the other thread has let go"));
}

/// Gives each number below `options`, in one execution or another. Once the execution has had its
/// whims, it gives zero: the network lands nothing until it must, and then the oldest piece.
pub fn roll(options: usize) -> usize {
    if WHIMS.get() == 0 {
        return 0;
    }
    let is_set = |_: &usize| {
        let die = UNUSED.with_borrow_mut(Vec::pop).expect("the model needs more dice");
        die.load(Relaxed)
    };
    let choice = (1..options).take_while(is_set).count();
    WHIMS.set(WHIMS.get() - usize::from(choice > 0));
    choice
}
