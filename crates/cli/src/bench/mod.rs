//! `oxshmem bench`.

mod cases;
mod measure;
mod plot;
mod report;
mod table;

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use oxshmem::{BackendKind, DeviceKind, Pe, Settings, World};
use oxshmem_boot::launched;
use oxshmem_core::settings::Size;

use self::cases::Case;
pub use self::report::Measurement;
use self::report::Report;
use crate::choice::{Choice, routing_is_unset, word};
use crate::program::{Outcome, Result, this_program};

/// Measures latency, message rate and bandwidth, with backends side by side.
///
/// Each figure is a median, and the moved data is checked. Under a launcher it measures that
/// launcher's PEs, so PE 0 and PE 1 can be on different machines.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oxshmem bench --backend ipc,sim host_put wgput
  oxshmem bench --json > before.json
  oxshmem bench --baseline before.json --plot now.svg")]
pub struct Bench {
    /// The backends to compare, in place of ROCSHMEM_BACKEND.
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<BackendKind>())]
    backend: Vec<BackendKind>,
    /// Where kernels run and the heap lives, in place of OXSHMEM_DEVICE.
    #[arg(long, ignore_case = true, value_parser = word::<DeviceKind>())]
    device: Option<DeviceKind>,
    /// How many PEs to start, in place of each test's own number.
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u32).range(2..))]
    pes: Option<u32>,
    /// Runs the functional matrix's 20 heatmap rows, at every power of two.
    #[arg(long)]
    heatmap: bool,
    /// The most that a PE moves in one round of a test, such as 64MiB.
    #[arg(long, value_name = "SIZE")]
    volume: Option<Size>,
    /// Prints the results as JSON.
    #[arg(long)]
    json: bool,
    /// Shows the change from an earlier run's JSON.
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    baseline: Option<PathBuf>,
    /// Draws bandwidth against message size.
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// The tests to run. With none, all are.
    #[arg(value_name = "TEST", value_delimiter = ',', ignore_case = true, value_parser = word::<cases::Test>())]
    tests: Vec<cases::Test>,
}

/// In a PE that this command has started, the file of its cases. PE 0 writes the report there.
const CASES_FILE: &str = "OXSHMEM_BENCH_ORDERS";

impl Bench {
    pub fn run(self) -> Outcome {
        if let Some(file) = env::var_os(CASES_FILE) {
            let cases: Vec<Case> = serde_json::from_slice(&fs::read(&file)?)?;
            if let Some(report) = measure_as_a_pe(&cases)? {
                fs::write(file, serde_json::to_vec(&report)?)?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        // Both files are tried first, so that a wrong path wastes no run.
        let baseline = self.baseline.as_deref().map(Report::read).transpose()?;
        let cannot_write = |path: &PathBuf, why| format!("cannot write {}: {why}", path.display());
        if let Some(path) = &self.plot {
            let file = File::options().append(true).create(true).open(path);
            file.map_err(|why| cannot_write(path, why))?;
        }

        let cases = cases::select(self.heatmap, &self.tests, self.pes, self.volume)?;
        if launched() && (!self.backend.is_empty() || self.device.is_some() || self.pes.is_some()) {
            Err("under a launcher, choose by its own flags, ROCSHMEM_BACKEND and OXSHMEM_DEVICE")?;
        }
        let report = if launched() { measure_as_a_pe(&cases)? } else { Some(self.start(&cases)?) };
        let Some(report) = report else { return Ok(ExitCode::SUCCESS) };
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
        } else {
            table::write(out, &report, baseline.as_ref())?;
        }
        if let Some(path) = &self.plot {
            fs::write(path, plot::draw(&report)?).map_err(|why| cannot_write(path, why))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Runs a job for each backend and each number of PEs.
    fn start(&self, cases: &[Case]) -> Result<Report> {
        let mut backends: Vec<_> = self.backend.iter().copied().map(Some).collect();
        backends.dedup();
        backends.extend(backends.is_empty().then_some(None));
        let (mut report, settings) = (Report::default(), Settings::from_env()?);
        for backend in backends {
            for cases in cases.chunk_by(|a, b| a.pes == b.pes) {
                let file = tempfile::NamedTempFile::new()?;
                fs::write(&file, serde_json::to_vec(cases)?)?;
                let job =
                    Choice { backend, device: self.device }.launcher(cases[0].pes, this_program()?);
                job.args(["bench"]).env(CASES_FILE, file.path()).run(&settings)?.into_result()?;
                report.results.extend(Report::read(file.path())?.results);
            }
        }
        Ok(report)
    }
}

/// Measures a few tests from PE 0 to `target`, in seconds. All PEs call it.
pub fn sample(world: &World, target: Pe) -> Result<Vec<Measurement>> {
    use cases::Test::*;
    let tests = [HostPut, HostFetchAdd, HostPingPong, StreamPut, Put, Wgput, Wgget];
    let cases = cases::select(false, &tests, None, Some(Size(4 << 20)))?;
    let measure = |case| measure::case(world, &Case { factor: 64, ..case }, target);
    Ok(cases.into_iter().map(measure).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Only PE 0 gets the report.
fn measure_as_a_pe(cases: &[Case]) -> Result<Option<Report>> {
    let mut settings = Settings::from_env()?;
    settings.heap_size =
        cases.iter().map(measure::heap_bytes).max().map_or(settings.heap_size, Into::into);
    // PEs on one node would map each other, and a network backend would time shared memory.
    settings.disable_mixed_ipc |= routing_is_unset();
    let world = World::init_with(settings)?;
    if world.n_pes() < 2 {
        return Err("there is no peer to measure against: start at least 2 PEs".into());
    }
    let mut report = Report::default();
    for case in cases {
        report.results.extend(measure::case(&world, case, Pe(1))?);
    }
    let reports = world.my_pe() == Pe(0);
    world.finalize()?;
    Ok(reports.then_some(report))
}
