//! Teams by handle. A handle holds a slot, which is all that kernels read, and a serial number, by
//! which the host tells a destroyed team from the slot's next one.

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::without_provenance_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use oxshmem_core::layout::{SHARED_SLOT, TEAM_SLOT_BITS, TeamShape, WORLD_SLOT};
use oxshmem_core::{Error, Result, Team, error};

use crate::Engine;

/// What a program names a team by. Null is the invalid team.
pub type TeamHandle = *const c_void;

const WORLD: usize = WORLD_SLOT as usize + 1;
const SHARED: usize = SHARED_SLOT as usize + 1;
/// The calling thread's active set. No slot has this number.
const ACTIVE_SET: usize = (1 << TEAM_SLOT_BITS) - 1;

thread_local! {
    /// It has no destructor, since exit handlers run after those.
    static ACTIVE: ManuallyDrop<RefCell<Option<Team>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// The handle and the team that a split has put in a slot.
type Slot = RwLock<Option<(usize, Team)>>;

/// The teams that handles name.
pub struct Teams {
    engine: Arc<Engine>,
    slots: Vec<Slot>,
}

impl Teams {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self {
            slots: (0..engine.runtime().sizes().team_slots).map(|_| Slot::default()).collect(),
            engine,
        }
    }

    /// Calls `work` with the team of `handle`. The invalid team gives `None`.
    #[inline]
    pub fn with<R>(
        &self,
        handle: TeamHandle,
        work: impl FnOnce(&Team) -> Result<R>,
    ) -> Result<Option<R>> {
        let (runtime, entry) = (self.engine.runtime(), &mut None);
        let team = match handle.addr() {
            0 => return Ok(None),
            WORLD => runtime.world(),
            SHARED => runtime.shared(),
            ACTIVE_SET => return with_active_set(work).map(Some),
            handle => {
                let guard = self.slot(handle)?.read().unwrap_or_else(PoisonError::into_inner);
                let live = entry.insert(guard).as_ref().filter(|(its, _)| *its == handle);
                &live.ok_or_else(|| no_team(handle))?.1
            }
        };
        work(team).map(Some)
    }

    /// Runs a split of `parent`. The inner error is a refusal, which has a status to give.
    pub fn split<R>(
        &self,
        parent: TeamHandle,
        split: impl FnOnce(&Team) -> Result<R>,
    ) -> Result<Result<R>> {
        let no_parent =
            || Err(error!(BadArgument, "the parent is invalid: only members can split a team"));
        Ok(self.with(parent, |parent| Ok(split(parent)))?.unwrap_or_else(no_parent))
    }

    /// Keeps `team`, and gives its handle.
    pub fn insert(&self, team: Team) -> *mut c_void {
        // It outlives the job, so that one job's handles mean nothing in the next.
        static SERIAL: AtomicUsize = AtomicUsize::new(1);
        let slot = team.slot() as usize;
        let handle = SERIAL.fetch_add(1, Relaxed) << TEAM_SLOT_BITS | (slot + 1);
        *self.slots[slot].write().unwrap_or_else(PoisonError::into_inner) = Some((handle, team));
        without_provenance_mut(handle)
    }

    /// Keeps the active set of this thread's next deprecated collective, and gives its handle.
    pub fn set_active(&self, team: Team) -> TeamHandle {
        ACTIVE.with(|it| it.replace(Some(team)));
        without_provenance_mut(ACTIVE_SET)
    }

    /// Frees the team of `handle`, unless that is WORLD, SHARED or the invalid team.
    pub fn destroy(&self, handle: TeamHandle) -> Result<()> {
        let handle = handle.addr();
        if matches!(handle, 0 | WORLD | SHARED) {
            return Ok(());
        }
        let mut entry = self.slot(handle)?.write().unwrap_or_else(PoisonError::into_inner);
        let (_, team) = entry.take_if(|(its, _)| *its == handle).ok_or_else(|| no_team(handle))?;
        self.engine.destroy_team(team);
        Ok(())
    }

    fn slot(&self, handle: usize) -> Result<&Slot> {
        let slot = (handle % (1 << TEAM_SLOT_BITS)).wrapping_sub(1);
        self.slots.get(slot).ok_or_else(|| no_team(handle))
    }
}

fn with_active_set<R>(work: impl FnOnce(&Team) -> Result<R>) -> Result<R> {
    let none = || error!(BadArgument, "this is no live team: pass one that a split gave");
    ACTIVE.with(|team| work(team.borrow().as_ref().ok_or_else(none)?))
}

fn no_team(handle: usize) -> Error {
    error!(BadArgument, "{handle:#x} is no live team: pass one that a split gave, until destroyed")
}

/// Who is in `team`.
pub fn shape(team: &Team) -> TeamShape {
    let members = team.members();
    let (size, rank) = (members.size() as i32, team.rank().0 as i32);
    TeamShape { start: members.start(), stride: members.stride(), size, rank }
}
