//! The results as a table, with backends side by side.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use tabwriter::{Alignment, TabWriter};

use super::report::{Measurement, Report, Shape};

fn by_place(report: &Report) -> HashMap<(&str, &Shape, usize), &Measurement> {
    report.results.iter().map(|it| ((&*it.backend, &it.shape, it.bytes), it)).collect()
}

/// Three digits or more.
fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize)
}

pub fn write(out: impl Write, report: &Report, baseline: Option<&Report>) -> io::Result<()> {
    let mut table = TabWriter::new(out).alignment(Alignment::Right);
    let (now, before) = (by_place(report), baseline.map(by_place));
    write!(table, "test\tbytes\t")?;
    for backend in report.backends() {
        let change = if before.is_some() { "time vs baseline\t" } else { "" };
        write!(table, "{backend} us\tMmsg/s\tGB/s\t{change}")?;
    }
    writeln!(table)?;

    let mut shown = HashSet::new();
    for row in report.results.iter().filter(|it| shown.insert((&it.shape, it.bytes))) {
        write!(table, "{}\t{}\t", row.shape, row.bytes)?;
        for place in report.backends().map(|backend| (backend, &row.shape, row.bytes)) {
            let found = now.get(&place);
            let figures = found.map(|it| {
                [it.nanoseconds / 1e3, it.million_messages_a_second(), it.gigabytes_a_second()]
            });
            for value in figures.unwrap_or_default() {
                write!(table, "{}\t", if value > 0.0 { figure(value) } else { "-".into() })?;
            }
            if let Some(before) = &before {
                let change = found.zip(before.get(&place)).map(|(now, before)| {
                    format!("{:+.0}%", (now.nanoseconds / before.nanoseconds - 1.0) * 100.0)
                });
                write!(table, "{}\t", change.as_deref().unwrap_or("-"))?;
            }
        }
        writeln!(table)?;
    }
    writeln!(table)?;
    if before.is_some_and(|before| !now.keys().any(|place| before.contains_key(place))) {
        writeln!(table, "the baseline has none of these rows: compare a run of the same tests")?;
    }
    report.notes().try_for_each(|note| writeln!(table, "{note}"))?;
    table.flush()
}
