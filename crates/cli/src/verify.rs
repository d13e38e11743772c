//! `oxshmem verify`.

use std::collections::HashSet;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use oxshmem::Settings;
use oxshmem_core::settings::Size;
use oxshmem_engine::backend::{Entry, probe};
use oxshmem_verify::{Event, Local, Options, Plan, Report, Row, Tier, Worker};

use crate::choice::{ALL_OVER_THE_NETWORK, Choice, one_for_each_gpu, routing_is_unset, word};
use crate::program::{Outcome, Result, SCRIPT, this_program};
use crate::survey::{self, Survey};

/// The status with which rocSHMEM's tester says that it skipped its one case.
const SKIPPED: u8 = 125;
/// Collectives count their elements in an `int`.
const MAX_BYTES: usize = 1 << 30;

/// Runs the functional matrix, and checks every byte and value.
///
/// It exits with 1 if a row fails, and with 125 if every row is skipped. Under mpirun, srun or
/// torchrun, each row runs on that job's PEs and the first failure ends the run.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  oxshmem verify --tier full\n  oxshmem verify --report report.json\n  \
                        oxshmem verify amo fence_fanout\n  \
                        oxshmem verify -a wgput -w 8 -z 256 -s 1MiB"
)]
pub struct Verify {
    /// Rows, kinds or labels to run.
    #[arg(value_name = "NAME", value_delimiter = ',', conflicts_with = "kind")]
    names: Vec<String>,
    /// The last tier to run [default: standard, or with names, extended].
    #[arg(long, ignore_case = true, value_parser = word::<Tier>(), conflicts_with = "kind")]
    tier: Option<Tier>,
    /// Lists the rows with their kind's number, tier and labels, and runs nothing.
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    choice: Choice,
    /// Runs every row on this many PEs, in place of its own number.
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pes: Option<u16>,
    /// How long each row may take, with the compiling of its kernels.
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
    /// Writes the results to a file, as JUnit XML.
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also tests the assumptions about hardware and measures speeds, and writes all to a file that names
    /// no host.
    #[arg(long, value_name = "FILE", conflicts_with = "list")]
    report: Option<PathBuf>,
    /// Compiles kernels with the headers in this folder, in place of those with the same paths.
    #[arg(long, value_name = "DIR")]
    headers: Option<PathBuf>,
    #[command(flatten)]
    custom: Custom,
    /// Runs as a PE, for the command that started this one.
    #[arg(long, hide = true)]
    serve: Option<String>,
    /// The same, for the first part of a report.
    #[arg(long, hide = true, requires = "report")]
    survey: Option<String>,
}

/// The flags of rocSHMEM's tester.
#[derive(clap::Args)]
#[command(next_help_heading = "One kind by hand")]
struct Custom {
    /// The kind's name or number. What is not given is as in its first row.
    #[arg(short = 'a', long)]
    kind: Option<String>,
    /// Workgroups on each PE.
    #[arg(short, long, requires = "kind", value_parser = value_parser!(u32).range(1..=65535))]
    workgroups: Option<u32>,
    /// Threads in each workgroup.
    #[arg(short = 'z', long, requires = "kind", value_parser = value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,
    /// The largest message.
    #[arg(short, long, value_name = "BYTES", requires = "kind", value_parser = size)]
    size: Option<usize>,
    /// The most bytes that a PE's threads move together at one size.
    #[arg(short, long, value_name = "BYTES", requires = "kind", value_parser = size)]
    volume: Option<usize>,
    /// Where the local side of a kernel's or host's puts and gets lies.
    #[arg(long, ignore_case = true, requires = "kind", value_parser = word::<Local>())]
    localbuftype: Option<Local>,
    /// Has no effect: every run is checked. `oxshmem bench` measures.
    #[arg(long, requires = "kind")]
    noverif: bool,
}

fn size(text: &str) -> std::result::Result<usize, String> {
    match text.parse() {
        Ok(Size(bytes @ 1..=MAX_BYTES)) => Ok(bytes),
        _ => Err(format!("give a size from 1 to {}, such as 4096 or 64KiB", Size(MAX_BYTES))),
    }
}

