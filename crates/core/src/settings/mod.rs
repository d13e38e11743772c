//! The one table of settings.

mod values;

use std::path::PathBuf;
use std::time::Duration;

pub use values::{BackendKind, DebugLevel, DeviceKind, Size, SocketFamily};
use values::{automatic, count, optional, seconds, size, wave_width, word};

use crate::{Result, error};

/// One row of the table, as `oxshmem info` prints it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setting {
    /// The environment variable.
    pub name: &'static str,
    /// The text that stands in when the variable is unset or empty.
    pub default: &'static str,
    /// What it does, in one line.
    pub meaning: &'static str,
}

macro_rules! settings {
    ($(#[doc = $meaning:literal] $name:literal = $default:literal => $field:ident: $type:ty, $parse:expr;)*) => {
        /// Every setting, parsed.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct Settings {
            $(#[doc = $meaning] #[doc = concat!("(`", $name, "`)")] pub $field: $type,)*
        }

        impl Settings {
            /// The names, defaults and meanings of all settings.
            pub const TABLE: &[Setting] =
                &[$(Setting { name: $name, default: $default, meaning: $meaning.trim_ascii() },)*];

            /// Reads each setting's text from `lookup`.
            pub fn from_lookup(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
                Ok(Self { $($field: read($name, lookup($name), $default, $parse)?,)* })
            }
        }
    };
}

settings! {
    /// How PEs reach each other; `auto` takes the first that works.
    "ROCSHMEM_BACKEND" = "auto" => backend: Option<BackendKind>, automatic;
    /// Bytes of symmetric heap on each PE.
    "ROCSHMEM_HEAP_SIZE" = "1GiB" => heap_size: usize, size(4 << 10..=1 << 44);
    /// Contexts that kernels can hold at once, and entries of `rocshmem_ctx_array`.
    "ROCSHMEM_MAX_NUM_CONTEXTS" = "256" => max_contexts: usize, count(1..=16384);
    /// Contexts that host code can hold at once, beside the default one.
    "ROCSHMEM_MAX_NUM_HOST_CONTEXTS" = "64" => max_host_contexts: usize, count(1..=16384);
    /// Teams that a PE can be in at once, beside WORLD and SHARED.
    "ROCSHMEM_MAX_NUM_TEAMS" = "64" => max_teams: usize, count(1..=4096);
    /// What the library says on standard error: none, error, warn, env, version, info, api or trace.
    "ROCSHMEM_DEBUG_LEVEL" = "error" => debug_level: DebugLevel, word;
    /// How long start-up waits for all PEs to arrive.
    "ROCSHMEM_BOOTSTRAP_TIMEOUT" = "60s" => bootstrap_timeout: Duration, seconds;
    /// The network interface on which a unique id listens.
    "ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME" = "" => bootstrap_interface: Option<String>, optional;
    /// The address family on which a unique id listens: unspec, inet or inet6.
    "ROCSHMEM_BOOTSTRAP_SOCKET_FAMILY" = "unspec" => bootstrap_family: SocketFamily, word;
    /// This machine's identity, in place of its host name.
    "ROCSHMEM_BOOTSTRAP_HOSTID" = "" => host_id: Option<String>, optional;
    /// Where kernels run and the heap lives: cuda, hip or cpu; `auto` takes a GPU if there is one.
    "OXSHMEM_DEVICE" = "auto" => device: Option<DeviceKind>, automatic;
    /// Lanes in a wave of the CPU device: 32 or 64.
    "OXSHMEM_CPU_WAVE_WIDTH" = "64" => cpu_wave_width: u32, wave_width;
    /// Bytes of stack for each lane of the CPU device.
    "OXSHMEM_CPU_STACK_SIZE" = "128KiB" => cpu_stack_size: usize, size(32 << 10..=64 << 20);
    /// The C++ compiler of the CPU device; unset, it is `c++`.
    "OXSHMEM_CXX" = "" => cxx: Option<PathBuf>, optional;
    /// Where compiled kernels are kept; unset, it is `oxshmem` in the user's cache folder.
    "OXSHMEM_CACHE_DIR" = "" => cache_dir: Option<PathBuf>, optional;
}

impl Settings {
    /// Reads the settings from this process's environment.
    pub fn from_env() -> Result<Self> {
        Self::from_lookup(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::from_lookup(|_| None).expect("the table's defaults parse")
    }
}

/// Blanks and quotes are dropped because env files and job scripts leave them in the value.
fn read<T>(
    name: &str,
    given: Option<String>,
    default: &str,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<T> {
    let given = given.as_deref().unwrap_or_default();
    let text = given.trim().trim_matches(['"', '\'']).trim();
    parse(if text.is_empty() { default } else { text })
        .map_err(|wanted| error!(Setting, "{name}={text:?} cannot be used: give {wanted}"))
}
