//! Teams and their collectives.

use std::sync::Arc;

use oxshmem_core::layout::UNTYPED;
use oxshmem_core::{ContextId, bail};
use oxshmem_engine::Engine;

use crate::{Context, Number, Pe, Pod, ReduceOp, Result, Slice, TeamRank};

/// Some of the job's PEs, this one among them, each with a rank.
///
/// All members make each collective call, in one order, and from one thread at a time. On return a
/// member's own `dest` is filled and its `source` is free. Dropping a team that a stream has used
/// waits for all of the device's streams.
///
/// ```
/// use oxshmem::ReduceOp;
///
/// oxshmem::launch(4, |world| {
///     let (row, _column) = world.team().split_2d(2)?;
///     let values = world.alloc::<u32>(1)?;
///     values.write(&[world.my_pe().0])?;
///     row.all_reduce(&values, &values, ReduceOp::Sum)?;
///     assert_eq!(values.to_vec()?, [[1, 1, 5, 5][world.my_pe().index()]]);
///     Ok(())
/// })?;
/// # Ok::<(), oxshmem::Error>(())
/// ```
pub struct Team<'w> {
    engine: &'w Arc<Engine>,
    held: Held<'w>,
}

enum Held<'w> {
    Predefined(&'w oxshmem_core::Team),
    Split(Option<Box<oxshmem_core::Team>>),
}

impl<'w> Team<'w> {
    #[inline]
    pub(crate) fn borrow(engine: &'w Arc<Engine>, team: &'w oxshmem_core::Team) -> Self {
        Self { engine, held: Held::Predefined(team) }
    }

    fn own(&self, team: oxshmem_core::Team) -> Self {
        Self { engine: self.engine, held: Held::Split(Some(Box::new(team))) }
    }

    #[inline]
    fn raw(&self) -> &oxshmem_core::Team {
        match &self.held {
            Held::Predefined(team) => team,
            Held::Split(team) => team.as_ref().expect("only dropping takes it"),
        }
    }

    pub(crate) fn raw_within(&self, engine: &Arc<Engine>) -> Result<&oxshmem_core::Team> {
        if !Arc::ptr_eq(self.engine, engine) {
            bail!(BadArgument, "the team belongs to another `World`: use that one");
        }
        Ok(self.raw())
    }

    /// This PE's rank.
    pub fn rank(&self) -> TeamRank {
        self.raw().rank()
    }

    /// How many members there are.
    pub fn size(&self) -> usize {
        self.raw().members().size()
    }

    /// The PE that has `rank`, if any has.
    pub fn pe(&self, rank: TeamRank) -> Option<Pe> {
        self.raw().members().pe(rank).ok()
    }

    /// The rank of `pe`, if it is a member.
    pub fn rank_of(&self, pe: Pe) -> Option<TeamRank> {
        self.raw().members().rank_of(pe)
    }

    /// The team as a kernel's `rocshmem_team_t` argument. Drop the team only after the kernel ends.
    pub fn handle(&self) -> *const std::ffi::c_void {
        std::ptr::without_provenance(self.raw().slot() as usize + 1)
    }

