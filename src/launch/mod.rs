//! Starting local PEs from Rust, by running this program again.

mod pid_list;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, Write};
use std::panic::Location;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, process, thread};

use oxshmem_boot::{Launcher, launched};
use oxshmem_core::mutex::lock;
use oxshmem_core::{bail, error};

use self::pid_list::PidList;
use crate::{Result, Settings, World};

/// Gives a PE the path of its [`PidList`], a space, and which of the program's launches it is in.
const WHICH: &str = "OXSHMEM_LAUNCH";

/// For each place in the source and name of a thread, how many launches it has made.
static COUNTS: Mutex<BTreeMap<String, u32>> = Mutex::new(BTreeMap::new());
/// The same keys, of the launches whose jobs are running.
static RUNNING: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// What a PE's closure gives. An error ends the job.
pub type PeResult = Result<(), Box<dyn std::error::Error>>;

/// Runs `pe` on `n_pes` new processes of this machine, and waits for them. See [`Launch`].
#[track_caller]
pub fn launch(n_pes: usize, pe: impl FnOnce(&World) -> PeResult) -> Result<()> {
    Launch::new(n_pes).run(pe)
}

/// Starts PEs that run a closure.
///
/// Each PE is this program, started again with the same arguments. It runs up to the same launch,
/// passing over earlier ones as if they had succeeded, runs the closure and exits. So do little
/// before a launch, and expect nothing back from it but success or the first failure. It is a failure
/// too if a PE ends without reaching the launch. Threads that launch at once need different names.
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
    #[track_caller]
    pub fn run(self, pe: impl FnOnce(&World) -> PeResult) -> Result<()> {
        thread_local!(static IS_PE: Cell<bool> = const { Cell::new(false) });
        if IS_PE.get() {
            bail!(BadArgument, "no launch can be made within a PE's closure: make it afterwards");
        }
        let thread = thread::current();
        let site = format!("{} on thread {:?}", Location::caller(), thread.name().unwrap_or(""));
        let count = *lock(&COUNTS).entry(site.clone()).and_modify(|it| *it += 1).or_default();
        let this_one = format!("{count} {site}");
        let settings = Settings::from_lookup(|name| {
            let given = self.env.iter().rfind(|entry| entry.0 == name).map(|entry| entry.1.clone());
            given.or_else(|| Some(env::var_os(name)?.to_string_lossy().into_owned()))
        })?;
        let which = env::var(WHICH).unwrap_or_default();
        match which.split_once(' ') {
            None if launched() => run_as_pe(settings, pe),
            Some((list, which)) if !pid_list::has_an_ancestor(list) => {
                if which != this_one {
                    return Ok(());
                }
                IS_PE.set(true);
                if let Err(error) = pid_list::add_self(list).and_then(|()| run_as_pe(settings, pe))
                {
                    // One write, so that the lines of several PEs do not mix.
                    _ = io::stderr().write_all(format!("oxshmem: {error}\n").as_bytes());
                    process::exit(1);
                }
                process::exit(io::stdout().flush().is_err().into())
            }
            _ => {
                // PEs tell launches apart by their order, which two threads at once do not have.
                if !lock(&RUNNING).insert(site.clone()) {
                    let cure = "give each thread its own name";
                    bail!(BadArgument, "two launches run at once at {site}: {cure}");
                }
                scopeguard::defer!(_ = lock(&RUNNING).remove(&site));
                self.start(&settings, &this_one)
            }
        }
    }

    fn start(self, settings: &Settings, which: &str) -> Result<()> {
        let list = PidList::new()?;
        let program = env::current_exe().map_err(|cause| {
            error!(StartUp, "cannot find this program to start it again: {cause}")
        })?;
        let mut launcher = oxshmem_engine::launcher(self.n_pes, program, settings)
            .args(self.args)
            .env(WHICH, format!("{} {which}", list.path()));
        launcher = self.env.into_iter().fold(launcher, |it, (name, value)| it.env(name, value));
        launcher = self.time_limit.into_iter().fold(launcher, Launcher::time_limit);
        let outcome = launcher.run(settings)?;
        if let (Some(_), Some(path)) = (outcome.failure(), &settings.trace) {
            // The job's own failure is the one to report, and may itself be an unwritable trace.
            _ = oxshmem_trace::mend(path);
        }
        outcome.into_result()?;
        match self.n_pes.saturating_sub(list.count()?) {
            0 => Ok(()),
            absent => bail!(
                StartUp,
                "{absent} of {} PEs ended without reaching this launch, so its closure did not \
                 run: each is this program started again, which must come to the same launch on a \
                 thread of the same name; in a test, call `Launch::in_test` on the test's thread",
                self.n_pes
            ),
        }
    }
}

fn run_as_pe(settings: Settings, pe: impl FnOnce(&World) -> PeResult) -> Result<()> {
    let world = World::init_with(settings)?;
    if let Err(error) = pe(&world) {
        world.engine().job().fail(&error.to_string());
    }
    world.finalize()
}
