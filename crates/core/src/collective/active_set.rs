//! Teams that exist for one call, and keep their flags in words that the program lends.
//!
//! Only the members know of such a team, so it has no slot. The words are zero between calls.

use super::{PEERS, tree};
use crate::layout::{Notice, SYNC_ROUNDS};
use crate::transport::Width;
use crate::{Error, Members, Result, Runtime, Team, Transport, bail, error, shim};

/// The tree's counters stand first.
pub(super) const SLOTS_AT: usize = tree::COUNTERS * size_of::<u64>();
pub(super) const SCRATCH_AT: usize = SLOTS_AT + 2 * SYNC_ROUNDS * PEERS * size_of::<u64>();
/// No collective of an active set's shows more.
pub(super) const SCRATCH_BYTES: usize = size_of::<Notice>();

/// How many 8-byte words an active set borrows.
const ACTIVE_SET_WORDS: usize = (SCRATCH_AT + SCRATCH_BYTES) / size_of::<u64>();

/// The error for a lent word that holds `seen`, which is no report of a member's.
#[cold]
pub(super) fn dirty(seen: u64) -> Error {
    error!(
        BadArgument,
        "pSync holds {}, which no PE of this active set has written in this call: set all its \
         SHMEM_SYNC_SIZE words to SHMEM_SYNC_VALUE on every PE before any uses it, and give \
         each active set a pSync of its own",
        seen as i64
    )
}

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
            unsafe { shim::zero(self.address(words + SCRATCH_AT), SCRATCH_BYTES) };
        }
    }
}

// `SHMEM_SYNC_SIZE` has this value, and programs are compiled with it.
const _: () = assert!(ACTIVE_SET_WORDS <= 160);
