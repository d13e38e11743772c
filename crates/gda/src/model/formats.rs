//! The structures and constants of `infiniband/mlx5dv.h`.
#![allow(missing_docs, dead_code, non_camel_case_types, non_upper_case_globals)]
#![allow(clippy::all, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/formats.rs"));
