//! Small collectives of small teams in one hop: their sync has one round, and each report of it
//! brings a message.

use super::sync::radix;
use super::{Call, SMALL_BYTES};
use crate::transport::{Completion, Signal};
use crate::{Offset, Result, TeamRank, Transport, shim};

impl<T: Transport> Call<'_, T> {
    /// Whether messages of `bytes` can go by mailbox.
    #[inline]
    pub(super) fn fits_mailbox(&self, bytes: usize) -> bool {
        bytes <= SMALL_BYTES && self.size() <= radix() && self.team.lent.is_none()
    }

    /// Sends `message` to the mailbox behind the slot that `report` sets.
    #[inline]
    pub(super) fn mail(
        &self,
        rank: TeamRank,
        message: &[u8],
        report: Signal<Offset>,
    ) -> Result<()> {
        assert!(self.fits_mailbox(message.len()));
        let (transport, to) = (&self.runtime.transport, self.remote(rank, report.at + 8)?);
        // SAFETY: the message fits the mailbox, and is valid for the whole of a blocking put.
        unsafe {
            transport.put_signal(to, message.as_ptr(), message.len(), report, Completion::Blocking)
        }
    }

    /// Copies out what `sender`, another member, has sent in the latest exchange.
    #[inline]
    pub(super) fn read_mail(&self, sender: TeamRank, message: &mut [u8]) {
        assert!(self.fits_mailbox(message.len()));
        let distance = self.team.after(self.size() - sender.index()).index();
        let mailbox = self.runtime.address(self.mailbox(distance));
        // SAFETY: the mailbox is host memory and holds that many bytes.
        unsafe { shim::copy(message.as_mut_ptr(), mailbox, message.len()) };
    }
}
