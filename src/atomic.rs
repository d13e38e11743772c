//! Atomic updates of any PE's words.

use oxshmem_core::transport::{Atomic, AtomicOp, Fetch};

use crate::{Context, Number, Rank, Result, Word};

/// A number of 4 or 8 bytes, which can be fetched, set and swapped atomically.
pub trait AtomicNumber: Number {}

/// An integer of 4 or 8 bytes, which has every atomic.
pub trait AtomicInteger: AtomicNumber {}

macro_rules! mark {
    ($trait:ident: $($type:ty),*) => { $(impl $trait for $type {})* };
}

mark!(AtomicNumber: i32, i64, isize, u32, u64, usize, f32, f64);
mark!(AtomicInteger: i32, i64, isize, u32, u64, usize);

macro_rules! updates {
    ($($(#[$doc:meta])* $bound:ident $op:ident: $posting:ident, $fetching:ident;)*) => {$(
        $(#[$doc])*
        /// It may return before the update has landed.
        #[inline]
        pub fn $posting<T: $bound>(&self, word: Word<T>, value: T, pe: R) -> Result<()> {
            let result = self.update(word, AtomicOp::$op, [value, value], pe, Fetch::No);
            self.engine.name(stringify!($posting), result.map(drop))
        }

        $(#[$doc])*
        /// Returns the old value.
        #[inline]
        pub fn $fetching<T: $bound>(&self, word: Word<T>, value: T, pe: R) -> Result<T> {
            let result = self.update(word, AtomicOp::$op, [value, value], pe, Fetch::Now);
            self.engine.name(stringify!($fetching), result)
        }
    )*};
}

/// Atomics on one word exclude each other, from hosts and kernels alike.
///
/// ```
/// oxshmem::launch(4, |world| {
///     let tickets = world.alloc::<u64>(1)?;
///     let mine = world.atomic_fetch_add(tickets.at(0), 1, oxshmem::Pe(0))?;
///     let mut sum = [mine];
///     world.team().all_reduce_values(&mut sum, oxshmem::ReduceOp::Sum)?;
///     assert_eq!(sum, [1 + 2 + 3]);
///     Ok(())
/// })?;
/// # Ok::<(), oxshmem::Error>(())
/// ```
impl<R: Rank> Context<'_, R> {
    updates! {
        /// Stores `value` in `pe`'s copy of `word`.
        AtomicNumber Swap: atomic_set, atomic_swap;
        /// Adds `value` to `pe`'s copy of `word`, and wraps.
        AtomicInteger Add: atomic_add, atomic_fetch_add;
        /// Clears the bits of `pe`'s copy of `word` that are clear in `value`.
        AtomicInteger And: atomic_and, atomic_fetch_and;
        /// Sets the bits of `pe`'s copy of `word` that are set in `value`.
        AtomicInteger Or: atomic_or, atomic_fetch_or;
        /// Flips the bits of `pe`'s copy of `word` that are set in `value`.
        AtomicInteger Xor: atomic_xor, atomic_fetch_xor;
    }

    /// Reads `pe`'s copy of `word`.
    #[inline]
    pub fn atomic_fetch<T: AtomicNumber>(&self, word: Word<T>, pe: R) -> Result<T> {
        let result = self.update(word, AtomicOp::Fetch, [T::zeroed(); 2], pe, Fetch::Now);
        self.engine.name("atomic_fetch", result)
    }

    /// Stores `value` in `pe`'s copy of `word` if that equals `expected`. Returns the old value.
    #[inline]
    pub fn atomic_compare_swap<T: AtomicInteger>(
        &self,
        word: Word<T>,
        expected: T,
        value: T,
        pe: R,
    ) -> Result<T> {
        let result = self.update(word, AtomicOp::CompareSwap, [value, expected], pe, Fetch::Now);
        self.engine.name("atomic_compare_swap", result)
    }

    #[inline(always)]
    fn update<T: AtomicNumber>(
        &self,
        word: Word<T>,
        op: AtomicOp,
        values: [T; 2],
        pe: R,
        fetch: Fetch,
    ) -> Result<T> {
        const { assert!(size_of::<T>() >= 4, "atomics need a number of 4 or 8 bytes") };
        let [operand, expected] = values.map(T::to_word);
        let (word, atomic) =
            (word.as_ptr().cast(), Atomic { op, width: T::WIDTH, operand, expected });
        // SAFETY: no caller passes `Fetch::Later`, so there is no local buffer.
        unsafe { self.engine.runtime().atomic(&self.raw, word, atomic, pe.rank(), fetch) }
            .map(T::from_word)
    }
}
