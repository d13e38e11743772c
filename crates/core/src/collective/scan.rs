//! Prefix reductions. Each member works out one share for all, which is why they work in place.

use super::reduce::{FAR_PIECE, Fold};
use crate::transport::Completion;
use crate::{Result, Runtime, Team, Transport};

impl<T: Transport> Runtime<T> {
    /// Leaves in each member's `dest` the combination of the `bytes` at `source` on all lower
    /// ranks, and if `inclusive` on its own. Where that is no rank, it leaves zeros.
    pub fn scan(
        &self,
        team: &Team,
        (dest, source): (*mut u8, *const u8),
        bytes: usize,
        fold: Fold,
        inclusive: bool,
    ) -> Result<()> {
        let (to, from) = self.reduction_places(dest, bytes, source, bytes)?;
        let mut call = self.begin(team)?;
        let share = call.own_share(bytes);
        call.sync()?;
        for start in share.clone().step_by(FAR_PIECE) {
            let len = FAR_PIECE.min(share.end - start);
            call.with_buffer(2 * len, |call, buffer| {
                let (total, operand) = buffer.split_at_mut(len);
                total.fill(0);
                team.members().ranks().try_for_each(|rank| {
                    let there = call.remote(rank, to + start)?;
                    // SAFETY: the range is checked, and the put is done with the total on return.
                    let send = |total: &[u8]| unsafe {
                        self.transport.put(there, total.as_ptr(), len, Completion::Blocking)
                    };
                    call.fetch(operand, rank, from + start)?;
                    if !inclusive {
                        send(total)?;
                    }
                    match rank.0 {
                        0 => total.copy_from_slice(operand),
                        _ => fold(total, operand),
                    }
                    if inclusive { send(total) } else { Ok(()) }
                })
            })?;
        }
        call.finish()
    }
}
