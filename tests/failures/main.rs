//! How jobs end when something goes wrong, and that they last when nothing does, on every backend.

#[path = "../ordering/backends.rs"]
#[allow(dead_code)]
mod backends;

mod kills;
mod known_faults;
mod limits;
mod overdue;
mod soak;
mod start_up;
mod stuck;
mod support;
