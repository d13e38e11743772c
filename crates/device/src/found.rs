//! What a driver tells of its devices before one is opened.

use oxshmem_core::CapabilitySet;

/// A device, as its driver describes it before it is opened.
#[derive(Debug)]
pub struct Found {
    /// Its name, for people.
    pub name: String,
    /// What it can do by itself.
    pub capabilities: CapabilitySet,
    /// What it can do with the memory of each other device of its kind.
    pub peers: Vec<Option<PeerAccess>>,
}

/// What one GPU can do with another's memory.
#[derive(Clone, Copy, Debug)]
pub struct PeerAccess {
    /// It loads and stores it.
    pub maps: bool,
    /// Its atomics work there.
    pub has_atomics: bool,
}

/// What the program has done to choose a GPU for the calling thread.
#[derive(Clone, Copy, Debug)]
pub struct GpuChoice {
    /// How many it sees.
    pub count: usize,
    /// The one that it has made current, if that shows.
    pub chosen: Option<i32>,
    /// Whether it may have chosen GPU 0 though that does not show.
    pub may_be_hidden: bool,
}
