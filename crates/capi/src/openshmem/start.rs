//! Starting a job as the standard says: on the host, with the program's variables symmetric.

use std::env;
use std::ffi::{c_char, c_void};

use oxshmem_core::probe::{Tag, tell, word};
use oxshmem_core::settings::{DebugLevel, DeviceKind};
use oxshmem_core::{Contents, Pe, Result, Settings, bail};

use super::statics::Variables;
use crate::boundary::Call;
use crate::job::join_launched;
use crate::process::Process;

/// Where the program's global and static variables lie, and where the same memory lies in the heap.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Statics {
    /// The first variable's page.
    pub start: usize,
    /// The bytes from there to the end of the last.
    pub bytes: usize,
    /// The heap's address of that page.
    pub in_heap: *mut c_void,
}

/// Each `SHMEM_` name also has an older form, which begins with `SMA_`.
fn settings(room_for_variables: usize) -> Result<Settings> {
    let mut settings = Settings::from_lookup(|name| {
        let older = || env::var_os(format!("SMA_{}", name.strip_prefix("SHMEM_")?));
        Some(env::var_os(name).or_else(older)?.to_string_lossy().into_owned())
    })?;
    settings.device = Some(DeviceKind::Cpu);
    settings.heap_size = settings.symmetric_size.unwrap_or(settings.heap_size) + room_for_variables;
    if settings.shmem_debug.is_some() {
        settings.debug_level = settings.debug_level.max(DebugLevel::Info);
    }
    Ok(settings)
}

fn introduce(settings: &Settings) {
    if settings.shmem_version.is_some() || settings.shmem_info.is_some() {
        println!("oxshmem {}, for OpenSHMEM 1.5", env!("CARGO_PKG_VERSION"));
    }
    if settings.shmem_info.is_some() {
        for setting in Settings::TABLE.iter().filter(|it| it.name.starts_with("SHMEM_")) {
            let value = env::var_os(setting.name).map_or("unset".into(), |it| format!("{it:?}"));
            println!("{} = {value}\n    {}", setting.name, setting.meaning);
        }
        println!("`oxshmem info` lists the other settings.");
    }
}

/// Starts this PE, or counts the call in a job that has started, and makes the program's variables
/// symmetric. No other thread may write to one of them meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_init_with_statics(call: *const c_char) -> Statics {
    // SAFETY: the crate's contract.
    let (call, variables) = (unsafe { Call::new(call) }, Variables::of_the_program());
    call.guard(|| Process::start_with(|| settings(variables.bytes()), join_launched));
    call.run(|process| {
        let (runtime, device) = (process.engine.runtime(), process.engine.device());
        if device.kind() != DeviceKind::Cpu {
            bail!(BadArgument, "the job's heap is on {device:?}: call shmem_init first");
        }
        let block =
            runtime.allocate(variables.bytes(), rustix::param::page_size(), Contents::Zeroed)?;
        // SAFETY: the block is new, zeroed shared memory, and the caller keeps other threads away.
        unsafe { variables.share_with(block)? };
        tell(Tag::Statics, [variables.start() as u64, variables.bytes() as u64, word(block)]);
        runtime.sync(runtime.world())?;
        if runtime.my_pe() == Pe(0) {
            introduce(process.engine.settings());
        }
        Ok(Statics { start: variables.start(), bytes: variables.bytes(), in_heap: block.cast() })
    })
}
