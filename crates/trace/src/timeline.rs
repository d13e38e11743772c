//! A trace in memory.

use std::collections::BTreeMap;

use crate::{Category, Op};

/// A track of one PE.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrackName {
    /// Which of the file's jobs it belongs to, from 0.
    pub job: u16,
    /// The PE.
    pub pe: u32,
    /// What the timeline calls it.
    pub name: String,
}

/// An interval of one track. Times are nanoseconds on the clock of PE 0's machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// Its index in [`Trace::tracks`].
    pub track: u32,
    /// Its index in [`Trace::names`].
    pub name: u32,
    /// What it stands for.
    pub category: Category,
    /// How many slices it lies within.
    pub depth: u32,
    /// When it began.
    pub begin: u64,
    /// When it ended, unless its process did first.
    pub end: Option<u64>,
    /// What it did.
    pub op: Op,
    /// In a kernel, the workgroup and the thread that made the call.
    pub caller: Option<[u32; 2]>,
    /// The numbers of the packets that begin and end it.
    pub(crate) packets: [u32; 2],
}

impl Slice {
    /// How long it took, if it ended.
    pub fn duration(&self) -> Option<u64> {
        Some(self.end?.saturating_sub(self.begin))
    }
}

/// An arrow, between indices in [`Trace::slices`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The slice that updated the word.
    pub signal: usize,
    /// The slice that saw it.
    pub wait: usize,
}

/// All that a file holds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trace {
    /// How many jobs its processes have run.
    pub jobs: u64,
    /// How many PEs the largest had.
    pub pes: u32,
    /// Whether they all finalized.
    pub complete: bool,
    /// The tracks.
    pub tracks: Vec<TrackName>,
    /// The slices' names, each once.
    pub names: Vec<String>,
    /// The slices.
    pub slices: Vec<Slice>,
    /// Which signal ended which wait.
    pub flows: Vec<Flow>,
    /// For each PE that dropped slices, how many.
    pub dropped: BTreeMap<u32, u64>,
}

impl Trace {
    /// The PE on which `slice` lies.
    pub fn pe_of(&self, slice: &Slice) -> u32 {
        self.tracks[slice.track as usize].pe
    }

    /// The name of `slice`.
    pub fn name_of(&self, slice: &Slice) -> &str {
        &self.names[slice.name as usize]
    }
}
