//! Puts and gets that go on after they return, within a scope that completes them.

use std::marker::PhantomData;

use oxshmem_core::transport::Completion::NonBlocking;

use crate::{Context, Pod, Rank, Result, Signal, Sink, Slice, Source};

/// The non-blocking calls of one [`Context::nbi`] scope. Their buffers stay borrowed until it ends.
///
/// A source cannot be changed early:
///
/// ```compile_fail,E0506
/// # fn f(world: &oxshmem::World, dest: &oxshmem::Slice<u8>) -> oxshmem::Result<()> {
/// let mut source = [1];
/// world.nbi(|nbi| {
///     nbi.put(dest, &source, world.my_pe())?;
///     source[0] = 2;
///     Ok(())
/// })
/// # }
/// ```
///
/// It cannot be dropped early:
///
/// ```compile_fail,E0597
/// # fn f(world: &oxshmem::World, dest: &oxshmem::Slice<u8>) -> oxshmem::Result<()> {
/// world.nbi(|nbi| {
///     let source = vec![1];
///     nbi.put(dest, &source, world.my_pe())?;
///     Ok(())
/// })
/// # }
/// ```
///
/// And a destination cannot be read early:
///
/// ```compile_fail,E0503
/// # fn f(world: &oxshmem::World, source: &oxshmem::Slice<u8>) -> oxshmem::Result<u8> {
/// let mut dest = [0];
/// world.nbi(|nbi| {
///     nbi.get(&mut dest, source, world.my_pe())?;
///     Ok(dest[0])
/// })
/// # }
/// ```
pub struct Nbi<'scope, 'env: 'scope, R: Rank> {
    context: &'env Context<'env, R>,
    /// Invariant, so that no shorter borrow can pass for one that lasts the scope.
    scope: PhantomData<&'scope mut &'scope ()>,
}

/// Completes a scope however it ends.
struct Quiet<'a, R: Rank>(&'a Context<'a, R>);

impl<R: Rank> Drop for Quiet<'_, R> {
    fn drop(&mut self) {
        // Going on would hand back buffers that the network may still use.
        if let Err(error) = self.0.quiet() {
            self.0.engine.job().fail(&error.to_string());
        }
    }
}

impl<R: Rank> Context<'_, R> {
    /// Runs `issue`, whose puts and gets may overlap, and then completes them with a quiet.
    ///
    /// ```
    /// oxshmem::launch(3, |world| {
    ///     let mine = world.alloc::<u32>(1)?;
    ///     mine.write(&[10 * world.my_pe().0])?;
    ///     world.barrier()?;
    ///     let mut all = [0; 3];
    ///     world.nbi(|nbi| {
    ///         all.chunks_mut(1).zip(world.pes()).try_for_each(|(one, pe)| nbi.get(one, &mine, pe))
    ///     })?;
    ///     assert_eq!(all, [0, 10, 20]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), oxshmem::Error>(())
    /// ```
    #[inline]
    pub fn nbi<'env, V>(
        &'env self,
        issue: impl for<'scope> FnOnce(&'scope Nbi<'scope, 'env, R>) -> Result<V>,
    ) -> Result<V> {
        let _quiet = Quiet(self);
        issue(&Nbi { context: self, scope: PhantomData })
    }
}

impl<'scope, R: Rank> Nbi<'scope, '_, R> {
    /// Begins a [`Context::put`].
    #[inline]
    pub fn put<T: Pod>(
        &self,
        dest: &Slice<T>,
        source: impl Source<'scope, T>,
        pe: R,
    ) -> Result<()> {
        // SAFETY: the source is borrowed until the scope's quiet.
        let result = unsafe { self.context.write(dest, source, None, pe, NonBlocking) };
        self.context.engine.name("put_nbi", result)
    }

    /// Begins a [`Context::put_signal`].
    #[inline]
    pub fn put_signal<T: Pod>(
        &self,
        dest: &Slice<T>,
        source: impl Source<'scope, T>,
        signal: Signal,
        pe: R,
    ) -> Result<()> {
        // SAFETY: the source is borrowed until the scope's quiet.
        let result = unsafe { self.context.write(dest, source, Some(signal), pe, NonBlocking) };
        self.context.engine.name("put_signal_nbi", result)
    }

    /// Begins a [`Context::get`].
    #[inline]
    pub fn get<T: Pod>(&self, dest: impl Sink<'scope, T>, source: &Slice<T>, pe: R) -> Result<()> {
        // SAFETY: the destination is borrowed until the scope's quiet.
        let result = unsafe { self.context.read(dest, source, pe, NonBlocking) };
        self.context.engine.name("get_nbi", result)
    }
}
