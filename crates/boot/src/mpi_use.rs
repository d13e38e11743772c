//! Whether an executable calls MPI, as the names that it imports show.

use std::fs::File;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, ReadCache};

/// What a program does with MPI. Its libraries, and what it loads when it runs, are not seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MpiUse {
    /// Nothing.
    None,
    /// It calls MPI, and leaves it to init to start it.
    CountsOnInit,
    /// It starts MPI itself.
    Starts,
}

impl MpiUse {
    /// That of a file, which need be no executable.
    pub fn of(path: &Path) -> Self {
        // Opening a named pipe would wait for its writer.
        let Some(Ok(file)) = path.is_file().then(|| File::open(path)) else { return Self::None };
        let cache = ReadCache::new(file);
        let Ok(elf) = ElfFile64::<NativeEndian, _>::parse(&cache) else { return Self::None };
        let imports = elf.dynamic_symbols().filter(|it| it.is_undefined());
        // Fortran's names are in lower case, with suffixes such as `_` and `_f08_`.
        let names = imports.filter_map(|it| Some(it.name().ok()?.to_ascii_lowercase()));
        let names: Vec<_> = names.filter(|name| name.starts_with("mpi_")).collect();
        // The `ro` backend imports many when it is linked statically, but never this one.
        let has_backend = elf.section_by_name(".oxshmem_mpi").is_some();
        let starts = |name: &String| {
            let name = name.trim_end_matches('_').trim_end_matches("_f08");
            name == "mpi_init" || (name == "mpi_init_thread" && !has_backend)
        };
        match names.iter().any(starts) {
            true => Self::Starts,
            false if names.is_empty() || has_backend => Self::None,
            false => Self::CountsOnInit,
        }
    }
}
