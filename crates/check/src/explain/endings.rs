//! Runs that hang or fail.

use std::time::Duration;

use oxshmem_boot::Outcome;
use oxshmem_core::{Compare, Number, with_number};

use super::{Explainer, party};
use crate::model::{Obstacle, Side, Wanted};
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
    fn waiter(&mut self, side: Side, obstacle: &Obstacle) -> Party {
        let what = match obstacle {
            Obstacle::Word { spot, seen, wanted, last_call } => {
                let last = last_call.map(|call| {
                    let pe = self.model.calls.get(call).pe;
                    format!("; PE {pe} last updated it at {}", self.line(call).label())
                });
                format!(
                    "{}{}{}",
                    self.spot(spot),
                    condition(*seen, *wanted),
                    last.unwrap_or_default()
                )
            }
            Obstacle::Lock { spot, holder } => {
                let holder = holder.map(|it| {
                    format!(", which PE {} took at {}", it.scope.pe(), self.line(it.call).label())
                });
                format!("the lock in {}{}", self.spot(spot), holder.unwrap_or_default())
            }
            Obstacle::Meeting { absent } => match &absent[..] {
                [] => "the other members".into(),
                [only] => format!("PE {only}"),
                all => format!("PEs {all:?}").replace(['[', ']'], ""),
            },
        };
        let does = format!("waits in {} for {what}", self.name(side.call));
        self.party(side, does)
    }

    /// One for each line of each PE.
    fn waiters(&mut self, obstacles: &[(Side, Obstacle)]) -> Vec<Party> {
        let mut calls = std::collections::BTreeSet::new();
        let firsts = obstacles.iter().filter(|it| calls.insert(it.0.call));
        firsts.map(|(side, obstacle)| self.waiter(*side, obstacle)).collect()
    }

    fn in_flight(&mut self) -> String {
        let flights = self.model.in_flight().map(|side| {
            let (name, line) = (self.name(side.call), self.line(side.call).label());
            format!("PE {}'s {name} from {line}", side.scope.pe())
        });
        match Vec::from_iter(flights.collect::<std::collections::BTreeSet<_>>()) {
            all if all.is_empty() => "nothing is in flight".into(),
            all => format!("in flight: {}", all.join(", ")),
        }
    }

    /// With `patience`, a loop of the program's own might still have given up.
    pub fn hang(&mut self, obstacles: &[(Side, Obstacle)], patience: Option<Duration>) -> Finding {
        let (mut why, parties) =
            (format!("every thread waits, and {}", self.in_flight()), self.waiters(obstacles));
        let mut cure = String::from("make each awaited update or call before its PE waits itself");
        if let Some(patience) = patience {
            why += &format!("; nothing has changed for {patience:?}");
            cure += "; raise --patience if a loop would end by itself";
        }
        Finding::new(Kind::Hang, "no PE can go on".into(), parties, (why, cure))
    }

    pub fn timeout(&mut self, obstacles: &[(Side, Obstacle)], limit: Duration) -> Finding {
        let why = format!("some thread was still at work or asleep, and {}", self.in_flight());
        let cure = "check a smaller problem, or raise --timeout".into();
        let summary = format!("the program did not end within {limit:?}");
        Finding::new(Kind::Timeout, summary, self.waiters(obstacles), (why, cure))
    }

    pub fn failure(&mut self, outcome: &Outcome, output: Vec<String>) -> Finding {
        let ended = format!("the program ended the job with status {}", outcome.status());
        let summary = outcome.failure().map_or(ended, Into::into);
        let death = self.model.deaths.first().and_then(|&(pe, place)| {
            let line = self.symbols.line(self.model.places.get(place))?;
            Some(party(pe, None, line, "ends here".into()))
        });
        let why = "the standard allows this schedule".into();
        let cure = "mend any other finding first, and then replay it".into();
        let finding =
            Finding::new(Kind::Failure, summary, death.into_iter().collect(), (why, cure));
        Finding { output, ..finding }
    }
}
