//! Publishing a member's private bytes to its team, through the team's scratch.

use bytemuck::Pod;

use super::Call;
use super::area::{PSYNC_SCRATCH_BYTES, SMALL_BYTES};
use crate::layout::{CollectiveKind, Signature};
use crate::{Offset, Result, Runtime, Team, TeamRank, Transport, shim};

impl<T: Transport> Runtime<T> {
    /// As a step of a split, publishes `mine` to the team, and gives what `rank` publishes.
    pub(crate) fn peek<V: Pod>(&self, team: &Team, mine: V, rank: TeamRank) -> Result<V> {
        let mut call = self.begin(team, Signature::new(CollectiveKind::Split, 0, 0))?;
        call.publish(bytemuck::bytes_of(&mine));
        call.sync()?;
        let theirs = call.published_by(rank)?;
        call.sync().map(|()| theirs)
    }
}

impl<T: Transport> Call<'_, T> {
    /// Makes private bytes symmetric by copying them to the scratch.
    pub(super) fn publish(&self, bytes: &[u8]) -> Offset {
        let room = if self.team.psync.is_some() { PSYNC_SCRATCH_BYTES } else { SMALL_BYTES };
        assert!(bytes.len() <= room);
        // SAFETY: the scratch is host memory and holds that many bytes.
        unsafe { shim::copy(self.runtime.address(self.scratch()), bytes.as_ptr(), bytes.len()) };
        self.scratch()
    }

    /// What `rank` has published before the last sync.
    pub(super) fn published_by<V: Pod>(&mut self, rank: TeamRank) -> Result<V> {
        let mut value = V::zeroed();
        self.fetch_each([(rank, self.scratch())].into_iter(), size_of::<V>(), |_, theirs| {
            value = bytemuck::pod_read_unaligned(theirs);
            Ok(())
        })?;
        Ok(value)
    }
}
