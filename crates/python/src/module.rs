//! Kernels that Python compiles and launches.

use oxshmem_device::{self as device, Grid, Program};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use crate::boundary::Call;
use crate::stream::with_stream;

/// HIP or CUDA source, compiled for the job's device or found in the cache. The listed kernels may
/// call all of `<rocshmem/rocshmem.hpp>` until the job ends.
#[pyclass(frozen, module = "_rocshmem4py")]
pub struct Module(Vec<(String, device::Kernel)>);

#[pymethods]
impl Module {
    #[new]
    fn new(py: Python, source: String, kernels: Vec<String>) -> PyResult<Self> {
        Call(py, "Module").blocking(|process| {
            let program = kernels.iter().fold(Program::new("module.hip", source), Program::kernel);
            let module = process.engine.compile(&program)?;
            let find = |name: String| module.kernel(&name).map(|kernel| (name, kernel));
            kernels.into_iter().map(find).collect::<Result<_, _>>().map(Self)
        })
    }

    /// Queues a kernel. `args` has a ctypes value for each parameter; what they point at must last
    /// until the kernel has run.
    #[pyo3(signature = (kernel, workgroups, threads, args, stream = 0))]
    fn launch(
        &self,
        py: Python,
        kernel: &str,
        workgroups: u32,
        threads: u32,
        args: Vec<Bound<PyAny>>,
        stream: usize,
    ) -> PyResult<()> {
        let bytes_of = |(index, arg): (usize, &Bound<PyAny>)| match PyMemoryView::from(arg) {
            Ok(view) => view.call_method0("tobytes")?.extract::<Vec<u8>>(),
            Err(_) => Err(PyTypeError::new_err(format!(
                "Module.launch: argument {index} is {arg:?}: give a ctypes value, such as c_int"
            ))),
        };
        let mut values = args.iter().enumerate().map(bytes_of).collect::<PyResult<Vec<_>>>()?;
        Call(py, "Module.launch").blocking(|process| {
            let Some((_, function)) = self.0.iter().find(|it| it.0 == kernel) else {
                oxshmem_core::bail!(BadArgument, "the module has no kernel {kernel:?}: list it");
            };
            let (args, sizes): (Vec<_>, Vec<_>) =
                values.iter_mut().map(|it| (it.as_mut_ptr().cast(), it.len())).unzip();
            // SAFETY: the crate's contract.
            with_stream(process, stream, |stream| unsafe {
                stream.launch_untyped(function, Grid::new(workgroups, threads), &args, &sizes)
            })
        })
    }
}
