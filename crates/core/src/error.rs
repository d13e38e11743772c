//! The one error type.

use std::fmt;

use crate::Pe;

/// The result of a call that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A PE number that the job or team does not have.
    BadPe,
    /// An address that is not symmetric, is misaligned or is not a live allocation.
    BadAddress,
    /// Any other argument that the call cannot take.
    BadArgument,
    /// The heap, or the memory behind it, is used up.
    OutOfMemory,
    /// A pool of contexts or teams is used up.
    Exhausted,
    /// PEs disagree on something that must be the same on all.
    Mismatch,
    /// A setting has a value that cannot be used.
    Setting,
    /// The backend or device is not built, or not on this machine.
    Unavailable,
    /// The PEs could not be started or could not connect to each other.
    StartUp,
    /// A PE failed, which ends the job.
    PeFailed,
    /// A kernel does not compile.
    Compile,
    /// The device or its driver reported a failure.
    Device,
    /// A signal, such as that of Ctrl-C, ended a wait.
    Interrupted,
}

/// A refusal or failure. Its text names the call, the PE, the value and the cure.
///
/// It is one pointer wide, so a `Result<()>` travels in a register.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    call: Option<(&'static str, Pe)>,
    message: String,
}

impl Error {
    /// An error whose `message` gives the value at fault and the cure.
    #[cold]
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, call: None, message: message.into() }))
    }

    /// Names the call that failed and the PE that made it. The outermost caller's name stands.
    #[cold]
    #[must_use]
    #[doc(hidden)]
    pub fn in_call(mut self, call: &'static str, pe: Pe) -> Self {
        self.0.call = Some((call, pe));
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((call, pe)) = self.0.call {
            write!(f, "{call} on {pe}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

/// The same text as `Display`, because `main` and `unwrap` show this form to users.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] from the name of an [`ErrorKind`] and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($format)+))
    };
}

/// Returns an [`error!`] from the calling function.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}
