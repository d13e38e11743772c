//! Why nothing orders two accesses, and what would.

use oxshmem_core::layout::DEFAULT_CONTEXT;

use super::Explainer;
use crate::model::{CallId, Ends, Role, Spot, Touch, Verb};
use crate::report::{Finding, Kind};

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
    pub(super) fn race(
        &mut self,
        earlier: Touch,
        later: Touch,
        spot: &Spot,
        informant: Option<Option<CallId>>,
    ) -> Option<Finding> {
        let (why, cure) = match (earlier.role, later.role, informant) {
            (Role::Atomic { .. }, Role::Atomic { .. }, _) => self.mixed_types(earlier, later)?,
            (.., Some(informant)) => self.unfinished(earlier, later, informant),
            (.., None) => unsynchronised(earlier, later),
        };
        let parties = vec![self.toucher(earlier), self.toucher(later)];
        Some(Finding::new(Kind::Race, self.spot(spot), parties, (why, cure)))
    }

    fn mixed_types(&mut self, one: Touch, other: Touch) -> Option<(String, String)> {
        let mut number = |touch: Touch| {
            let is_atomic = self.model.calls.get(touch.side.call).verb == Verb::Atomic;
            number_in(&self.line(touch.side.call).call.filter(|_| is_atomic)?)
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

    /// The later access comes after the earlier one's call, by way of `informant` or on its own PE.
    fn unfinished(
        &mut self,
        earlier: Touch,
        later: Touch,
        informant: Option<CallId>,
    ) -> (String, String) {
        let (first, calls) = (earlier.side.call, &self.model.calls);
        let is_one_pe = earlier.side.scope.pe() == later.side.scope.pe();
        let next = informant.filter(|_| !is_one_pe).unwrap_or(later.side.call);
        let (its, nexts) = (calls.get(first), calls.get(next));
        let (name, next_name) = (self.name(first), self.name(next));
        let (between, at) = (self.between(first, next), self.line(next).label());
        let next_name = match nexts.verb {
            Verb::Own => "the access".into(),
            _ if next == first => "its next call".into(),
            _ => next_name,
        };
        let is_update = matches!(nexts.verb, Verb::Put | Verb::PutSignal | Verb::Atomic)
            && !(next == later.side.call && later.role == Role::Buffer);
        let quiet = match its.route {
            Some((context, _)) if context != DEFAULT_CONTEXT => "a `quiet` on its context",
            _ => "a `quiet`",
        };
        let why = match (earlier.ends, earlier.role) {
            (Ends::Published | Ends::AtOnce, _) => {
                let why =
                    format!("other PEs may see {next_name} at {at} before they see the store");
                return (why, format!("a `fence` {between}"));
            }
            (Ends::Completed, Role::Buffer) if earlier.writes => {
                format!("{name} may fill its buffer at any time until a quiet")
            }
            (Ends::Completed, Role::Buffer) => format!("{name} may read its source until a quiet"),
            (Ends::Completed, _) => {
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
            _ if matches!(nexts.verb, Verb::Sync | Verb::Collective | Verb::Lock) => {
                format!("{next_name} at {at} does not complete {name}")
            }
            _ => format!("{name} may land at any time until a quiet"),
        };
        (why, format!("{quiet} {between}"))
    }
}

fn unsynchronised(earlier: Touch, later: Touch) -> (String, String) {
    let (one, other) = (earlier.side.scope, later.side.scope);
    let is_atomic = |touch: Touch| matches!(touch.role, Role::Atomic { .. });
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
    } else if earlier.ends == Ends::Completed
        || earlier.ends == Ends::Delivered && one.pe() == other.pe()
    {
        cure = format!("a `quiet` after the first, and then {cure}");
    }
    (why, cure)
}
