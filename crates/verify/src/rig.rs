//! The device as the kinds' host code sees it. `kinds/rig.hpp` declares and describes these calls.
//!
//! # Safety
//!
//! For each: it is called on the thread that runs the row, while the job lasts, with pointers that
//! are valid as that header says.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::sync::Arc;

use oxshmem::device::{Device, Graph, Grid, Memory, Module, Stream};
use oxshmem_engine::Engine;

use crate::programs::Recipe;
use crate::{Local, Result};

/// `verify::Args`, which only C++ looks into.
type Args = [u64; 15];

pub struct Rig {
    engine: Arc<Engine>,
    overrides: Option<PathBuf>,
    stream: Stream,
    graph: Option<Graph>,
    modules: HashMap<&'static str, Module>,
    memory: Vec<Memory>,
}

thread_local!(static RIG: RefCell<Option<Rig>> = const { RefCell::new(None) });

impl Rig {
    /// Serves this thread's calls until [`remove`](Self::remove).
    pub fn install(engine: Arc<Engine>, overrides: Option<PathBuf>) -> Result<()> {
        let stream = engine.device().create_stream()?;
        let (graph, modules, memory) = Default::default();
        RIG.set(Some(Self { engine, overrides, stream, graph, modules, memory }));
        Ok(())
    }

    pub fn remove() {
        RIG.take();
    }

    pub fn end_row() {
        with(|rig| {
            rig.memory.clear();
            Ok(())
        });
    }

    fn device(&self) -> &Device {
        self.engine.device()
    }

    fn module(&mut self, kernel: &str) -> Result<&Module> {
        let recipe = recipe(kernel)?;
        if !self.modules.contains_key(recipe.name) {
            let module = self.engine.compile(&recipe.program(self.overrides.as_deref()))?;
            self.modules.insert(recipe.name, module);
        }
        Ok(&self.modules[recipe.name])
    }
}

fn recipe(kernel: &str) -> Result<&'static Recipe> {
    Ok(Recipe::of(kernel).ok_or(format!("no program has the kernel {kernel}"))?)
}

fn with<R>(work: impl FnOnce(&mut Rig) -> Result<R>) -> R {
    let result = RIG.with_borrow_mut(|rig| work(rig.as_mut().ok_or("no row is running")?));
    result.unwrap_or_else(|error| crate::pe::fail(&error.to_string()))
}

/// # Safety
/// `raw` is null or the rig's own stream.
unsafe fn on_stream<R>(raw: *mut c_void, work: impl FnOnce(&Stream) -> oxshmem::Result<R>) -> R {
    // SAFETY: the caller's promise.
    with(|rig| Ok(work(&unsafe { rig.device().borrow_stream(raw) })?))
}

/// # Safety
/// `text` is a C string that outlives the result.
unsafe fn text<'a>(text: *const c_char) -> std::borrow::Cow<'a, str> {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_fail(message: *const c_char) -> ! {
    // SAFETY: the module's contract.
    crate::pe::fail(&unsafe { text(message) })
}

#[unsafe(no_mangle)]
extern "C" fn verify_allocate(bytes: usize, local: Local) -> *mut u8 {
    with(|rig| {
        let allocate = if local == Local::Host { Device::alloc_pinned } else { Device::alloc };
        let memory = allocate(rig.device(), bytes)?;
        Ok(rig.memory.push_mut(memory).ptr())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_copy(dest: *mut u8, source: *const u8, bytes: usize) {
    // SAFETY: the module's contract.
    with(|rig| Ok(unsafe { rig.device().copy(dest, source, bytes) }?));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_zero(dest: *mut u8, bytes: usize) {
    // SAFETY: the module's contract.
    with(|rig| Ok(unsafe { rig.device().fill(dest, 0, bytes) }?));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_load(kernel: *const c_char) {
    // SAFETY: the module's contract.
    with(|rig| rig.module(&unsafe { text(kernel) }).map(drop));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_reload(kernel: *const c_char) -> *mut c_void {
    with(|rig| {
        // SAFETY: the module's contract.
        let recipe = recipe(&unsafe { text(kernel) })?;
        let module = rig.device().compile(&recipe.program(rig.overrides.as_deref()))?;
        Ok(rig.modules.entry(recipe.name).insert_entry(module).get().raw())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_launch(
    kernel: *const c_char,
    workgroups: u32,
    threads: u32,
    args: *const u64,
    bytes: usize,
    stream: *mut c_void,
) {
    // SAFETY: the module's contract. The parameter is read at the size that it has.
    with(|rig| unsafe {
        let name = text(kernel);
        let kernel = rig.module(&name)?.kernel(&format!("verify::{name}"))?;
        let (stream, grid) = (rig.device().borrow_stream(stream), Grid::new(workgroups, threads));
        match bytes {
            8 => Ok(stream.launch(&kernel, grid, (*args,))?),
            _ if bytes == size_of::<Args>() => {
                Ok(stream.launch(&kernel, grid, (*args.cast::<Args>(),))?)
            }
            _ => Err(format!("a parameter of {bytes} bytes cannot be passed to {name}"))?,
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn verify_stream() -> *mut c_void {
    with(|rig| Ok(rig.stream.raw()))
}

#[unsafe(no_mangle)]
extern "C" fn verify_begin_capture() {
    with(|rig| Ok(rig.stream.begin_capture()?));
}

#[unsafe(no_mangle)]
extern "C" fn verify_end_capture() {
    with(|rig| Ok(rig.graph.replace(rig.stream.end_capture()?)));
}

#[unsafe(no_mangle)]
extern "C" fn verify_replay() {
    with(|rig| {
        let graph = rig.graph.as_ref().ok_or("nothing was captured")?;
        // SAFETY: a row replays its graph before it frees anything.
        unsafe { graph.launch(&rig.stream)? };
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_queue_copy(
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
    stream: *mut c_void,
) {
    // SAFETY: the module's contract.
    unsafe { on_stream(stream, |stream| stream.copy(dest, source, bytes)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_is_idle(stream: *mut c_void) -> bool {
    // SAFETY: the module's contract.
    unsafe { on_stream(stream, Stream::is_idle) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_synchronize(stream: *mut c_void) {
    // SAFETY: the module's contract.
    unsafe { on_stream(stream, Stream::synchronize) }
}
