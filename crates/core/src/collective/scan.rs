//! Prefix reductions. Each member works out one share for all, which is why they work in place.

use super::reduce::NETWORK_PIECE;
use crate::layout::{CollectiveKind, Signature};
use crate::transport::Completion;
use crate::{Fold, Result, Runtime, Team, TeamRank, Transport};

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
        let (to, from) = self.same_or_apart(dest, bytes, source, bytes)?;
        let kind =
            if inclusive { CollectiveKind::InclusiveScan } else { CollectiveKind::ExclusiveScan };
        let signature = Signature::new(kind, bytes, fold.detail());
        let mut call = self.begin(team, signature.with_dest(to).with_source(from))?;
        call.uses((to, bytes), (from, bytes))?;
        let (context, share) = (call.context(), call.own_share(bytes));
        call.sync()?;
        for start in share.clone().step_by(NETWORK_PIECE) {
            let len = NETWORK_PIECE.min(share.end - start);
            // Words, so that it is aligned for every number.
            let mut words = vec![0u64; len.div_ceil(8)];
            let mut total = fold.total(&mut bytemuck::cast_slice_mut(&mut words)[..len]);
            let sources = team.members().ranks().map(|rank| (rank, from + start));
            call.fetch_each(sources, len, |rank, operand| {
                let there = context.remote(TeamRank(rank as u32), to + start)?;
                // SAFETY: the range is checked, and the put is done with the total on return.
                let send = |total: &[u8]| unsafe {
                    self.transport.put(there, total.as_ptr(), len, Completion::Blocking)
                };
                if !inclusive {
                    send(total.result())?;
                }
                match rank {
                    0 => total.restart(operand),
                    _ => total.add(operand),
                }
                if inclusive { send(total.result()) } else { Ok(()) }
            })?;
        }
        call.finish()
    }
}
