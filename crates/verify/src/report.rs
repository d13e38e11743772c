//! Progress on standard output, the count at the end, and JUnit XML.

use std::io::{self, Write};
use std::mem::replace;
use std::time::Instant;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::{Deserialize, Serialize};

use crate::{Result, Row};

/// How a row ended.
#[derive(Debug, Serialize, Deserialize)]
pub enum Verdict {
    /// Every check held on every PE.
    Passed,
    /// It could not run here, for this reason.
    Skipped(String),
    /// What failed first.
    Failed(String),
}

type Observer<'a> = Box<dyn FnMut(&Row, &Verdict) -> Result<()> + 'a>;

/// The results of a run so far.
pub struct Report<'a> {
    rows: usize,
    command_for: &'a dyn Fn(&Row) -> String,
    observer: Option<Observer<'a>>,
    machine: String,
    traffic: Option<[u64; 4]>,
    since: Instant,
    suite: TestSuite,
}

impl<'a> Report<'a> {
    /// For a run of so many rows. `command_for` gives the command that repeats one.
    pub fn new(rows: usize, command_for: &'a dyn Fn(&Row) -> String) -> Self {
        let suite = TestSuite::new("oxshmem verify");
        let (machine, since) = (String::new(), Instant::now());
        Self { rows, command_for, observer: None, machine, traffic: None, since, suite }
    }

    /// Has `observer` hear of each row's end.
    pub fn observe(&mut self, observer: Observer<'a>) {
        self.observer = Some(observer);
    }

    /// Notes that a job has started, and says on what if that is new.
    pub fn begin_job(&mut self, machine: String) -> Result<()> {
        if machine != self.machine {
            writeln!(io::stdout(), "{machine}")?;
            self.suite.add_property(("machine", &*machine));
        }
        (self.machine, self.since) = (machine, Instant::now());
        Ok(())
    }

    /// Shows a row's end, and if it failed, what its job `printed` meanwhile.
    pub fn add(&mut self, row: &Row, verdict: Verdict, printed: String) -> Result<()> {
        let time = replace(&mut self.since, Instant::now()).elapsed();
        self.observer.as_mut().map_or(Ok(()), |observer| observer(row, &verdict))?;
        let (word, mut status, why) = match &verdict {
            Verdict::Passed => ("pass", TestCaseStatus::success(), None),
            Verdict::Skipped(why) => ("skip", TestCaseStatus::skipped(), Some(why)),
            Verdict::Failed(why) => {
                ("FAIL", TestCaseStatus::non_success(NonSuccessKind::Failure), Some(why))
            }
        };
        let (mut out, number, rows) = (io::stdout().lock(), self.suite.tests + 1, self.rows);
        writeln!(out, "[{number:>3}/{rows}] {word} {row:<50} {:6.2} s", time.as_secs_f64())?;
        if let Some(why) = why {
            let mut details = why.clone();
            if let Verdict::Failed(_) = verdict {
                details += &format!("\n{printed}repeat: {}", (self.command_for)(row));
            }
            details.lines().try_for_each(|line| writeln!(out, "    {line}"))?;
            status.set_message(why).set_description(details);
        }
        let mut case = TestCase::new(row.to_string(), status);
        case.set_classname(&row.kind).set_time(time);
        self.suite.add_test_case(case);
        Ok(())
    }

    /// Adds what a PE has sent through MPI, which shows that the rows used it.
    pub fn count_traffic(&mut self, sent: [u64; 4]) {
        let sums = self.traffic.get_or_insert_default();
        sums.iter_mut().zip(sent).for_each(|(sum, count)| *sum += count);
    }

    /// How many rows passed, failed and were skipped.
    pub fn counts(&self) -> [usize; 3] {
        let TestSuite { tests, failures, disabled, .. } = self.suite;
        [tests - failures - disabled, failures, disabled]
    }

    /// Shows the counts, and writes the results to `junit`.
    pub fn finish(self, junit: Option<impl Write>) -> Result<()> {
        let [passed, failed, skipped] = self.counts();
        if let Some([messages, message_bytes, calls, call_bytes]) = self.traffic {
            writeln!(
                io::stdout(),
                "MPI carried {message_bytes} bytes in {messages} messages, and {call_bytes} bytes \
                 in {calls} one-sided calls"
            )?;
        }
        writeln!(io::stdout(), "{passed} passed, {failed} failed, {skipped} skipped")?;
        let mut xml = quick_junit::Report::new("oxshmem verify");
        xml.add_test_suite(self.suite);
        Ok(junit.map_or(Ok(()), |file| xml.serialize(file))?)
    }
}
