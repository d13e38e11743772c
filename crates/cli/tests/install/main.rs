//! An installed folder, moved after it was made, as users' builds meet it.

mod check;
mod collectives;
mod job_exit;
mod openshmem;
mod openshmem_names;
mod packages;
mod process;
mod site;
mod wrapper;
