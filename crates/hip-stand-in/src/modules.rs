//! Loading code and launching its kernels. Nothing is ever unloaded.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use oxshmem_device::{Grid, Kernel, Module};

use crate::api::*;
use crate::compiler::Code;
use crate::machine::{COMPUTE_UNITS, SHARED_BYTES, target};
use crate::streams::Handle;

calls! {
    fn hipModuleLoadData(out: *mut &Module, code: *const c_char) {
        let code = Code::read(code)?;
        require(code.target == target(), NO_BINARY_FOR_GPU)?;
        *out = Box::leak(Box::new(code.compile()?));
    }

    fn hipModuleGetFunction(out: *mut &Kernel, module: &Module, name: *const c_char) {
        *out = Box::leak(Box::new(module.kernel(&text(name)).map_err(|_| NOT_FOUND)?));
    }

    fn hipModuleGetGlobal(out: *mut *mut u8, len: *mut usize, module: &Module, name: *const c_char) {
        (*out, *len) = module.global(&text(name)).ok_or(NOT_FOUND)?;
    }

    fn hipFuncGetAttribute(out: *mut i32, _: u32, _: Raw) {
        *out = 1024;
    }

    fn hipModuleLaunchKernel(
        kernel: &'static Kernel, x: u32, y: u32, z: u32, threads_x: u32, threads_y: u32, threads_z: u32,
        shared_bytes: u32, stream: Handle, args: *const *const MaybeUninit<u8>, _: Raw,
    ) {
        let grid = Grid::new((x, y, z), (threads_x, threads_y, threads_z)).shared_bytes(shared_bytes as usize);
        let sizes = kernel.parameter_sizes().expect("the CPU device knows them");
        let copy = |(at, &size)| std::slice::from_raw_parts(*args.add(at), size).to_vec();
        let values = Vec::from_iter(sizes.iter().enumerate().map(copy));
        // Each compute unit then has a workgroup that takes all of its shared memory.
        let fills = shared_bytes == SHARED_BYTES && x * y * z >= COMPUTE_UNITS;
        stream.add_kernel(fills, move |queue| {
            let addresses = Vec::from_iter(values.iter().map(|it| it.as_ptr().cast_mut().cast()));
            queue.launch_untyped(kernel, grid, &addresses, sizes)
        })?;
    }
}
