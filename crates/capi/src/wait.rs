//! The host's waits and tests on this PE's own words.

use std::ffi::{c_char, c_void};
use std::slice;

use oxshmem_core::layout::{Activity, Quorum, WatchedWords};
use oxshmem_core::{Number, NumberKind, Result, Wanted, Watch, bail, with_number};
use oxshmem_engine::Engine;
use oxshmem_engine::process::comparison;

use crate::boundary::Call;

/// Waits until a word compares as asked, and gives the value that did.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_wait_until(
    call: *const c_char,
    word: *const c_void,
    kind: NumberKind,
    compare: i32,
    wanted: u64,
) -> u64 {
    // SAFETY: the crate's contract.
    let call = unsafe { Call::new(call) };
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
pub unsafe extern "C" fn oxshmem_signal_fetch(call: *const c_char, signal: *const u64) -> u64 {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.quick(|process| process.engine.runtime().load(signal))
}

/// Tests or waits on an array. For All it gives whether all hold; for Any, the index of one that
/// does or SIZE_MAX; for Some, how many it has listed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_watch_words(
    call: *const c_char,
    words: WatchedWords,
    quorum: Quorum,
    wait: bool,
) -> usize {
    // SAFETY: the crate's contract.
    unsafe {
        let _call = wait.then(|| Call::new(call).enter());
        Call::new(call).quick(|process| {
            process.engine.statistics().count(Activity::Wait, 0);
            with_number!(words.kind, N => watch::<N>(&process.engine, &words, quorum, wait))
        })
    }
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
    let (skip, values) = (given.skip, given.values.cast::<N>());
    // SAFETY: the caller's promise.
    let (skip, values) = unsafe {
        (
            (!skip.is_null()).then(|| slice::from_raw_parts(skip, count)),
            (!values.is_null()).then(|| slice::from_raw_parts(values, count)),
        )
    };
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
