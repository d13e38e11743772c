//! Reading the device's memory beside kernels and streams that may never end.

use std::mem::offset_of;

use bytemuck::Pod;
use oxshmem_core::layout::{KernelState, TeamArea, TeamShape, WAIT_NOTES, WaitNote};
use oxshmem_core::{Members, Pe};
use oxshmem_device::Device;

/// The most that is read at once.
pub const BUFFER_BYTES: usize = size_of::<[WaitNote; WAIT_NOTES]>();

/// It copies to pinned memory: a copy to any other that has to wait holds up the program's too.
pub struct DeviceReader {
    device: Device,
    buffer: *mut u8,
}

// SAFETY: the buffer is this value's alone.
unsafe impl Send for DeviceReader {}

impl DeviceReader {
    /// # Safety
    /// `buffer` is [`BUFFER_BYTES`] of pinned memory that only the result uses, and outlasts its calls.
    pub unsafe fn new(device: &Device, buffer: *mut u8) -> Self {
        Self { device: device.clone(), buffer }
    }

    /// A device that has failed gives nothing.
    ///
    /// # Safety
    /// The device has a `V` at `at`.
    pub unsafe fn read<V: Pod>(&mut self, at: *const u8) -> Option<V> {
        const { assert!(size_of::<V>() <= BUFFER_BYTES) };
        // SAFETY: the caller's promise, and that made to `new`.
        unsafe {
            self.device.copy(self.buffer, at, size_of::<V>()).ok()?;
            Some(self.buffer.cast::<V>().read_unaligned())
        }
    }

    /// What lies `at` bytes into the area that `pe` has for the team in `slot`.
    ///
    /// # Safety
    /// That PE's heap is mapped and live, `slot` is one of the state's, and a `V` lies there.
    pub unsafe fn in_area<V: Pod>(
        &mut self,
        state: &KernelState,
        slot: usize,
        pe: Pe,
        at: usize,
    ) -> Option<V> {
        // SAFETY: the caller's promise. The table has an entry for each PE, and all heaps are alike.
        unsafe {
            let peer_offset: i64 = self.read(state.peer_offsets.wrapping_add(pe.index()).cast())?;
            let area = state.teams.wrapping_add(slot).wrapping_byte_offset(peer_offset as isize);
            self.read(area.wrapping_byte_add(at).cast())
        }
    }

    /// The members of the team in `slot`, and this PE's rank.
    ///
    /// # Safety
    /// The state's team areas are live, and `slot` is one of them.
    pub unsafe fn team(&mut self, state: &KernelState, slot: usize) -> Option<(Members, usize)> {
        let shape =
            state.teams.wrapping_add(slot).wrapping_byte_add(offset_of!(TeamArea, info.shape));
        // SAFETY: the caller's promise.
        let TeamShape { start, stride, size, rank } = unsafe { self.read(shape.cast())? };
        Some((Members::of_shape(state.n_pes as usize, [start, stride, size])?, rank as usize))
    }
}
