//! Local buffers that the program registers and unregisters by address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Mutex};

use oxshmem_core::mutex::lock;
use oxshmem_core::{Result, bail, error};

use crate::{Engine, Registration};

/// Registered buffers.
pub struct Buffers {
    /// By start: the end, and the hold on the buffer.
    local: Mutex<BTreeMap<usize, (usize, Registration)>>,
    pub(super) engine: Arc<Engine>,
}

pub fn end_of(buffer: *mut u8, bytes: usize) -> Result<usize> {
    let end = buffer.addr().checked_add(bytes).filter(|_| !buffer.is_null() && bytes > 0);
    end.ok_or_else(|| error!(BadArgument, "{bytes} bytes at {buffer:p} are no buffer: give one"))
}

impl Buffers {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self { local: Mutex::default(), engine }
    }

    /// Makes a buffer fit to be the local side of puts and gets.
    ///
    /// # Safety
    /// Its operations are completed, and it is unregistered, before it is freed.
    pub unsafe fn register(&self, buffer: *mut u8, bytes: usize) -> Result<()> {
        let (start, end) = (buffer.expose_provenance(), end_of(buffer, bytes)?);
        let mut local = lock(&self.local);
        if let Some((other, _)) = local.range(..end).next_back().filter(|(_, it)| it.0 > start) {
            bail!(BadAddress, "{buffer:p} overlaps the buffer at {other:#x}: unregister that one");
        }
        // SAFETY: the caller's promise.
        local.insert(start, (end, unsafe { self.engine.register(buffer, bytes)? }));
        Ok(())
    }

    /// Undoes a registration.
    pub fn unregister(&self, buffer: *mut u8) -> Result<()> {
        match lock(&self.local).remove(&buffer.addr()) {
            Some(_) => Ok(()),
            None => bail!(BadAddress, "{buffer:p} is not registered: pass a buffer's start"),
        }
    }

    /// Undoes every registration.
    pub fn unregister_all(&self) -> Result<()> {
        lock(&self.local).clear();
        Ok(())
    }

    /// Does `work`, which puts other pages in the place of `pages`. A NIC would keep the old ones,
    /// so the buffers there are registered anew.
    pub(super) fn moving(
        &self,
        pages: &Range<usize>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut local = lock(&self.local);
        let moved = local.extract_if(..pages.end, |_, (end, _)| *end > pages.start);
        let moved: Vec<_> = moved.map(|(start, (end, _))| start..end).collect();
        let outcome = work();
        for Range { start, end } in moved {
            // SAFETY: the buffer is still registered, as far as the program knows.
            let hold =
                unsafe { self.engine.register(with_exposed_provenance_mut(start), end - start)? };
            local.insert(start, (end, hold));
        }
        outcome
    }
}
