//! The backends that are built, the choice among them, and calls to the chosen one.

mod choice;
mod dispatch;
mod traced;

pub use choice::{choose, default_device, probe, readiness};
pub use dispatch::{Backend, Connected, Entry};
pub use traced::Traced;
pub(crate) use traced::verb_of;
