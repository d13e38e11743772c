//! Where oxshmem's kernels run: CUDA, HIP or the CPU.
