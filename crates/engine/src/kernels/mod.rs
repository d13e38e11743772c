//! The host's side of the job's kernels: what they are told, and what is read back from them.

pub mod call_log;
pub mod device_reader;
pub mod state;
pub mod waits;
