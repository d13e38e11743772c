//! The program's own names for ranges of its threads' work.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::marker::PhantomData;
use std::sync::{LazyLock, atomic::Ordering::Relaxed};

use libloading::os::unix::{Library, RTLD_LAZY};
use oxshmem_core::Settings;

use crate::buffer::MAX_NAME;
use crate::record;

/// rocprofv3's library, and then that of the profilers before it.
const ROCTX_LIBRARIES: [&str; 2] = ["librocprofiler-sdk-roctx.so.1", "libroctx64.so.4"];

struct Roctx {
    push: unsafe extern "C" fn(*const c_char) -> c_int,
    pop: unsafe extern "C" fn() -> c_int,
    _library: Library,
}

/// The vendors' profilers. They are looked for once, so that each sees pushes and pops in pairs.
struct Listeners {
    roctx: Option<Roctx>,
    nvtx: bool,
}

static LISTENERS: LazyLock<Listeners> = LazyLock::new(|| {
    // A marker may come before the job has started, which is when a bad setting is refused.
    if let Ok(Settings { trace: Some(_), trace_buffer, .. }) = Settings::from_env() {
        record::turn_on(trace_buffer);
    }
    // SAFETY: only what is loaded already is opened, and the types are those of `roctx.h`.
    let roctx = unsafe {
        let loaded = |name| Library::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD).ok();
        let mut places =
            [Library::this()].into_iter().chain(ROCTX_LIBRARIES.into_iter().flat_map(loaded));
        places.find_map(|it| {
            let (push, pop) = (*it.get("roctxRangePushA").ok()?, *it.get("roctxRangePop").ok()?);
            Some(Roctx { push, pop, _library: it })
        })
    };
    // A profiler of NVIDIA's names its library there, for NVTX to load.
    Listeners { roctx, nvtx: std::env::var_os("NVTX_INJECTION64_PATH").is_some() }
});

thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

/// Whether a trace or a profiler would get a marker.
pub fn markers_are_heard() -> bool {
    LISTENERS.roctx.is_some() || LISTENERS.nvtx || record::MARKERS_ON.load(Relaxed)
}

/// Begins a marker on this thread.
pub fn push_marker(name: &str) {
    let (name, Listeners { roctx, nvtx }) =
        (&name[..name.floor_char_boundary(MAX_NAME)], &*LISTENERS);
    DEPTH.set(DEPTH.get() + 1);
    if roctx.is_some() || *nvtx {
        let name = name.replace('\0', "\u{fffd}");
        if *nvtx {
            nvtx::range_push!("{name}");
        }
        if let (Some(roctx), Ok(name)) = (roctx, CString::new(name)) {
            // SAFETY: it takes a C string, which it copies.
            unsafe { (roctx.push)(name.as_ptr()) };
        }
    }
    if record::MARKERS_ON.load(Relaxed) {
        record::begin_marker(name);
    }
}

/// Ends this thread's innermost marker.
pub fn pop_marker() -> oxshmem_core::Result<()> {
    let Some(depth) = DEPTH.get().checked_sub(1) else {
        oxshmem_core::bail!(
            BadArgument,
            "this thread has no marker: pop each on the thread that pushed it"
        );
    };
    DEPTH.set(depth);
    record::end_marker();
    if LISTENERS.nvtx {
        nvtx::range_pop!();
    }
    // SAFETY: it has no preconditions.
    LISTENERS.roctx.as_ref().map(|roctx| unsafe { (roctx.pop)() });
    Ok(())
}

/// A named range of one thread, which lasts until this is dropped. See [`marker`].
#[derive(Debug)]
#[must_use = "the marker ends when this is dropped"]
pub struct Marker(PhantomData<*const ()>);

/// Names what this thread does from now until the result is dropped: in the job's trace, if
/// `OXSHMEM_TRACE` asks for one, and to roctx and NVTX, if a profiler listens there.
///
/// Markers nest, so dropping one ends the thread's innermost. A name is cut to 1024 bytes.
pub fn marker(name: &str) -> Marker {
    push_marker(name);
    Marker(PhantomData)
}

impl Drop for Marker {
    fn drop(&mut self) {
        _ = pop_marker();
    }
}
