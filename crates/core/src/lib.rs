//! The transport trait of oxshmem, and all that is written once above it.

mod backoff;
mod bootstrap;
mod error;
mod ids;
pub mod settings;

pub use backoff::Backoff;
pub use bootstrap::Bootstrap;
pub use error::{Error, ErrorKind, Result};
pub use ids::*;
pub use settings::Settings;
