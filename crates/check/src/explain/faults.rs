//! Findings for overruns, mismatches and races: what is wrong, and what would fix it.

use oxshmem_core::layout::{CollectiveKind, DEFAULT_CONTEXT, Signature};

use super::Explainer;
use crate::model::{
    Access, CallId, CallKind, Completion, Fault, HEAP, Location, Region, Request, Role,
};
use crate::report::{Finding, Kind, Party};

/// The kind of number in the name of an atomic, as `shmem_ctx_ulong_atomic_add` has it. Types of one
/// size and kind are one. A signal has none.
fn number_in(name: &str) -> Option<&'static str> {
    name.split('_').skip(1).find_map(|word| {
        match word.trim_end_matches(|it: char| it.is_ascii_digit()) {
            "float" | "double" => Some("floating-point"),
            "int" | "long" | "longlong" | "ptrdiff" => Some("signed"),
            "uint" | "ulong" | "ulonglong" | "size" => Some("unsigned"),
            _ => None,
        }
    })
}

impl Explainer<'_> {
    pub fn fault(&mut self, fault: &Fault) -> Option<Finding> {
        match fault {
            Fault::Race { earlier, later, location, ordered_by } => {
                self.race(earlier, later, location, *ordered_by)
            }
            Fault::OutOfBounds(access, location) => Some(self.out_of_bounds(access, location)),
            Fault::Mismatch(one, other) => Some(self.mismatch(one, other)),
        }
    }

    fn out_of_bounds(&mut self, access: &Access, location: &Location) -> Finding {
        let (summary, parties) = (self.location(location), vec![self.accessor(access)]);
        if let Region::Block(block) = &location.region
            && let Some(free) =
                block.freed_by.filter(|_| block.bytes.contains(&location.bytes.start))
        {
            let why = format!("the allocation was freed at {}", self.line(free).label());
            let cure = "free it after its last use";
            return Finding::new(Kind::UseAfterFree, summary, parties, &why, cure);
        }
        let why = match &location.region {
            Region::Variable(it) => {
                format!("the variable has {} bytes", it.bytes.end - it.bytes.start)
            }
            Region::Block(_) => "the access passes the end of the allocation".into(),
            _ => "no allocation holds those bytes".into(),
        };
        let cure = "check the index, and whether the count is of bytes or of elements";
        Finding::new(Kind::Overrun, summary, parties, &why, cure)
    }

    fn requester(&mut self, &Request { caller, kind, bytes, detail }: &Request) -> Party {
        let terms = match kind {
            CollectiveKind::Allocate => format!(" for {bytes} bytes, aligned to {detail}"),
            CollectiveKind::Free => {
                match self.model.pes[caller.scope.pe()].memory.region(HEAP.wrapping_add(detail)) {
                    Region::Block(it) => {
                        format!(" for the block from {}", self.line(it.allocated_by).label())
                    }
                    _ => " for no block".into(),
                }
            }
            _ => Signature::new(kind, bytes as usize, detail).terms(),
        };
        let does = format!("calls {}{terms}", self.name(caller.call));
        self.party(caller, does)
    }

    fn mismatch(&mut self, one: &Request, other: &Request) -> Finding {
        let differ = if one.kind == other.kind { "arguments" } else { "kind" };
        let summary =
            format!("the members of a team make collective calls that differ in {differ}");
        let why = "each member's next collective on a team is matched with the others' next";
        let cure = "make the same calls on all members, in one order, with equal sizes";
        let parties = vec![self.requester(one), self.requester(other)];
        Finding::new(Kind::Mismatch, summary, parties, why, cure)
    }

    fn race(
        &mut self,
        earlier: &Access,
        later: &Access,
        location: &Location,
        ordered_by: Option<Option<CallId>>,
    ) -> Option<Finding> {
        let (why, cure) = match (earlier.role, later.role, ordered_by) {
            (Role::Atomic { .. }, Role::Atomic { .. }, _) => self.mixed_types(earlier, later)?,
            (.., Some(ordered_by)) => self.incomplete(earlier, later, ordered_by),
            (.., None) => unsynchronised(earlier, later),
        };
        let parties = vec![self.accessor(earlier), self.accessor(later)];
        Some(Finding::new(Kind::Race, self.location(location), parties, &why, &cure))
    }

    fn mixed_types(&mut self, one: &Access, other: &Access) -> Option<(String, String)> {
        let mut number = |access: &Access| {
            let is_atomic = self.model.calls.get(access.call).verb == CallKind::Atomic;
            number_in(&self.line(access.call).call.filter(|_| is_atomic)?)
        };
        let these = if one.role == other.role {
            let (one, other) = Some((number(one)?, number(other)?)).filter(|it| it.0 != it.1)?;
            format!("one is {one} and the other {other}")
        } else {
            "these overlap with different sizes".into()
        };
        let why = format!("atomics exclude each other only at one type, and {these}");
        Some((why, "use one type for every atomic on this word".into()))
    }

    fn between(&mut self, first: CallId, second: CallId) -> String {
        let (first, second) = (self.line(first), self.line(second));
        match (first.number, second.number) {
            _ if first.label() == second.label() => format!("after each call at {}", first.label()),
            (Some(one), Some(other)) if first.file == second.file && one < other => {
                format!("between lines {one} and {other}")
            }
            _ => format!("after {} and before {}", first.label(), second.label()),
        }
    }

    /// The earlier call happens before the later access, through `ordered_by` or on one PE, but its
    /// operation need not be complete.
    fn incomplete(
        &mut self,
        earlier: &Access,
        later: &Access,
        ordered_by: Option<CallId>,
    ) -> (String, String) {
        let (first, calls) = (earlier.call, &self.model.calls);
        let is_one_pe = earlier.scope.pe() == later.scope.pe();
        let next = ordered_by.filter(|_| !is_one_pe).unwrap_or(later.call);
        let (its, nexts) = (calls.get(first), calls.get(next));
        let (name, next_name) = (self.name(first), self.name(next));
        let (between, at) = (self.between(first, next), self.line(next).label());
        let next_name = match nexts.verb {
            CallKind::Own => "the access".into(),
            _ if next == first => "its next call".into(),
            _ => next_name,
        };
        let is_update =
            matches!(nexts.verb, CallKind::Put | CallKind::PutSignal | CallKind::Atomic)
                && !(next == later.call && later.role == Role::Buffer);
        let quiet = match its.route {
            Some((context, _)) if context != DEFAULT_CONTEXT => "a `quiet` on its context",
            _ => "a `quiet`",
        };
        let why = match (earlier.ends, earlier.role) {
            (Completion::Published | Completion::AtOnce, _) => {
                let why =
                    format!("other PEs may see {next_name} at {at} before they see the store");
                return (why, format!("a `fence` {between}"));
            }
            (Completion::Completed, Role::Buffer) if earlier.writes => {
                format!("{name} may fill its buffer at any time until a quiet")
            }
            (Completion::Completed, Role::Buffer) => {
                format!("{name} may read its source until a quiet")
            }
            (Completion::Completed, _) => {
                format!("{name} may read its target until a quiet, past any fence")
            }
            _ if next == first && !is_one_pe => {
                let why = "seeing one word of a put says nothing of its others, or of another put";
                return (why.into(), "put with a signal, or put a flag after a `fence`".into());
            }
            _ if is_update && nexts.route == its.route => {
                let why = format!("{name} may land after {next_name} at {at}");
                return (why, format!("a `fence` {between}"));
            }
            _ if is_update && nexts.route.map(|it| it.1) == its.route.map(|it| it.1) => {
                format!("{next_name} at {at} is on another context, and a fence orders only one")
            }
            _ if is_update => {
                format!("{next_name} at {at} goes to another PE, and a fence orders only one's")
            }
            _ if matches!(nexts.verb, CallKind::Sync | CallKind::Collective | CallKind::Lock) => {
                format!("{next_name} at {at} does not complete {name}")
            }
            _ => format!("{name} may land at any time until a quiet"),
        };
        (why, format!("{quiet} {between}"))
    }
}

