//! Starting a job as the standard says: on the host, with the program's variables symmetric.

use std::env;
use std::ffi::c_void;

use oxshmem_core::settings::{DebugLevel, DeviceKind};
use oxshmem_core::{Bootstrap, Pe, Result, Settings};
use oxshmem_engine::join::join_or_launch;
use oxshmem_engine::process::{EXECUTABLE, Process};
use oxshmem_ipc::process::fork;

use crate::boundary::CallName;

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
fn settings() -> Result<Settings> {
    let mut settings = Settings::from_lookup(|name| {
        let older = || env::var_os(format!("SMA_{}", name.strip_prefix("SHMEM_")?));
        Some(env::var_os(name).or_else(older)?.to_string_lossy().into_owned())
    })?;
    settings.device = Some(DeviceKind::Cpu);
    settings.heap_size = settings.symmetric_size.map_or(settings.heap_size, Into::into);
    if settings.shmem_debug.is_some() {
        settings.debug_level = settings.debug_level.max(DebugLevel::Info);
    }
    Ok(settings)
}

fn print_banner(settings: &Settings) {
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
/// symmetric. If the PEs run different executables, it returns no bytes.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_init_with_statics(call: CallName) -> Statics {
    let (span, mut same_executable) = (EXECUTABLE.span(), None);
    let join = |settings: &mut Settings| {
        let (job, mine) = (join_or_launch(settings)?, EXECUTABLE.identity().to_le_bytes());
        if *same_executable.insert(job.all_gather(&mine)?.iter().all(|theirs| *theirs == mine)) {
            settings.heap_size.bytes += span.len();
        }
        Ok(job)
    };
    call.guard(|| Process::start_with(settings, join));
    call.run(|process| {
        let in_heap = process.variables.share(same_executable)?;
        if process.engine.runtime().my_pe() == Pe(0) {
            print_banner(process.engine.settings());
        }
        let bytes = in_heap.map_or(0, |_| span.len());
        Ok(Statics { start: span.start, bytes, in_heap: in_heap.unwrap_or_default().cast() })
    })
}

/// For `openshmem/static_fork.cpp`, which wraps `_Fork` in a static executable, whose C library has
/// its variables among the symmetric ones. Returns what the wrapper must call with the real one.
/// cbindgen:ignore
#[unsafe(no_mangle)]
extern "C" fn oxshmem_wrap_fork() -> *const c_void {
    fork::libc_is_wrapped();
    fork::around as *const c_void
}
