//! What a HIP call gives back.

use oxshmem_core::{Error, ErrorKind};

/// HIP's errors, with HIP's numbers.
#[derive(Clone, Copy)]
#[repr(i32)]
#[allow(missing_docs, reason = "HIP documents them")]
pub enum Status {
    Success = 0,
    InvalidValue = 1,
    OutOfMemory = 2,
    InvalidConfiguration = 9,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidHandle = 400,
    NotReady = 600,
    LaunchFailure = 719,
    CooperativeLaunchTooLarge = 720,
    NotSupported = 801,
    Unknown = 999,
}

impl Status {
    /// A status is only a number, so the reason is logged.
    pub(super) fn because(self, why: impl std::fmt::Display) -> Self {
        oxshmem_core::log!(Error, "{why}");
        self
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error.kind() {
            // Programs probe for how much they can have.
            ErrorKind::OutOfMemory => Self::OutOfMemory,
            ErrorKind::Device => Self::LaunchFailure.because(error),
            ErrorKind::Unavailable => Self::NotSupported.because(error),
            _ => Self::InvalidValue.because(error),
        }
    }
}

/// Logs why an argument is refused.
pub(super) fn invalid(why: impl std::fmt::Display) -> Status {
    Status::InvalidValue.because(why)
}

pub(super) type Outcome<T = ()> = Result<T, Status>;
