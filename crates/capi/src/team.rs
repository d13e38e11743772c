//! Teams by handle. A handle holds a slot, which is all that kernels read, and a serial number, by
//! which the host tells a destroyed team from the slot's next one.

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use oxshmem_core::layout::{SHARED_SLOT, TEAM_SLOT_BITS, TeamShape, WORLD_SLOT};
use oxshmem_core::{Error, Result, Team, bail, error};

use crate::boundary::Call;
use crate::process::Process;

const WORLD: usize = WORLD_SLOT as usize + 1;
const SHARED: usize = SHARED_SLOT as usize + 1;
/// The calling thread's active set. No slot has this number.
pub(crate) const ACTIVE_SET: usize = (1 << TEAM_SLOT_BITS) - 1;

pub(crate) const NO_TEAM: TeamShape = TeamShape { start: 0, stride: 1, size: -1, rank: -1 };

/// For each slot, the handle and the team that splits have put there.
pub struct Teams(Vec<RwLock<Option<(usize, Team)>>>);

impl Teams {
    pub(crate) fn new(slots: usize) -> Self {
        Self((0..slots).map(|_| RwLock::default()).collect())
    }

    /// Keeps `team`, and gives its handle.
    pub fn insert(&self, team: Team) -> *mut c_void {
        // It outlives the job, so that one job's handles mean nothing in the next.
        static SERIAL: AtomicUsize = AtomicUsize::new(1);
        let slot = team.slot() as usize;
        let handle = SERIAL.fetch_add(1, Relaxed) << TEAM_SLOT_BITS | (slot + 1);
        *self.0[slot].write().unwrap_or_else(PoisonError::into_inner) = Some((handle, team));
        std::ptr::without_provenance_mut(handle)
    }

    fn entry(&self, handle: usize) -> Result<&RwLock<Option<(usize, Team)>>> {
        let slot = (handle % (1 << TEAM_SLOT_BITS)).wrapping_sub(1);
        self.0.get(slot).ok_or_else(|| no_team(handle))
    }
}

fn no_team(handle: usize) -> Error {
    error!(BadArgument, "{handle:#x} is no live team: pass one that a split gave, until destroyed")
}

pub(crate) fn shape(team: &Team) -> TeamShape {
    let members = team.members();
    let (size, rank) = (members.size() as i32, team.rank().0 as i32);
    TeamShape { start: members.start(), stride: members.stride(), size, rank }
}

impl Process {
    /// Lends the team of `handle` to `work`. The invalid team gives `None`.
    #[inline]
    pub fn with_team<R>(
        &self,
        handle: *const c_void,
        work: impl FnOnce(&Team) -> Result<R>,
    ) -> Result<Option<R>> {
        let (runtime, entry) = (self.engine.runtime(), &mut None);
        let team = match handle.addr() {
            0 => return Ok(None),
            WORLD => runtime.world(),
            SHARED => runtime.shared(),
            ACTIVE_SET => return crate::openshmem::active_set::with(work).map(Some),
            handle => {
                let guard =
                    self.teams.entry(handle)?.read().unwrap_or_else(PoisonError::into_inner);
                let live = entry.insert(guard).as_ref().filter(|(its, _)| *its == handle);
                &live.ok_or_else(|| no_team(handle))?.1
            }
        };
        work(team).map(Some)
    }

    /// Frees the team of `handle`, unless that is WORLD, SHARED or the invalid team.
    pub fn destroy_team(&self, handle: *const c_void) -> Result<()> {
        let handle = handle.addr();
        if matches!(handle, 0 | WORLD | SHARED) {
            return Ok(());
        }
        let mut entry = self.teams.entry(handle)?.write().unwrap_or_else(PoisonError::into_inner);
        let (_, team) = entry.take_if(|(its, _)| *its == handle).ok_or_else(|| no_team(handle))?;
        self.engine.destroy_team(team);
        Ok(())
    }

    /// Runs a split of `parent`, and gives 0, or -1 if it is refused.
    fn split(
        &self,
        call: Call,
        parent: *const c_void,
        split: impl FnOnce(&Team) -> Result<()>,
    ) -> Result<i32> {
        let outcome = self.with_team(parent, |parent| Ok(split(parent)))?;
        let no_parent =
            || bail!(BadArgument, "the parent is invalid: only members can split a team");
        Ok(call.excuse(outcome.unwrap_or_else(no_parent)).map_or(-1, |()| 0))
    }
}

/// Who is in `team`. The invalid team's size and rank are -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_shape_of(call: *const c_char, team: *const c_void) -> TeamShape {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }
        .run(|process| Ok(process.with_team(team, |team| Ok(shape(team)))?.unwrap_or(NO_TEAM)))
}

/// Makes a team of some of the parent's ranks, and stores its handle on its members. It gives 0,
/// or -1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_split_strided(
    call: *const c_char,
    parent: *const c_void,
    start: i32,
    stride: i32,
    size: i32,
    team: &mut *mut c_void,
) -> i32 {
    // SAFETY: the crate's contract.
    let call = unsafe { Call::new(call) };
    call.run(|process| {
        process.split(call, parent, |parent| {
            if let Some(new) =
                process.engine.runtime().split_strided(parent, start, stride, size)?
            {
                *team = process.teams.insert(new);
            }
            Ok(())
        })
    })
}

/// Lays the parent out in rows of `width`, and stores the handles of this PE's row and column. It
/// gives 0, or -1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_split_2d(
    call: *const c_char,
    parent: *const c_void,
    width: i32,
    row: &mut *mut c_void,
    column: &mut *mut c_void,
) -> i32 {
    // SAFETY: the crate's contract.
    let call = unsafe { Call::new(call) };
    call.run(|process| {
        process.split(call, parent, |parent| {
            let (x, y) = process.engine.runtime().split_2d(parent, width)?;
            (*row, *column) = (process.teams.insert(x), process.teams.insert(y));
            Ok(())
        })
    })
}

/// Frees a team. It ignores WORLD, SHARED and the invalid team.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_destroy_team(call: *const c_char, team: *const c_void) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.run(|process| process.destroy_team(team));
}
