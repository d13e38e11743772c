//! What a PE tells `oxshmem check`.
//!
//! The command loads a *probe* into each PE, which the simulator finds and [`install`]s. In any
//! other run each function here is a load and a branch. `oxshmem/cpu/tags.hpp` is generated from
//! this file.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::layout::{CollectiveKind, INVALID_CONTEXT};
use crate::{Compare, ContextId, Number, NumberKind, Team};

/// The probe's one function, which takes a [`Tag`] and its words.
pub type Entry = unsafe extern "C" fn(tag: u32, words: *const u64, count: usize) -> u64;

/// What is told, and its words. A *key* is an address, or a number with its top bit set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub enum Tag {
    /// Address, length: text for the thread's next record.
    Text,
    /// PE, PEs, heap's address and size, seed. The probe adds its process and if it is instrumented.
    Join,
    /// The PE has made its last operation.
    Leave,
    /// The PE's threads synchronise in ways that the probe cannot see.
    Opaque,
    /// The job's threads no longer run one at a time.
    Unserialized,
    /// Address, size, address in the heap: the program's variables.
    Statics,
    /// Base, start, end, and whether the text is the image itself and not its path.
    Module,
    /// Id, line, return addresses. The text is the call's name, a zero byte, and a file.
    Site,
    /// The process is about to end.
    Dies,

    /// Address, size, stride, count, whether it writes: the program's own accesses.
    Access,
    /// Address, size, whether it writes: the library reads or writes for the program.
    Copy,
    /// Address, size: the program frees memory.
    Free,
    /// Key, count: the memory or the keys no longer exist.
    Forget,
    /// Key.
    Release,
    /// Key.
    Acquire,
    /// A processor's fence.
    Publish,
    /// Key: the thread begins, after what was released there.
    Begin,
    /// The thread ends.
    End,
    /// The thread keeps reading one place.
    Spin,

    /// Serial, context, PE, offset, buffer, size, whether it blocks, signal's offset plus one, operator.
    Put,
    /// The same, with no signal.
    Get,
    /// The same, with no signal. The buffer takes the old value later, or is zero.
    Atomic,
    /// Serial, start, end: bytes of a put land.
    Land,
    /// Serial, whether the word changes: an atomic or a signal lands.
    Update,
    /// Context, PE plus one or zero.
    Fence,
    /// The same.
    Quiet,
    /// Address, size, value: a wait, a test or an atomic load reads a word.
    Load,
    /// Comparison, value, kind of number: what is wanted of the next `Load`.
    Wants,
    /// A wait begins.
    Waiting,
    /// It ends.
    Waited,
    /// A poll of the thread's has failed.
    Idle,

    /// Team, start, stride, size, `CollectiveKind`, bytes, detail, context to complete: a collective
    /// begins. An allocation's detail is the alignment, and a free's is the block's offset.
    Collective,
    /// Address, size, whether it is written: a buffer of that collective, or the block that it
    /// allocates. A collect leaves out the size of its destination.
    Uses,
    /// The collective ends.
    CollectiveEnd,
    /// Offset: the thread asks for a lock. Until `Show`, its calls are the library's own.
    Locking,
    /// Offset: it has the lock.
    Locked,
    /// Offset: it lets go of the lock. Until `Show`, its calls are the library's own.
    Unlocking,
    /// Ends `Hide`, `Locking` or `Unlocking`.
    Show,

    /// Key: a stream is given work.
    Queued,
    /// Key: the stream begins it.
    Start,
    /// Key: the stream has done it.
    Done,
    /// Key: a grid begins.
    Launch,
    /// Key: it has ended.
    Launched,
    /// The grid's key, the workgroup's number, its lanes, a wave's lanes.
    Group,
    /// Address and size of its lanes' stacks: the workgroup has ended.
    GroupEnd,
    /// All its lanes synchronise.
    Barrier,
    /// Wave, mask, whether no other lane of it is left: lanes of a wave synchronise.
    Wave,

    /// Key, rank: the PE has that rank in the teams whose start is that key, and whose stride is zero.
    Member,
    /// Address, length or zero for a C string: the name of the thread's next calls. From here on,
    /// tags are for the probe alone.
    Call,
    /// Until `Show`, the lane's calls and accesses are the library's own.
    Hide,
    /// Line, and the file's address and length: where an interpreter makes its next calls.
    Source,
    /// Lane, top of its stack: it runs next. With no words, no lane does.
    Lane,
    /// Until `Unfreeze` no other thread of the job tells anything.
    Freeze,
    /// See `Freeze`.
    Unfreeze,
    /// Until `GiveRing` the lane is alone at the command ring, and its accesses do not count.
    TakeRing,
    /// See `TakeRing`.
    GiveRing,
    /// Until `Unmute` the thread's frees, locks and new threads are the library's own.
    Mute,
    /// See `Mute`.
    Unmute,
    /// Address and length of a loaded library's path, and then of its image.
    Image,
    /// It gives whether kernels are to be compiled with instrumentation.
    Instruments,
    /// Number: that program of an interpreted grid runs next, as a workgroup of one lane on a thread
    /// of its own. With no words, none does.
    Program,
}

static ENTRY: OnceLock<Entry> = OnceLock::new();

