//! Reading the notes that kernels leave of their long waits.

use std::mem::offset_of;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use oxshmem_core::layout::{KernelState, TeamArea, TeamShape, WAIT_NOTES, WaitNote};
use oxshmem_core::stuck::{Awaited, Place, Wait, Word};
use oxshmem_core::{Compare, Members, NumberKind};
use oxshmem_device::Device;

/// A note as it was first read.
#[derive(Clone, Copy)]
struct Sighting {
    serial: u64,
    polls: u64,
    at: Instant,
}

/// Follows the notes from one look to the next.
pub struct KernelWaits {
    device: Device,
    state: KernelState,
    sightings: [Option<Sighting>; WAIT_NOTES],
}

// SAFETY: the state's addresses are only handed to the device.
unsafe impl Send for KernelWaits {}

impl KernelWaits {
    /// # Safety
    /// The state's notes and team areas last for as long as [`look`](Self::look) is called.
    pub unsafe fn new(device: &Device, state: &KernelState) -> Self {
        Self { device: device.clone(), state: *state, sightings: [None; _] }
    }

    /// The waits that the last look found too. A device that has failed has none.
    pub fn look(&mut self) -> Vec<Wait> {
        let Some(notes) = self.read::<[WaitNote; WAIT_NOTES]>(self.state.notes.cast()) else {
            return Vec::new();
        };
        let mut waits = Vec::new();
        for (index, note) in notes.iter().enumerate() {
            let earlier = self.sightings[index].filter(|it| it.serial == note.serial);
            let now = Sighting { serial: note.serial, polls: note.polls, at: Instant::now() };
            self.sightings[index] = (note.word != 0).then(|| earlier.unwrap_or(now));
            if let Some(first) = earlier.filter(|_| note.word != 0) {
                // A kernel that fails leaves its notes behind, and they must not grow old.
                let lasted =
                    if note.polls == first.polls { Duration::ZERO } else { now.at - first.at };
                waits.extend(self.describe(note, lasted));
            }
        }
        waits
    }

    fn describe(&self, note: &WaitNote, lasted: Duration) -> Option<Wait> {
        let word = Word {
            place: self.place(note.word as usize)?,
            count: note.count as usize,
            kind: NumberKind::from_repr(note.kind)?,
            compare: Compare::from_repr(note.compare)?,
            wanted: note.wanted,
            seen: note.seen,
        };
        let call = note.call.split(|&byte| byte == 0).next()?;
        Some(Wait {
            waiter: format!("a kernel's workgroup {}, thread {}", note.workgroup, note.thread),
            call: Some(String::from_utf8_lossy(call).into_owned()),
            awaited: Awaited::Word(word),
            lasted,
        })
    }

    fn place(&self, address: usize) -> Option<Place> {
        let KernelState { heap, heap_bytes, teams, team_slots, n_pes, .. } = self.state;
        let offset = address.wrapping_sub(heap.addr());
        let slot = address.wrapping_sub(teams.addr()) / size_of::<TeamArea>();
        Some(if offset < heap_bytes as usize {
            Place::Heap(offset)
        } else if slot < team_slots as usize {
            let shape = teams.wrapping_add(slot).wrapping_byte_add(offset_of!(TeamArea, shape));
            let TeamShape { start, stride, size, .. } = self.read(shape.cast())?;
            Place::Team(Members::all(n_pes as usize).subset(start, stride, size)?)
        } else {
            Place::Elsewhere(address)
        })
    }

    /// `at` is the notes, or a team's shape.
    fn read<V: Pod>(&self, at: *const u8) -> Option<V> {
        let mut value = V::zeroed();
        // SAFETY: the promise made to `new`.
        unsafe { self.device.copy((&raw mut value).cast(), at, size_of::<V>()) }.ok()?;
        Some(value)
    }
}
