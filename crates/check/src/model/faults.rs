//! The errors that the model finds, as data.

use super::calls::CallId;
use super::collectives::Request;
use super::memory::{Memory, Region};
use super::ranges::Bytes;
use super::shadow::Access;

/// A range of bytes on one PE.
#[derive(Clone, Debug)]
pub struct Location {
    pub pe: usize,
    pub bytes: Bytes,
    pub region: Region,
}

impl Location {
    pub fn new(pe: usize, bytes: Bytes, memory: &Memory) -> Self {
        Self { pe, region: memory.region(bytes.start), bytes }
    }
}

pub enum Fault {
    /// Two atomics of one size race only if their types differ. `ordered_by` is set if the earlier
    /// call happens before the later access, and names the call that ordered them, if any did.
    Race {
        earlier: Access,
        later: Access,
        location: Location,
        ordered_by: Option<Option<CallId>>,
    },
    OutOfBounds(Access, Location),
    Mismatch(Request, Request),
}
