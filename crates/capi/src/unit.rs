//! The translation units that have kernels compiled in. Each has its own copy of the kernels'
//! state, which only code of that unit can name, so it registers a function that fills it.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxshmem_core::layout::KernelState;
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, bail};

use crate::boundary::Call;
use crate::process::Process;

/// Copies a state to a unit's own. It gives null, or the driver's reason for failing.
pub type FillUnit = unsafe extern "C" fn(state: *const KernelState) -> *const c_char;

struct Unit {
    device: DeviceKind,
    fill: FillUnit,
    filled: bool,
}

struct Registry {
    units: Vec<Unit>,
    /// The job's device, and what its kernels must know.
    job: Option<(DeviceKind, KernelState)>,
}

// SAFETY: the state's pointers are only passed on.
unsafe impl Send for Registry {}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { units: Vec::new(), job: None });
/// Whether a unit that was loaded during the job is still to be filled.
static BEHIND: AtomicBool = AtomicBool::new(false);

impl Registry {
    fn fill(&mut self) -> Result<()> {
        let Some((device, state)) = &self.job else { return Ok(()) };
        BEHIND.store(true, Relaxed);
        for unit in self.units.iter_mut().filter(|unit| unit.device == *device && !unit.filled) {
            // SAFETY: a unit is loaded for as long as it is registered.
            let failure = unsafe { (unit.fill)(state) };
            if !failure.is_null() {
                // SAFETY: the driver's messages are C strings.
                let why = unsafe { CStr::from_ptr(failure) }.to_string_lossy();
                bail!(
                    Device,
                    "the program's kernels do not load ({why}): build them for this card"
                );
            }
            unit.filled = true;
        }
        BEHIND.store(false, Relaxed);
        Ok(())
    }

    /// Clears each unit's state, so that a later kernel is refused and touches no freed heap.
    fn forget_job(&mut self) {
        // SAFETY: the state holds only numbers and raw pointers.
        let blank: KernelState = unsafe { std::mem::zeroed() };
        for unit in self.units.iter_mut().filter(|unit| unit.filled) {
            // SAFETY: a unit is loaded for as long as it is registered.
            unsafe { (unit.fill)(&blank) };
            unit.filled = false;
        }
        self.job = None;
        BEHIND.store(false, Relaxed);
    }
}

/// The device that the program was built for. A GPU program's plain C++ files count as the CPU's.
pub(crate) fn preferred_device() -> Option<DeviceKind> {
    let registry = lock(&REGISTRY);
    registry.units.iter().map(|unit| unit.device).min_by_key(|&kind| kind == DeviceKind::Cpu)
}

pub(crate) fn begin_job(device: DeviceKind, state: &KernelState) -> Result<()> {
    let mut registry = lock(&REGISTRY);
    registry.job = Some((device, *state));
    registry.fill().inspect_err(|_| registry.forget_job())
}

pub(crate) fn end_job() {
    lock(&REGISTRY).forget_job();
}

#[inline(always)]
pub(crate) fn catch_up() -> Result<()> {
    if BEHIND.load(Relaxed) { lock(&REGISTRY).fill() } else { Ok(()) }
}

/// Registers a unit that is built for the `device` of this name. During a job it is filled at
/// once; if its GPU runtime does not know of it yet, by the host's next call that is no put, get,
/// atomic or wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_register_unit(device: *const c_char, fill: FillUnit) {
    // SAFETY: the crate's contract.
    let name = unsafe { CStr::from_ptr(device) }.to_string_lossy();
    if let Ok(device) = name.parse() {
        let mut registry = lock(&REGISTRY);
        registry.units.push(Unit { device, fill, filled: false });
        _ = registry.fill();
    }
}

/// Forgets a unit that is being unloaded.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_unregister_unit(fill: FillUnit) {
    lock(&REGISTRY).units.retain(|unit| !std::ptr::fn_addr_eq(unit.fill, fill));
}

/// Readies a module that was loaded at run time, in the order of `stream`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_init_module(
    call: *const c_char,
    module: *mut c_void,
    stream: *mut c_void,
) -> i32 {
    let init = |Process { engine, .. }: &Process| {
        if module.is_null() {
            bail!(BadArgument, "the module is null: load it first");
        }
        let device = engine.device();
        // SAFETY: the crate's contract.
        let (module, given) =
            unsafe { (device.borrow_module(module), device.borrow_stream(stream)) };
        // SAFETY: the crate's contract.
        if !unsafe { engine.init_module(&module, (!stream.is_null()).then_some(&given))? } {
            bail!(BadArgument, "the module has no oxshmem_state: build it with oxshmem's header");
        }
        Ok(())
    };
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.status(init)
}