/// The command's arguments, with the tester's long flags given their second dash.
pub fn normalize_flags(mut args: Vec<OsString>) -> Vec<OsString> {
    if args.get(1).is_some_and(|command| command == "verify") {
        for arg in args.iter_mut().filter(|arg| *arg == "-noverif" || *arg == "-localbuftype") {
            *arg = format!("-{}", arg.display()).into();
        }
    }
    args
}

impl Verify {
    pub fn run(self) -> Outcome {
        if let Some(plan) = &self.serve {
            let emit = |event: Event| Ok(writeln!(io::stdout(), "{}", event.line()?)?);
            let plan: Plan = serde_json::from_str(plan)?;
            Worker::join(plan.rows.iter().all(Row::starts_by_unique_id))?.serve(&plan, emit)?;
            return Ok(ExitCode::SUCCESS);
        }
        if let Some((options, path)) = self.survey.as_ref().zip(self.report.as_ref()) {
            return survey::take_part(path, &serde_json::from_str(options)?)
                .map(|_| ExitCode::SUCCESS);
        }
        let mut rows = self.rows()?;
        // The routes are as a program would have them.
        let mut survey =
            self.report.as_deref().map(|path| self.survey(path)).transpose()?.flatten();
        if self.report.is_none() {
            self.send_all_over_the_network()?;
        }
        let join = || self.check_launched().and_then(|()| Worker::join(false));
        let worker = (oxshmem_boot::launched() && !self.list).then(join).transpose()?;
        if let Some(pes) = worker.as_ref().map(Worker::n_pes).or(self.pes.map(usize::from)) {
            rows.iter_mut().for_each(|row| row.pes = pes);
            let mut seen = HashSet::new();
            rows.retain(|row| seen.insert(row.to_string()));
        }
        if self.list {
            for row in &rows {
                let id = row.id.map_or("-".into(), |id| id.to_string());
                let (tier, labels) = (row.tier, row.labels.join(","));
                writeln!(io::stdout(), "{row:<50} {id:>3} {tier:<13} {labels}")?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        let settings = Settings::from_env()?;
        self.choice.backend.or(settings.backend).map(|kind| probe(kind, &settings)).transpose()?;

        let (options, program) = (self.options()?, this_program()?);
        let is_root = worker.as_ref().is_none_or(Worker::is_root);
        let create = |path: &PathBuf| {
            File::create(path).map_err(|why| format!("cannot write {}: {why}", path.display()))
        };
        let junit = self.junit.as_ref().filter(|_| is_root).map(create).transpose()?;
        let command_for = |row: &Row| self.command_for(row);
        let mut report = Report::new(rows.len(), &command_for);
        let is_surveyed_well = survey.as_ref().is_none_or(|it| !it.has_failure());
        if let Some(survey) = &mut survey {
            let mut left = Vec::from_iter(rows.iter().map(Row::to_string));
            survey.write(left.first().cloned())?;
            report.observe(Box::new(move |row, verdict| {
                left.retain(|it| *it != row.to_string());
                survey.matrix.push(survey::Entry::new(row, verdict));
                survey.write(left.first().cloned())
            }));
        }
        if let Some(worker) = worker {
            let plan = Plan { rows, options };
            let mut rows = plan.rows.iter();
            worker.serve(&plan, |event| match event {
                Event::Started(machine) => report.begin_job(machine),
                Event::MpiTraffic(sent) => {
                    report.count_traffic(sent);
                    Ok(())
                }
                Event::Ended(verdict) => {
                    report.add(rows.next().ok_or("no row is left")?, verdict, String::new())
                }
            })?;
        } else {
            let launcher = |pes| self.choice.launcher(pes, &program).args(["verify", "--serve"]);
            oxshmem_verify::supervise(rows, &options, launcher, &mut report)?;
        }
        if !is_root {
            return Ok(ExitCode::SUCCESS);
        }
        let [passed, failed, _] = report.counts();
        report.finish(junit)?;
        Ok(ExitCode::from(match (passed, failed) {
            _ if !is_surveyed_well => 1,
            (0, 0) => SKIPPED,
            (_, 0) => 0,
            _ => 1,
        }))
    }

    /// Makes the first part of a report. Of a launcher's PEs, only PE 0 gets it.
    fn survey(&self, path: &Path) -> Result<Option<Survey>> {
        let (options, mut settings) = (self.options()?, Settings::from_env()?);
        if oxshmem_boot::launched() {
            return self.check_launched().and_then(|()| survey::take_part(path, &options));
        }
        settings.device = self.choice.device.or(settings.device);
        let pes = self.pes.map_or_else(|| one_for_each_gpu(&settings), usize::from);
        let job = self.choice.launcher(pes, this_program()?).args(["verify", "--survey"]);
        let job = job.args([serde_json::to_string(&options)?]).args(["--report".as_ref(), path]);
        survey::start(job, path, &settings).map(Some)
    }

    /// Keeps the PEs of a node from mapping each other, which would leave a network backend untested.
    fn send_all_over_the_network(&self) -> oxshmem::Result<()> {
        let may_be_network = match self.choice.backend.or(Settings::from_env()?.backend) {
            Some(kind) => Entry::of(kind).is_ok_and(|it| it.capabilities.spans_nodes),
            None => oxshmem_boot::launched(),
        };
        if may_be_network && routing_is_unset() {
            // SAFETY: the process has no other thread yet.
            unsafe { env::set_var(ALL_OVER_THE_NETWORK, "1") };
        }
        Ok(())
    }

    fn rows(&self) -> Result<Vec<Row>> {
        let Custom { kind, workgroups, threads, size, volume, .. } = &self.custom;
        let all = self.list || !self.names.is_empty();
        let tier = self.tier.unwrap_or(if all { Tier::Extended } else { Tier::Standard });
        let mut rows = match kind {
            Some(kind) => vec![oxshmem_verify::first_of_kind(kind)?],
            None => oxshmem_verify::select(tier, &self.names)?,
        };
        for row in &mut rows {
            row.workgroups = workgroups.unwrap_or(row.workgroups);
            row.threads = threads.unwrap_or(row.threads);
            row.max_bytes = size.or(*volume).or(row.max_bytes);
        }
        Ok(rows)
    }

    fn options(&self) -> Result<Options> {
        if let Some(folder) = self.headers.as_ref().filter(|folder| !folder.is_dir()) {
            Err(format!("--headers {} is no folder", folder.display()))?;
        }
        Ok(Options {
            time_limit: Duration::from_secs(self.timeout.into()),
            max_volume: self.custom.volume,
            local: self.custom.localbuftype.unwrap_or(Local::Heap),
            headers: self.headers.clone(),
        })
    }

    /// Refuses the flags that another launcher's job does not take.
    fn check_launched(&self) -> Result<()> {
        if self.choice.backend.is_some() || self.choice.device.is_some() || self.pes.is_some() {
            Err("under a launcher, leave out -n, and set ROCSHMEM_BACKEND and OXSHMEM_DEVICE in \
                 place of --backend and --device")?;
        }
        Ok(())
    }

    /// The shell command that runs `row` alone, with the settings and flags of this run.
    fn command_for(&self, row: &Row) -> String {
        let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let settings = Settings::TABLE.iter().filter_map(|setting| {
            Some(format!("{}={}", setting.name, quoted(&env::var(setting.name).ok()?)))
        });
        let mut words: Vec<_> = settings.collect();
        let program = SCRIPT.get().map(Into::into).or(env::args_os().next()).unwrap_or_default();
        words.extend([quoted(&program.to_string_lossy()), "verify".into()]);
        let listed = self.custom.kind.is_none() && self.pes.is_none();
        let Row { kind, pes, workgroups, threads, .. } = row;
        words.push(match listed {
            true => row.to_string(),
            false => format!("-a {kind} -n {pes} -w {workgroups} -z {threads}"),
        });
        let flags = [
            ("-s", row.max_bytes.filter(|_| !listed).map(|it| it.to_string())),
            ("-v", self.custom.volume.map(|it| it.to_string())),
            ("--localbuftype", self.custom.localbuftype.map(|it| it.to_string())),
            ("--backend", self.choice.backend.map(|it| it.to_string())),
            ("--device", self.choice.device.map(|it| it.to_string())),
            ("--headers", self.headers.as_ref().map(|it| quoted(&it.to_string_lossy()))),
        ];
        words.extend(flags.into_iter().filter_map(|(flag, it)| Some(format!("{flag} {}", it?))));
        words.join(" ")
    }
}
