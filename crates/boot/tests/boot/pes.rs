//! Runs part of a test as the program of its PEs, by running the test binary again.

use std::fs::{self, File};
use std::process::{self, Child, Command, Stdio};
use std::{env, thread};

use oxshmem_boot::{Job, Launcher, Outcome, UniqueId};
use oxshmem_core::{Bootstrap, Settings};
use oxshmem_testing::{TIME_LIMIT, capture_job, given, this_program, this_test, wait_for};

const ROLE: &str = "BOOT_TEST_IS_PE";
const ID: &str = "BOOT_TEST_ID_FILE";

pub fn settings() -> Settings {
    let mut settings = Settings::from_env().unwrap();
    settings.bootstrap_interface = Some("lo".into());
    settings
}

pub fn rank() -> usize {
    oxshmem_boot::local_rank_from_env().unwrap()
}

/// Outlasts any wait of a test's.
pub fn hang() -> ! {
    thread::sleep(TIME_LIMIT * 2);
    process::exit(99)
}

pub fn crash() -> ! {
    nix::sys::signal::raise(nix::sys::signal::SIGKILL).unwrap();
    unreachable!()
}

/// Waits for the end of each process that `output` names in a line `pid N`, and counts them.
pub fn wait_for_named_processes(output: &str) -> usize {
    let has_ended = |pid| match fs::read_to_string(format!("/proc/{pid}/status")) {
        Ok(status) => status.contains("State:\tZ"),
        Err(_) => true,
    };
    let pids: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("pid ")).collect();
    wait_for(|| pids.iter().all(has_ended).then_some(()));
    pids.len()
}

/// Gathers pieces whose lengths and bytes differ by PE, and checks them.
pub fn exchange(job: &Job) {
    let piece = |pe: usize| vec![pe as u8; pe % 7 * 3];
    let all: Vec<_> = (0..job.n_pes()).map(piece).collect();
    assert_eq!(job.all_gather(&piece(job.my_pe().index())).unwrap(), all);
}

pub fn work_and_leave(job: Job) {
    exchange(&job);
    job.leave().unwrap();
}

pub fn run(launcher: Launcher) -> (Outcome, String) {
    capture_job(launcher, &settings())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Launcher,
    /// The variables that `srun` sets.
    Slurm,
    /// PE 0 makes the id.
    UniqueId,
}

/// Joins by the method that started this PE.
pub fn join() -> oxshmem_core::Result<Job> {
    let Some(path) = env::var_os(ID) else { return Job::from_env(&settings()) };
    if rank() == 0 && !fs::exists(&path).unwrap() {
        fs::write(&path, UniqueId::new(&settings())?.to_bytes()).unwrap();
    }
    let id = wait_for(|| UniqueId::from_bytes(&fs::read(&path).ok()?).ok());
    Job::join(&id, rank(), given("BOOT_TEST_SIZE").unwrap(), &settings())
}

/// The command line of a PE.
pub struct Program(pub Vec<String>);

impl Program {
    /// In a PE, runs `body` and exits.
    pub fn new(body: impl FnOnce()) -> Self {
        if env::var_os(ROLE).is_some() {
            body();
            process::exit(0);
        }
        let start = ["env".into(), format!("{ROLE}=1"), this_program().display().to_string()];
        Self(start.into_iter().chain(this_test()).collect())
    }

    /// Runs it from a shell script, in which it is `"$@"`.
    pub fn in_script(mut self, script: &str) -> Self {
        self.0.splice(..0, ["sh", "-c", script, "sh"].map(String::from));
        self
    }

    pub fn launcher(&self, n_pes: usize) -> Launcher {
        Launcher::new(n_pes, &self.0[0]).args(&self.0[1..]).time_limit(TIME_LIMIT)
    }

    pub fn spawn<'a>(&self, variables: impl IntoIterator<Item = (&'a str, String)>) -> Process {
        let log = tempfile::NamedTempFile::new().unwrap();
        let stream = || File::options().append(true).open(&log).unwrap();
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).envs(variables).stdin(Stdio::null());
        Process { child: command.stdout(stream()).stderr(stream()).spawn().unwrap(), log }
    }

    /// Runs a job. Gives all its output, and the status of the launcher or else of each PE.
    pub fn run(&self, method: Method, n_pes: usize) -> (Vec<Option<i32>>, String) {
        if method == Method::Launcher {
            let (outcome, output) = run(self.launcher(n_pes));
            assert!(!outcome.timed_out(), "{output}");
            return (vec![Some(outcome.status())], output);
        }
        let folder = tempfile::tempdir().unwrap();
        let unique = folder.path().join("id").display().to_string();
        let start = |rank: usize| match method {
            Method::Slurm => self.spawn(srun(&unique, rank, n_pes)),
            _ => self.spawn([
                (ID, unique.clone()),
                ("LOCAL_RANK", rank.to_string()),
                ("BOOT_TEST_SIZE", n_pes.to_string()),
            ]),
        };
        let pes: Vec<_> = (0..n_pes).rev().map(start).collect();
        pes.into_iter().rev().map(Process::finish).unzip()
    }
}

pub fn srun(job: &str, rank: usize, n_pes: usize) -> [(&'static str, String); 6] {
    [
        ("SLURM_JOB_ID", job.into()),
        ("SLURM_STEP_ID", "0".into()),
        ("SLURM_STEP_NUM_NODES", "1".into()),
        ("SLURM_STEP_NUM_TASKS", n_pes.to_string()),
        ("SLURM_PROCID", rank.to_string()),
        ("SLURM_LOCALID", rank.to_string()),
    ]
}

pub struct Process {
    pub child: Child,
    log: tempfile::NamedTempFile,
}

impl Process {
    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn finish(mut self) -> (Option<i32>, String) {
        (wait_for(|| self.child.try_wait().unwrap()).code(), self.output())
    }

    #[track_caller]
    pub fn succeed(self) -> String {
        let (status, output) = self.finish();
        assert_eq!(status, Some(0), "{output}");
        output
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
