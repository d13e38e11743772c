//! Which devices this machine has, and which of them a PE takes.

use std::path::Path;

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, Settings, bail, threads};

use crate::cpu::Cpu;
use crate::driver::{Driver, Properties};
use crate::{Found, GpuChoice, gpu};

/// The kinds of device, in the order in which they are preferred.
const KINDS: [DeviceKind; 3] = [DeviceKind::Hip, DeviceKind::Cuda, DeviceKind::Cpu];

/// For each kind of device, its devices, or why there are none and the cure.
pub fn probe(settings: &Settings) -> Vec<(DeviceKind, Result<Vec<Found>>)> {
    let find = |kind| match kind {
        DeviceKind::Cpu => {
            let cpu = Cpu::shared(settings);
            let Properties { name, capabilities, .. } = cpu.properties();
            Ok(vec![Found { name: name.clone(), capabilities: *capabilities, peers: vec![None] }])
        }
        _ if lacks_driver(kind, settings) => {
            bail!(Unavailable, "there is no hip device: /dev/kfd is missing; load AMD's driver")
        }
        // A driver starts its threads when it is first called.
        _ => threads::without_signals(|| gpu::find(kind)),
    };
    KINDS.into_iter().map(|kind| (kind, find(kind))).collect()
}

/// The kind that [`Device::open`](crate::Device::open) takes.
pub fn choose(settings: &Settings) -> DeviceKind {
    let is_present = |&kind: &DeviceKind| {
        !lacks_driver(kind, settings) && threads::without_signals(|| gpu::is_present(kind))
    };
    settings.device.or_else(|| KINDS.into_iter().find(is_present)).unwrap_or(DeviceKind::Cpu)
}

/// The program's choice among the GPUs of that kind, unless it is the CPU.
pub fn gpu_choice(settings: &Settings) -> Result<Option<GpuChoice>> {
    let kind = Some(choose(settings)).filter(|&kind| kind != DeviceKind::Cpu);
    kind.map(|kind| threads::without_signals(|| gpu::choice(kind))).transpose()
}

/// HIP's runtime brings LLVM with it, so it is loaded only where it is named or may find a GPU.
fn lacks_driver(kind: DeviceKind, settings: &Settings) -> bool {
    let has_driver = || ["/dev/kfd", "/dev/dxg"].iter().any(|it| Path::new(it).exists());
    cfg!(feature = "hip")
        && kind == DeviceKind::Hip
        && settings.device != Some(kind)
        && !has_driver()
}
