//! What PEs tell each other before they allocate: settings that must be equal, cores and nodes.

use std::collections::BTreeSet;

use oxshmem_boot::Job;
use oxshmem_core::settings::{BackendKind, Size};
use oxshmem_core::{Backoff, Bootstrap, Nodes, Pe, Result, Segment, Settings, Transport, bail};
use rustix::thread::{CpuSet, sched_getaffinity};

/// Refuses PEs whose settings, each of which is a line of `mine`, differ.
pub fn require_equal(job: &Job, mine: &[String]) -> Result<()> {
    for (pe, theirs) in (0..).map(Pe).zip(job.all_gather(mine.join("\n").as_bytes())?) {
        let theirs = String::from_utf8_lossy(&theirs);
        if let Some((mine, theirs)) = mine.iter().zip(theirs.lines()).find(|(a, b)| a != b) {
            // Every PE finds a difference. Once they have left, none is ended before it can say so.
            job.leave()?;
            bail!(Mismatch, "this PE has {mine} and {pe} has {theirs}: give all PEs one value");
        }
    }
    Ok(())
}

/// Refuses PEs whose settings differ where they must not.
pub fn compare(job: &Job, backend: BackendKind, settings: &Settings) -> Result<()> {
    let mine = [
        format!("ROCSHMEM_BACKEND={backend}"),
        format!("ROCSHMEM_HEAP_SIZE={}", Size(settings.heap_size.bytes)),
        format!("ROCSHMEM_MAX_NUM_TEAMS={}", settings.max_teams),
        format!("OXSHMEM_TIMEOUT {}", if settings.timeout.is_some() { "on" } else { "off" }),
        format!("ROCSHMEM_DISABLE_MIXED_IPC={}", u8::from(settings.disable_mixed_ipc)),
        format!("OXSHMEM_STAGING_SIZE={}", or_auto(settings.staging_size.map(Size))),
        format!("OXSHMEM_COLLECTIVE_ALGORITHM={}", or_auto(settings.collective_algorithm)),
        format!("OXSHMEM_COLLECTIVE_WORKGROUPS={}", or_auto(settings.collective_workgroups)),
        format!("OXSHMEM_SIM_NODES={:?}", settings.sim_nodes),
    ];
    require_equal(job, &mine)
}

/// Tunes waits to the cores that the PEs of this `host` have.
pub fn count_cores(job: &dyn Bootstrap, host: &[Pe]) -> Result<()> {
    // A launcher may have bound each PE to a core of its own, so it is their union that counts.
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let cores: Vec<u16> = cores.map(|core| core as u16).collect();
    let all = job.gather_among(host, bytemuck::cast_slice(&cores))?;
    let cores: BTreeSet<_> = all.iter().flat_map(|cores| cores.chunks(2)).collect();
    Backoff::set_oversubscribed(host.len() > cores.len());
    Ok(())
}

fn or_auto(value: Option<impl ToString>) -> String {
    value.map_or("auto".into(), |it| it.to_string())
}

/// Groups the PEs by whose heaps they map.
pub fn nodes(job: &dyn Bootstrap, transport: &impl Transport) -> Result<Nodes> {
    let is_mapped = |&pe: &u32| transport.mapping(Pe(pe), Segment::HEAP).is_some();
    let first = (0..job.my_pe().0).find(is_mapped).unwrap_or(job.my_pe().0);
    Ok(job.gather_values(first)?.into_iter().collect())
}
