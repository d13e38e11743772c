//! Describes the model's calls, accesses and memory in the terms of the program's source.

mod failures;
mod faults;

use rustc_hash::FxHashMap;

use crate::model::{
    Access, Bytes, CallId, CallKind, Caller, Completion, HEAP, Location, Model, Region, Role,
};
use crate::report::Party;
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

fn span(bytes: &Bytes, base: u64) -> String {
    let (start, end) = (bytes.start - base, bytes.end - base);
    if end - start == 1 { format!("byte {start}") } else { format!("bytes {start}..{end}") }
}

impl<'a> Explainer<'a> {
    pub fn new(model: &'a Model, symbols: &'a mut Symbols) -> Self {
        Self { model, symbols, lines: FxHashMap::default() }
    }

    /// A stream's own kernels and copies have the line that queued them.
    fn line(&mut self, call: CallId) -> Line {
        let find = || {
            let (call, places) = (self.model.calls.get(call), &self.model.places);
            let mut candidates = [call.place].into_iter().chain(call.queued_at);
            let line = candidates.find_map(|place| self.symbols.line(places.get(place)));
            let line = line.unwrap_or_else(|| self.symbols.any_line(places.get(call.place)));
            let is_own = matches!(call.verb, CallKind::Own | CallKind::Free);
            Line { call: line.call.filter(|_| !is_own), ..line }
        };
        self.lines.entry(call).or_insert_with(find).clone()
    }

    /// The call's name, or else its kind.
    fn name(&mut self, call: CallId) -> String {
        self.line(call).call.map(|name| format!("`{name}`")).unwrap_or_else(|| {
            String::from(match self.model.calls.get(call).verb {
                CallKind::Own => "its own code",
                CallKind::Put => "a put",
                CallKind::PutSignal => "a put with signal",
                CallKind::Get => "a get",
                CallKind::Atomic => "an atomic",
                CallKind::Wait => "a wait",
                CallKind::Sync => "a sync",
                CallKind::Collective => "a collective",
                CallKind::Lock => "a lock's call",
                CallKind::Free => "`free`",
            })
        })
    }

    fn party(&mut self, Caller { scope, call }: Caller, does: String) -> Party {
        party(scope.pe(), scope.workgroup_number(), self.line(call), does)
    }

    fn accessor(&mut self, access: &Access) -> Party {
        let name = self.name(access.call);
        let does = match (access.role, access.writes, access.ends) {
            (Role::Plain, true, _) => "stores to it".into(),
            (Role::Plain, false, _) => "loads it".into(),
            (Role::Free, ..) => "frees it".into(),
            (Role::Buffer, true, Completion::Completed) => format!("gives it to {name} to fill"),
            (Role::Buffer, false, Completion::Completed) => format!("gives it to {name} to send"),
            (Role::Atomic { .. }, true, _) => format!("updates it with {name}"),
            (_, true, _) => format!("writes it with {name}"),
            (_, false, _) => format!("reads it with {name}"),
        };
        self.party(Caller { scope: access.scope, call: access.call }, does)
    }

    fn location(&mut self, Location { pe, bytes, region }: &Location) -> String {
        let within = |whole: &Bytes, name: String| match bytes == whole {
            true => name,
            false => format!("{} of {name}", span(bytes, whole.start)),
        };
        let what = match region {
            Region::Variable(it) => within(&it.bytes, format!("`{}`", it.name)),
            Region::Block(it) => {
                let (size, line) =
                    (it.bytes.end - it.bytes.start, self.line(it.allocated_by).label());
                within(&it.bytes, format!("the {size} bytes allocated at {line}"))
            }
            Region::Heap => format!("{} of the heap", span(bytes, HEAP)),
            Region::Private => format!("{} bytes of private memory", bytes.end - bytes.start),
        };
        format!("{what} on PE {pe}")
    }
}
