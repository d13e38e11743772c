//! `oxshmem report`.

mod database;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use oxshmem_trace::{Category, Trace, Verb};
use tabwriter::{Alignment, TabWriter};

use crate::program::Outcome;

/// A larger job's traffic is listed by pairs.
const MATRIX_PES: u32 = 16;

/// Sums up a trace: the time under each name, the bytes between PEs, and who waited on whom.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  oxshmem run -n 4 --trace job.pftrace ./solver\n  oxshmem report job.pftrace"
)]
pub struct Report {
    /// What `oxshmem run --trace`, or OXSHMEM_TRACE, wrote.
    #[arg(value_name = "TRACE")]
    file: PathBuf,
    /// Also writes every slice and flow as an SQLite database.
    #[arg(long, value_name = "FILE")]
    sqlite: Option<PathBuf>,
}

impl Report {
    pub fn run(self) -> Outcome {
        let trace = Trace::read(&self.file)?;
        if let Some(path) = &self.sqlite {
            database::write(&trace, path).map_err(|why| format!("cannot write {path:?}: {why}"))?;
        }
        let mut out = io::BufWriter::new(io::stdout().lock());
        let parts = [summary, times, traffic, waits, unfinished];
        match parts.iter().try_for_each(|part| part(&trace, &mut out)).and_then(|()| out.flush()) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

/// A name on one line, with nothing that a terminal or the table would interpret.
fn plain(name: &str) -> String {
    name.escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"")
}

fn time(nanoseconds: u128) -> String {
    match Duration::from_nanos(nanoseconds.try_into().unwrap_or(u64::MAX)) {
        short if nanoseconds < 1000 => format!("{short:?}"),
        long => format!("{long:.2?}"),
    }
}

/// Cells that end in a tab are right-aligned. A table with no rows is left out.
fn table(
    out: &mut dyn Write,
    title: &str,
    heads: &str,
    rows: impl Iterator<Item = String>,
) -> io::Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    writeln!(out, "\n{title}")?;
    let mut table = TabWriter::new(out).alignment(Alignment::Right);
    [heads.into()].into_iter().chain(rows).try_for_each(|row| writeln!(table, "{row}"))?;
    table.flush()
}

fn summary(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let times = || trace.slices.iter().flat_map(|slice| slice.end.into_iter().chain([slice.begin]));
    let span = times().max().unwrap_or(0) - times().min().unwrap_or(0);
    let dropped: u128 = trace.dropped.values().map(|&count| u128::from(count)).sum();
    let (pes, slices, flows) = (trace.pes, trace.slices.len(), trace.flows.len());
    let span = time(span.into());
    writeln!(out, "PEs {pes}, time {span}, slices {slices}, flows {flows}, dropped {dropped}")?;
    if trace.jobs > 1 {
        writeln!(out, "The figures are of {} jobs together.", trace.jobs)?;
    }
    let has = |category| trace.slices.iter().any(|slice| slice.category == category);
    if has(Category::Kernel) && !has(Category::Device) {
        let cure = "build them with -DOXSHMEM_TRACE_KERNELS, or set OXSHMEM_TRACE_KERNELS=1";
        writeln!(out, "Kernels' own calls and bytes are not in the figures: {cure}.")?;
    }
    if !trace.complete {
        let which = if trace.jobs > 1 { "A" } else { "The" };
        writeln!(out, "{which} job did not finalize, or is still running.")?;
    }
    let title =
        "Dropped, and missing from all figures: raise OXSHMEM_TRACE_BUFFER or OXSHMEM_TRACE_SIZE";
    let rows = trace.dropped.iter().map(|(pe, count)| format!("{pe}\t{count}\t"));
    table(out, title, "PE\tslices\t", rows)
}

fn times(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let mut groups = BTreeMap::<_, Vec<u64>>::new();
    for slice in &trace.slices {
        if let Some(duration) = slice.duration() {
            groups.entry((slice.category, slice.name)).or_default().push(duration);
        }
    }
    let figures = groups.into_iter().map(|((category, name), mut durations)| {
        let (count, total) =
            (durations.len(), durations.iter().map(|&it| u128::from(it)).sum::<u128>());
        let p99 = *durations.select_nth_unstable((99 * count).div_ceil(100) - 1).1;
        (category, std::cmp::Reverse(total), name, count, p99)
    });
    let mut figures: Vec<_> = figures.collect();
    figures.sort_unstable();
    let rows = figures.into_iter().map(|(category, total, name, count, p99)| {
        let [total, mean, p99] = [total.0, total.0 / count as u128, p99.into()].map(time);
        let (category, name) = (<&str>::from(category), plain(&trace.names[name as usize]));
        format!("{count}\t{total}\t{mean}\t{p99}\t{category}\t  {name}")
    });
    table(out, "Time by name, over all PEs", "count\ttotal\tmean\tp99\tcategory\t  name", rows)
}

fn traffic(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let mut moved = BTreeMap::<_, u128>::new();
    for slice in trace.slices.iter().filter(|slice| slice.op.bytes > 0) {
        let (pe, peer) = (trace.pe_of(slice), slice.op.peer);
        let pair = match slice.op.verb {
            Verb::Put | Verb::Set | Verb::Add | Verb::Update => (pe, peer),
            Verb::Get => (peer, pe),
            _ => continue,
        };
        *moved.entry(pair).or_default() += u128::from(slice.op.bytes);
    }
    if trace.pes > MATRIX_PES {
        let rows = moved.iter().map(|((from, to), bytes)| format!("{from}\t{to}\t{bytes}\t"));
        return table(out, "Bytes moved", "from\tto\tbytes\t", rows);
    }
    let cells =
        |cell: &dyn Fn(u32) -> String| (0..trace.pes).map(|pe| cell(pe) + "\t").collect::<String>();
    let row = |from| {
        format!("from {from}\t{}", cells(&|to| moved.get(&(from, to)).unwrap_or(&0).to_string()))
    };
    let heads = format!("\t{}", cells(&|to| format!("to {to}")));
    table(out, "Bytes moved", &heads, (0..trace.pes).map(row))
}

fn waits(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let mut pairs = BTreeMap::<_, (u128, u64, u64)>::new();
    for flow in &trace.flows {
        let (signal, wait) = (&trace.slices[flow.signal], &trace.slices[flow.wait]);
        let (total, longest, count) =
            pairs.entry((trace.pe_of(wait), trace.pe_of(signal))).or_default();
        let duration = wait.duration().unwrap_or(0);
        (*total, *longest, *count) =
            (*total + u128::from(duration), duration.max(*longest), *count + 1);
    }
    let mut pairs: Vec<_> = pairs.into_iter().collect();
    pairs.sort_by_key(|&(_, figures)| std::cmp::Reverse(figures));
    let rows = pairs.into_iter().map(|((waiter, sender), (total, longest, count))| {
        format!("{waiter}\t{sender}\t{count}\t{}\t{}\t", time(total), time(longest.into()))
    });
    table(out, "Who waited on whom", "PE\twaited on\tcount\ttotal\tlongest\t", rows)
}

fn unfinished(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let mut open: Vec<_> = trace.slices.iter().filter(|slice| slice.end.is_none()).collect();
    open.sort_by_key(|slice| (trace.pe_of(slice), slice.track));
    let rows = open.into_iter().map(|slice| {
        let (track, name) = (&trace.tracks[slice.track as usize], plain(trace.name_of(slice)));
        format!("{}\t{}\t{}\t  {name}", track.pe, plain(&track.name), <&str>::from(slice.category))
    });
    table(out, "Begun and never ended", "PE\ttrack\tcategory\t  name", rows)
}
