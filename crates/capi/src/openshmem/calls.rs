//! The standard's calls that rocSHMEM lacks.

use std::ffi::c_void;

use oxshmem_core::layout::UNTYPED;
use oxshmem_core::{Backoff, ErrorKind, Fold, Members, ReduceOp, TeamRank, Transport, bail};

use crate::boundary::CallName;

/// Combines the numbers in the `bytes` at `from` into those at `into`. Neither need be aligned.
pub type FoldNumbers = unsafe extern "C" fn(into: *mut c_void, from: *const c_void, bytes: usize);

/// Which ranks' numbers a member's result is made of.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Ranks {
    /// Every one.
    All,
    /// Those up to its own.
    UpToOwn,
    /// Those below its own.
    BelowOwn,
}

/// A reduction or a scan of `bytes` of numbers that only `fold` knows. It applies `op`, and `name`,
/// which is below 128, tells the numbers' type from others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_fold(
    call: CallName,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    fold: FoldNumbers,
    name: u8,
    op: ReduceOp,
    ranks: Ranks,
) {
    // SAFETY: the runtime passes two runs of one length.
    let combine = |into: &mut [u8], from: &[u8]| unsafe {
        fold(into.as_mut_ptr().cast(), from.as_ptr().cast(), from.len())
    };
    let fold = Fold::foreign(name, op, &combine);
    call.on_team(team, bytes, |process, team| {
        let (runtime, arrays) = (process.engine.runtime(), (dest.cast(), source.cast()));
        match ranks {
            Ranks::All => runtime.all_reduce_by(team, arrays.0, arrays.1, bytes, fold),
            Ranks::UpToOwn => runtime.scan(team, arrays, bytes, fold, true),
            Ranks::BelowOwn => runtime.scan(team, arrays, bytes, fold, false),
        }
    });
}

/// A broadcast that leaves the root's `dest` as it is, as the form on an active set does.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_broadcast_to_others(
    call: CallName,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    root: i32,
) {
    call.on_team(team, bytes, |process, team| {
        let (runtime, root) = (process.engine.runtime(), TeamRank(root as u32));
        runtime.broadcast_to_others(team, dest.cast(), source.cast(), (bytes, UNTYPED), root)
    });
}

/// An all-to-all of `count` elements a pair, with strides counted in elements.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_all_to_all_strided(
    call: CallName,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    dest_stride: isize,
    source_stride: isize,
    count: usize,
    element: usize,
) {
    let bytes = count.saturating_mul(element);
    call.on_team(team, bytes, |process, team| {
        if dest_stride < 1 || source_stride < 1 {
            bail!(BadArgument, "the strides are {dest_stride} and {source_stride}: give 1 or more");
        }
        let (arrays, strides) =
            ((dest.cast(), source.cast()), (dest_stride as _, source_stride as _));
        process.engine.runtime().all_to_all_strided(team, arrays, strides, count, element)
    });
}

/// Moves a live block into one of `bytes`, on every PE. With no room it returns null, and keeps it.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_reallocate(
    call: CallName,
    block: *mut c_void,
    bytes: usize,
) -> *mut c_void {
    call.run(|process| match process.engine.runtime().reallocate(block.cast(), bytes) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
            Ok(call.log_error(Err(error)).unwrap_or(std::ptr::null_mut()))
        }
        block => Ok(block?.cast()),
    })
}

/// Takes the lock in a symmetric 8-byte word; unless `wait`, only if it is free. Returns if it did.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_take_lock(call: CallName, word: *mut c_void, wait: bool) -> bool {
    call.waiting(|process| match process.engine.runtime() {
        runtime if wait => runtime.set_lock(word.cast()).map(|()| true),
        runtime => runtime.try_lock(word.cast()),
    })
}

/// Completes the default context's operations, and passes on a lock.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_release_lock(call: CallName, word: *mut c_void) {
    call.quick(|process| process.engine.runtime().clear_lock(word.cast()));
}

/// Called after a failed test, which the program may repeat. It yields if PEs outnumber cores.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_pause(call: CallName) {
    call.quick(|process| process.engine.runtime().transport().pause(&mut Backoff::new()));
}

/// Whether `address` lies in the symmetric heap of a job.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_is_symmetric(call: CallName, address: *const c_void) -> bool {
    call.quick(|it| Ok(it.engine.runtime().is_symmetric(address.cast(), 1)))
}

/// Returns a team handle for this thread's next collective on an active set: `size` PEs from
/// `start`, `1 << log_stride` apart. `words` is the set's `pSync` array.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_active_set(
    call: CallName,
    start: i32,
    log_stride: i32,
    size: i32,
    words: *mut c_void,
) -> *const c_void {
    call.waiting(|process| {
        let runtime = process.engine.runtime();
        let stride = (0..31).contains(&log_stride).then(|| 1 << log_stride);
        let Some(members) =
            stride.and_then(|it| Members::all(runtime.n_pes()).subset(start, it, size))
        else {
            bail!(
                BadArgument,
                "PE_start {start}, logPE_stride {log_stride} and PE_size {size} do not name PEs \
                 from 0 to {}",
                runtime.n_pes() - 1
            );
        };
        Ok(process.teams.set_active(runtime.active_set(members, words.cast())?))
    })
}
