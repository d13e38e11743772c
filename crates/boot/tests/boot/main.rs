//! Start-up and failure, with real processes.

mod death;
mod launcher;
mod machines;
mod other_launchers;
mod pes;
mod scale;
mod unique_id;
