//! The hang report, which the coordinator makes from what each PE says it waits for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use oxshmem_core::Members;

use crate::wire::{Collective, Process, Trigger, WaitInfo};

/// How long PEs have to answer.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// The most runs of PEs that a line names.
const NAMED: usize = 16;

/// A report for which all PEs have been asked what they wait for.
pub struct HangReport {
    pub deadline: Instant,
    pub trigger: Trigger,
    pub answers: BTreeMap<usize, Vec<WaitInfo>>,
    /// The PE that has been sent the report, and whose answer says that it has printed it.
    pub printer: Option<usize>,
}

impl HangReport {
    pub fn new(trigger: Trigger) -> Self {
        Self { deadline: Instant::now() + TIMEOUT, trigger, answers: [].into(), printer: None }
    }

    pub fn is_over(&self, n_pes: usize) -> bool {
        let has_printed = self.printer.map(|printer| self.answers.contains_key(&printer));
        has_printed.unwrap_or(self.answers.len() == n_pes) || self.deadline <= Instant::now()
    }

    /// The lines of the report. `pes` has all of the job's, in order.
    pub fn text(&self, pes: &[&Process]) -> String {
        let mut arrived: HashMap<&Collective, HashSet<usize>> = HashMap::new();
        for (&pe, waits) in &self.answers {
            for collective in waits.iter().filter_map(|it| it.collective.as_ref()) {
                arrived.entry(collective).or_default().insert(pe);
            }
        }
        let absence = |(collective, arrived): (_, HashSet<_>)| {
            let &(_, shape): &Collective = collective;
            let team = Members::of_shape(pes.len(), shape);
            let members = team.iter().flat_map(|team| team.ranks().flat_map(|rank| team.pe(rank)));
            let mut absent: Vec<_> =
                members.map(|pe| pe.index()).filter(|pe| !arrived.contains(pe)).collect();
            absent.sort_unstable();
            (collective, not_arrived(&absent))
        };
        let absences: HashMap<_, _> = arrived.into_iter().map(absence).collect();

        let mut lines = Vec::new();
        for (pe, who) in pes.iter().enumerate() {
            match self.answers.get(&pe).map(Vec::as_slice) {
                None => lines.push(silent(who)),
                Some([]) => lines.push(format!("{who} is in no wait of the library's")),
                Some(waits) => lines.extend(waits.iter().map(|it| match &it.collective {
                    Some(call) => format!("PE {pe}, {}; {}", it.text, absences[call]),
                    None => format!("PE {pe}, {}", it.text),
                })),
            }
        }
        self.finish(lines)
    }

    /// The report of one PE, whose `coordinator` has not asked the others.
    pub fn local_text(&self, coordinator: &Process, me: &Process, waits: &[WaitInfo]) -> String {
        let waits = waits.iter().map(|it| format!("{me}, {}", it.text));
        self.finish(waits.chain([silent(coordinator)]).collect())
    }

    fn finish(&self, mut lines: Vec<String>) -> String {
        if let Trigger::Overdue(headline) = &self.trigger {
            lines.insert(0, headline.clone());
        }
        lines.iter().map(|line| format!("oxshmem: {line}\n")).collect()
    }
}

fn silent(who: &Process) -> String {
    format!("{who} does not answer: it may be stopped")
}

/// Says that the PEs `absent`, which are in order, have not arrived.
pub fn not_arrived(absent: &[usize]) -> String {
    let runs = absent.chunk_by(|a, b| a + 1 == *b);
    let name = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let names = runs.clone().take(NAMED).map(name).collect::<Vec<_>>().join(", ");
    match (absent.len(), runs.skip(NAMED).map(<[_]>::len).sum::<usize>()) {
        (0, _) => "all PEs have arrived".into(),
        (1, _) => format!("PE {names} has not arrived"),
        (_, 0) => format!("PEs {names} have not arrived"),
        (_, more) => format!("PEs {names} and {more} more have not arrived"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_absent_pes_take_one_short_line() {
        assert_eq!(not_arrived(&[1, 3, 4, 5]), "PEs 1, 3-5 have not arrived");
        let odd: Vec<_> = (1..4096).step_by(2).collect();
        assert!(not_arrived(&odd).ends_with(", 29, 31 and 2032 more have not arrived"));
    }
}
