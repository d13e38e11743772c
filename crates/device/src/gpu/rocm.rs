//! Finding ROCm's libraries, and calling HIP by name, so that one build runs on any version.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libloading::Library;
use oxshmem_core::{Result, error};

const RUNTIME: &str = "libamdhip64";

/// HIP's runtime, which stays loaded.
pub struct Runtime {
    pub library: Library,
    pub path: PathBuf,
}

/// The runtime that the program has loaded, if it has: its streams and memory belong to that one, and
/// PyTorch brings its own, in a scope of its own. Otherwise it is the one that is installed.
pub fn runtime() -> Result<&'static Runtime> {
    static FOUND: LazyLock<Option<Runtime>> = LazyLock::new(|| {
        let root = std::env::var_os("ROCM_PATH").map(|root| Path::new(&root).join("lib"));
        let folders = root.into_iter().chain([PathBuf::new(), "/opt/rocm/lib".into()]);
        let names = [".7", ".6", "", ".5"].map(|version| format!("{RUNTIME}.so{version}"));
        let installed = folders.flat_map(|folder| names.each_ref().map(|name| folder.join(name)));
        // SAFETY: the vendor's library is sound to load.
        let load = |path| unsafe { Library::new(path) }.ok();
        let library = loaded().into_iter().chain(installed).find_map(load)?;
        Some(Runtime { library, path: loaded()? })
    });
    FOUND.as_ref().ok_or_else(|| {
        error!(
            Unavailable,
            "there is no hip device: {RUNTIME} is not found; install ROCm, and set ROCM_PATH or \
             LD_LIBRARY_PATH"
        )
    })
}

/// The path of the first HIP runtime in this process.
fn loaded() -> Option<PathBuf> {
    unsafe extern "C" fn look(info: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library, and `out` is the place below.
        unsafe {
            let path = Path::new(OsStr::from_bytes(CStr::from_ptr((*info).dlpi_name).to_bytes()));
            let name = path.file_name().unwrap_or_default().as_bytes();
            let is_runtime = name.starts_with(RUNTIME.as_bytes());
            *out.cast::<Option<PathBuf>>() = is_runtime.then(|| path.into());
            is_runtime.into()
        }
    }
    let mut found = None::<PathBuf>;
    // SAFETY: `look` takes that place.
    unsafe { libc::dl_iterate_phdr(Some(look), (&raw mut found).cast()) };
    found
}

impl Runtime {
    /// The files that may hold the compiler of this runtime, whose version is `major`. Before ROCm 7
    /// the runtime has it too.
    pub fn compilers(&self, major: i32) -> Vec<PathBuf> {
        let versioned = format!("libhiprtc.so.{major}");
        let beside = [&versioned, "libhiprtc.so"].map(|name| self.path.with_file_name(name));
        let itself = (major < 7).then(|| self.path.clone());
        beside.into_iter().chain([versioned.into()]).chain(itself).collect()
    }
}

/// Calls the function of this name in the runtime, or in a library that it depends on. Its parameters
/// have the types of the arguments. One that this ROCm lacks is not supported.
macro_rules! hip {
    ($name:ident($($arg:expr => $type:ty),*) $(-> $result:ty, else $absent:expr)?) => {
        hip!(@ $name($($arg => $type),*) $($result, $absent,)? Status, NOT_SUPPORTED,)
    };
    (@ $name:ident($($arg:expr => $type:ty),*) $result:ty, $absent:expr, $($unused:tt)*) => {{
        type Function = unsafe extern "C" fn($($type),*) -> $result;
        fn find() -> Option<Function> {
            let library = &$crate::gpu::rocm::runtime().ok()?.library;
            // SAFETY: the caller vouches for the type, and the library stays loaded.
            unsafe { library.get(stringify!($name)) }.ok().map(|it| *it)
        }
        static FUNCTION: std::sync::LazyLock<Option<Function>> = std::sync::LazyLock::new(find);
        match *FUNCTION {
            Some(function) => function($($arg),*),
            None => $absent,
        }
    }};
}
pub(super) use hip;
