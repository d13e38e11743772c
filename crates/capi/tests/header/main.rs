//! Tests of `<rocshmem/rocshmem.hpp>` and the library under it, through real compilers and jobs.

mod assembly;
mod c_names;
mod compile;
mod every_way;
mod host;
mod kernels;
mod names;
mod programs;
mod vendors;
