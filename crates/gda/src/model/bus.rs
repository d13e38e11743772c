//! How the software NIC reaches memory.
//!
//! A GPU's memory costs it a trip through the copy queue, so neighbouring accesses are joined until
//! [`Bus::finish`]. Every caller of an unsafe method passes spans that hold that many bytes.

use std::sync::Arc;

use oxshmem_core::shim::{self, Ordering};
use oxshmem_device::{Copier, Side};

use super::decode::{MALFORMED, Sides, Syndrome, Update};
use crate::provider::Span;

/// How much is read from a GPU at once.
const READ_AHEAD: usize = 4096;
/// The most bytes of host memory that are gathered into one write to a GPU.
const GATHER: usize = 256 << 10;

/// Some of a GPU's memory, in the host's.
#[derive(Default)]
struct Image {
    start: usize,
    bytes: Vec<u8>,
}

impl Image {
    fn part(&mut self, at: *const u8, bytes: usize) -> Option<&mut [u8]> {
        self.bytes.get_mut(at.addr().checked_sub(self.start)?..)?.get_mut(..bytes)
    }

    fn ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }
}

pub struct Bus {
    /// Only a job that has one has spans that are not on the host.
    copier: Option<Arc<Copier>>,
    /// What has been read.
    seen: Image,
    /// What has yet to be written. Only one of the two is pending at a time.
    gathered: Image,
    /// A copy that has yet to be made: its destination, and its source with its size.
    copying: Option<(Span, Span)>,
}

impl Bus {
    pub fn new(copier: Option<Arc<Copier>>) -> Self {
        Self { copier, seen: Image::default(), gathered: Image::default(), copying: None }
    }

    /// Makes all accesses so far take effect, before any later one.
    pub fn finish(&mut self) -> Result<(), Syndrome> {
        self.seen.bytes.clear();
        self.flush()?;
        shim::fence(Ordering::SeqCst);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Syndrome> {
        let (dest, source) = self.copying.take().unwrap_or_else(|| {
            let source = Span::on_host(self.gathered.bytes.as_mut_ptr(), self.gathered.bytes.len());
            (Span { at: self.gathered.ptr(), on_host: false, ..source }, source)
        });
        // SAFETY: each is a row of accesses that callers have vouched for.
        let outcome = unsafe { self.transfer(dest.side(), source) };
        self.gathered.bytes.clear();
        outcome
    }

    /// # Safety
    /// See the module.
    unsafe fn transfer(&self, dest: Side, source: Span) -> Result<(), Syndrome> {
        let Some(copier) = self.copier.as_ref().filter(|_| source.bytes > 0) else { return Ok(()) };
        // SAFETY: the caller's promise.
        unsafe { copier.copy(dest, source.side(), source.bytes) }.map_err(|_| MALFORMED)
    }

    /// A source on the host is done with when this returns, unless it is large.
    ///
    /// # Safety
    /// See the module.
    pub unsafe fn copy(&mut self, dest: Span, source: Span, bytes: usize) -> Result<(), Syndrome> {
        if dest.on_host && source.on_host {
            self.flush()?;
            // Keeps writes in their order.
            shim::fence(Ordering::Release);
            // SAFETY: the caller's promise.
            unsafe { shim::copy_whole(dest.at, source.at, bytes) };
        } else if source.on_host && bytes <= GATHER {
            let room = self.gather(dest.at, bytes)?;
            // SAFETY: the caller's promise.
            unsafe { shim::copy(room.as_mut_ptr(), source.at, bytes) };
        } else if let Some((to, from)) = &mut self.copying
            && [(to.at, dest.at), (from.at, source.at)]
                .iter()
                .all(|it| it.0.wrapping_add(from.bytes) == it.1)
            && (to.on_host, from.on_host) == (dest.on_host, source.on_host)
            && to.bytes > from.bytes
        {
            from.bytes += bytes;
        } else {
            self.flush()?;
            self.copying = Some((dest, Span { bytes, ..source }));
        }
        Ok(())
    }

    /// Room for what is to be written to a GPU at `dest`.
    fn gather(&mut self, dest: *mut u8, bytes: usize) -> Result<&mut [u8], Syndrome> {
        let (offset, len) =
            (dest.addr().wrapping_sub(self.gathered.start), self.gathered.bytes.len());
        if len == 0 || offset > len || offset + bytes > GATHER {
            self.flush()?;
            self.gathered.start = dest.expose_provenance();
        }
        let end = dest.addr() - self.gathered.start + bytes;
        self.gathered.bytes.resize(end.max(self.gathered.bytes.len()), 0);
        Ok(self.gathered.part(dest, bytes).expect("it has just been made room for"))
    }

    /// The image of a few bytes of a GPU's.
    fn read_ahead(&mut self, source: Span, bytes: usize) -> Result<&mut [u8], Syndrome> {
        if self.seen.part(source.at, bytes).is_none() {
            self.flush()?;
            self.seen.start = source.at.addr();
            self.seen.bytes.resize(source.bytes.min(READ_AHEAD), 0);
            let image = Span::on_host(self.seen.bytes.as_mut_ptr(), self.seen.bytes.len());
            // SAFETY: the span runs that far.
            unsafe { self.transfer(image.side(), source.part(0, image.bytes))? };
        }
        Ok(self.seen.part(source.at, bytes).expect("it has just been read"))
    }

    /// Carries out a read.
    ///
    /// # Safety
    /// See the module.
    pub unsafe fn fetch(&mut self, Sides { local, remote, bytes }: Sides) -> Result<(), Syndrome> {
        // SAFETY: the caller's promise.
        unsafe {
            if remote.on_host || !local.on_host || bytes > READ_AHEAD {
                return self.copy(local, remote, bytes);
            }
            shim::copy(local.at, self.read_ahead(remote, bytes)?.as_ptr(), bytes);
        }
        Ok(())
    }

    /// Carries out an atomic, as a read and then a write.
    ///
    /// # Safety
    /// See the module.
    pub unsafe fn update(&mut self, sides: Sides, update: Update) -> Result<(), Syndrome> {
        let (Sides { local, remote, bytes }, mut old) = (sides, 0u64);
        let word = |at: *mut u64| Span::on_host(at, bytes);
        // SAFETY: the caller's promise, and a narrow word lies in the low bytes.
        unsafe {
            self.fetch(Sides { local: word(&raw mut old), ..sides })?;
            let mut new = update.of(old);
            if new != old {
                self.copy(remote, word(&raw mut new), bytes)?;
                if let Some(image) = self.seen.part(remote.at, bytes) {
                    image.copy_from_slice(&new.to_le_bytes()[..bytes]);
                }
            }
            let mut reply = if bytes == 4 { (old as u32).to_be().into() } else { old };
            if !local.on_host {
                return self.copy(local, word(&raw mut reply), bytes);
            }
            shim::copy(local.at, (&raw const reply).cast(), bytes);
        }
        Ok(())
    }
}
