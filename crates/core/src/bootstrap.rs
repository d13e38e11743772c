//! The slow channel over which transports exchange addresses and keys.

use bytemuck::Pod;

use crate::{Pe, Result, error};

/// What a transport may ask of the job before it can carry data itself.
pub trait Bootstrap: Send + Sync {
    /// This process's number.
    fn my_pe(&self) -> Pe;

    /// How many PEs the job has.
    fn n_pes(&self) -> usize;

    /// Gives every PE's `mine`, in PE order, once all have called. Lengths may differ.
    fn all_gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>>;
}

impl dyn Bootstrap + '_ {
    /// Gives every PE's `mine`, in PE order, once all have called with the same type.
    pub fn gather_values<V: Pod>(&self, mine: V) -> Result<Vec<V>> {
        let read = |piece: &Vec<u8>| {
            bytemuck::try_pod_read_unaligned(piece)
                .map_err(|_| error!(Mismatch, "PEs start up differently: run one build on all"))
        };
        self.all_gather(bytemuck::bytes_of(&mine))?.iter().map(read).collect()
    }
}
