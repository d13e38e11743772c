//! Jobs that a test watches from outside. The launcher and the PEs are that test, run again.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use oxshmem::{PeResult, World};
use oxshmem_testing::{Backend, given, this_program, this_test, wait_for_or};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Names the job's folder, and so marks each of its processes.
const FOLDER: &str = "TEST_JOB_FOLDER";
/// Names the only place in `/dev/shm`, where other jobs' files are too, that a PE may use.
const MPI_FOLDER: &str = "OMPI_MCA_btl_vader_backing_directory";

/// The folder of the job that this process belongs to.
pub fn folder() -> Option<PathBuf> {
    given(FOLDER)
}

/// This process's PE, known before it joins.
pub fn rank() -> Option<usize> {
    given("OXSHMEM_LAUNCH_RANK")
}

/// In a process of a [`Job`], runs `pe` on `n_pes` PEs and exits. In the test it does nothing.
pub fn program(backend: &Backend, n_pes: usize, pe: impl FnOnce(&World) -> PeResult) {
    if folder().is_some() {
        if let Ok(shared) = env::var(MPI_FOLDER) {
            println!("{MPI_FOLDER} {shared}");
        }
        backend.run(n_pes, |world| {
            let (maps, ours) = (fs::read_to_string("/proc/self/maps")?, env::var(MPI_FOLDER));
            let mut named = maps.lines().filter(|it| it.contains("/dev/shm/"));
            assert!(named.all(|it| ours.as_ref().is_ok_and(|ours| it.contains(ours))), "{maps}");
            pe(world)
        });
        process::exit(0);
    }
}

/// Holds a PE outside the library until the test lets it go on.
pub fn await_release() {
    while !folder().unwrap().join("go").exists() {
        thread::sleep(Duration::from_millis(10));
    }
}

/// A launcher, in a process group and with a temporary folder of its own.
pub struct Job {
    launcher: Child,
    folder: TempDir,
}

impl Job {
    pub fn start(variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let scratch = folder.path().join("tmp");
        fs::create_dir(&scratch).unwrap();
        let log =
            File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
        // A shell's background job ignores Ctrl-C.
        let mut command = Command::new("env");
        command.arg("--default-signal=INT").arg(this_program()).args(this_test());
        command.env(FOLDER, folder.path()).env("TMPDIR", &scratch).envs(variables.iter().copied());
        command.env("RUST_BACKTRACE", "0");
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        Self { launcher: command.process_group(0).spawn().unwrap(), folder }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path().join("log")).unwrap()).into_owned()
    }

    pub fn launcher(&self) -> Pid {
        Pid::from_child(&self.launcher)
    }

    /// The job's live processes that have `entry` in their environment.
    pub fn processes(&self, entry: &str) -> Vec<Pid> {
        let mark = format!("{FOLDER}={}", self.path().display());
        let if_ours = |process: fs::DirEntry| {
            let pid = Pid::from_raw(process.file_name().to_str()?.parse().ok()?)?;
            let environment = fs::read(process.path().join("environ")).ok()?;
            let has =
                |entry: &str| environment.split(|&byte| byte == 0).any(|it| it == entry.as_bytes());
            (has(&mark) && has(entry)).then_some(pid)
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(if_ours).collect()
    }

    pub fn pe(&self, pe: usize) -> Pid {
        self.processes(&format!("OXSHMEM_LAUNCH_RANK={pe}"))[0]
    }

    #[track_caller]
    fn until(&self, mut holds: impl FnMut() -> bool) {
        wait_for_or(|| holds().then_some(()), || self.output());
    }

    #[track_caller]
    pub fn await_output(&self, part: &str, times: usize) {
        self.until(|| self.output().matches(part).count() >= times);
    }

    /// Returns once no thread of the PE runs.
    pub fn stop(&self, pe: usize) {
        let pid = self.pe(pe);
        kill_process(pid, Signal::STOP).unwrap();
        let threads = || fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        self.until(|| threads().all(|thread| is_in_state(&thread.path(), 'T')));
    }

    /// Waits until all its processes and files have gone, and says whether the launcher succeeded.
    #[track_caller]
    pub fn finish(&mut self) -> bool {
        self.until(|| is_in_state(format!("/proc/{}", self.launcher.id()).as_ref(), 'Z'));
        // A process in the middle of `exec` shows no environment, so the files are awaited too.
        self.until(|| {
            let output = self.output();
            let mut shared = output.lines().filter_map(|line| line.strip_prefix(MPI_FOLDER));
            fs::read_dir(self.path().join("tmp")).unwrap().next().is_none()
                && !shared.any(|folder| Path::new(folder.trim()).exists())
                && self.processes("").is_empty()
        });
        self.launcher.wait().unwrap().success()
    }

    /// The output of a job that must end well, or must not.
    #[track_caller]
    pub fn expect(mut self, success: bool) -> String {
        assert_eq!(self.finish(), success, "{}", self.output());
        self.output()
    }
}

fn is_in_state(task: &Path, state: char) -> bool {
    fs::read_to_string(task.join("stat")).is_ok_and(|it| it.contains(&format!(") {state} ")))
}

impl Drop for Job {
    fn drop(&mut self) {
        self.processes("").into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
        _ = self.launcher.wait();
    }
}
