//! Starting local PEs from Rust, by running this program again.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;
use std::{env, process, thread};

use oxshmem_boot::{Launcher, launched};
use oxshmem_core::error;

use crate::{Result, Settings, World};

/// Tells a PE which of the program's launches it belongs to.
const WHICH: &str = "OXSHMEM_LAUNCH";

/// What a PE's closure gives. An error ends the job.
pub type PeResult = Result<(), Box<dyn std::error::Error>>;

/// Runs `pe` on `n_pes` new processes of this machine, and waits for them. See [`Launch`].
pub fn launch(n_pes: usize, pe: impl FnOnce(&World) -> PeResult) -> Result<()> {
    Launch::new(n_pes).run(pe)
}

/// Starts PEs that run a closure.
///
/// Each PE is this program, started again with the same arguments. It runs up to the same launch,
/// passing over earlier ones as if they had succeeded, runs the closure and exits. So do little
/// before a launch, and expect nothing back from it but success or the first failure.
///
/// Under `oxshmem run`, `mpirun`, `srun` or `torchrun` no process is started: the closure runs on
/// that launcher's PEs, however many they are.
///
/// ```
/// oxshmem::Launch::new(2).env("ROCSHMEM_HEAP_SIZE", "1MiB").run(|world| {
///     assert!(world.alloc::<u8>(2 << 20).is_err());
///     Ok(())
/// })?;
/// # Ok::<(), oxshmem::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch {
    n_pes: usize,
    args: Vec<OsString>,
    env: Vec<(String, String)>,
    time_limit: Option<Duration>,
}

impl Launch {
    /// A job of `n_pes` PEs.
    pub fn new(n_pes: usize) -> Self {
        Self { n_pes, args: env::args_os().skip(1).collect(), env: Vec::new(), time_limit: None }
    }

    /// A job for use on the thread of a `#[test]`: its PEs run that one test.
    pub fn in_test(n_pes: usize) -> Self {
        let test = thread::current();
        let name = test.name().unwrap_or_default();
        let args = [name, "--exact", "--include-ignored", "--nocapture", "--quiet"];
        Self { args: args.map(OsString::from).into(), ..Self::new(n_pes) }
    }

    /// Gives the PEs a setting, such as `ROCSHMEM_BACKEND`, in place of the environment's.
    pub fn env(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    /// Ends the job with an error if it runs longer than `limit`.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    /// Runs `pe` on every PE, between their start-up and their finalization.
    pub fn run(self, pe: impl FnOnce(&World) -> PeResult) -> Result<()> {
        thread_local!(static LAUNCHES: Cell<u32> = const { Cell::new(0) });
        let count = LAUNCHES.replace(LAUNCHES.get() + 1);
        let this_one = format!("{count} {}", thread::current().name().unwrap_or_default());
        let settings = Settings::from_lookup(|name| {
            let given = self.env.iter().rfind(|entry| entry.0 == name).map(|entry| entry.1.clone());
            given.or_else(|| Some(env::var_os(name)?.to_string_lossy().into_owned()))
        })?;
        match env::var(WHICH) {
            Ok(which) if which != this_one => Ok(()),
            Ok(_) => {
                if let Err(error) = be_a_pe(settings, pe) {
                    // One write, so that the lines of several PEs do not mix.
                    _ = io::stderr().write_all(format!("oxshmem: {error}\n").as_bytes());
                    process::exit(1);
                }
                process::exit(io::stdout().flush().is_err().into())
            }
            Err(_) if launched() => be_a_pe(settings, pe),
            Err(_) => self.start(&settings, this_one),
        }
    }

    fn start(self, settings: &Settings, which: String) -> Result<()> {
        let program = env::current_exe().map_err(|cause| {
            error!(StartUp, "cannot find this program to start it again: {cause}")
        })?;
        let mut launcher = crate::launcher::launcher(self.n_pes, program, settings)
            .args(self.args)
            .env(WHICH, which);
        launcher = self.env.into_iter().fold(launcher, |it, (name, value)| it.env(name, value));
        launcher = self.time_limit.into_iter().fold(launcher, Launcher::time_limit);
        let outcome = launcher.run(settings)?;
        if let (Some(_), Some(path)) = (outcome.failure(), &settings.trace) {
            // The job's own failure is the one to tell, and may be that it could write no trace.
            _ = oxshmem_trace::mend(path);
        }
        outcome.into_result()
    }
}

fn be_a_pe(settings: Settings, pe: impl FnOnce(&World) -> PeResult) -> Result<()> {
    let world = World::init_with(settings)?;
    if let Err(error) = pe(&world) {
        world.engine().job().fail(&error.to_string());
    }
    world.finalize()
}
