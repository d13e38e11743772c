//! Which GPU each PE takes, and how the job's PEs then share them.

use std::collections::BTreeSet;

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Bootstrap, Pe, Result, Settings, log};
use oxshmem_device::{Device, gpu_choice};

/// How the job's PEs share GPUs. All PEs have the same.
#[derive(Clone, Copy)]
pub struct GpuSharing {
    /// Whether the kernels of all PEs run at once, so that one may spin on another.
    pub kernels_overlap: bool,
    /// The fewest compute units that any PE has, if a GPU is divided evenly among its PEs.
    pub compute_units: u32,
    /// Whether the waiting kernels of several PEs can fill one GPU together.
    pub is_crowded: bool,
}

impl GpuSharing {
    /// That of PEs which take turns on one processor.
    #[cfg(feature = "sim")]
    pub const TIME_SLICED: Self =
        Self { kernels_overlap: false, compute_units: 1, is_crowded: false };
}

/// Opens this PE's device. All PEs call it, each with the PEs of its `host`.
pub fn open(job: &dyn Bootstrap, host: &[Pe], settings: &Settings) -> Result<(Device, GpuSharing)> {
    let choice = gpu_choice(settings)?;
    let chosen = job.gather_values_among(host, choice.and_then(|it| it.chosen).unwrap_or(0))?;
    // A program that has given other PEs their GPUs has given this one GPU 0, if that cannot show.
    let stays = choice.is_some_and(|it| it.may_be_hidden) && chosen.iter().any(|&it| it != 0);
    let local_rank = host.partition_point(|&pe| pe < job.my_pe());
    let device = Device::open(settings, if stays { 0 } else { local_rank })?;

    let gpus = job.gather_values_among(host, device.uuid())?;
    let (in_use, seen) = (BTreeSet::from_iter(&gpus).len(), choice.map_or(0, |it| it.count));
    if local_rank == 0 && in_use < seen.min(host.len()) {
        log!(
            Error,
            "warning: {} PEs share {in_use} of this machine's {seen} GPUs: make each PE's own GPU \
             current before it allocates or calls init",
            host.len()
        );
    }
    let users = gpus.iter().filter(|&&it| it == device.uuid()).count() as u32;
    let is_alone = users == 1 || device.kind() == DeviceKind::Cpu;
    let overlaps = device.shares_at_once() || users == 1;
    let mine = [overlaps.into(), device.compute_units() / users, is_alone.into()];
    let least = |a: [u32; 3], b: [u32; 3]| [0, 1, 2].map(|at| a[at].min(b[at]));
    let [overlap, units, alone] = job.gather_values(mine)?.into_iter().fold(mine, least);
    let (kernels_overlap, is_crowded) = (overlap == 1, overlap == 1 && alone == 0);
    Ok((device, GpuSharing { kernels_overlap, compute_units: units.max(1), is_crowded }))
}
