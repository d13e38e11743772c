//! Compiled code, and the kernels and variables in it.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use oxshmem_core::{Result, error};

use crate::device::Handle;
use crate::driver::Resource;
use crate::{Device, Program, cache};

/// A loaded program, with its own copy of the program's variables. Clones are the same module.
///
/// On a GPU the code stays loaded until the process ends, because unloading waits for all kernels.
#[derive(Clone, Debug)]
pub struct Module {
    pub(crate) handle: Arc<Handle>,
    /// Each listed kernel's name expression and symbol. A borrowed module has no list.
    symbols: Option<Arc<[(String, String)]>>,
}

/// A kernel that is ready to launch. It keeps its module alive.
#[derive(Clone, Debug)]
pub struct Kernel(pub(crate) Arc<Loaded>);

#[derive(Debug)]
pub(crate) struct Loaded {
    pub name: String,
    pub module: Module,
    pub function: Handle,
    pub max_threads: u32,
    pub parameters: Option<Vec<usize>>,
}

impl Device {
    /// Compiles a program, or finds it in the cache on disk, and loads it with all its kernels.
    pub fn compile(&self, program: &Program) -> Result<Module> {
        program.check()?;
        let folder = cache::folder(self.cache_dir.as_deref())?;
        let image = oxshmem_core::scheduler::while_busy(|| self.driver.compile(program, &folder))?;
        let module = Module {
            handle: Arc::new(self.handle(Resource::Module, self.driver.load(&image.code)?)),
            symbols: Some(program.kernels.iter().cloned().zip(image.symbols).collect()),
        };
        // A GPU loads a kernel on first use, and may then wait for a kernel that waits for this one.
        program.kernels.iter().try_for_each(|name| module.kernel(name).map(drop))?;
        drop(image.code);
        // The compiler and the loader free megabytes, which glibc would keep.
        #[cfg(target_env = "gnu")]
        // SAFETY: it touches only free memory.
        unsafe {
            libc::malloc_trim(0)
        };
        Ok(module)
    }

    /// Uses a `CUmodule`, a `hipModule_t` or the result of [`Module::raw`], without owning it. Its
    /// kernels are found by their symbols.
    ///
    /// # Safety
    ///
    /// `raw` is a module of this device, and outlives the result and its kernels.
    pub unsafe fn borrow_module(&self, raw: *mut c_void) -> Module {
        Module { handle: Arc::new(self.handle(Resource::Borrowed, raw)), symbols: None }
    }
}

impl Kernel {
    /// The size of each parameter, if the driver can tell.
    #[doc(hidden)]
    pub fn parameter_sizes(&self) -> Option<&[usize]> {
        self.0.parameters.as_deref()
    }
}

impl Module {
    /// The kernel that was listed under `name` with [`Program::kernel`].
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let symbol = match &self.symbols {
            None => Some(name),
            Some(listed) => listed.iter().find(|entry| entry.0 == name).map(|entry| &*entry.1),
        };
        let symbol = symbol.and_then(|symbol| CString::new(symbol).ok()).ok_or_else(|| {
            error!(BadArgument, "the module has no kernel {name:?}: list it with Program::kernel")
        })?;
        // SAFETY: the module is loaded.
        let function = unsafe { self.handle.driver().function(self.handle.raw, &symbol) }?;
        Ok(Kernel(Arc::new(Loaded {
            name: name.to_owned(),
            module: self.clone(),
            function: self.handle.device.handle(Resource::Borrowed, function.raw),
            max_threads: function.max_threads,
            parameters: function.parameters,
        })))
    }

    /// The device address and size of an `extern "C"` `__constant__` or `__device__` variable.
    pub fn global(&self, name: &str) -> Option<(*mut u8, usize)> {
        // SAFETY: the module is loaded.
        unsafe { self.handle.driver().global(self.handle.raw, &CString::new(name).ok()?) }
    }

    /// The `CUmodule` or `hipModule_t`; on the CPU, a pointer for [`Device::borrow_module`].
    pub fn raw(&self) -> *mut c_void {
        self.handle.raw
    }
}
