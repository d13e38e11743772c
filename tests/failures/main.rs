//! How jobs end when something goes wrong, and that they last when nothing does, on every backend.

oxshmem_testing::define_every_backend!();

mod hang_reports;
mod job;
mod kernels;
mod kills;
mod known_faults;
mod limits;
mod overdue;
mod soak;
mod start_up;
