//! What PEs tell each other before they allocate: settings that must be equal, cores and GPUs.

use std::collections::BTreeSet;

use oxshmem_boot::Job;
use oxshmem_core::settings::{BackendKind, Size};
use oxshmem_core::{Backoff, Bootstrap, Pe, Result, Settings, bail};
use oxshmem_device::Device;
use rustix::thread::{CpuSet, sched_getaffinity};

/// Refuses PEs whose settings differ where they must not, and tunes waits to the cores at hand.
pub fn compare(
    job: &Job,
    backend: BackendKind,
    device: &Device,
    settings: &Settings,
) -> Result<()> {
    let mine = [
        format!("ROCSHMEM_BACKEND={backend}"),
        format!("OXSHMEM_DEVICE={}", device.kind()),
        format!("ROCSHMEM_HEAP_SIZE={}", Size(settings.heap_size)),
        format!("ROCSHMEM_MAX_NUM_TEAMS={}", settings.max_teams),
        format!("OXSHMEM_TIMEOUT {}", if settings.timeout.is_some() { "on" } else { "off" }),
        format!("ROCSHMEM_DISABLE_MIXED_IPC={}", u8::from(settings.disable_mixed_ipc)),
    ];
    for (pe, theirs) in (0..).map(Pe).zip(job.all_gather(mine.join("\n").as_bytes())?) {
        let theirs = String::from_utf8_lossy(&theirs);
        if let Some((mine, theirs)) = mine.iter().zip(theirs.lines()).find(|(a, b)| a != b) {
            // Every PE finds a difference. Once they have left, none is ended before it can say so.
            job.leave()?;
            bail!(Mismatch, "this PE has {mine} and {pe} has {theirs}: give all PEs one value");
        }
    }

    // A launcher may have bound each PE to a core of its own, so it is their union that counts.
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let cores: Vec<u16> = cores.map(|core| core as u16).collect();
    let all = job.all_gather(bytemuck::cast_slice(&cores))?;
    let on_node = (0..).map(Pe).zip(&all).filter(|&(pe, _)| job.is_intra_node(pe));
    let cores: BTreeSet<_> = on_node.flat_map(|(_, cores)| cores.chunks(2)).collect();
    Backoff::set_oversubscribed(job.local_size() > cores.len());
    Ok(())
}

/// Whether the kernels of all PEs on this machine run at once, so that one may spin on another.
pub fn kernels_overlap(job: &Job, device: &Device) -> Result<bool> {
    let gpu = device.uuid();
    let gpus = job.all_gather(if device.shares_at_once() { &[] } else { &gpu })?;
    let exclusive: Vec<_> = gpus.iter().filter(|id| !id.is_empty()).collect();
    Ok(exclusive.iter().collect::<BTreeSet<_>>().len() == exclusive.len())
}
