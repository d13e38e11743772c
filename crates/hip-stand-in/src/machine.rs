//! The GPUs that a process sees.

use std::cell::Cell;
use std::env;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use oxshmem_core::Settings;
use oxshmem_device::Device;

use crate::api::*;

const GPUS: u32 = 4;
pub const COMPUTE_UNITS: u32 = 4;
pub const SHARED_BYTES: u32 = 65536;

/// What runs the kernels of all of them.
pub static CPU: LazyLock<Device> =
    LazyLock::new(|| Device::cpu(&Settings::from_env().unwrap_or_default()));

/// For each ordinal, which of the machine's GPUs it is.
pub static VISIBLE: LazyLock<Vec<u32>> = LazyLock::new(|| match env::var("HIP_VISIBLE_DEVICES") {
    Ok(list) => list.split(',').map_while(|it| it.parse().ok().filter(|&it| it < GPUS)).collect(),
    Err(_) => (0..GPUS).collect(),
});

static IS_ACTIVE: [AtomicBool; GPUS as usize] = [const { AtomicBool::new(false) }; _];
static HDP_FLUSH: AtomicU32 = AtomicU32::new(0);

thread_local!(static CURRENT: Cell<i32> = const { Cell::new(0) });

fn gpu(ordinal: i32) -> Result<u32, Status> {
    VISIBLE.get(ordinal as usize).copied().ok_or(INVALID_DEVICE)
}

/// Marks the thread's GPU as one that is in use, and says which it is.
pub fn activate() -> Result<u32, Status> {
    gpu(CURRENT.get()).inspect(|&it| IS_ACTIVE[it as usize].store(true, Relaxed))
}

pub fn target() -> String {
    let has_xnack = env::var("HSA_XNACK").is_ok_and(|it| it == "1");
    format!("gfx90a:sramecc+:xnack{}", if has_xnack { '+' } else { '-' })
}

/// # Safety
/// There is room for `len` bytes.
unsafe fn write_text(out: *mut u8, len: usize, text: &str) -> Result<(), Status> {
    require(text.len() < len, INVALID_VALUE)?;
    // SAFETY: the caller's promise.
    unsafe { out.copy_from(format!("{text}\0").as_ptr(), text.len() + 1) };
    Ok(())
}

calls! {
    fn hipGetDeviceCount(out: *mut i32) {
        require(!VISIBLE.is_empty(), NO_DEVICE)?;
        *out = VISIBLE.len() as i32;
    }

    fn hipGetDevice(out: *mut i32) {
        *out = CURRENT.get();
    }

    fn hipSetDevice(ordinal: i32) {
        gpu(ordinal).map(|_| CURRENT.set(ordinal))?;
    }

    fn hipDevicePrimaryCtxGetState(ordinal: i32, _: *mut u32, out: *mut i32) {
        *out = IS_ACTIVE[gpu(ordinal)? as usize].load(Relaxed).into();
    }

    fn hipDeviceGetName(out: *mut u8, len: i32, _: i32) {
        write_text(out, len as usize, "a stand-in for an AMD GPU")?;
    }

    fn hipDeviceGetPCIBusId(out: *mut u8, len: i32, ordinal: i32) {
        write_text(out, len as usize, &format!("ffff:{:02X}:00.0", 0xc0 + gpu(ordinal)?))?;
    }

    fn hipGetDevicePropertiesR0600(out: *mut u8, _: i32) {
        write_text(out.add(1160), 256, &target())?;
    }

    fn hipDeviceGetAttribute(out: *mut u32, attribute: u32, _: i32) {
        match attribute {
            63 => *out = COMPUTE_UNITS,
            74 => *out = SHARED_BYTES,
            87 => *out = CPU.wave_width(),
            10005 => out.cast::<usize>().write(HDP_FLUSH.as_ptr().expose_provenance()),
            // The CPU reaches all of the GPU's memory.
            10011 => *out = 1,
            _ => Err(INVALID_VALUE)?,
        }
    }

    fn hipDeviceGetP2PAttribute(out: *mut i32, attribute: u32, from: i32, to: i32) {
        const ATOMICS: u32 = 2;
        require(gpu(from)? != gpu(to)?, INVALID_DEVICE)?;
        *out = (attribute != ATOMICS || env::var_os("STAND_IN_PCIE").is_none()).into();
    }
}
