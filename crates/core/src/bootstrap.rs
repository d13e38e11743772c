//! The slow channel over which transports exchange addresses and keys.

use crate::{Pe, Result};

/// What a transport may ask of the job before it can carry data itself.
pub trait Bootstrap: Send + Sync {
    /// This process's number.
    fn my_pe(&self) -> Pe;

    /// How many PEs the job has.
    fn n_pes(&self) -> usize;

    /// Gives every PE's `mine`, in PE order, once all have called. Lengths may differ.
    fn all_gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>>;
}
