//! The pipe that carries packets between PEs of one host. It holds two words, and three pass.
#![expect(clippy::undocumented_unsafe_blocks, reason = "all memory is leaked")]

use oxshmem_core::Pipe;
use oxshmem_core::shim::model;

use crate::harness::Model;
use crate::harness::Route::Mapped;

const CAPACITY: usize = 16;

/// Has `step` move all of `words` through an end of the pipe at `at`.
fn move_all(
    at: usize,
    mut words: [u64; 3],
    step: fn(&mut Pipe, *mut u8, usize) -> usize,
) -> Vec<u64> {
    let mut pipe = unsafe { Pipe::new(std::ptr::with_exposed_provenance_mut(at), CAPACITY) };
    let (mut done, all) = (0, size_of_val(&words));
    while done < all {
        match step(&mut pipe, words.as_mut_ptr().cast::<u8>().wrapping_add(done), all - done) {
            0 => model::pause(),
            count => done += count,
        }
    }
    words.into()
}

#[test]
fn bytes_come_out_of_a_pipe_that_wraps_as_they_went_in() {
    let bytes = Pipe::size_for(CAPACITY);
    let at = vec![0u64; bytes / 8].leak().as_mut_ptr().expose_provenance();
    let model = Model::new(Mapped, 1).with(|it| it.setup.regions.push(at..at + bytes));
    let write = |pipe: &mut Pipe, from: *mut u8, bytes| unsafe { pipe.write(from, bytes) };
    let read = |pipe: &mut Pipe, to, bytes| unsafe { pipe.read(to, bytes) };
    let model = model.on(0, move |_| drop(move_all(at, [1, 2, 3], write)));
    model.on(0, move |_| move_all(at, [0; 3], read)).gives([[1, 2, 3]]);
}