/// The probe's function, if `oxshmem check` has started this process. It is known before any job is.
pub fn preloaded() -> Option<Entry> {
    // SAFETY: only the probe has this symbol, and an absent one is null.
    unsafe {
        let entry = libc::dlsym(libc::RTLD_DEFAULT, c"oxshmem_probe_1".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<Entry>>(entry)
    }
}

/// Has this process tell `entry` of all that it does from now on.
///
/// # Safety
/// It is the probe's, and stays loaded.
pub unsafe fn install(entry: Entry) {
    _ = ENTRY.set(entry);
}

/// The probe's function, if this process is being checked.
#[inline(always)]
pub fn entry() -> Option<Entry> {
    ENTRY.get().copied()
}

/// Whether this process is being checked.
#[inline(always)]
pub fn is_on() -> bool {
    entry().is_some()
}

/// Tells the probe, if there is one. Addresses among the words are those of live memory.
#[inline(always)]
pub fn tell<const N: usize>(tag: Tag, words: [u64; N]) -> u64 {
    /// It keeps a frame of its own, whose file shows the check where the library's sources lie.
    #[cold]
    #[inline(never)]
    fn call(entry: Entry, tag: Tag, words: &[u64]) -> u64 {
        // SAFETY: the promise made to `install`.
        std::hint::black_box(unsafe { entry(tag as u32, words.as_ptr(), words.len()) })
    }
    entry().map_or(0, |entry| call(entry, tag, &{ words }))
}

/// An address as a word.
#[inline(always)]
pub fn word<T: ?Sized>(address: *const T) -> u64 {
    address.cast::<u8>().expose_provenance() as u64
}

/// Tells a tag when it is dropped.
#[must_use]
pub struct Until(Tag);

impl Until {
    /// Tells `first` now, and `last` in the end.
    #[inline(always)]
    pub fn new<const N: usize>(first: Tag, words: [u64; N], last: Tag) -> Self {
        tell(first, words);
        Self(last)
    }
}

impl Drop for Until {
    #[inline(always)]
    fn drop(&mut self) {
        tell(self.0, []);
    }
}

/// A collective in progress. One within another is a part of that.
#[must_use]
pub(crate) struct Collective {
    _until: Until,
}

impl Collective {
    #[inline(always)]
    pub(crate) fn new(team: &Team, kind: CollectiveKind, bytes: usize, detail: u64) -> Self {
        if is_on() {
            let is_barrier = matches!(kind, CollectiveKind::Allocate | CollectiveKind::Free);
            let completes = if is_barrier { ContextId::DEFAULT.0 } else { INVALID_CONTEXT };
            let (members, psync) = (team.members(), team.psync.map(|at| at.bytes() as u64 + 1));
            // Odd numbers are the kernels'.
            let id = psync.map_or(u64::from(team.slot()) << 1, |at| at << 20);
            let (start, stride) = (members.start() as u64, members.stride() as u64);
            let (size, bytes) = (members.size() as u64, bytes as u64);
            tell(
                Tag::Collective,
                [id, start, stride, size, kind as u64, bytes, detail, completes.into()],
            );
        }
        Self { _until: Until(Tag::CollectiveEnd) }
    }

    /// It reads the `source` and writes the `dest`, each an address and a size.
    #[inline(always)]
    pub(crate) fn moves(&self, dest: (*mut u8, usize), source: (*const u8, usize)) {
        tell(Tag::Uses, [word(source.0), source.1 as u64, 0]);
        tell(Tag::Uses, [word(dest.0), dest.1 as u64, 1]);
    }
}

/// Says what is wanted of the word that the thread reads next.
#[inline(always)]
pub(crate) fn wants<N: Number>(compare: Compare, value: N) {
    tell(Tag::Wants, [compare as u64, value.to_word(), N::KIND as u64]);
}

/// Whether `seen` is what the words of a [`Tag::Wants`] ask for.
pub fn is_wanted(seen: u64, compare: Compare, value: u64, kind: NumberKind) -> bool {
    crate::with_number!(kind, N => compare.holds(N::from_word(seen), N::from_word(value)))
}

/// Says that the library copies, or with no source fills, for the program.
#[inline(always)]
pub fn copies(dest: *const u8, source: Option<*const u8>, bytes: usize) {
    if let Some(source) = source {
        tell(Tag::Copy, [word(source), bytes as u64, 0]);
    }
    tell(Tag::Copy, [word(dest), bytes as u64, 1]);
}

/// A key of the library's own, which lasts as long as its clones. Outside a check it is nothing.
#[derive(Clone, Default)]
pub struct Key(Option<Arc<Numbered>>);

struct Numbered(u64);

impl Key {
    /// A key that nothing has been released to.
    #[inline]
    pub fn fresh() -> Self {
        /// It orders nothing. The probe's own keys have the next bit set too.
        static NEXT: AtomicU64 = AtomicU64::new(1 << 63);
        Self(is_on().then(|| Arc::new(Numbered(NEXT.fetch_add(1, Ordering::Relaxed) + 1))))
    }

    /// The key as a word.
    pub fn word(&self) -> u64 {
        self.0.as_ref().map_or(1 << 63, |number| number.0)
    }

    /// Tells a tag whose one word is this key.
    #[inline]
    pub fn tell(&self, tag: Tag) {
        if let Some(number) = &self.0 {
            tell(tag, [number.0]);
        }
    }
}

impl Drop for Numbered {
    fn drop(&mut self) {
        tell(Tag::Forget, [self.0, 1]);
    }
}
