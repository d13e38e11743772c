//! The translation units that have kernels compiled in. Each has its own copy of the kernels'
//! state, which only code of that unit can name, so it registers a function that fills it.

use std::ffi::{CStr, c_char};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxshmem_core::layout::KernelState;
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, bail};

/// Copies a state to a unit's own. It gives null, or the driver's reason for failing.
type FillUnit = unsafe extern "C" fn(state: *const KernelState) -> *const c_char;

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
                bail!(Device, "the program's kernels do not load ({why}): build them for this GPU");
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
pub(super) fn preferred_device() -> Option<DeviceKind> {
    let registry = lock(&REGISTRY);
    registry.units.iter().map(|unit| unit.device).min_by_key(|&kind| kind == DeviceKind::Cpu)
}

pub(super) fn begin_job(device: DeviceKind, state: &KernelState) -> Result<()> {
    let mut registry = lock(&REGISTRY);
    registry.job = Some((device, *state));
    registry.fill().inspect_err(|_| registry.forget_job())
}

pub(super) fn end_job() {
    lock(&REGISTRY).forget_job();
}

/// Fills any unit whose GPU runtime did not know of it when it was registered.
#[inline(always)]
pub fn catch_up() -> Result<()> {
    if BEHIND.load(Relaxed) { lock(&REGISTRY).fill() } else { Ok(()) }
}

/// Registers a unit that is built for `device`, and during a job tries to fill it at once.
///
/// # Safety
/// `fill` stays loaded until it is unregistered.
pub unsafe fn register(device: DeviceKind, fill: FillUnit) {
    let mut registry = lock(&REGISTRY);
    registry.units.push(Unit { device, fill, filled: false });
    _ = registry.fill();
}

/// Forgets a unit that is being unloaded.
pub fn unregister(fill: FillUnit) {
    lock(&REGISTRY).units.retain(|unit| !std::ptr::fn_addr_eq(unit.fill, fill));
}
