//! A piece for each PE, in which equal neighbours are stored once.

use std::iter::repeat_n;

use serde::{Deserialize, Serialize};

/// Each piece, with the number of PEs in a row that it stands for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Runs(Vec<(u32, Vec<u8>)>);

impl<'a> FromIterator<&'a [u8]> for Runs {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(pieces: I) -> Self {
        let (mut runs, mut last) = (Vec::<(u32, Vec<u8>)>::new(), &[][..]);
        for piece in pieces {
            match runs.last_mut() {
                Some((count, _)) if std::ptr::eq(piece, last) || piece == last => *count += 1,
                _ => runs.push((1, piece.into())),
            }
            last = piece;
        }
        Self(runs)
    }
}

impl Runs {
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().flat_map(|(count, piece)| repeat_n(&piece[..], *count as usize))
    }

    /// The piece that all PEs have, if there is only one.
    pub fn only_piece(&self) -> Option<&[u8]> {
        if let [(_, piece)] = &self.0[..] { Some(piece) } else { None }
    }

    pub fn is_for(&self, n_pes: usize) -> bool {
        self.0.iter().map(|(count, _)| *count as usize).sum::<usize>() == n_pes
    }

    /// The size of the pieces that are stored.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(_, piece)| piece.len()).sum()
    }
}
