//! A compiled module, loaded into this process.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use oxshmem_core::probe::{Tag, tell, word};
use oxshmem_core::{Result, error};
use rustix::fs::{MemfdFlags, memfd_create};

/// `RTLD_DL_SYMENT` of `<dlfcn.h>`, and `STT_OBJECT` of `<elf.h>`.
const WANT_SYMBOL_ENTRY: i32 = 1;
const VARIABLE: u8 = 1;

pub struct Library {
    library: libloading::Library,
    path: String,
}

impl Library {
    /// Loads from a file in memory, so that each load has its own variables, and no folder has to
    /// allow execution.
    pub fn load(code: &[u8]) -> Result<Self> {
        static LOADS: AtomicU64 = AtomicU64::new(0);
        let load = || -> Result<Self, Box<dyn std::error::Error>> {
            let mut file = File::from(memfd_create("oxshmem-module", MemfdFlags::CLOEXEC)?);
            file.write_all(code)?;
            // The loader knows a library by its path, and descriptors are reused. So the number of
            // this load is spelt into the path, in binary, with steps that lead nowhere.
            let number = format!("{:b}", LOADS.fetch_add(1, Ordering::Relaxed));
            let steps = number.replace('0', "/").replace('1', "./");
            let path = format!("/proc/self/fd/{steps}{}", file.as_raw_fd());
            // SAFETY: the library is the program that the caller asked to have compiled and loaded.
            let library = unsafe { libloading::Library::new(&path) }?;
            tell(Tag::Image, [word(&*path), path.len() as u64, word(code), code.len() as u64]);
            Ok(Self { library, path })
        };
        load().map_err(|why| {
            let cause = why.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            error!(Device, "the compiled module does not load: {why}{cause}")
        })
    }

    /// The address and size of a variable of this library, and not of one that it depends on.
    pub fn variable(&self, name: &CStr) -> Option<(*mut u8, usize)> {
        let (mut info, mut entry) = (MaybeUninit::uninit(), std::ptr::null_mut());
        // SAFETY: the symbol is taken only as an address. If `dladdr1` succeeds it has filled
        // `info`, and `entry` is null or points into the loaded symbol table.
        unsafe {
            let address = *self.library.get::<*mut c_void>(name.to_bytes_with_nul()).ok()?;
            if libc::dladdr1(address, info.as_mut_ptr(), &mut entry, WANT_SYMBOL_ENTRY) == 0 {
                return None;
            }
            let entry = entry.cast::<libc::Elf64_Sym>().as_ref()?;
            let file = CStr::from_ptr(info.assume_init().dli_fname);
            (entry.st_info & 0xf == VARIABLE && file.to_bytes() == self.path.as_bytes())
                .then_some((address.cast(), entry.st_size as usize))
        }
    }
}
