//! Compiled programs on disk.
//!
//! An entry is `MAGIC`, a checksum of the rest, each kernel's symbol on a line, a zero byte, and
//! the code. It appears by a rename, so a reader needs no lock.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use oxshmem_core::{Result, error};
use xxhash_rust::xxh3::xxh3_128;

use crate::Program;

const MAGIC: &[u8] = b"oxshmem kernels 1\n";

/// What a compiler makes of a program.
pub(crate) struct Image {
    /// The symbol of each kernel, in the program's order.
    pub symbols: Vec<String>,
    pub code: Vec<u8>,
}

impl Image {
    fn encode(&self) -> Vec<u8> {
        let body = [self.symbols.join("\n").as_bytes(), &[0], &self.code].concat();
        [MAGIC, &xxh3_128(&body).to_le_bytes(), &body].concat()
    }

    /// None, if the entry is missing or damaged.
    fn read(path: &Path) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let (checksum, body) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        if u128::from_le_bytes(*checksum) != xxh3_128(body) {
            return None;
        }
        let mut parts = body.splitn(2, |&byte| byte == 0);
        let symbols = str::from_utf8(parts.next()?).ok()?.lines().map(String::from).collect();
        Some(Self { symbols, code: parts.next()?.to_vec() })
    }
}

/// The folder that compiled code is kept in.
pub fn folder(chosen: Option<&PathBuf>) -> Result<PathBuf> {
    let folder = chosen.cloned().or_else(|| Some(dirs::cache_dir()?.join("oxshmem")));
    folder.ok_or_else(|| error!(Setting, "this user has no cache folder: set OXSHMEM_CACHE_DIR"))
}

/// Of all the processes that ask for one key at once, one builds. With no key, each does.
///
/// `compiler` is all that decides the compiler's output beside the program: version, target and
/// options. `include_path` gives the folders in which it looks for headers, beside the program's.
pub(crate) fn get_or_build(
    folder: &Path,
    program: &Program,
    compiler: &str,
    include_path: impl Fn() -> Result<Vec<PathBuf>>,
    build: impl FnOnce() -> Result<Image>,
) -> Result<Image> {
    let find_key = || program.fingerprint(compiler, &include_path);
    let Some(key) = find_key()? else { return build() };
    let path = folder.join(format!("{key:032x}.bin"));
    if let Some(image) = Image::read(&path) {
        return Ok(image);
    }
    let unusable = |why: io::Error| {
        let cure = "set OXSHMEM_CACHE_DIR to a folder that you can write";
        error!(Setting, "compiled kernels cannot be kept in {}: {why}; {cure}", folder.display())
    };
    fs::create_dir_all(folder).map_err(unusable)?;
    let lock = File::create(path.with_extension("lock")).map_err(unusable)?;
    // Some cluster file systems have no locks. Each process then builds, which is only slower.
    _ = lock.lock();
    if let Some(image) = Image::read(&path) {
        return Ok(image);
    }
    let image = build()?;
    // A header may have changed while the compiler ran.
    if find_key()? != Some(key) {
        return Ok(image);
    }
    let mut file = tempfile::NamedTempFile::new_in(folder).map_err(unusable)?;
    file.write_all(&image.encode()).map_err(unusable)?;
    file.persist(path).map_err(|failure| unusable(failure.error))?;
    Ok(image)
}
