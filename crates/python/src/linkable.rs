//! What other compilers need: Triton's, to link the kernels' calls into its own code, and that of
//! torch's extensions.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use oxshmem_core::Settings;
use oxshmem_core::mutex::lock;
use oxshmem_device::{Program, cache_folder, compile_linkable};
use oxshmem_engine::Engine;
use pyo3::prelude::*;

use crate::boundary::{Call, about_job, functions};

/// The last job that was given a number. The weak reference keeps a later one from its address.
static NUMBERED: Mutex<(Weak<Engine>, u64)> = Mutex::new((Weak::new(), 0));

functions! {
    /// Compiles source to PTX for a target such as `compute_90`, or to bitcode for one such as
    /// `gfx942`. It needs no job and no GPU.
    fn _compile_linkable(Call(py, _), source: String, target: String) -> Vec<u8> {
        let program = Program::new("triton.hip", source);
        Call(py, "requires_shmem")
            .anywhere(|| compile_linkable(&program, &target, &Settings::from_env()?))
    }

    /// The folder that compiled code is kept in.
    fn _cache_folder(call) -> PathBuf {
        call.anywhere(|| cache_folder(Settings::from_env()?.cache_dir.as_ref()))
    }

    /// The macros that suit the header to the job. Outside one there are none.
    fn _kernel_macros(_) -> Vec<&'static str> {
        Ok(about_job(|job| job.engine.kernel_macros()).unwrap_or_default())
    }

    /// A number that no other job of this process has, or 0 outside a job.
    fn _job_number(_) -> u64 {
        let number = about_job(|job| {
            let mut last = lock(&NUMBERED);
            if last.0.as_ptr() != Arc::as_ptr(&job.engine) {
                *last = (Arc::downgrade(&job.engine), last.1 + 1);
            }
            last.1
        });
        Ok(number.unwrap_or(0))
    }
}
