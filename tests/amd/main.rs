//! The `hip` device's host code, on a stand-in for ROCm. It says nothing of kernels on an AMD GPU.

mod command;
mod jobs;
