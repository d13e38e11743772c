//! The two ways to copy to and from a GPU's memory on which no kernel can run.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::time::{Duration, Instant};

use oxshmem_core::Result;
use oxshmem_core::shim::{self, Ordering};

use crate::driver::Bar;
use crate::{Device, Stream};

/// A copy that takes longer than this is held up by the program.
const PROMPT: Duration = Duration::from_millis(2);

/// Its copies take effect in their order.
pub enum Mover {
    /// The GPU's copy engine. On an AMD GPU a short copy is a kernel, so it is of no use there.
    Engine(Stream),
    /// The CPU, which reaches the GPU's uncached memory: the queue's counters, and `heap`.
    Cpu { device: Device, bar: Bar, heap: Range<usize> },
}

impl Mover {
    /// Whether it can copy to and from an address that kernels can.
    pub fn reaches(&self, at: *const u8) -> bool {
        match self {
            Self::Engine(_) => true,
            Self::Cpu { device, heap, .. } => heap.contains(&at.addr()) || device.is_on_host(at),
        }
    }

    /// # Safety
    /// It reaches both sides, which last until the next [`finish`](Self::finish).
    pub unsafe fn copy(&self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise, and the register is the driver's.
        unsafe {
            let bar = match self {
                Self::Engine(stream) => return stream.copy(dest, source, bytes),
                Self::Cpu { bar, .. } => bar,
            };
            shim::copy_whole(dest, source, bytes);
            // The stores leave the core's write-combining buffers, and then the GPU's host data path.
            shim::fence(Ordering::SeqCst);
            if bar.hdp_flush != 0 {
                let register = with_exposed_provenance_mut::<u32>(bar.hdp_flush);
                register.write_volatile(1);
                register.read_volatile();
            }
        }
        Ok(())
    }

    /// Whether its copies so far are done, or come to be within a moment.
    pub fn is_prompt(&self) -> Result<bool> {
        let (Self::Engine(stream), start) = (self, Instant::now()) else { return Ok(true) };
        while !stream.is_idle()? {
            if start.elapsed() > PROMPT {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn finish(&self) -> Result<()> {
        if let Self::Engine(stream) = self { stream.synchronize() } else { Ok(()) }
    }
}
