//! The library's log: `tracing` events with the target `oxshmem`, as `ROCSHMEM_DEBUG_LEVEL` allows.
//!
//! A program's own subscriber gets them, and without one they go to standard error. No global
//! subscriber is set here, since a program that set its own afterwards would panic.
//!
//! The line that says why a job ends is no log event: it is always printed.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[doc(hidden)]
pub use tracing;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level, dispatcher};

pub use crate::settings::DebugLevel;
use crate::settings::Settings;

/// Logs a line at a [`DebugLevel`], as in `log!(Warn, "{me} uses {path}")`.
#[macro_export]
macro_rules! log {
    ($level:ident, $($message:tt)+) => {{
        use $crate::log::{DebugLevel, emit, severity, tracing::event};
        emit(DebugLevel::$level, || {
            event!(target: "oxshmem", severity(DebugLevel::$level), $($message)+)
        })
    }};
}

static LEVEL: LazyLock<AtomicU8> =
    LazyLock::new(|| AtomicU8::new(Settings::from_env().unwrap_or_default().debug_level as u8));

static STDERR: LazyLock<Dispatch> = LazyLock::new(|| {
    let format = tracing_subscriber::fmt().without_time().with_level(false);
    format.with_max_level(Level::TRACE).with_writer(std::io::stderr).into()
});

/// Replaces the environment's level with that of a job's settings.
pub fn set_level(level: DebugLevel) {
    LEVEL.store(level as u8, Relaxed);
}

#[doc(hidden)]
pub const fn severity(level: DebugLevel) -> Level {
    match level {
        DebugLevel::None | DebugLevel::Error => Level::ERROR,
        DebugLevel::Warn => Level::WARN,
        _ => Level::INFO,
    }
}

#[doc(hidden)]
pub fn emit(level: DebugLevel, event: impl FnOnce()) {
    if level as u8 > LEVEL.load(Relaxed) {
        return;
    }
    if dispatcher::get_default(Dispatch::is::<NoSubscriber>) {
        dispatcher::with_default(&STDERR, event)
    } else {
        event()
    }
}
