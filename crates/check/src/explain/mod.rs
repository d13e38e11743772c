//! Puts what the model has found into words.

mod endings;
mod races;

use oxshmem_core::layout::{CollectiveKind, Signature};
use rustc_hash::FxHashMap;

use crate::model::{
    CallId, Ends, Fault, HEAP, Holder, Model, Request, Role, Side, Spot, Touch, Verb,
};
use crate::report::{Finding, Kind, Party};
use crate::symbols::{Line, Symbols};

pub struct Explainer<'a> {
    model: &'a Model,
    symbols: &'a mut Symbols,
    lines: FxHashMap<CallId, Line>,
}

fn party(pe: usize, workgroup: Option<u64>, line: Line, does: String) -> Party {
    let place = line.label();
    let Line { file, number, function, call, .. } = line;
    Party { pe, workgroup, file, line: number, function, place, call, does }
}

fn span(start: u64, end: u64) -> String {
    if end - start == 1 { format!("byte {start}") } else { format!("bytes {start}..{end}") }
}

impl<'a> Explainer<'a> {
    pub fn new(model: &'a Model, symbols: &'a mut Symbols) -> Self {
        Self { model, symbols, lines: FxHashMap::default() }
    }

    pub fn fault(&mut self, fault: &Fault) -> Option<Finding> {
        match fault {
            Fault::Race { earlier, later, spot, informant } => {
                self.race(*earlier, *later, spot, *informant)
            }
            Fault::Stray(touch, spot) => Some(self.stray(*touch, spot)),
            Fault::Mismatch(one, other) => Some(self.mismatch(one, other)),
        }
    }

    fn line(&mut self, call: CallId) -> Line {
        if !self.lines.contains_key(&call) {
            let line = self.find_line(call);
            self.lines.insert(call, line);
        }
        self.lines[&call].clone()
    }

    /// A stream's own kernels and copies have the line that queued them.
    fn find_line(&mut self, call: CallId) -> Line {
        let (call, places) = (self.model.calls.get(call), &self.model.places);
        let mut candidates = [call.place].into_iter().chain(call.queued_at);
        let line = candidates.find_map(|place| self.symbols.line(places.get(place)));
        let line = line.unwrap_or_else(|| self.symbols.any_line(places.get(call.place)));
        let is_own = matches!(call.verb, Verb::Own | Verb::Free);
        Line { call: line.call.filter(|_| !is_own), ..line }
    }

    /// The call's name, or else its kind.
    fn name(&mut self, call: CallId) -> String {
        self.line(call).call.map(|name| format!("`{name}`")).unwrap_or_else(|| {
            String::from(match self.model.calls.get(call).verb {
                Verb::Own => "its own code",
                Verb::Put => "a put",
                Verb::PutSignal => "a put with signal",
                Verb::Get => "a get",
                Verb::Atomic => "an atomic",
                Verb::Wait => "a wait",
                Verb::Sync => "a sync",
                Verb::Collective => "a collective",
                Verb::Lock => "a lock's call",
                Verb::Free => "`free`",
            })
        })
    }

    fn party(&mut self, Side { scope, call }: Side, does: String) -> Party {
        party(scope.pe(), scope.workgroup_number(), self.line(call), does)
    }

    fn toucher(&mut self, touch: Touch) -> Party {
        let name = self.name(touch.side.call);
        let does = match (touch.role, touch.writes, touch.ends) {
            (Role::Plain, true, _) => "stores to it".into(),
            (Role::Plain, false, _) => "loads it".into(),
            (Role::Free, ..) => "frees it".into(),
            (Role::Buffer, true, Ends::Completed) => format!("gives it to {name} to fill"),
            (Role::Buffer, false, Ends::Completed) => format!("gives it to {name} to send"),
            (Role::Atomic { .. }, true, _) => format!("updates it with {name}"),
            (_, true, _) => format!("writes it with {name}"),
            (_, false, _) => format!("reads it with {name}"),
        };
        self.party(touch.side, does)
    }

    fn spot(&mut self, Spot { pe, bytes, holder }: &Spot) -> String {
        let within = |whole: &std::ops::Range<u64>, name: String| match bytes == whole {
            true => name,
            false => {
                format!("{} of {name}", span(bytes.start - whole.start, bytes.end - whole.start))
            }
        };
        let what = match holder {
            Holder::Variable(it) => within(&it.bytes, format!("`{}`", it.name)),
            Holder::Block(it) => {
                let (size, line) = (it.bytes.end - it.bytes.start, self.line(it.made_by).label());
                within(&it.bytes, format!("the {size} bytes allocated at {line}"))
            }
            Holder::Heap => format!("{} of the heap", span(bytes.start - HEAP, bytes.end - HEAP)),
            Holder::Private => format!("{} bytes of private memory", bytes.end - bytes.start),
        };
        format!("{what} on PE {pe}")
    }

    fn stray(&mut self, touch: Touch, spot: &Spot) -> Finding {
        let (summary, parties) = (self.spot(spot), vec![self.toucher(touch)]);
        if let Holder::Block(block) = &spot.holder
            && let Some(free) = block.freed_by.filter(|_| block.bytes.contains(&spot.bytes.start))
        {
            let why = format!("the allocation was freed at {}", self.line(free).label());
            let cure = "free it after its last use".into();
            return Finding::new(Kind::UseAfterFree, summary, parties, (why, cure));
        }
        let why = match &spot.holder {
            Holder::Variable(it) => {
                format!("the variable has {} bytes", it.bytes.end - it.bytes.start)
            }
            Holder::Block(_) => "the access passes the end of the allocation".into(),
            _ => "no allocation holds those bytes".into(),
        };
        let cure = "check the index, and whether the count is of bytes or of elements".into();
        Finding::new(Kind::Overrun, summary, parties, (why, cure))
    }

    fn requester(&mut self, &Request { side, kind, bytes, detail }: &Request) -> Party {
        let terms = match kind {
            CollectiveKind::Allocate => format!(" for {bytes} bytes, aligned to {detail}"),
            CollectiveKind::Free => {
                match self.model.holder(side.scope.pe(), HEAP.wrapping_add(detail)) {
                    Holder::Block(it) => {
                        format!(" for the block from {}", self.line(it.made_by).label())
                    }
                    _ => " for no block".into(),
                }
            }
            _ => Signature::new(kind, bytes as usize, detail).terms(),
        };
        let does = format!("calls {}{terms}", self.name(side.call));
        self.party(side, does)
    }

    fn mismatch(&mut self, one: &Request, other: &Request) -> Finding {
        let differ = if one.kind == other.kind { "arguments" } else { "kind" };
        let summary =
            format!("the members of a team make collective calls that differ in {differ}");
        let why = "each member's next collective on a team meets the others' next".into();
        let cure = "make the same calls on all members, in one order, with equal sizes".into();
        Finding::new(
            Kind::Mismatch,
            summary,
            vec![self.requester(one), self.requester(other)],
            (why, cure),
        )
    }
}
