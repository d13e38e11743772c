//! What a slice is made of.

use std::sync::Mutex;

use strum::{EnumString, IntoStaticStr, VariantArray};

use crate::lock;

/// What kind of thing a slice stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Category {
    /// A range of the program that it has named.
    Marker,
    /// A host thread's call of the library.
    Api,
    /// One operation of a call that makes several.
    Step,
    /// A kernel, or a graph.
    Kernel,
    /// A stream's copy or fill.
    Copy,
    /// A stream's own signal or wait.
    Stream,
    /// A kernel's call of the library.
    Device,
    /// A batch of the kernels' commands, on their way to the network.
    Proxy,
}

/// What a slice did, which decides what the fields of its [`Op`] mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    /// Nothing that names a PE.
    #[default]
    None,
    /// Wrote `bytes` to `offset` on `peer`.
    Put,
    /// Read `bytes` from there.
    Get,
    /// Wrote `bytes`, and set the word at `offset` to `value`.
    Set,
    /// Wrote `bytes`, and added `value` to that word.
    Add,
    /// Changed that word in another way.
    Update,
    /// Waited until its own PE's word at `offset` held `value`.
    Wait,
    /// Asked a stream to move `bytes` to or from `peer`.
    Queue,
    /// Carried out `value` commands.
    Serve,
}

/// The arguments of a slice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "`Verb` says what each is")]
pub struct Op {
    pub verb: Verb,
    pub peer: u32,
    pub bytes: u64,
    pub offset: u64,
    pub value: u64,
}

impl Op {
    /// A slice with no arguments.
    pub const NONE: Self = Self { verb: Verb::None, peer: 0, bytes: 0, offset: 0, value: 0 };

    /// The other PE, if there is one.
    pub fn peer(&self) -> Option<u32> {
        (!matches!(self.verb, Verb::None | Verb::Wait | Verb::Serve)).then_some(self.peer)
    }

    /// The place in symmetric memory, if there is one.
    pub fn offset(&self) -> Option<u64> {
        (!matches!(self.verb, Verb::None | Verb::Queue | Verb::Serve)).then_some(self.offset)
    }

    /// The value, if there is one.
    pub fn value(&self) -> Option<u64> {
        matches!(self.verb, Verb::Set | Verb::Add | Verb::Wait | Verb::Serve).then_some(self.value)
    }
}

/// One row of this process's timeline, on which slices nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Track(pub(crate) u32);

/// Each track's name, and whether it is a thread's.
static TRACKS: Mutex<Vec<(String, bool)>> = Mutex::new(Vec::new());

impl Track {
    /// A new track, which shows once it has a slice.
    pub fn new(name: String) -> Self {
        Self::add(name, false)
    }

    pub(crate) fn of_this_thread() -> Self {
        let name = rustix::thread::name().unwrap_or_default();
        Self::add(format!("{} [{}]", name.to_string_lossy(), rustix::thread::gettid()), true)
    }

    fn add(name: String, is_thread: bool) -> Self {
        let mut tracks = lock(&TRACKS);
        tracks.push((name, is_thread));
        Self(tracks.len() as u32 - 1)
    }

    pub(crate) fn describe(self) -> (String, bool) {
        lock(&TRACKS)[self.0 as usize].clone()
    }
}
