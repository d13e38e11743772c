//! A stand-in for `libamdhip64` and `libhiprtc`, for tests only. Its kernels run on the CPU device.
//!
//! It has the habits of ROCm that `docs/hardware.md` lists:
//!
//! - A short copy is a kernel that goes byte by byte, and no kernel starts on a GPU that is full.
//! - The streams of one priority share four hardware queues.
//! - `hipSetDevice` leaves no mark, and an allocation does.
//! - Code loads only in the XNACK mode that it was compiled for.
//! - A graph leaves stream memory operations out.
//! - Version 6 refuses newer flags. Version 7 refuses an old one, keeps an error until it is read, and
//!   has its compiler in a library of its own.
//!
//! The file's name, such as `libamdhip64.so.7`, gives the version. `HIP_VISIBLE_DEVICES` chooses among
//! four GPUs, `HSA_XNACK=1` changes their mode, and `STAND_IN_PCIE=1` takes away their atomics on each
//! other.

mod api;
mod compiler;
mod machine;
mod memory;
mod modules;
mod streams;
