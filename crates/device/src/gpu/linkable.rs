//! Code that another compiler, such as Triton, links into its own kernels.

use oxshmem_core::{Result, Settings, bail};

use super::compiler::include_path;
use super::cuda;
use crate::{Program, cache};

/// Compiles a program of one unit, or finds it in the cache on disk. It gives PTX for a `target` such
/// as `compute_90`, and LLVM bitcode for one such as `gfx942`. It needs no GPU.
pub fn compile_linkable(program: &Program, target: &str, settings: &Settings) -> Result<Vec<u8>> {
    program.check()?;
    let toolchain = match target {
        _ if target.starts_with("compute_") => cuda::toolchain_for(target)?,
        #[cfg(feature = "hip")]
        _ if target.starts_with("gfx") => super::hip::toolchain_for(target)?,
        _ => bail!(Unavailable, "nothing compiles for {target}: AMD GPUs need the feature `hip`"),
    };
    let folder = cache::folder(settings.cache_dir.as_ref())?;
    let identity = format!("linkable {}", toolchain.identity()?);
    let build = || toolchain.compile_linkable(program);
    Ok(cache::get_or_build(&folder, program, &identity, || Ok(include_path()), build)?.code)
}
