//! What the model finds, before it is put into words.

use std::num::NonZeroU32;

use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::View;
use super::meetings::Request;
use super::memory::{Holder, Memory};
use super::ranges::Bytes;
use super::scopes::Scope;
use super::shadow::{Access, Ends, Role};
use crate::places::PlaceId;

/// What a line does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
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
    pub verb: Verb,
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

/// Who makes which call.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub scope: Scope,
    pub call: CallId,
}

#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub side: Side,
    pub role: Role,
    pub writes: bool,
    pub ends: Ends,
}

impl From<&Access> for Touch {
    fn from(&Access { scope, call, role, writes, ends, .. }: &Access) -> Self {
        Self { side: Side { scope, call }, role, writes, ends }
    }
}

/// Some bytes of some PE.
#[derive(Clone, Debug)]
pub struct Spot {
    pub pe: usize,
    pub bytes: Bytes,
    pub holder: Holder,
}

pub enum Fault {
    /// Two atomics of one size are one only if their types differ. `informant` is there if the
    /// later access knows that the earlier was made, and has the call that told it so.
    Race {
        earlier: Touch,
        later: Touch,
        spot: Spot,
        informant: Option<Option<CallId>>,
    },
    Stray(Touch, Spot),
    Mismatch(Request, Request),
}

#[derive(Default)]
pub struct Faults {
    pub all: Vec<Fault>,
    known: FxHashSet<(CallId, Option<CallId>, bool)>,
}

impl Faults {
    pub fn race(
        &mut self,
        earlier: &Access,
        later: &Access,
        view: &View,
        spot: impl FnOnce() -> Spot,
    ) {
        if self.known.insert((earlier.call, Some(later.call), earlier.role == later.role)) {
            let informant = view.informant(earlier.scope, earlier.time);
            let (earlier, later) = (earlier.into(), later.into());
            self.all.push(Fault::Race { earlier, later, spot: spot(), informant });
        }
    }

    /// Looks for bytes of `pe` that `access` has no right to, by the layout that its own PE knows.
    pub fn bound(&mut self, access: &Access, pe: usize, bytes: &Bytes, memory: &Memory) {
        if let Some(at) = memory.stray(bytes, access.role != Role::Plain)
            && self.known.insert((access.call, None, false))
        {
            let spot = Spot { pe, bytes: at..bytes.end, holder: memory.holder(at) };
            self.all.push(Fault::Stray(access.into(), spot));
        }
    }
}
