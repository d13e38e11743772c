//! One body of tests for whichever device `OXSHMEM_DEVICE` picks, and those of the CPU alone.

mod compile;
mod cpu;
mod harness;
mod kernels;
mod memory;
mod streams;
