//! The one job of this process, for fronts whose calls are global and name things by plain values.

mod arguments;
mod buffers;
mod calls;
mod contexts;
mod current;
mod direct;
mod executable;
mod state;
mod symmetric_buffers;
mod teams;
pub mod units;
mod variables;

pub use arguments::{comparison, signal_update};
pub use contexts::DEFAULT_HANDLE;
pub use current::{describe, log_error, no_job};
pub use direct::DIRECT;
pub use executable::EXECUTABLE;
pub use state::Process;
pub use teams::{TeamHandle, shape};
