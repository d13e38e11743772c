//! The libraries that a program is linked against.

use std::fs;
use std::path::Path;

use oxshmem::DeviceKind;

use super::arguments::Arguments;
use crate::program::Result;

#[derive(Clone, Copy)]
pub enum Linkage {
    Shared,
    Static,
    /// Static, but for the libraries that have no archive or load others, and so for C's too.
    MostlyStatic,
}

impl Linkage {
    /// Takes `-static` out of the arguments where the compiler could not follow it.
    pub fn choose(device: DeviceKind, arguments: &mut Arguments) -> Self {
        let asks = |word: &str| matches!(word, "-static" | "--static" | "-static-pie");
        if !arguments.words().any(|word| asks(&word)) {
            return Self::Shared;
        } else if device == DeviceKind::Cpu && !cfg!(any(feature = "ro", feature = "hip")) {
            return Self::Static;
        }
        arguments.list.retain(|it| !asks(&it.name()));
        if arguments.links() {
            eprintln!(
                "warning: -static links oxshmem and the C++ library into this program. It still \
                 loads the C library, which MPI and a GPU's runtime need"
            );
        }
        Self::MostlyStatic
    }

    /// The options that link the oxshmem in the folder `lib`.
    pub fn libraries(self, lib: &Path) -> Result<Vec<String>> {
        let own = match self {
            Self::Shared | Self::Static => "-loxshmem_openshmem -loxshmem",
            Self::MostlyStatic => "-static-libgcc -static-libstdc++ -l:liboxshmem.a",
        };
        let mut options: Vec<_> = own.split(' ').map(String::from).collect();
        if !matches!(self, Self::Shared) {
            let path = lib.join("pkgconfig/oxshmem.pc");
            let text = fs::read_to_string(&path).map_err(|why| format!("{path:?}: {why}"))?;
            let needed = text.lines().filter_map(|line| line.strip_prefix("Libs.private:"));
            options.extend(needed.flat_map(str::split_whitespace).map(String::from));
        }
        Ok(options)
    }
}

/// The options that link the `ro` backend's MPI, for a program that calls it too.
pub fn mpi(is_cxx: bool) -> impl Iterator<Item = String> {
    let options = oxshmem_engine::MPI_OPTIONS[1].split_terminator('\n');
    options.filter(move |it| is_cxx || !it.ends_with("cxx")).map(String::from)
}

/// The calls of GCC's OpenMP that begin a parallel region, after `GOMP_parallel`. openmp.cpp wraps them.
const REGIONS: &str = " _sections _loop_static _loop_dynamic _loop_guided _loop_runtime \
    _loop_nonmonotonic_dynamic _loop_nonmonotonic_guided _loop_nonmonotonic_runtime \
    _loop_maybe_nonmonotonic_runtime";

/// The options that put OpenMP's regions in a trace, and tell ThreadSanitizer to trust the library.
pub fn for_tools(arguments: &Arguments) -> Vec<String> {
    let mut options = Vec::new();
    if arguments.words().any(|word| word == "-fopenmp") {
        let wraps = REGIONS.split(' ').map(|name| format!(",--wrap=GOMP_parallel{name}"));
        options.extend([format!("-Wl{}", String::from_iter(wraps)), "-loxshmem_openmp".into()]);
    }
    if arguments.words().any(|word| word.starts_with("-fsanitize=") && word.contains("thread")) {
        options.push("-l:oxshmem_tsan.o".into());
    }
    options
}
