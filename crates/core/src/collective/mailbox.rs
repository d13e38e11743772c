//! Small collectives of small teams in one hop: every member sends to every other, then reads.
//!
//! Exchanges use the two banks in turn. A sender comes back to a bank only after it has had a
//! message of the exchange between, which its receiver sent when it was done with that bank.

use super::sync::radix;
use super::{Call, MAILBOX_BYTES, MAILBOX_RANKS, MAILBOXES_AT, SMALL_BYTES, control_area};
use crate::transport::{Completion, Signal, SignalOp};
use crate::{Compare, ContextId, Offset, Result, TeamRank, Transport, shim};

impl<T: Transport> Call<'_, T> {
    /// Whether messages of `bytes` can go by mailbox.
    #[inline]
    pub(super) fn fits_mailbox(&self, bytes: usize) -> bool {
        bytes <= SMALL_BYTES && self.size() <= radix() && self.team.lent.is_none()
    }

    /// Begins an exchange by sending each other member its message, which may be empty. The caller
    /// then receives from each of them.
    #[inline]
    pub(super) fn send_all<'m>(&mut self, message: impl Fn(TeamRank) -> &'m [u8]) -> Result<()> {
        let transport = &self.runtime.transport;
        self.progress.exchanges += 1;
        let at = self.mailbox(self.team.rank());
        let signal = Signal { at, op: SignalOp::Set, value: self.progress.exchanges };
        // Makes the exchange a sync as well, as the collectives of larger teams are.
        transport.fence(ContextId::COLLECTIVE, None)?;
        for rank in (1..self.size()).map(|steps| self.team.after(steps)) {
            let (to, message) = (self.remote(rank, at + 8)?, message(rank));
            assert!(self.fits_mailbox(message.len()));
            // SAFETY: the message fits the mailbox, and is valid for the whole of a blocking put.
            unsafe {
                transport.put_signal(
                    to,
                    message.as_ptr(),
                    message.len(),
                    signal,
                    Completion::Blocking,
                )?
            };
        }
        Ok(())
    }

    /// Waits for the message of `sender`, another member, and copies it out.
    #[inline]
    pub(super) fn receive(&self, sender: TeamRank, message: &mut [u8]) -> Result<()> {
        assert!(self.fits_mailbox(message.len()));
        let at = self.mailbox(sender);
        self.runtime.wait_in(self.team, at, Compare::Eq, self.progress.exchanges)?;
        // SAFETY: the mailbox is host memory and holds that many bytes.
        unsafe { shim::copy(message.as_mut_ptr(), self.runtime.address(at + 8), message.len()) };
        Ok(())
    }

    #[inline]
    fn mailbox(&self, sender: TeamRank) -> Offset {
        let bank = self.progress.exchanges as usize % 2;
        control_area(self.team)
            + MAILBOXES_AT
            + (bank * MAILBOX_RANKS + sender.index()) * MAILBOX_BYTES
    }
}
