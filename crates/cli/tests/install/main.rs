//! An installed folder, moved after it was made, as users' builds meet it.

mod check;
mod collectives;
mod fortran;
mod job_exit;
mod launching;
mod openshmem;
mod openshmem_names;
mod packages;
mod process;
mod site;
mod tools;
mod wrapper;
