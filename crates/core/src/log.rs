//! The library's log: `tracing` events with the target `oxshmem`, as `ROCSHMEM_DEBUG_LEVEL` allows.
//!
//! A program's own subscriber gets them, and without one they go to standard error. No global
//! subscriber is set here, since a program that set its own afterwards would panic.
//!
//! The line that says why a job ends is no log event: it is always printed.

use std::fmt::Arguments;
use std::io::{Write, stderr};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher};

use crate::settings::{DebugLevel, Settings};

/// Logs a line at a [`DebugLevel`], as in `log!(Warn, "{me} uses {path}")`.
#[macro_export]
macro_rules! log {
    ($level:ident, $($message:tt)+) => {
        $crate::log::emit($crate::settings::DebugLevel::$level, format_args!($($message)+))
    };
}

const NO_JOB_YET: u8 = u8::MAX;
static LEVEL: AtomicU8 = AtomicU8::new(NO_JOB_YET);

/// Replaces the environment's level with that of a job's settings.
pub fn set_level(level: DebugLevel) {
    LEVEL.store(level as u8, Relaxed);
}

#[doc(hidden)]
#[cold]
pub fn emit(level: DebugLevel, line: Arguments) {
    let allowed = match LEVEL.load(Relaxed) {
        NO_JOB_YET => Settings::from_env().unwrap_or_default().debug_level as u8,
        of_the_job => of_the_job,
    };
    match level {
        _ if level as u8 > allowed => {}
        // One write, so that the lines of several PEs do not mix. It needs no thread-local, so exit
        // handlers can log, and a full disk or a closed pipe does not fail the call.
        _ if dispatcher::get_default(Dispatch::is::<NoSubscriber>) => {
            _ = stderr().write_all(format!("oxshmem: {line}\n").as_bytes())
        }
        DebugLevel::Error => tracing::error!(target: "oxshmem", "{line}"),
        DebugLevel::Warn => tracing::warn!(target: "oxshmem", "{line}"),
        _ => tracing::info!(target: "oxshmem", "{line}"),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};

    use super::*;

    #[test]
    fn a_programs_subscriber_gets_what_the_level_allows() {
        let mut file = tempfile::tempfile().unwrap();
        let subscriber = tracing_subscriber::fmt().without_time();
        tracing::subscriber::with_default(
            subscriber.with_writer(file.try_clone().unwrap()).finish(),
            || {
                set_level(DebugLevel::Warn);
                log!(Error, "refused on PE {}", 3);
                log!(Warn, "no window");
                log!(Info, "uses ipc");
            },
        );
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        assert_eq!(text, "ERROR oxshmem: refused on PE 3\n WARN oxshmem: no window\n");
    }
}
