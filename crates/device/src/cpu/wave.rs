//! Which lanes of a wave meet in a shuffle, vote or wave barrier.

use super::abi::{Offer, Reply};

/// Each set is a mask of the wave's lanes.
#[derive(Clone, Copy, Default)]
pub struct Wave {
    /// Lanes that have made an offer and wait for its reply.
    pub offering: u64,
    /// Lanes at the workgroup's barrier.
    pub at_barrier: u64,
    /// Lanes that have not started, are ready to run or are polling.
    pub moving: u64,
}

pub fn lanes(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}

impl Wave {
    fn those(&self, offers: &[Offer], agree: impl Fn(&Offer) -> bool) -> u64 {
        lanes(self.offering).filter(|&lane| agree(&offers[lane])).map(|lane| 1 << lane).sum()
    }

    /// A set of lanes whose operation can complete.
    pub fn next_meeting(&self, offers: &[Offer]) -> Option<u64> {
        let live = self.offering | self.at_barrier | self.moving;
        let mut masked = self.those(offers, |offer| offer.mask != 0);
        let unmasked = self.offering & !masked;
        while let Some(lane) = lanes(masked).next() {
            let mask = offers[lane].mask;
            let arrived = self.those(offers, |offer| offer.mask == mask);
            if mask & live & !arrived == 0 {
                return Some(arrived);
            }
            masked &= !arrived;
        }
        // Without a mask, any lane that still moves may yet come, as it would in lockstep.
        let site = lanes(unmasked).map(|lane| offers[lane].site).min()?;
        (self.moving == 0).then(|| self.those(offers, |o| o.mask == 0 && o.site == site))
    }
}

/// The reply for each lane of a meeting.
pub fn replies(voters: u64, offers: &[Offer]) -> impl Iterator<Item = (usize, Reply)> {
    let votes = lanes(voters).filter(|&lane| offers[lane].value != 0).map(|lane| 1 << lane).sum();
    lanes(voters).map(move |lane| {
        let source = offers[lane].source;
        let present = voters.checked_shr(source).is_some_and(|rest| rest & 1 != 0);
        let value = offers[if present { source as usize } else { lane }].value;
        (lane, Reply { value, votes, voters })
    })
}
