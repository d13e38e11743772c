//! Findings for runs that hang, time out or fail.

use std::collections::BTreeSet;
use std::time::Duration;

use oxshmem_boot::Outcome;
use oxshmem_core::{Compare, Number, with_number};

use super::{Explainer, party};
use crate::model::{Awaits, Caller, HEAP, Location, Model, Time, Wanted};
use crate::report::{Finding, Kind, Party};

fn condition(seen: Option<u64>, wanted: Option<Wanted>) -> String {
    let Some(seen) = seen else { return String::new() };
    let Some(Wanted { compare, value, kind }) = wanted else { return format!(", which is {seen}") };
    let sign = match compare {
        Compare::Eq => "==",
        Compare::Ne => "!=",
        Compare::Gt => ">",
        Compare::Ge => ">=",
        Compare::Lt => "<",
        Compare::Le => "<=",
    };
    let [value, seen] =
        [value, seen].map(|it| with_number!(kind, N => format!("{:?}", N::from_word(it))));
    format!(" to be {sign} {value}, and it is {seen}")
}

impl Explainer<'_> {
    fn waiter(&mut self, caller: Caller, awaits: &Awaits) -> Party {
        let Model { pes, locks, collectives, .. } = self.model;
        let locate = |pe: usize, bytes| Location::new(pe, bytes, &pes[pe].memory);
        let what = match *awaits {
            Awaits::Word { pe, ref bytes, seen, wanted } => {
                let last = pes[pe].words.last_call(bytes).map(|call| {
                    let pe = self.model.calls.get(call).pe;
                    format!("; PE {pe} last updated it at {}", self.line(call).label())
                });
                let word = self.location(&locate(pe, bytes.clone()));
                word + &condition(seen, wanted) + &last.unwrap_or_default()
            }
            Awaits::Lock(offset) => {
                let word =
                    self.location(&locate(caller.scope.pe(), HEAP + offset..HEAP + offset + 8));
                let holder = locks.get(&offset).and_then(|it| it.holder).map(|it| {
                    format!(", which PE {} took at {}", it.scope.pe(), self.line(it.call).label())
                });
                format!("the lock in {word}{}", holder.unwrap_or_default())
            }
            Awaits::Collective { id, .. } => match &collectives.absent(id)[..] {
                [] => "the other members".into(),
                [only] => format!("PE {only}"),
                all => format!("PEs {all:?}").replace(['[', ']'], ""),
            },
        };
        let does = format!("waits in {} for {what}", self.name(caller.call));
        self.party(caller, does)
    }

    /// One party for each source line on each PE.
    fn waiters(&mut self, since: Time) -> Vec<Party> {
        let mut calls = BTreeSet::new();
        let firsts = self.model.waiters(since).filter(|it| calls.insert(it.0.call));
        firsts.map(|(caller, awaits)| self.waiter(caller, awaits)).collect()
    }

    fn in_flight(&mut self) -> String {
        let in_flight = self.model.in_flight.values().map(|it| {
            let (name, line) = (self.name(it.caller.call), self.line(it.caller.call).label());
            format!("PE {}'s {name} from {line}", it.caller.scope.pe())
        });
        match Vec::from_iter(in_flight.collect::<BTreeSet<_>>()) {
            all if all.is_empty() => "nothing is in flight".into(),
            all => format!("in flight: {}", all.join(", ")),
        }
    }

    /// `patience` is given if only that limit ended the run: a polling loop might yet have stopped.
    pub fn hang(&mut self, since: Time, patience: Option<Duration>) -> Finding {
        let (mut why, parties) =
            (format!("every thread waits, and {}", self.in_flight()), self.waiters(since));
        let mut cure = String::from("make each awaited update or call before its PE waits itself");
        if let Some(patience) = patience {
            why += &format!("; nothing has changed for {patience:?}");
            cure += "; raise --patience if a loop would end by itself";
        }
        Finding::new(Kind::Hang, "no PE can go on".into(), parties, &why, &cure)
    }

    pub fn timeout(&mut self, since: Time, limit: Duration) -> Finding {
        let why = format!("some thread was still at work or asleep, and {}", self.in_flight());
        let cure = "check a smaller problem, or raise --timeout";
        let summary = format!("the program did not end within {limit:?}");
        Finding::new(Kind::Timeout, summary, self.waiters(since), &why, cure)
    }

    pub fn failure(&mut self, outcome: &Outcome, output: Vec<String>) -> Finding {
        let ended = format!("the program ended the job with status {}", outcome.status());
        let summary = outcome.failure().map_or(ended, Into::into);
        let death = self.model.deaths.first().and_then(|&(pe, place)| {
            let line = self.symbols.line(self.model.places.get(place))?;
            Some(party(pe, None, line, "ends here".into()))
        });
        let why = "the standard allows this schedule";
        let cure = "fix any other finding first, and then replay it";
        let finding = Finding::new(Kind::Failure, summary, death.into_iter().collect(), why, cure);
        Finding { output, ..finding }
    }
}
