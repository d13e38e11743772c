//! Where the calling thread's stack lies.

use std::ops::Range;

/// Whether `address` lies between this call's frame and the top of the thread's stack. The room
/// below is left out, since the main thread's may yet be mapped for something else.
pub fn holds(address: usize) -> bool {
    thread_local!(static STACK: Range<usize> = find());
    let here = (&raw const address).addr();
    STACK.with(|stack| stack.contains(&here) && (here..stack.end).contains(&address))
}

fn find() -> Range<usize> {
    let (mut start, mut bytes) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they have been filled in, and are then destroyed.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut bytes);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    start.addr()..start.addr() + bytes
}

#[test]
fn it_holds_a_callers_variable_and_no_other_memory() {
    let is_held =
        |value: &u8| std::hint::black_box(holds as fn(_) -> _)(std::ptr::from_ref(value).addr());
    let (local, boxed) = (0, Box::new(0));
    assert!(is_held(&local) && !is_held(&boxed));
    std::thread::scope(|scope| assert!(!scope.spawn(|| is_held(&local)).join().unwrap()));
}
