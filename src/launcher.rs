//! What each backend needs of the launcher.

use std::env;
use std::ffi::OsStr;

use oxshmem_boot::Launcher;
use oxshmem_core::Settings;
use oxshmem_core::settings::BackendKind;
#[cfg(feature = "ro")]
use oxshmem_ro::Mpirun;

/// By default CUDA loads a kernel at its first launch. That waits for running kernels, and keeps the
/// proxy from making the copies that those may be waiting for.
const LOADING: &str = "CUDA_MODULE_LOADING";
/// How many hardware queues a process's streams share: 8, or 2 under MPS. A stream that waits for a
/// far PE holds one, and the proxy's copies hang unless another is free.
const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
/// Under MPS, a card's processes draw their queues from one pool. A job keeps to this many of it.
const QUEUES_OF_A_JOB: usize = 64;

/// What a job with a proxy on a CUDA device must be told, if its launcher was not ours.
pub(crate) fn warning_of_lazy_loading() -> Option<String> {
    env::var(LOADING).ok().is_none_or(|it| !it.eq_ignore_ascii_case("EAGER")).then(|| {
        format!(
            "a kernel's first launch can hang this job while another kernel waits for a far PE: \
             start it with {LOADING}=EAGER"
        )
    })
}

/// Starts `n_pes` processes of `program` on this machine, as the backend of `settings` needs.
pub fn launcher(n_pes: usize, program: impl AsRef<OsStr>, settings: &Settings) -> Launcher {
    let mut launcher = Launcher::new(n_pes, program);
    if settings.backend.is_some_and(|it| it != BackendKind::Ipc) {
        if env::var_os(LOADING).is_none() {
            launcher = launcher.env(LOADING, "EAGER");
        }
        let queues = QUEUES_OF_A_JOB / n_pes.clamp(2, 64).next_power_of_two();
        if queues >= 8 && env::var_os(QUEUES).is_none() {
            launcher = launcher.env(QUEUES, queues.to_string());
        }
    }
    match settings.backend {
        #[cfg(feature = "ro")]
        Some(BackendKind::Ro) => {
            let Mpirun { command, env, unblocks_signals } = Mpirun::local(n_pes, settings);
            let launcher = launcher.through(command, unblocks_signals);
            env.into_iter().fold(launcher, |it, (name, value)| it.env(name, value))
        }
        _ => launcher,
    }
}
