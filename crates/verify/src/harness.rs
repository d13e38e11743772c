//! The device as the kinds' host code sees it. `kinds/harness.hpp` declares and describes these calls.
//!
//! # Safety
//!
//! For each: it is called on the thread that runs the row, while the job lasts, with pointers that
//! are valid as that header says.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use oxshmem::device::{Device, Graph, Grid, Memory, Module, Stream};
use oxshmem_engine::Engine;
use oxshmem_engine::process::Process;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::Result;
use crate::programs::ProgramSpec;

/// Where the local side of puts and gets lies.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[repr(u32)]
pub enum Local {
    /// In the symmetric heap.
    Heap,
    /// In registered host memory.
    Host,
    /// In registered device memory.
    Device,
}

/// The name of the row that is running.
pub static RUNNING: Mutex<String> = Mutex::new(String::new());

/// Ends the job, with a message that names the row and this PE.
pub fn fail(what: &str) -> ! {
    let row = RUNNING.lock().map(|row| row.clone()).unwrap_or_default();
    // SAFETY: rows, and their timers, end before the job does.
    let Some(Process { engine, .. }) = (unsafe { Process::current() }) else {
        eprintln!("oxshmem: {row}: {what}");
        std::process::exit(1)
    };
    engine.job().fail(&format!("{row} on {}: {what}", engine.runtime().my_pe()))
}

pub struct Harness {
    engine: Arc<Engine>,
    overrides: Option<PathBuf>,
    stream: Stream,
    graph: Option<Graph>,
    modules: HashMap<&'static str, Module>,
    memory: Vec<Memory>,
}

thread_local!(static HARNESS: RefCell<Option<Harness>> = const { RefCell::new(None) });

impl Harness {
    /// Serves this thread's calls until [`remove`](Self::remove).
    pub fn install(engine: Arc<Engine>, overrides: Option<PathBuf>) -> Result<()> {
        let stream = engine.device().create_stream()?;
        let (graph, modules, memory) = Default::default();
        HARNESS.set(Some(Self { engine, overrides, stream, graph, modules, memory }));
        Ok(())
    }

    pub fn remove() {
        HARNESS.take();
    }

    pub fn end_row() {
        with(|harness| Ok(std::mem::take(&mut harness.memory)));
    }

    fn device(&self) -> &Device {
        self.engine.device()
    }

    fn module(&mut self, kernel: &str) -> Result<&Module> {
        let spec = spec(kernel)?;
        if !self.modules.contains_key(spec.name) {
            let module = self.engine.compile(&spec.program(self.overrides.as_deref()))?;
            self.modules.insert(spec.name, module);
        }
        Ok(&self.modules[spec.name])
    }
}

fn spec(kernel: &str) -> Result<&'static ProgramSpec> {
    Ok(ProgramSpec::of(kernel).ok_or(format!("no program has the kernel {kernel}"))?)
}

fn with<R>(work: impl FnOnce(&mut Harness) -> Result<R>) -> R {
    let result =
        HARNESS.with_borrow_mut(|harness| work(harness.as_mut().ok_or("no row is running")?));
    result.unwrap_or_else(|error| fail(&error.to_string()))
}

/// # Safety
/// `raw` is null or the harness's own stream.
unsafe fn on_stream<R>(raw: *mut c_void, work: impl FnOnce(&Stream) -> oxshmem::Result<R>) -> R {
    // SAFETY: the caller's promise.
    with(|harness| Ok(work(&unsafe { harness.device().borrow_stream(raw) })?))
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
    fail(&unsafe { text(message) })
}

#[unsafe(no_mangle)]
extern "C" fn verify_allocate(bytes: usize, local: Local) -> *mut u8 {
    with(|harness| {
        let allocate = if local == Local::Host { Device::alloc_pinned } else { Device::alloc };
        let memory = allocate(harness.device(), bytes)?;
        Ok(harness.memory.push_mut(memory).ptr())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_copy(dest: *mut u8, source: *const u8, bytes: usize) {
    // SAFETY: the module's contract.
    with(|harness| Ok(unsafe { harness.device().copy(dest, source, bytes) }?));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_zero(dest: *mut u8, bytes: usize) {
    // SAFETY: the module's contract.
    with(|harness| Ok(unsafe { harness.device().fill(dest, 0, bytes) }?));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_load(kernel: *const c_char) {
    // SAFETY: the module's contract.
    with(|harness| harness.module(&unsafe { text(kernel) }).map(drop));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_reload(kernel: *const c_char) -> *mut c_void {
    with(|harness| {
        // SAFETY: the module's contract.
        let spec = spec(&unsafe { text(kernel) })?;
        let module = harness.device().compile(&spec.program(harness.overrides.as_deref()))?;
        Ok(harness.modules.entry(spec.name).insert_entry(module).get().raw())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verify_launch(
    kernel: *const c_char,
    workgroups: u32,
    threads: u32,
    args: *mut c_void,
    bytes: usize,
    stream: *mut c_void,
) {
    // SAFETY: the module's contract.
    with(|harness| unsafe {
        let name = text(kernel);
        let kernel = harness.module(&name)?.kernel(&format!("verify::{name}"))?;
        let (stream, grid) =
            (harness.device().borrow_stream(stream), Grid::new(workgroups, threads));
        Ok(stream.launch_untyped(&kernel, grid, &[args], &[bytes])?)
    });
}

#[unsafe(no_mangle)]
extern "C" fn verify_stream() -> *mut c_void {
    with(|harness| Ok(harness.stream.raw()))
}

#[unsafe(no_mangle)]
extern "C" fn verify_begin_capture() {
    with(|harness| Ok(harness.stream.begin_capture()?));
}

#[unsafe(no_mangle)]
extern "C" fn verify_end_capture() {
    with(|harness| Ok(harness.graph.replace(harness.stream.end_capture()?)));
}

#[unsafe(no_mangle)]
extern "C" fn verify_replay() {
    with(|harness| {
        let graph = harness.graph.as_ref().ok_or("nothing was captured")?;
        // SAFETY: a row replays its graph before it frees anything.
        Ok(unsafe { graph.launch(&harness.stream) }?)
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
