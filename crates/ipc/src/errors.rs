//! Why host memory cannot be shared, and the cure.

use std::io;

use oxshmem_core::settings::Size;
use oxshmem_core::{Error, Pe, error};
use rustix::io::Errno;

pub fn too_few_descriptors(cause: &io::Error) -> Option<Error> {
    matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE)).then(|| {
        error!(StartUp, "cannot share memory: too few file descriptors; raise `ulimit -n`")
    })
}

pub fn cannot_make(bytes: usize, cause: io::Error) -> Error {
    let cure = "lower ROCSHMEM_HEAP_SIZE, or raise the limit that `ulimit -a` shows for it";
    too_few_descriptors(&cause).unwrap_or_else(|| {
        error!(OutOfMemory, "cannot make or map {} of shared memory: {cause}; {cure}", Size(bytes))
    })
}

pub fn cannot_open(pe: Pe, cause: io::Error) -> Error {
    let cure = "PEs on one machine need the same user and the same PID namespace";
    too_few_descriptors(&cause)
        .unwrap_or_else(|| error!(Unavailable, "cannot open the memory of {pe}: {cause}; {cure}"))
}
