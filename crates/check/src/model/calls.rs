//! The calls and accesses in the program's source, interned as ids.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use crate::places::PlaceId;

/// What a line does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallKind {
    /// A load or a store.
    Own,
    Put,
    PutSignal,
    Get,
    Atomic,
    Wait,
    Sync,
    Collective,
    Lock,
    Free,
}

/// One line's call or access, as one PE makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub pe: usize,
    pub place: PlaceId,
    /// Where its kernel or copy was queued.
    pub queued_at: Option<PlaceId>,
    pub verb: CallKind,
    /// The context and target of an operation.
    pub route: Option<(u32, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(NonZeroU32);

#[derive(Default)]
pub struct Calls {
    all: Vec<Call>,
    ids: FxHashMap<Call, CallId>,
}

impl Calls {
    pub fn id(&mut self, call: Call) -> CallId {
        *self.ids.entry(call).or_insert_with(|| {
            self.all.push(call);
            CallId(NonZeroU32::new(self.all.len() as u32).expect("one has been pushed"))
        })
    }

    pub fn get(&self, id: CallId) -> Call {
        self.all[id.0.get() as usize - 1]
    }
}
