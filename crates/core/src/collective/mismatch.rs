//! What members do once all know that their calls differ. No buffer has been given to another
//! member by then, and the team is in step again afterwards.

use super::Call;
use crate::layout::Notice;
use crate::{Result, TeamRank, Transport, bail, stuck};

impl<T: Transport> Call<'_, T> {
    /// Fails with the names of this member's call and of one that differs. The calls of the two
    /// `witnesses` differ from each other.
    #[cold]
    #[inline(never)]
    pub(super) fn explain(&mut self, witnesses: [TeamRank; 2]) -> Result<()> {
        if std::mem::replace(&mut self.is_explaining, true) {
            bail!(Mismatch, "the members of the team are out of step");
        }
        let mine = Notice::new(self.signature, &stuck::current_call().unwrap_or_default());
        self.show(bytemuck::bytes_of(&mine));
        self.finish()?;
        self.forget_tree()?;
        let [first, second]: [Notice; 2] =
            [self.shown_by(witnesses[0])?, self.shown_by(witnesses[1])?];
        self.sync()?;
        self.runtime.clear_lent_scratch(self.team);
        let (rank, theirs) = match first.signature.digest() == mine.signature.digest() {
            true => (witnesses[1], second),
            false => (witnesses[0], first),
        };
        Err(mine.mismatch(self.team.members().pe(rank)?, &theirs))
    }
}
