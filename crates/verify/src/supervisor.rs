//! Starts the jobs that run the rows, and follows what they print.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::mem::take;
use std::os::fd::OwnedFd;
use std::thread;

use oxshmem::Settings;
use oxshmem_boot::Launcher;

use crate::{Event, Options, Plan, Report, Result, Row, Verdict};

/// Marks PE 0's events among all else that a job prints.
const MARK: &str = "oxshmem-verify-event ";

impl Event {
    /// The line by which a supervised PE reports it.
    pub fn line(&self) -> Result<String> {
        Ok(format!("{MARK}{}", serde_json::to_string(self)?))
    }
}

/// Runs `rows`, as many to a job as have its size and settings. A failure costs one row, and a new
/// job runs the rest.
///
/// `launcher` gives a job of so many PEs, each of which will serve the plan that is added, in JSON,
/// as its last argument.
pub fn supervise(
    mut rows: Vec<Row>,
    options: &Options,
    launcher: impl Fn(usize) -> Launcher,
    report: &mut Report,
) -> Result<()> {
    let settings = Settings::from_env()?;
    let job_of = |row: &Row| (row.pes, row.settings.clone(), row.starts_by_unique_id());
    rows.sort_by_key(job_of);
    for mut left in rows.chunk_by(|a, b| job_of(a) == job_of(b)) {
        while let [first, ..] = left {
            let plan = Plan { rows: left.to_vec(), options: options.clone() };
            // PEs keep each row's limit themselves. This one is for a PE that cannot.
            let backstop = options.time_limit.saturating_mul(left.len() as u32 + 2);
            let mut job = launcher(first.pes).args([serde_json::to_string(&plan)?]);
            for (name, value) in &first.settings {
                job = job.env(name, value);
            }
            // The PEs are on this machine, so a unique id need not listen on its network.
            if settings.bootstrap_interface.is_none() {
                job = job.env("ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME", "lo");
            }
            left = &left[follow(job.time_limit(backstop), &settings, left, report)?..];
        }
    }
    Ok(())
}

/// Runs one job, and returns how many of its rows have been reported.
fn follow(job: Launcher, settings: &Settings, rows: &[Row], report: &mut Report) -> Result<usize> {
    let (reader, writer) = io::pipe()?;
    let (job, settings) = (job.output(File::from(OwnedFd::from(writer))), settings.clone());
    let running = thread::spawn(move || job.run(&settings));
    let (mut started, mut done, mut last, mut printed) = (false, 0, None, String::new());
    for line in BufReader::new(reader).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        let event = line.split_once(MARK).and_then(|(_, event)| serde_json::from_str(event).ok());
        match event {
            None => printed += &(line + "\n"),
            Some(Event::Started(machine)) => {
                started = true;
                report.begin_job(machine)?;
            }
            Some(Event::MpiTraffic(sent)) => report.count_traffic(sent),
            // A failure at finalize counts against the last row.
            Some(Event::Ended(verdict)) if done + 1 == rows.len() => last = Some(verdict),
            Some(Event::Ended(verdict)) => {
                report.add(&rows[done], verdict, take(&mut printed))?;
                done += 1;
            }
        }
    }
    let outcome = running.join().map_err(|_| "the launcher has panicked")??;
    let verdict = match (outcome.into_result(), last) {
        (Ok(()), Some(verdict)) => verdict,
        (Ok(()), None) => Verdict::Failed("the job ended before this row did".into()),
        (Err(why), _) => Verdict::Failed(why.to_string()),
    };
    report.add(&rows[done], verdict, printed)?;
    if started {
        return Ok(done + 1);
    }
    for row in &rows[1..] {
        let why = format!("its job does not start: see {}", rows[0]);
        report.add(row, Verdict::Failed(why), String::new())?;
    }
    Ok(rows.len())
}
