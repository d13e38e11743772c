//! The host's waits and tests on this PE's own words.

use std::ffi::c_void;
use std::{ptr, slice};

use oxshmem_core::layout::{Activity, Quorum, WatchedWords};
use oxshmem_core::{Number, NumberKind, Result, Wanted, Watch, bail, with_number};
use oxshmem_engine::Engine;
use oxshmem_engine::process::comparison;

use crate::boundary::CallName;

/// Waits until a word compares as asked, and returns the value that did.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_wait_until(
    call: CallName,
    word: *const c_void,
    kind: NumberKind,
    compare: i32,
    wanted: u64,
) -> u64 {
    call.quick(|process| {
        process.engine.statistics().count(Activity::Wait, 0);
        let (runtime, compare) = (process.engine.runtime(), comparison(compare)?);
        with_number!(kind, N => {
            let wanted = N::from_word(wanted);
            runtime.wait_until_as(|| call.enter(), word.cast(), compare, wanted).map(N::to_word)
        })
    })
}

/// Reads a signal word.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_signal_fetch(call: CallName, signal: *const u64) -> u64 {
    call.quick(|process| process.engine.runtime().load(signal))
}

/// Tests or waits on an array. For All it returns whether all hold; for Any, the index of one that
/// does or SIZE_MAX; for Some, how many it has listed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_watch_words(
    call: CallName,
    words: WatchedWords,
    quorum: Quorum,
    wait: bool,
) -> usize {
    let _call = wait.then(|| call.enter());
    // SAFETY: the crate's contract.
    call.quick(|process| unsafe {
        process.engine.statistics().count(Activity::Wait, 0);
        with_number!(words.kind, N => watch::<N>(&process.engine, &words, quorum, wait))
    })
}

/// # Safety
/// Each array of `given` is null or has `given.count` entries.
unsafe fn watch<N: Number>(
    engine: &Engine,
    given: &WatchedWords,
    quorum: Quorum,
    wait: bool,
) -> Result<usize> {
    let (runtime, count) = (engine.runtime(), given.count);
    // This also bounds the count, before any slice is made of it.
    runtime.word_offset(given.words.cast(), N::WIDTH, count)?;
    let skip = ptr::slice_from_raw_parts(given.skip, count);
    let values = ptr::slice_from_raw_parts(given.values.cast::<N>(), count);
    // SAFETY: the caller's promise.
    let (skip, values) = unsafe { (skip.as_ref(), values.as_ref()) };
    let wanted = values.map_or(Wanted::Same(N::from_word(given.value)), Wanted::Each);
    let compare = comparison(given.compare)?;
    let watch = &Watch { words: given.words.cast(), count, skip, compare, wanted };
    match quorum {
        Quorum::All if wait => runtime.wait_all(watch).map(|()| 1),
        Quorum::All => runtime.test_all(watch).map(usize::from),
        Quorum::Any if wait => Ok(runtime.wait_any(watch)?.unwrap_or(usize::MAX)),
        Quorum::Any => Ok(runtime.test_any(watch)?.unwrap_or(usize::MAX)),
        Quorum::Some if count == 0 => Ok(0),
        Quorum::Some if given.indices.is_null() => {
            bail!(BadArgument, "the indices are null: pass an array of {count}")
        }
        Quorum::Some => {
            // SAFETY: the caller's promise.
            let indices = unsafe { slice::from_raw_parts_mut(given.indices, count) };
            if wait { runtime.wait_some(watch, indices) } else { runtime.test_some(watch, indices) }
        }
    }
}
