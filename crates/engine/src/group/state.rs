//! What a member keeps of a group, and what all of a PE's groups share.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use oxshmem_core::group::Inboxes;
use oxshmem_core::{Error, ErrorKind, Result, Team, bail};
use oxshmem_device::Kernel;

use crate::stream::Staging;
use crate::{Channels, Engine};

pub(super) struct Shared {
    pub inboxes: Inboxes,
    /// Whether a thread of the library's moves the host's messages.
    pub has_courier: AtomicBool,
    /// Whether a wait has been cut short, which has left this PE out of step with some others.
    pub is_out_of_step: AtomicBool,
    /// The kernel of the streams' messages. The CPU device compiles it on first use.
    pub kernel: Arc<OnceLock<Result<Kernel>>>,
    pub engine: Arc<Engine>,
}

/// This PE's part of a group. Its errors carry no call name.
pub struct Group {
    pub(super) id: u64,
    pub(super) team: Team,
    pub(super) staging: Staging,
    /// The program's messages on streams.
    pub(super) messages: Result<Channels>,
    /// Those of uneven collectives, unless the members pull those from each other's staging.
    pub(super) exchanges: Option<Result<Channels>>,
    /// Why no call can be made any more.
    pub(super) failure: OnceLock<Error>,
    pub(super) shared: Arc<Shared>,
}

impl Group {
    /// Whether it is a group of this PE, and not of an earlier job's.
    #[inline]
    pub fn belongs_to(&self, engine: &Arc<Engine>) -> bool {
        Arc::ptr_eq(&self.shared.engine, engine)
    }

    /// How long a wait on the host may last before its call fails.
    pub fn set_timeout(&self, timeout: Duration) {
        self.team.set_timeout(timeout);
    }

    /// Fails the calls that wait on the host, and all later ones.
    pub fn abort(&self) {
        self.fail(&Error::new(ErrorKind::Interrupted, "the group was aborted"));
        self.team.set_timeout(Duration::ZERO);
    }

    fn fail(&self, error: &Error) {
        self.shared.is_out_of_step.store(true, Relaxed);
        _ = self.failure.set(error.clone());
    }

    /// Does `work`, unless the group or the job has failed. A wait that it gives up fails the group.
    #[inline]
    pub(super) fn while_whole<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        self.shared.engine.job().require_peers()?;
        if let Some(earlier) = self.failure.get() {
            bail!(PeFailed, "the group can no longer be used, since {earlier}");
        }
        work().inspect_err(|error| {
            if matches!(error.kind(), ErrorKind::PeFailed | ErrorKind::Interrupted) {
                self.fail(error);
            }
        })
    }
}