fn unsynchronised(earlier: &Access, later: &Access) -> (String, String) {
    let (one, other) = (earlier.scope, later.scope);
    let is_atomic = |access: &Access| matches!(access.role, Role::Atomic { .. });
    let (who, cure) = match (one.workgroup_number(), other.workgroup_number()) {
        _ if one.pe() != other.pe() => {
            ("PEs", "a barrier, a lock, or a signal and a wait between them")
        }
        (None, None) => {
            ("threads", "a join, a barrier, a lock or a stream's synchronisation between them")
        }
        (Some(a), Some(b)) if one.slot() == other.slot() && a == b => {
            ("threads of the workgroup", "a `__syncthreads` between them")
        }
        (Some(_), Some(_)) if one.slot() == other.slot() => {
            ("workgroups", "have one wait for the other, or use two kernels")
        }
        (Some(_), Some(_)) => ("streams", "an event between them, or one stream"),
        _ => ("of the kernel and the host", "synchronise the stream between them"),
    };
    let mut why = format!("nothing synchronises the two {who}");
    let mut cure = String::from(cure);
    if is_atomic(earlier) || is_atomic(later) {
        why += ", and an atomic excludes only other atomics";
        cure = format!("make both atomics, or {cure}");
    } else if earlier.ends == Completion::Completed
        || earlier.ends == Completion::Delivered && one.pe() == other.pe()
    {
        cure = format!("a `quiet` after the first, and then {cure}");
    }
    (why, cure)
}
