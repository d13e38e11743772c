//! Reading the notes that kernels leave of their long waits.

use std::time::{Duration, Instant};

use oxshmem_core::hang_report::{Awaited, Place, Wait, Word};
use oxshmem_core::layout::{KernelState, TeamArea, WAIT_NOTES, WaitNote};
use oxshmem_core::{Compare, NumberKind};

use super::device_reader::DeviceReader;

/// A note as it was first read.
#[derive(Clone, Copy)]
struct FirstSeen {
    serial: u64,
    polls: u64,
    at: Instant,
}

/// Follows the notes from one look to the next.
pub struct KernelWaits {
    state: KernelState,
    first_seen: [Option<FirstSeen>; WAIT_NOTES],
}

// SAFETY: the state's addresses are only handed to the device.
unsafe impl Send for KernelWaits {}

impl KernelWaits {
    /// # Safety
    /// The state's notes and team areas last for as long as [`look`](Self::look) is called.
    pub unsafe fn new(state: &KernelState) -> Self {
        Self { state: *state, first_seen: [None; _] }
    }

    /// The waits that the last look found too. A device that has failed has none.
    pub fn look(&mut self, device: &mut DeviceReader) -> Vec<Wait> {
        // SAFETY: the promise made to `new`.
        let notes = unsafe { device.read::<[WaitNote; WAIT_NOTES]>(self.state.notes.cast()) };
        let Some(notes) = notes else { return Vec::new() };
        let mut waits = Vec::new();
        for (index, note) in notes.iter().enumerate() {
            let earlier = self.first_seen[index].filter(|it| it.serial == note.serial);
            let now = FirstSeen { serial: note.serial, polls: note.polls, at: Instant::now() };
            self.first_seen[index] = (note.word != 0).then(|| earlier.unwrap_or(now));
            if let Some(first) = earlier.filter(|_| note.word != 0) {
                // A kernel that fails leaves its notes behind, and they must not grow old.
                let lasted =
                    if note.polls == first.polls { Duration::ZERO } else { now.at - first.at };
                waits.extend(self.describe(device, note, lasted));
            }
        }
        waits
    }

    fn describe(
        &self,
        device: &mut DeviceReader,
        note: &WaitNote,
        lasted: Duration,
    ) -> Option<Wait> {
        let word = Word {
            place: self.place(device, note.word as usize)?,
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

    fn place(&self, device: &mut DeviceReader, address: usize) -> Option<Place> {
        let KernelState { heap, heap_bytes, teams, team_slots, .. } = self.state;
        let offset = address.wrapping_sub(heap.addr());
        let slot = address.wrapping_sub(teams.addr()) / size_of::<TeamArea>();
        Some(if offset < heap_bytes as usize {
            Place::Heap(offset)
        } else if slot < team_slots as usize {
            // SAFETY: the promise made to `new`.
            Place::Team(unsafe { device.team(&self.state, slot)? }.0)
        } else {
            Place::Elsewhere(address)
        })
    }
}
