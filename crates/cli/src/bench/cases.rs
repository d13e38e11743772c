//! What is measured.

use oxshmem_core::settings::Size;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use self::Test::*;
use crate::program::Result;

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// The kernels' tests have the names of the functional matrix's kinds.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Test {
    HostPut,
    HostPutNbi,
    HostGet,
    HostFetchAdd,
    HostPingPong,
    HostBarrier,
    HostBroadcast,
    HostAllToAll,
    HostAllReduce,
    StreamPut,
    StreamBarrier,
    Put,
    Get,
    Waveput,
    Waveget,
    Wgput,
    Wgget,
    Alltoall,
}

/// One test in one shape, at a run of message sizes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Case {
    pub test: Test,
    pub pes: usize,
    /// Both are zero for a test that runs no kernel.
    pub workgroups: u32,
    pub threads: u32,
    /// The most bytes that a PE moves in a round, over all its messages.
    pub volume: usize,
    /// Sizes run from `smallest`, and grow by `factor`.
    pub smallest: usize,
    pub factor: usize,
}

/// Test, workgroups, threads and volume.
const USUAL: [(Test, u32, u32, usize); 20] = [
    (HostPut, 0, 0, 16 * MIB),
    (HostPutNbi, 0, 0, 4096),
    (HostGet, 0, 0, 16 * MIB),
    (HostFetchAdd, 0, 0, 8),
    (HostPingPong, 0, 0, 8),
    (HostBarrier, 0, 0, 0),
    (HostBroadcast, 0, 0, 2 * MIB),
    (HostAllToAll, 0, 0, 4 * MIB),
    (HostAllReduce, 0, 0, 2 * MIB),
    (StreamPut, 0, 0, 16 * MIB),
    (StreamBarrier, 0, 0, 0),
    (Put, 1, 1, 32 << 10),
    (Put, 8, 256, MIB),
    (Get, 1, 1, 32 << 10),
    (Waveput, 1, 64, 4 * MIB),
    (Waveget, 1, 64, 4 * MIB),
    (Wgput, 1, 256, 16 * MIB),
    (Wgput, 16, 256, 32 * MIB),
    (Wgget, 1, 256, 16 * MIB),
    (Wgget, 16, 256, 32 * MIB),
];

/// The heatmap rows of the functional matrix, with the number of PEs of each.
fn heatmap() -> impl Iterator<Item = ((Test, u32, u32, usize), usize)> {
    let shapes = |[thread, wave, workgroup]: [Test; 3]| {
        let small = (thread, 1, 1, MIB);
        let large = [(thread, 32, 1024), (wave, 1, 64), (wave, 2, 64), (wave, 16, 1024)];
        let large = large.into_iter().chain([(workgroup, 1, 1024), (workgroup, 16, 1024)]);
        [small]
            .into_iter()
            .chain(large.map(|(test, workgroups, threads)| (test, workgroups, threads, GIB)))
    };
    let pairs = [[Get, Waveget, Wgget], [Put, Waveput, Wgput]].into_iter().flat_map(shapes);
    pairs.map(|row| (row, 2)).chain((1..=6).map(|power| ((Alltoall, 1, 256, GIB), 1 << power)))
}

pub fn select(
    heat: bool,
    tests: &[Test],
    pes: Option<u32>,
    volume: Option<Size>,
) -> Result<Vec<Case>> {
    let rows: Vec<_> = if heat { heatmap().collect() } else { USUAL.map(|row| (row, 2)).into() };
    if let Some(absent) = tests.iter().find(|&&test| rows.iter().all(|(row, _)| row.0 != test)) {
        let cure = if heat { "leave out" } else { "add" };
        return Err(format!("{absent} is not among these tests: {cure} --heatmap").into());
    }
    let mut rows: Vec<_> =
        rows.into_iter().map(|(row, own)| (row, pes.map_or(own, |it| it as usize))).collect();
    rows.retain(|(row, _)| tests.is_empty() || tests.contains(&row.0));
    rows.dedup();
    let (smallest, factor) = if heat { (1, 2) } else { (8, 8) };
    let case = |((test, workgroups, threads, most), pes): ((_, _, _, usize), _)| {
        let volume = volume.map_or(most, |limit| limit.0.min(most));
        Case { test, pes, workgroups, threads, volume, smallest, factor }
    };
    Ok(rows.into_iter().map(case).collect())
}

impl Case {
    /// How many messages a PE sends in a round.
    pub fn messages(&self, n_pes: usize, wave_width: u32) -> usize {
        match self.test {
            Put | Get => (self.workgroups * self.threads) as usize,
            Waveput | Waveget => (self.workgroups * self.threads.div_ceil(wave_width)) as usize,
            Wgput | Wgget => self.workgroups as usize,
            HostAllToAll | Alltoall => n_pes,
            _ => 1,
        }
    }

    pub fn sizes(&self, messages: usize) -> Vec<usize> {
        match self.test {
            HostBarrier | StreamBarrier => vec![0],
            HostFetchAdd | HostPingPong => vec![8],
            _ => std::iter::successors(Some(self.smallest), |size| Some(size * self.factor))
                .take_while(|size| size * messages <= self.volume)
                .collect(),
        }
    }
}
