//! Tests of `<rocshmem/rocshmem.hpp>` and the library under it, through real compilers and jobs.

mod host;
mod support;
