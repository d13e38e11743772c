//! Where the executable's variables lie, and whether another PE's lie at the same offsets.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::LazyLock;
use std::{ptr, slice};

use libc::{Elf64_Phdr, PF_R, PF_W, PF_X, PT_GNU_RELRO, PT_INTERP, PT_LOAD, PT_NOTE};
use rustix::param::page_size;

/// The most of an executable's constants that is copied. A larger one keeps them private.
pub const MOST_CONSTANT_BYTES: usize = 64 << 20;
const NT_GNU_BUILD_ID: usize = 3;

/// The program that this process runs. Its shared libraries are no part of it.
pub static EXECUTABLE: LazyLock<Executable> = LazyLock::new(Executable::find);

#[derive(Default)]
pub struct Executable {
    base: usize,
    headers: &'static [Elf64_Phdr],
    /// Runs of pages, in order.
    pub constant: Vec<Range<usize>>,
    /// Likewise.
    pub writable: Vec<Range<usize>>,
    /// Whether there are constants that are too large to be listed.
    pub omits_constants: bool,
}

impl Executable {
    fn find() -> Self {
        /// The first object that is listed is the executable.
        unsafe extern "C" fn first(
            info: *mut libc::dl_phdr_info,
            _: usize,
            out: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes an object that is never unloaded, and `out` is the value below.
            unsafe {
                let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                *out.cast() = Executable::of((*info).dlpi_addr as usize, headers);
            }
            1
        }
        let mut found = Self::default();
        // SAFETY: the callback has the type that the loader calls.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut found).cast()) };
        found
    }

    fn of(base: usize, headers: &'static [Elf64_Phdr]) -> Self {
        let (mut this, page) = (Self { base, headers, ..Self::default() }, page_size());
        // The loader has made the pages before this point read-only.
        let sealed = this.segments(PT_GNU_RELRO).next().map_or(0, |it| this.place(it).end);
        for segment in this.segments(PT_LOAD).filter(|it| it.p_flags & PF_R != 0) {
            let place = this.place(segment);
            let (start, end) = (place.start / page * page, place.end.next_multiple_of(page));
            if segment.p_flags & PF_W != 0 {
                let border = (sealed / page * page).clamp(start, end);
                this.constant.push(start..border);
                this.writable.push(border..end);
            // A linker that gives code a segment of its own puts the file's header elsewhere too.
            } else if segment.p_flags & PF_X == 0 || segment.p_offset == 0 {
                this.constant.push(start..end);
            }
        }
        this.constant.retain(|pages| !pages.is_empty());
        this.writable.retain(|pages| !pages.is_empty());
        this.omits_constants =
            this.constant.iter().map(Range::len).sum::<usize>() > MOST_CONSTANT_BYTES;
        if this.omits_constants {
            // Those between variables stay, since the span has no gaps.
            let variables = span_of(this.writable.iter());
            this.constant.retain(|pages| variables.contains(&pages.start));
        }
        this
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &'static Elf64_Phdr> + use<> {
        self.headers.iter().filter(move |it| it.p_type == kind)
    }

    fn place(&self, segment: &Elf64_Phdr) -> Range<usize> {
        let start = self.base + segment.p_vaddr as usize;
        start..start + segment.p_memsz as usize
    }

    /// From the first page that is listed to the end of the last.
    pub fn span(&self) -> Range<usize> {
        span_of(self.constant.iter().chain(&self.writable))
    }

    /// Whether the C library is linked into it.
    pub fn is_static(&self) -> bool {
        self.segments(PT_INTERP).next().is_none()
    }

    /// A number that is equal on two PEs only if they run copies of one build.
    pub fn identity(&self) -> u64 {
        let mut digest = DefaultHasher::new();
        for segment in self.segments(PT_LOAD) {
            [segment.p_vaddr, segment.p_memsz].into_iter().for_each(|it| digest.write_u64(it));
        }
        match self.segments(PT_NOTE).find_map(|notes| self.build_id(notes)) {
            Some(id) => digest.write(id),
            // The code in memory would do, but for a debugger's breakpoints.
            None => _ = self.digest_file(&mut digest),
        }
        digest.finish()
    }

    fn build_id(&self, notes: &Elf64_Phdr) -> Option<&'static [u8]> {
        let (place, align) = (self.place(notes), notes.p_align.max(4) as usize);
        // SAFETY: notes lie in a segment that is loaded, and read-only.
        let mut rest: &[u8] = unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(place.start), place.len())
        };
        loop {
            let (head, _) = rest.get(..12)?.as_chunks();
            let [name, value, kind] = [0, 1, 2].map(|it| u32::from_ne_bytes(head[it]) as usize);
            let start = (12 + name).next_multiple_of(align);
            if kind == NT_GNU_BUILD_ID && rest.get(12..12 + name)? == b"GNU\0" {
                return rest.get(start..start + value);
            }
            rest = rest.get((start + value).next_multiple_of(align)..)?;
        }
    }

    fn digest_file(&self, digest: &mut DefaultHasher) -> std::io::Result<()> {
        let mut file = BufReader::with_capacity(1 << 20, File::open("/proc/thread-self/exe")?);
        for segment in self.segments(PT_LOAD) {
            // The file's header tells of its symbols, which one copy may be stripped of.
            let start = segment.p_offset.max(size_of::<libc::Elf64_Ehdr>() as u64);
            file.seek(SeekFrom::Start(start))?;
            let mut rest =
                (&mut file).take((segment.p_offset + segment.p_filesz).saturating_sub(start));
            while let piece @ [_, ..] = rest.fill_buf()? {
                let length = piece.len();
                digest.write(piece);
                rest.consume(length);
            }
        }
        Ok(())
    }
}

fn span_of<'a>(runs: impl Iterator<Item = &'a Range<usize>>) -> Range<usize> {
    runs.cloned().reduce(|all, it| all.start.min(it.start)..all.end.max(it.end)).unwrap_or_default()
}
