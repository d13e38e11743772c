//! Source code for a device, and the headers that every compilation can include.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::path::{Component, Path, PathBuf};

use include_dir::{Dir, include_dir};
use oxshmem_core::{Result, bail};
use xxhash_rust::xxh3::Xxh3;

use crate::includes;

static INCLUDE: Dir = include_dir!("$CARGO_MANIFEST_DIR/include");

/// The path and text of each of oxshmem's C and C++ headers.
pub fn headers() -> impl Iterator<Item = (&'static str, &'static str)> {
    let (mut folders, mut files) = (vec![&INCLUDE], Vec::new());
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        files.extend(folder.files());
    }
    files.into_iter().filter_map(|file| Some((file.path().to_str()?, file.contents_utf8()?)))
}

/// HIP or CUDA source, and how to compile it.
///
/// It is compiled as optimised C++17, with `OXSHMEM_RUNTIME_COMPILE` defined, with
/// `oxshmem/kernel_language.hpp` included first, and with [`headers`] on the include path. A
/// change to a file that it includes is noticed.
#[derive(Clone, Debug, Hash)]
#[must_use]
pub struct Program {
    pub(crate) name: String,
    pub(crate) kernels: Vec<String>,
    sources: Vec<String>,
    defines: Vec<(String, String)>,
    include_dirs: Vec<PathBuf>,
    headers: BTreeMap<String, String>,
}

impl Program {
    /// A program whose `source` is called `name` in the compiler's messages.
    pub fn new(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            kernels: Vec::new(),
            sources: vec![source.into()],
            defines: Vec::new(),
            include_dirs: Vec::new(),
            headers: BTreeMap::new(),
        }
    }

    /// Lists a kernel by its C++ name, such as `jacobi_step` or `copy<4>`.
    pub fn kernel(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        if !self.kernels.contains(&name) {
            self.kernels.push(name);
        }
        self
    }

    /// Defines a macro.
    pub fn define(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    /// Adds a folder to the include path.
    pub fn include_dir(mut self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        self.include_dirs.push(std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
        self
    }

    /// Supplies the text of `#include "name"`, in place of any of [`headers`] with that name.
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.headers.insert(name.into(), text.into());
        self
    }

    /// Adds a translation unit, which is compiled apart and linked in.
    pub fn link(mut self, source: impl Into<String>) -> Self {
        self.sources.push(source.into());
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(name) = self.headers.keys().find(|name| !is_plain_path(name)) {
            bail!(
                BadArgument,
                "a header cannot be named {name:?}: give a relative path with no .."
            );
        }
        let defines = self.defines.iter().flat_map(|(name, value)| [name, value]);
        let mut lines = defines.chain(&self.kernels).chain([&self.name]);
        if let Some(text) = lines.find(|text| text.contains(['\n', '\r', '\0'])) {
            bail!(BadArgument, "{text:?} cannot be a name or a macro's value: keep it to one line");
        }
        Ok(())
    }

    /// The program's source, as it was given.
    pub(crate) fn source(&self) -> &str {
        &self.sources[0]
    }

    /// Each translation unit, as the compiler gets it. The first has the kernels.
    pub(crate) fn units(&self) -> impl ExactSizeIterator<Item = String> {
        self.sources.iter().enumerate().map(|(index, source)| {
            let suffix = if index == 0 { String::new() } else { format!(" (link {index})") };
            let name = self.name.replace('\\', r"\\").replace('"', "\\\"");
            let source = source.trim_start_matches('\u{feff}');
            format!(
                "#include <oxshmem/kernel_language.hpp>\n#line 1 \"{name}{suffix}\"\n{source}\n"
            )
        })
    }

    /// The options that all compilers spell alike.
    pub(crate) fn options(&self) -> impl Iterator<Item = String> {
        let fixed = ["-std=c++17", "-DOXSHMEM_RUNTIME_COMPILE=1"].map(String::from);
        let defines = self.defines.iter().map(|(name, value)| format!("-D{name}={value}"));
        let folders = self.include_dirs.iter().map(|path| format!("-I{}", path.display()));
        fixed.into_iter().chain(defines).chain(folders)
    }

    /// oxshmem's headers and the program's own, by name. A compiler without `<hip/...>` gets ours.
    pub(crate) fn all_headers(&self, has_hip_headers: bool) -> BTreeMap<&str, &str> {
        let mut all: BTreeMap<&str, &str> = headers().collect();
        let portable =
            |(name, text): (&'static str, _)| Some((name.strip_prefix("oxshmem/portable/")?, text));
        all.extend(
            headers()
                .filter_map(portable)
                .filter(|it| !has_hip_headers && it.0.starts_with("hip/")),
        );
        all.extend(self.headers.iter().map(|(name, text)| (&**name, &**text)));
        all
    }

    /// A hash of all that decides the compiled code; none, if the included files cannot be told.
    pub(crate) fn fingerprint(
        &self,
        compiler: &str,
        include_path: impl FnOnce() -> Result<Vec<PathBuf>>,
    ) -> Result<Option<u128>> {
        let (mut hasher, supplied) = (Xxh3::new(), self.all_headers(false));
        (env!("CARGO_PKG_VERSION"), compiler, self, &supplied).hash(&mut hasher);
        self.units().chain(self.options()).for_each(|text| text.hash(&mut hasher));
        includes::PATH_VARIABLES.map(std::env::var_os).hash(&mut hasher);
        let texts = self.sources.iter().chain(self.headers.values());
        let Some(mut names) = includes::named_in(texts) else { return Ok(None) };
        names.retain(|name| !supplied.contains_key(&**name));
        if !names.is_empty() {
            let folders = [self.include_dirs.clone(), include_path()?].concat();
            let Some(files) = includes::files(names, &folders) else { return Ok(None) };
            files.hash(&mut hasher);
        }
        Ok(Some(hasher.digest128()))
    }
}

/// Whether `name` stays inside the folder to which it is joined.
pub(crate) fn is_plain_path(name: &str) -> bool {
    let mut parts = Path::new(name).components();
    !name.is_empty() && parts.all(|part| matches!(part, Component::Normal(_)))
}
