//! The host's calls, by handles and plain ints: counted, checked, and over any backend.
//!
//! # Safety
//!
//! For each call here, local buffers are valid as for the `Runtime`'s call of the same name.
#![allow(clippy::missing_safety_doc, reason = "one contract, stated above, covers them all")]

use std::ffi::c_void;
use std::ptr::null_mut;

use oxshmem_core::layout::{Activity, ContextHandle, INVALID_CONTEXT};
use oxshmem_core::transport::{Atomic, Completion, Fetch, Signal};
use oxshmem_core::{Contents, Pe, Result, TeamRank, bail};

use super::contexts::DEFAULT_HANDLE;
use super::direct::DIRECT;
use super::state::Process;
use super::symmetric_buffers::MappedFile;
use super::teams::TeamHandle;
use crate::Groups;

/// The least alignment that a program may ask for.
const MIN_ALIGN: usize = 8;

/// The other PE of a call: a context, and a rank in its team.
type Target = (ContextHandle, i32);

impl Process {
    /// Writes `bytes` from `source` to the target's copy of `dest`.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        (context, rank): Target,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        how: Completion,
    ) -> Result<()> {
        self.engine.statistics().count(Activity::Put, bytes);
        let (context, rank) = (self.contexts.get(context)?, TeamRank(rank as u32));
        // SAFETY: the context is checked, and the caller vouches for the source.
        unsafe { self.engine.runtime().put(&context, dest, source, bytes, rank, how) }
    }

    /// Puts, and then updates the target's copy of a signal word.
    #[inline(always)]
    pub unsafe fn put_signal(
        &self,
        (context, rank): Target,
        (dest, source): (*mut u8, *const u8),
        bytes: usize,
        signal: Signal<*mut u64>,
        how: Completion,
    ) -> Result<()> {
        self.engine.statistics().count(Activity::Signal, bytes);
        let (context, rank) = (self.contexts.get(context)?, TeamRank(rank as u32));
        // SAFETY: the context is checked, and the caller vouches for the source.
        unsafe {
            self.engine.runtime().put_signal(&context, dest, source, bytes, signal, rank, how)
        }
    }

    /// Reads `bytes` from the target's copy of `source` into `dest`.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        (context, rank): Target,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        how: Completion,
    ) -> Result<()> {
        self.engine.statistics().count(Activity::Get, bytes);
        let (context, rank) = (self.contexts.get(context)?, TeamRank(rank as u32));
        // SAFETY: the context is checked, and the caller vouches for the destination.
        unsafe { self.engine.runtime().get(&context, dest, source, bytes, rank, how) }
    }

    /// Updates the target's copy of a word.
    #[inline(always)]
    pub unsafe fn atomic(
        &self,
        (context, rank): Target,
        word: *mut u8,
        atomic: Atomic,
        fetch: Fetch,
    ) -> Result<u64> {
        self.engine.statistics().count(Activity::Atomic, atomic.width.bytes());
        let (context, rank) = (self.contexts.get(context)?, TeamRank(rank as u32));
        // SAFETY: the context is checked, and the caller vouches for where the old value goes.
        unsafe { self.engine.runtime().atomic(&context, word, atomic, rank, fetch) }
    }

    /// Orders the context's updates to the PE at `rank`, or to each PE.
    #[inline]
    pub fn fence(&self, context: ContextHandle, rank: Option<i32>) -> Result<()> {
        self.engine.statistics().count(Activity::Fence, 0);
        self.engine
            .runtime()
            .fence(&self.contexts.get(context)?, rank.map(|it| TeamRank(it as u32)))
    }

    /// Completes the context's operations to the PE at `rank`, or to all.
    #[inline]
    pub fn quiet(&self, context: ContextHandle, rank: Option<i32>) -> Result<()> {
        self.engine.statistics().count(Activity::Quiet, 0);
        self.engine
            .runtime()
            .quiet(&self.contexts.get(context)?, rank.map(|it| TeamRank(it as u32)))
    }

    /// Completes the context with the id `complete`, unless that is the invalid one, and waits for
    /// the team. With the invalid team it does nothing.
    #[inline]
    pub fn sync(&self, team: TeamHandle, complete: u32) -> Result<()> {
        let runtime = self.engine.runtime();
        let synced = self.teams.with(team, |team| {
            self.engine.statistics().count(Activity::Sync, 0);
            match complete {
                INVALID_CONTEXT => runtime.sync(team),
                id => runtime
                    .barrier(self.contexts.get(ContextHandle { id, ..DEFAULT_HANDLE })?.id, team),
            }
        });
        synced.map(drop)
    }

    /// Allocates on every PE. No bytes give null.
    pub fn allocate(&self, bytes: usize, align: usize, contents: Contents) -> Result<*mut u8> {
        if align < MIN_ALIGN {
            bail!(BadArgument, "cannot align to {align}: give {MIN_ALIGN} or more");
        }
        self.engine
            .runtime()
            .allocate(bytes, align, contents)
            .inspect(|_| DIRECT.follow_growth(self))
    }

    /// Sets memory aside for groups, on every PE.
    pub fn prepare_groups(&self) -> Result<()> {
        self.set_groups(Groups::new(&self.engine)?);
        DIRECT.follow_growth(self);
        Ok(())
    }

    /// Makes a buffer symmetric, on every PE, and gives the same memory's address in the heap.
    ///
    /// # Safety
    /// The buffer is the program's own, and is unregistered before it is freed.
    pub unsafe fn register_symmetric(
        &self,
        buffer: *mut u8,
        bytes: usize,
        piece: Option<MappedFile>,
    ) -> Result<*mut u8> {
        // SAFETY: the caller's promise.
        unsafe { self.symmetric_buffers.register(buffer, bytes, piece) }
            .inspect(|_| DIRECT.follow_growth(self))
    }

    /// Where `pe`'s copy of `address` lies in this process, or null. On a GPU it is device memory.
    #[inline]
    pub fn peer_pointer(&self, address: *const u8, pe: i32) -> *mut u8 {
        let runtime = self.engine.runtime();
        let find = || runtime.peer_address(runtime.offset(address, 1).ok()?, Pe(pe as u32));
        find().unwrap_or(null_mut())
    }

    /// Readies a module that the program has loaded, in the order of `stream` unless that is null.
    /// Both are the handles of the device's own runtime.
    pub unsafe fn init_module(&self, module: *mut c_void, stream: *mut c_void) -> Result<()> {
        if module.is_null() {
            bail!(BadArgument, "the module is null: load it first");
        }
        let device = self.engine.device();
        // SAFETY: the caller vouches for both handles.
        unsafe {
            let (module, given) = (device.borrow_module(module), device.borrow_stream(stream));
            if !self.engine.init_module(&module, (!stream.is_null()).then_some(&given))? {
                bail!(
                    BadArgument,
                    "the module has no oxshmem_state: build it with oxshmem's header"
                );
            }
        }
        Ok(())
    }
}
