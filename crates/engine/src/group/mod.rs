//! Process groups: any PEs of the job, with collectives and messages on memory of any kind.
//!
//! All PEs set memory aside once, as [`Groups`]. From then on only a [`Group`]'s members make it.

mod collectives;
mod founding;
mod host_messages;
mod state;

pub use collectives::Pattern;
pub use founding::Groups;
pub use host_messages::Pending;
pub use state::Group;
