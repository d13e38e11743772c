//! The names of a program's own functions, which only its files' symbol tables have.

use std::ffi::{CStr, OsStr, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSegment, ObjectSymbol, ReadCache};

/// The name of the function that starts at `address`, unless its file is stripped.
pub fn function_at(address: *const c_void) -> Option<String> {
    let describe = |address| {
        // SAFETY: the call only compares the address, and zero is a valid description.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut found) != 0).then_some(found)
        }
    };
    // SAFETY: it has no preconditions.
    let executable = describe(unsafe { libc::getauxval(libc::AT_ENTRY) } as *const c_void)?;
    let found = describe(address)?;
    let path = match found.dli_fbase == executable.dli_fbase {
        true => OsStr::new("/proc/self/exe"),
        // SAFETY: the loader keeps the name of a library that is loaded.
        false => OsStr::from_bytes(unsafe { CStr::from_ptr(found.dli_fname) }.to_bytes()),
    };
    let cache = ReadCache::new(File::open(path).ok()?);
    let elf = ElfFile64::<NativeEndian, _>::parse(&cache).ok()?;
    let linked_at =
        elf.segments().next()?.address() + (address.addr() - found.dli_fbase.addr()) as u64;
    let mut symbols = elf.symbols().filter(|it| it.address() == linked_at && it.is_definition());
    symbols.find_map(|it| Some(it.name().ok()?.into()))
}
