//! Showing a member's private bytes to its team, through the team's scratch.

use bytemuck::Pod;

use super::{Call, SMALL_BYTES};
use crate::{Offset, Result, Runtime, Team, TeamRank, Transport, shim};

impl<T: Transport> Runtime<T> {
    /// Shows `mine` to the team, and gives what `rank` shows.
    pub(crate) fn peek<V: Pod>(&self, team: &Team, mut mine: V, rank: TeamRank) -> Result<V> {
        let mut call = self.begin(team)?;
        let shown = call.show(bytemuck::bytes_of(&mine));
        call.sync()?;
        call.fetch_each([(rank, shown)].into_iter(), size_of::<V>(), |_, theirs| {
            mine = bytemuck::pod_read_unaligned(theirs);
            Ok(())
        })?;
        call.sync()?;
        Ok(mine)
    }
}

impl<T: Transport> Call<'_, T> {
    /// Makes private bytes symmetric by copying them to the scratch.
    pub(super) fn show(&self, bytes: &[u8]) -> Offset {
        assert!(bytes.len() <= SMALL_BYTES);
        // SAFETY: the scratch is host memory and holds that many bytes.
        unsafe { shim::copy(self.runtime.address(self.scratch()), bytes.as_ptr(), bytes.len()) };
        self.scratch()
    }
}
