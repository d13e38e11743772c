//! Contexts, and the puts and gets that go through them.

use std::marker::PhantomData;
use std::sync::Arc;

use oxshmem_core::transport::{self, Completion, SignalOp};
use oxshmem_core::{ContextId, Members};
use oxshmem_engine::Engine;

use crate::{Pe, Pod, Result, Sink, Slice, Source, TeamRank, Word};

/// How a [`Context`] names its targets: by [`Pe`], or by [`TeamRank`] if a team made it.
pub trait Rank: Copy + Numbered {}

pub trait Numbered {
    fn rank(self) -> TeamRank;
}

impl Rank for Pe {}
impl Numbered for Pe {
    #[inline]
    fn rank(self) -> TeamRank {
        TeamRank(self.0)
    }
}

impl Rank for TeamRank {}
impl Numbered for TeamRank {
    #[inline]
    fn rank(self) -> TeamRank {
        self
    }
}

/// The update of a word that follows a put's payload.
#[derive(Clone, Copy)]
pub struct Signal<'a> {
    word: Word<'a, u64>,
    op: SignalOp,
    value: u64,
}

impl<'a> Signal<'a> {
    /// Stores `value` in the target's `word`.
    #[inline]
    pub fn set(word: Word<'a, u64>, value: u64) -> Self {
        Self { word, op: SignalOp::Set, value }
    }

    /// Adds `value` to the target's `word`.
    #[inline]
    pub fn add(word: Word<'a, u64>, value: u64) -> Self {
        Self { word, op: SignalOp::Add, value }
    }

    #[inline]
    pub(crate) fn raw(self) -> transport::Signal<*mut u64> {
        transport::Signal { at: self.word.as_ptr(), op: self.op, value: self.value }
    }
}

/// A domain of order and completion. Operations land in any order until a [`fence`](Self::fence)
/// or a [`quiet`](Self::quiet) of their context says otherwise. Dropping one completes its work.
///
/// ```
/// use oxshmem::{Compare, Pe};
///
/// oxshmem::launch(2, |world| {
///     let (data, flag) = (world.alloc::<f64>(3)?, world.alloc::<u32>(1)?);
///     if world.my_pe() == Pe(0) {
///         let context = world.create_context()?;
///         context.put(&data, &[0.5, 1.5, 2.5], Pe(1))?;
///         context.fence()?;
///         context.atomic_set(flag.at(0), 1, Pe(1))?;
///     } else {
///         flag.at(0).wait_until(Compare::Eq, 1)?;
///         assert_eq!(data.to_vec()?, [0.5, 1.5, 2.5]);
///     }
///     Ok(())
/// })?;
/// # Ok::<(), oxshmem::Error>(())
/// ```
pub struct Context<'w, R = Pe> {
    pub(crate) engine: Arc<Engine>,
    pub(crate) raw: oxshmem_core::Context,
    within: PhantomData<(&'w (), R)>,
}

impl<R: Rank> Context<'_, R> {
    pub(crate) fn wrap(raw: oxshmem_core::Context, engine: Arc<Engine>) -> Self {
        Self { engine, raw, within: PhantomData }
    }

    pub(crate) fn create(engine: &Arc<Engine>, members: Members) -> Result<Self> {
        let raw = engine.call("create_context", || engine.runtime().create_context(members))?;
        Ok(Self::wrap(raw, engine.clone()))
    }

    #[doc(hidden)]
    pub fn raw(&self) -> &oxshmem_core::Context {
        &self.raw
    }

    /// Writes `source` to `pe`'s copy of `dest`. On return the source is free; the values may not
    /// have landed.
    #[inline]
    pub fn put<'s, T: Pod>(
        &self,
        dest: &Slice<T>,
        source: impl Source<'s, T>,
        pe: R,
    ) -> Result<()> {
        // SAFETY: the source is borrowed until the call returns.
        let result = unsafe { self.write(dest, source, None, pe, Completion::Blocking) };
        self.engine.name("put", result)
    }

    /// Puts, and then updates a word on the same PE. Whoever sees the update has this payload.
    #[inline]
    pub fn put_signal<'s, T: Pod>(
        &self,
        dest: &Slice<T>,
        source: impl Source<'s, T>,
        signal: Signal,
        pe: R,
    ) -> Result<()> {
        // SAFETY: the source is borrowed until the call returns.
        let result = unsafe { self.write(dest, source, Some(signal), pe, Completion::Blocking) };
        self.engine.name("put_signal", result)
    }

    /// Fills `dest` from `pe`'s copy of `source`.
    #[inline]
    pub fn get<'d, T: Pod>(&self, dest: impl Sink<'d, T>, source: &Slice<T>, pe: R) -> Result<()> {
        // SAFETY: the destination is borrowed until the call returns.
        let result = unsafe { self.read(dest, source, pe, Completion::Blocking) };
        self.engine.name("get", result)
    }

    /// Delivers, at each PE apart, this context's earlier puts and atomics before its later ones.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        self.engine.name("fence", self.engine.runtime().fence(&self.raw, None))
    }

    /// Waits until this context's earlier operations are visible to every PE.
    #[inline]
    pub fn quiet(&self) -> Result<()> {
        self.engine.name("quiet", self.engine.runtime().quiet(&self.raw, None))
    }

    /// # Safety
    /// The source's values stay valid for as long as `how` says.
    #[inline(always)]
    pub(crate) unsafe fn write<'s, T: Pod>(
        &self,
        dest: &Slice<T>,
        source: impl Source<'s, T>,
        signal: Option<Signal>,
        pe: R,
        how: Completion,
    ) -> Result<()> {
        let (source, len) = source.into_raw(&self.engine)?;
        let (runtime, to, bytes) = (self.engine.runtime(), dest.address(), dest.bytes_for(len)?);
        // SAFETY: the caller's promise.
        unsafe {
            match signal {
                Some(it) => {
                    runtime.put_signal(&self.raw, to, source, bytes, it.raw(), pe.rank(), how)
                }
                None => runtime.put(&self.raw, to, source, bytes, pe.rank(), how),
            }
        }
    }

    /// # Safety
    /// The destination's values stay valid for as long as `how` says.
    #[inline(always)]
    pub(crate) unsafe fn read<'d, T: Pod>(
        &self,
        dest: impl Sink<'d, T>,
        source: &Slice<T>,
        pe: R,
        how: Completion,
    ) -> Result<()> {
        let (dest, len) = dest.into_raw(&self.engine)?;
        let bytes = source.bytes_for(len)?;
        // SAFETY: the caller's promise.
        unsafe {
            self.engine.runtime().get(&self.raw, dest, source.address(), bytes, pe.rank(), how)
        }
    }
}

impl<R> Drop for Context<'_, R> {
    fn drop(&mut self) {
        if self.raw.id != ContextId::DEFAULT {
            // A failed quiet means a failed network, which the next call reports.
            _ = self.engine.runtime().destroy_context(self.raw.id);
        }
    }
}
