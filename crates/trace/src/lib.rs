//! Records an oxshmem job as one Perfetto trace, and reads it back.
//!
//! | Step | Who | Module |
//! |---|---|---|
//! | A call or marker becomes a record in a bounded buffer | the thread that makes it | `record`, `buffer` |
//! | Records and the device's times become packets, every 10 ms | one thread in each PE | `session`, `packet_writer` |
//! | Packets are appended to the job's one file | the same thread | `spool` |
//! | Signals are joined to the waits that they ended | PE 0 at the end, or the launcher | `merge`, `flows` |
//!
//! The file is a whole trace after each append, so no process has to survive for it to open.

mod buffer;
mod clock;
mod event;
mod exit_flush;
mod flows;
mod function_names;
mod marker;
mod merge;
mod packet_writer;
mod proto;
mod read;
mod record;
mod session;
mod spool;
#[cfg(test)]
mod tests;
mod timeline;

pub use clock::{bracket, moment, now};
pub use event::{Category, Op, Track, Verb};
pub use exit_flush::{flush, program_handles};
pub use function_names::function_at;
pub use marker::{Marker, marker, markers_are_heard, pop_marker, push_marker};
pub use merge::mend;
pub use packet_writer::PacketWriter;
pub use read::MAX_BYTES;
pub use record::{Call, call, is_on, note, operation, saw};
pub use session::Session;
pub use spool::prepare;
pub use timeline::{Flow, Slice, Trace, TrackName};

use oxshmem_core::mutex::lock;
