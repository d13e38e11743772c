//! The safe API and the kernels' copies, across real processes, on whichever device there is.

mod bulk;
mod copies;
mod costs;
mod errors;
mod launching;
mod reclaim;
mod worlds;
