//! The `oxshmem` command, as a user runs it.

mod bench;
mod hardware;
mod headers;
mod info_and_run;
mod verify;
