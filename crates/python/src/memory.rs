//! Symmetric memory, who owns a block of it, and registered buffers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use oxshmem::front::Engine;
use oxshmem_capi::memory;
use oxshmem_core::mutex::lock;
use oxshmem_core::{Contents, bail};
use pyo3::prelude::*;

use crate::add_functions;
use crate::boundary::{Call, pointer, with_job};

const BLOCK_ALIGN: usize = 128;
const MIN_ALIGN: usize = 8;

/// The blocks that a [`Lease`] owns, and a token of that lease. A free takes its block out, so a
/// lease never lets go of a later block at the same address.
static OWNERS: Mutex<BTreeMap<usize, Arc<()>>> = Mutex::new(BTreeMap::new());

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    add_functions!(module: rocshmem_malloc, rocshmem_calloc, rocshmem_align, rocshmem_free,
        rocshmem_ptr, rocshmem_buffer_register, rocshmem_buffer_unregister,
        rocshmem_buffer_unregister_all);
    module.add_class::<Lease>()
}

fn allocate(call: Call, bytes: usize, align: usize, contents: Contents) -> PyResult<usize> {
    call.collective(|process| {
        if align < MIN_ALIGN {
            bail!(BadArgument, "cannot align to {align}: give {MIN_ALIGN} or more");
        }
        match process.engine.runtime().allocate(bytes, align, contents)?.expose_provenance() {
            0 => bail!(BadArgument, "a block cannot have 0 bytes: ask for 1 or more"),
            address => Ok(address),
        }
    })
}

/// Allocates `size` bytes on every PE, as a barrier, and gives this PE's address of them.
#[pyfunction]
fn rocshmem_malloc(py: Python, size: usize) -> PyResult<usize> {
    allocate(Call(py, "rocshmem_malloc"), size, BLOCK_ALIGN, Contents::Any)
}

/// As `rocshmem_malloc`, for `count * size` bytes of zeros.
#[pyfunction]
fn rocshmem_calloc(py: Python, count: usize, size: usize) -> PyResult<usize> {
    allocate(Call(py, "rocshmem_calloc"), count.saturating_mul(size), BLOCK_ALIGN, Contents::Zeroed)
}

/// As `rocshmem_malloc`, aligned to a power of two from 8 up.
#[pyfunction]
fn rocshmem_align(py: Python, alignment: usize, size: usize) -> PyResult<usize> {
    allocate(Call(py, "rocshmem_align"), size, alignment, Contents::Any)
}

/// Frees a block on every PE, after a barrier. Zero frees nothing.
#[pyfunction]
fn rocshmem_free(py: Python, ptr: usize) -> PyResult<()> {
    Call(py, "rocshmem_free").collective(|process| {
        process.engine.runtime().free(pointer(ptr))?;
        lock(&OWNERS).remove(&ptr);
        Ok(())
    })
}

/// Where `pe`'s copy of `dest` lies in this process, or 0 if it is not mapped.
#[pyfunction]
fn rocshmem_ptr(dest: usize, pe: i32) -> usize {
    // SAFETY: the job is held.
    let find = || unsafe { memory::oxshmem_peer_pointer(pointer(dest), pe) }.expose_provenance();
    with_job(|_| Ok(find())).unwrap_or(0)
}

/// Makes a buffer fit to be the local side of puts and gets. It gives 0, or 1 and a line on
/// standard error.
#[pyfunction]
fn rocshmem_buffer_register(py: Python, addr: usize, length: usize) -> PyResult<i32> {
    Call(py, "rocshmem_buffer_register").blocking(|_| {
        let name = c"rocshmem_buffer_register".as_ptr();
        // SAFETY: the job is held, and the crate's contract covers the buffer.
        Ok(unsafe { memory::oxshmem_register_buffer(name, pointer(addr), length) })
    })
}

/// Undoes a registration. It gives 0, or 1 and a line on standard error.
#[pyfunction]
fn rocshmem_buffer_unregister(py: Python, addr: usize) -> PyResult<i32> {
    Call(py, "rocshmem_buffer_unregister").blocking(|_| {
        let name = c"rocshmem_buffer_unregister".as_ptr();
        // SAFETY: the job is held.
        Ok(unsafe { memory::oxshmem_unregister_buffer(name, pointer(addr)) })
    })
}

/// Undoes every registration.
#[pyfunction]
fn rocshmem_buffer_unregister_all(py: Python) -> PyResult<()> {
    Call(py, "rocshmem_buffer_unregister_all").blocking(|_| {
        // SAFETY: the job is held.
        unsafe { memory::oxshmem_unregister_buffers(c"rocshmem_buffer_unregister_all".as_ptr()) };
        Ok(())
    })
}

/// Keeps this PE's heap mapped, even past the job's end. It may own one block, which it lets go of
/// when it dies, without waiting for any PE.
#[pyclass(frozen, name = "_Lease", module = "_rocshmem4py")]
pub struct Lease {
    pub engine: Arc<Engine>,
    block: Option<(usize, Weak<()>)>,
}

#[pymethods]
impl Lease {
    #[new]
    fn new(py: Python, block: Option<usize>) -> PyResult<Self> {
        let engine = Call(py, "SymmetricBuffer").quick(|process| Ok(process.engine.clone()))?;
        let own = |block| {
            let token = Arc::new(());
            lock(&OWNERS).insert(block, token.clone());
            (block, Arc::downgrade(&token))
        };
        Ok(Self { engine, block: block.map(own) })
    }

    /// Whether the job still runs, and any block is still this lease's.
    #[getter]
    fn is_live(&self) -> bool {
        let is_its_job =
            with_job(|job| Ok(job.is_some_and(|it| Arc::ptr_eq(&it.engine, &self.engine))));
        is_its_job.unwrap_or(false) && self.block.as_ref().is_none_or(|it| it.1.strong_count() > 0)
    }

    /// The heap's device, by DLPack's numbers.
    #[getter]
    fn device(&self) -> (i32, i32) {
        crate::dlpack::place(self.engine.device())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((block, _)) = self.block.as_ref().filter(|it| it.1.strong_count() > 0) {
            lock(&OWNERS).remove(block);
            // The program may have called its own any address at all.
            _ = self.engine.runtime().abandon(pointer(*block));
        }
    }
}
