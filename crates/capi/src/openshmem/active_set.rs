//! The active set of the deprecated collective that a thread is making.

use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::mem::ManuallyDrop;

use oxshmem_core::{Members, Result, Team, bail, error};

use crate::boundary::Call;
use crate::team::ACTIVE_SET;

thread_local! {
    /// It has no destructor, since exit handlers run after those.
    static CURRENT: ManuallyDrop<RefCell<Option<Team>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// Lends this thread's latest active set to `work`.
pub(crate) fn with<R>(work: impl FnOnce(&Team) -> Result<R>) -> Result<R> {
    let none = || error!(BadArgument, "this is no live team: pass one that a split gave");
    CURRENT.with(|team| work(team.borrow().as_ref().ok_or_else(none)?))
}

/// Gives a team handle for this thread's next collective, on `size` PEs from `start`, which lie
/// two to the power of `log_stride` apart and lend it the symmetric `words`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_active_set(
    call: *const c_char,
    start: i32,
    log_stride: i32,
    size: i32,
    words: *mut c_void,
) -> *const c_void {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.waiting(|process| {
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
        let team = runtime.active_set(members, words.cast())?;
        CURRENT.with(|it| it.replace(Some(team)));
        Ok(std::ptr::without_provenance(ACTIVE_SET))
    })
}
