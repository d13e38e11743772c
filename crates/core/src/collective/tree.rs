//! Short messages of a team that is too large for mailboxes: up and down a tree.
//!
//! A member's children are those whose distance from the root differs from its own in one lower
//! digit, in the radix of a sync. A child reports for the next collective only once its parent has
//! released it from this one, and a release follows a step in which all members have been heard
//! from. So neither counter mixes two collectives.

use super::counter::Counter;
use super::fetch::{fetch_each, room_for};
use super::reduce::Fold;
use super::sync::radix;
use super::{Call, rounds};
use crate::transport::Completion;
use crate::{ContextId, Offset, Result, TeamRank, Transport};

/// One member's place in a tree.
struct Family {
    parent: Option<TeamRank>,
    /// In the order of their distance from the root.
    children: Vec<TeamRank>,
}

impl Family {
    fn new(size: usize, me: TeamRank, root: TeamRank) -> Self {
        let place = (me.index() + size - root.index()) % size;
        let rank = |place: usize| TeamRank(((place + root.index()) % size) as u32);
        let mut family = Self { parent: None, children: Vec::new() };
        for round in rounds(size) {
            let digit = place % (round.distance * radix());
            if digit != 0 {
                family.parent = Some(rank(place - digit));
                break;
            }
            let places = (1..radix()).map(|child| place + child * round.distance);
            family.children.extend(places.filter(|&place| place < size).map(rank));
        }
        family
    }
}

impl<T: Transport> Call<'_, T> {
    /// An all-reduce, which is a sync as well. Each member shows its subtree's result at `to`.
    pub(super) fn reduce_by_tree(
        &mut self,
        to: Offset,
        from: Offset,
        bytes: usize,
        fold: Fold,
    ) -> Result<()> {
        let (runtime, transport) = (self.runtime, &self.runtime.transport);
        let family = Family::new(self.size(), self.team.rank(), TeamRank(0));
        let room = room_for(family.children.len(), bytes);
        self.await_signals(Counter::REPORTS, family.children.len())?;
        self.with_buffer(bytes + room, |call, buffer| {
            let (result, room) = buffer.split_at_mut(bytes);
            let children = family.children.iter().map(|&child| call.remote(child, to));
            // SAFETY: the caller has checked both ranges.
            unsafe {
                transport.copy_local(result.as_mut_ptr(), runtime.address(from), bytes)?;
                fetch_each(transport, children, room, bytes, |_, operand| {
                    fold(result, operand);
                    Ok(())
                })?;
                transport.copy_local(runtime.address(to), result.as_ptr(), bytes)
            }
        })?;
        if let Some(parent) = family.parent {
            // Passes on this thread's stores, and those that its children have passed to it.
            transport.fence(ContextId::COLLECTIVE, None)?;
            self.signal(parent, Counter::REPORTS)?;
        }
        self.pass_down(&family, to, to, bytes)
    }

    /// Copies `root`'s `from` to every other member's `to`. All members have entered the call.
    pub(super) fn broadcast_by_tree(
        &mut self,
        to: Offset,
        from: Offset,
        bytes: usize,
        root: TeamRank,
    ) -> Result<()> {
        self.pass_down(&Family::new(self.size(), self.team.rank(), root), to, from, bytes)
    }

    /// The root sends its `from`, and the others what they have received at `to`.
    fn pass_down(&mut self, family: &Family, to: Offset, from: Offset, bytes: usize) -> Result<()> {
        let transport = &self.runtime.transport;
        self.await_signals(Counter::RELEASES, family.parent.iter().len())?;
        let source = self.runtime.address(if family.parent.is_some() { to } else { from });
        // The largest subtree has the farthest to go.
        for &child in family.children.iter().rev() {
            // SAFETY: the caller has checked both ranges.
            unsafe { transport.put(self.remote(child, to)?, source, bytes, Completion::Blocking)? };
        }
        // Keeps each release behind its payload, and passes on all members' earlier stores.
        transport.fence(ContextId::COLLECTIVE, None)?;
        family.children.iter().rev().try_for_each(|&child| self.signal(child, Counter::RELEASES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_member_but_the_root_is_its_parents_child_and_no_others() {
        for (size, root) in
            (1..150).chain([513, 4096]).flat_map(|size| [(size, 0), (size, size / 3)])
        {
            let ranks = (0..size as u32).map(TeamRank);
            let families: Vec<_> =
                ranks.clone().map(|me| Family::new(size, me, TeamRank(root as u32))).collect();
            let mut parents = vec![None; size];
            for (me, family) in ranks.zip(&families) {
                for child in &family.children {
                    assert_eq!(parents[child.index()].replace(me), None, "{size} PEs");
                }
            }
            assert!(families.iter().map(|it| it.parent).eq(parents.iter().copied()), "{size} PEs");
            assert_eq!(parents.iter().position(Option::is_none), Some(root));
            assert_eq!(parents.iter().flatten().count(), size - 1);
        }
    }
}
