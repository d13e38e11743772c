//! The flags that pick a backend and a device, and how PEs are started with them.

use std::ffi::OsStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use oxshmem::{BackendKind, DeviceKind, Settings};
use oxshmem_boot::Launcher;
use oxshmem_engine::launcher;
use strum::VariantArray;

/// Parses the name of one of `T`'s variants, in any case.
pub fn word<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + Copy + Into<&'static str> + Send + Sync,
{
    let variants = || T::VARIANTS.iter().copied();
    let find = move |word: String| variants().find(|&it| word.eq_ignore_ascii_case(it.into()));
    PossibleValuesParser::new(variants().map(T::into))
        .try_map(move |it| find(it).ok_or("no such value"))
}

/// The setting that makes a network backend carry the traffic between PEs of one machine too.
pub const ALL_OVER_THE_NETWORK: &str = "ROCSHMEM_DISABLE_MIXED_IPC";

/// Whether a test or a measurement of a backend must give that setting, because the user has not.
pub fn routing_is_unset() -> bool {
    std::env::var_os(ALL_OVER_THE_NETWORK).is_none_or(|it| it.to_string_lossy().trim().is_empty())
}

/// How many PEs try out this machine: one for each GPU, and at least two.
pub fn one_for_each_gpu(settings: &Settings) -> usize {
    oxshmem_device::gpu_choice(settings).ok().flatten().map_or(2, |it| it.count.max(2))
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Choice {
    /// How PEs reach each other, in place of ROCSHMEM_BACKEND.
    #[arg(long, ignore_case = true, value_parser = word::<BackendKind>())]
    pub backend: Option<BackendKind>,
    /// Where kernels run and the heap lives, in place of OXSHMEM_DEVICE.
    #[arg(long, ignore_case = true, value_parser = word::<DeviceKind>())]
    pub device: Option<DeviceKind>,
}

impl Choice {
    /// A job of `n_pes` processes of `program`, which have this choice in their settings.
    pub fn launcher(self, n_pes: usize, program: impl AsRef<OsStr>) -> Launcher {
        self.given_to(|settings| launcher(n_pes, program, settings))
    }

    /// The job that `make` gives for the PEs' settings, with this choice in them.
    pub fn given_to(self, make: impl FnOnce(&Settings) -> Launcher) -> Launcher {
        let backend = self.backend.map(|kind| ("ROCSHMEM_BACKEND", kind.to_string()));
        let device = self.device.map(|kind| ("OXSHMEM_DEVICE", kind.to_string()));
        let settings = backend.into_iter().chain(device);
        // A bad setting is refused when the job is run.
        let mut theirs = Settings::from_env().unwrap_or_default();
        theirs.backend = self.backend.or(theirs.backend);
        settings.fold(make(&theirs), |job, (name, value)| job.env(name, value))
    }
}