    /// A new context that names its targets by their ranks in this team.
    pub fn create_context(&self) -> Result<Context<'w, TeamRank>> {
        Context::create(self.engine, self.raw().members())
    }

    /// Makes a team of `size` ranks, from `start` and `stride` apart. All members call it, and those
    /// outside the new team get `None`. They may name different teams, if none overlap.
    pub fn split_strided(&self, start: TeamRank, stride: i32, size: usize) -> Result<Option<Self>> {
        let size = size.try_into().unwrap_or(i32::MAX);
        let split =
            || self.engine.runtime().split_strided(self.raw(), start.0 as i32, stride, size);
        Ok(self.engine.waiting("split_strided", split)?.map(|team| self.own(team)))
    }

    /// Lays the members out in rows of `width`, and returns this PE's row and its column.
    pub fn split_2d(&self, width: usize) -> Result<(Self, Self)> {
        let split =
            || self.engine.runtime().split_2d(self.raw(), width.try_into().unwrap_or(i32::MAX));
        let (row, column) = self.engine.waiting("split_2d", split)?;
        Ok((self.own(row), self.own(column)))
    }

    /// Waits for all members, and shows them this thread's own earlier writes. It completes no put.
    pub fn sync(&self) -> Result<()> {
        self.engine.waiting("sync", || self.engine.runtime().sync(self.raw()))
    }

    /// Completes the default context's operations, and then syncs.
    pub fn barrier(&self) -> Result<()> {
        self.engine
            .waiting("barrier", || self.engine.runtime().barrier(ContextId::DEFAULT, self.raw()))
    }

    /// Copies `root`'s `source` to every member's `dest`, which may be the same slice.
    pub fn broadcast<T: Pod>(
        &self,
        dest: &Slice<T>,
        source: &Slice<T>,
        root: TeamRank,
    ) -> Result<()> {
        self.call("broadcast", Shape::Same, dest, source, |runtime, to, from, len| {
            runtime.broadcast(self.raw(), to, from, (len * size_of::<T>(), UNTYPED), root)
        })
    }

    /// Puts the members' sources side by side, in rank order, in every member's `dest`.
    pub fn all_gather<T: Pod>(&self, dest: &Slice<T>, source: &Slice<T>) -> Result<()> {
        self.call("all_gather", Shape::Gather, dest, source, |runtime, to, from, len| {
            runtime.all_gather(self.raw(), to, from, (len * size_of::<T>(), UNTYPED))
        })
    }

    /// Cuts both slices into a block for each member, and sends block `j` of member `i`'s `source`
    /// to block `i` of member `j`'s `dest`.
    pub fn all_to_all<T: Pod>(&self, dest: &Slice<T>, source: &Slice<T>) -> Result<()> {
        self.call("all_to_all", Shape::Exchange, dest, source, |runtime, to, from, len| {
            runtime.all_to_all(self.raw(), to, from, (len * size_of::<T>(), UNTYPED))
        })
    }

    /// Combines the members' sources into every member's `dest`, which may be the same slice. All
    /// get the same bits.
    pub fn all_reduce<T: Number>(
        &self,
        dest: &Slice<T>,
        source: &Slice<T>,
        op: ReduceOp,
    ) -> Result<()> {
        self.call("all_reduce", Shape::Same, dest, source, |runtime, to, from, len| {
            runtime.all_reduce(self.raw(), to, from, len, T::KIND, op)
        })
    }

    /// Combines the members' sources, and leaves each member its own block of the result in `dest`.
    pub fn reduce_scatter<T: Number>(
        &self,
        dest: &Slice<T>,
        source: &Slice<T>,
        op: ReduceOp,
    ) -> Result<()> {
        self.call("reduce_scatter", Shape::Scatter, dest, source, |runtime, to, from, len| {
            runtime.reduce_scatter(self.raw(), to, from, len, T::KIND, op)
        })
    }

    /// Replaces numbers in the program's own memory by their combination over the team.
    pub fn all_reduce_values<T: Number>(&self, values: &mut [T], op: ReduceOp) -> Result<()> {
        let reduce = || self.engine.runtime().all_reduce_values(self.raw(), values, op);
        self.engine.waiting("all_reduce_values", reduce)
    }

    /// Checks the slices' lengths, and runs a collective on their addresses and a block's length.
    #[inline]
    pub(crate) fn call<T: Pod>(
        &self,
        name: &'static str,
        shape: Shape,
        dest: &Slice<T>,
        source: &Slice<T>,
        run: impl FnOnce(&Runtime, *mut u8, *const u8, usize) -> Result<()>,
    ) -> Result<()> {
        self.engine.waiting(name, || {
            let len = shape.block(self.size(), dest.len(), source.len())?;
            run(self.engine.runtime(), dest.address(), source.address(), len)
        })
    }
}

type Runtime = oxshmem_core::Runtime<oxshmem_engine::backend::Backend>;

/// Which sides of a collective have a block for each member, and which have just one.
#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Same,
    Gather,
    Scatter,
    Exchange,
}

impl Shape {
    #[inline]
    fn block(self, members: usize, dest: usize, source: usize) -> Result<usize> {
        let (to, from) = match self {
            Self::Same => (1, 1),
            Self::Gather => (members, 1),
            Self::Scatter => (1, members),
            Self::Exchange => (members, members),
        };
        let block = dest / to;
        if block * to != dest || block.checked_mul(from) != Some(source) {
            bail!(
                BadArgument,
                "the destination has {dest} values and the source {source}: give them {to} and \
                 {from} blocks of one length"
            );
        }
        Ok(block)
    }
}

impl Drop for Team<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Held::Split(team) = &mut self.held
            && let Some(team) = team.take()
        {
            self.engine.destroy_team(*team);
        }
    }
}
