//! Which lanes of a wave take part together in a shuffle, vote or wave barrier.

use oxshmem_core::{Result, bail};

use super::abi::{LOCKSTEP, Offer, Reply, WAVE_BARRIER};

/// A lane that has yielded for this many rounds is taken to be waiting, and not working.
const MAX_WAIT_ROUNDS: u32 = 64;

/// Each set is a mask of the wave's lanes.
#[derive(Default)]
pub struct Wave {
    /// Lanes that have made an offer and wait for its reply.
    pub offering: u64,
    /// Lanes at the workgroup's barrier.
    pub at_barrier: u64,
    /// Lanes that have not started, are ready to run or are polling.
    pub moving: u64,
    /// For how many rounds on end it has waited for lanes that poll.
    rounds_held: u32,
    divergences: Vec<Divergence>,
}

/// Lanes with no steps went past `site` without others, and have not reconverged with them since.
struct Divergence {
    site: u32,
    went: u64,
    left_out: u64,
}

/// What [`Step`](super::abi::Step)s are compared by.
type Key = (u32, u32, u64);

/// The keys of a lane's steps, from the innermost.
///
/// # Safety
///
/// The lane stays parked while the result is in use.
unsafe fn keys(offer: &Offer) -> impl Iterator<Item = Key> {
    // SAFETY: a lane's steps are on its stack, and each outlives those within it.
    let steps = unsafe { std::iter::successors(offer.step.as_ref(), |step| step.outer.as_ref()) };
    steps.map(|step| (step.id, step.place, step.events))
}

pub fn lanes(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}

fn select<'a>(among: u64, offers: &'a [Offer], agree: impl Fn(&'a Offer) -> bool) -> u64 {
    lanes(among).filter(|&lane| agree(&offers[lane])).map(|lane| 1 << lane).sum()
}

impl Wave {
    /// A wave of `size` lanes that have not started.
    pub fn new(size: usize) -> Self {
        Self { moving: u64::MAX >> (64 - size), ..Self::default() }
    }

    pub fn pass_barrier(&mut self) {
        self.moving = std::mem::take(&mut self.at_barrier);
        self.divergences.clear();
    }

    /// A set of lanes whose operation can complete.
    /// Of those that move, all but `released` are polling.
    ///
    /// # Safety
    ///
    /// The lanes that are offering are parked.
    pub unsafe fn next_group(&mut self, offers: &[Offer], released: u64) -> Result<Option<u64>> {
        let live = self.offering | self.at_barrier | self.moving;
        let mut masked = select(self.offering, offers, |offer| offer.mask != 0);
        let mut unmasked = self.offering & !masked;
        while let Some(lane) = lanes(masked).next() {
            let mask = offers[lane].mask;
            let arrived = select(masked, offers, |offer| offer.mask == mask);
            if mask & live & !arrived == 0 {
                self.note_group(arrived);
                return Ok(Some(arrived));
            }
            masked &= !arrived;
        }
        // Without a mask, any lane that still moves may yet come, as it would in lockstep. But one
        // that polls may be waiting for a store.
        if self.moving != 0 {
            let all_poll = self.moving & released == 0;
            self.rounds_held = self.rounds_held.saturating_add(all_poll.into());
            let goes_on = all_poll && self.rounds_held > MAX_WAIT_ROUNDS;
            unmasked = select(unmasked, offers, |offer| goes_on && offer.site == LOCKSTEP);
        } else {
            self.rounds_held = 0;
        }
        if unmasked == 0 {
            Ok(None)
        } else if select(unmasked, offers, |offer| offer.step.is_null()) != 0 {
            self.lowest_line_first(unmasked, offers).map(Some)
        } else {
            // SAFETY: the caller's promise.
            Ok(Some(unsafe { furthest_behind(unmasked, offers) }))
        }
    }

    /// With no steps to go by, the lowest line goes first. That was wrong if one of the lanes that
    /// it left out comes to that line next.
    fn lowest_line_first(&mut self, among: u64, offers: &[Offer]) -> Result<u64> {
        let site = lanes(among).map(|lane| offers[lane].site).min().unwrap_or_default();
        let went = select(among, offers, |offer| offer.site == site);
        if self.divergences.iter().any(|it| it.site == site && it.left_out & went != 0) {
            bail!(
                Device,
                "a wave's lanes came to the shuffle or vote on line {site} at different times, and \
                 only oshc++ lets the CPU device tell whether they belong together: build the kernel \
                 with oshc++, or give the call a mask"
            );
        }
        self.note_group(went);
        let left_out = among & !went;
        if left_out != 0
            && !self.divergences.iter().any(|it| (it.site, it.left_out) == (site, left_out))
        {
            self.divergences.push(Divergence { site, went, left_out });
        }
        Ok(went)
    }

    fn note_group(&mut self, group: u64) {
        self.divergences.retain_mut(|it| {
            it.left_out &= if it.went & group == 0 { u64::MAX } else { !group };
            it.left_out != 0
        });
    }
}

/// The lanes that are furthest behind, which a GPU would run next.
///
/// # Safety
///
/// The lanes are parked.
unsafe fn furthest_behind(among: u64, offers: &[Offer]) -> u64 {
    // SAFETY: the caller's promise.
    let keys = |offer| unsafe { keys(offer) };
    let (mut groups, mut rest) = (Vec::new(), among);
    while let Some(lane) = lanes(rest).next() {
        let first = &offers[lane];
        let group = select(rest, offers, |it| it.site == first.site && keys(it).eq(keys(first)));
        if group == among {
            return group;
        }
        let mut path: Vec<_> = keys(first).collect();
        path.reverse();
        groups.push((path, first.site, group));
        rest &= !group;
    }
    groups.sort_unstable();
    // CUDA joins the `__syncwarp()`s of an `if`'s arms. HIP gives the arms no order, so it allows that.
    let are_arms = |a: &[Key], b: &[Key]| {
        a.iter().zip(b).find(|(a, b)| a != b).is_some_and(|(a, b)| a.0 != b.0)
    };
    let all_join = groups.iter().all(|group| group.1 == WAVE_BARRIER)
        && groups.windows(2).all(|pair| are_arms(&pair[0].0, &pair[1].0));
    if all_join { among } else { groups[0].2 }
}

/// The reply for each lane of a group.
pub fn replies(voters: u64, offers: &[Offer]) -> impl Iterator<Item = (usize, Reply)> {
    let votes = select(voters, offers, |offer| offer.value != 0);
    lanes(voters).map(move |lane| {
        let source = offers[lane].source;
        let present = voters.checked_shr(source).is_some_and(|rest| rest & 1 != 0);
        let value = offers[if present { source as usize } else { lane }].value;
        (lane, Reply { value, votes, voters })
    })
}
