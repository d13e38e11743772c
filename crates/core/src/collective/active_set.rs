//! Teams that exist for one call, and keep their flags in words that the program lends.
//!
//! Only the members know of such a team, so it has no slot. The words are zero between calls.

use super::SMALL_BYTES;
use super::counter::COUNTERS;
use crate::transport::Width;
use crate::{Members, Result, Runtime, Team, Transport, bail, shim};

/// The counters stand first.
pub(super) const SCRATCH_AT: usize = COUNTERS * size_of::<u64>();

/// How many 8-byte words an active set borrows.
const ACTIVE_SET_WORDS: usize = (SCRATCH_AT + SMALL_BYTES) / size_of::<u64>();

impl<T: Transport> Runtime<T> {
    /// The team of `members`, for host collectives on the `SHMEM_SYNC_SIZE` symmetric `words`,
    /// which are host memory and zero on every member. It talks to no other PE.
    pub fn active_set(&self, members: Members, words: *mut u64) -> Result<Team> {
        let words = self.word_offset(words.cast(), Width::Eight, ACTIVE_SET_WORDS)?;
        if members.rank_of(self.my_pe()).is_none() {
            bail!(BadArgument, "this PE is not in the active set: only its members may call");
        }
        let mut team = Team::new(u32::MAX, members, self.my_pe());
        team.lent = Some(words);
        Ok(team)
    }

    /// Clears what a finished collective has shown in an active set's words.
    pub(super) fn clear_lent_scratch(&self, team: &Team) {
        if let Some(words) = team.lent {
            // SAFETY: the words are checked, and are host memory.
            unsafe { shim::zero(self.address(words + SCRATCH_AT), SMALL_BYTES) };
        }
    }
}

// `SHMEM_SYNC_SIZE` has this value, and programs are compiled with it.
const _: () = assert!(ACTIVE_SET_WORDS <= 160);
