//! The slow channel over which transports exchange addresses and keys.

use bytemuck::Pod;

use crate::{Pe, Result, error};

/// What a transport may ask of the job before it can carry data itself.
///
/// A piece that equals the one before it does not travel again, so agreeing on a value, or sending
/// to few PEs, costs the same in a job of any size.
pub trait Bootstrap: Send + Sync {
    /// This process's number.
    fn my_pe(&self) -> Pe;

    /// How many PEs the job has.
    fn n_pes(&self) -> usize;

    /// Sends each PE its piece, and gives what each has sent to this one, once all have called. Both
    /// are in PE order, and lengths may differ.
    fn all_to_all(&self, pieces: &[&[u8]]) -> Result<Vec<Vec<u8>>>;

    /// Gives every PE's `mine`.
    fn all_gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.all_to_all(&vec![mine; self.n_pes()])
    }
}

fn read<V: Pod>(piece: &[u8]) -> Result<V> {
    bytemuck::try_pod_read_unaligned(piece)
        .map_err(|_| error!(Mismatch, "PEs start up differently: run one build on all"))
}

impl dyn Bootstrap + '_ {
    /// Gives every PE's `mine`, in PE order, once all have called with the same type.
    pub fn gather_values<V: Pod>(&self, mine: V) -> Result<Vec<V>> {
        self.all_gather(bytemuck::bytes_of(&mine))?.iter().map(|it| read(it)).collect()
    }

    /// Gives the `mine` of each of `group`, in its order. All PEs call it, and each is in the groups of
    /// those that are in its own.
    pub fn gather_among(&self, group: &[Pe], mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut pieces = vec![&[][..]; self.n_pes()];
        group.iter().for_each(|pe| pieces[pe.index()] = mine);
        let mut all = self.all_to_all(&pieces)?;
        Ok(group.iter().map(|pe| std::mem::take(&mut all[pe.index()])).collect())
    }

    /// As `gather_among`, for values of one type.
    pub fn gather_values_among<V: Pod>(&self, group: &[Pe], mine: V) -> Result<Vec<V>> {
        self.gather_among(group, bytemuck::bytes_of(&mine))?.iter().map(|it| read(it)).collect()
    }
}
