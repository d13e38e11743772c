//! What a backend needs of the launcher.

use std::env;
use std::ffi::OsString;

/// By default CUDA loads a kernel at its first launch. That waits for running kernels, and keeps the
/// proxy from making the copies that those may be waiting for.
const LOADING: &str = "CUDA_MODULE_LOADING";
/// How many hardware queues a process's streams share: 8, or 2 under MPS. A stream that waits for an
/// inter-node PE holds one, and the proxy's copies hang unless another is free.
const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
/// Under MPS, a GPU's processes draw their queues from one pool. A job keeps to this many of it.
const QUEUES_OF_A_JOB: usize = 64;

/// How a backend's PEs must be started.
#[derive(Debug, Default)]
pub struct LaunchNeeds {
    /// Variables for their environment. The user's own values stand.
    pub env: Vec<(&'static str, String)>,
    /// The `mpirun` that must start them, with its arguments; and whether its ranks start with no
    /// signal blocked, whichever it has blocked itself.
    pub mpirun: Option<(Vec<OsString>, bool)>,
}

impl LaunchNeeds {
    /// What lets the proxies of `n_pes` PEs make progress beside kernels that wait for them.
    pub fn of_proxy(n_pes: usize) -> Self {
        let queues = QUEUES_OF_A_JOB / n_pes.clamp(2, 64).next_power_of_two();
        let queues = (queues >= 8).then(|| (QUEUES, queues.to_string()));
        Self { env: [(LOADING, "EAGER".into())].into_iter().chain(queues).collect(), mpirun: None }
    }
}

/// What a job with a proxy on a CUDA device must be told, if its launcher was not ours.
pub fn lazy_loading_warning() -> Option<String> {
    env::var(LOADING).ok().is_none_or(|it| !it.eq_ignore_ascii_case("EAGER")).then(|| {
        format!(
            "a kernel's first launch can hang this job while another kernel waits for the network: \
             start it with {LOADING}=EAGER"
        )
    })
}
