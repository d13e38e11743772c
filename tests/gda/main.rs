//! The RDMA backend, on the software mlx5 and on whichever NIC there is. Its conformance and litmus
//! tests are in `ordering`.

mod entries;
mod failures;
mod jobs;
mod scale;
mod traffic;
