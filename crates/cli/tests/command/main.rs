//! The `oxshmem` command, as a user runs it.

mod bench;
mod info_and_run;
mod verify;
