//! Jobs under `mpirun`, whose ranks run the calling test.

use std::time::Duration;
use std::{env, fs, process, thread};

use oxshmem::device::{Args, Grid, Program};
use oxshmem::{BackendKind, Launch, PeResult, Result, Settings, World};
use oxshmem_backend::Lifecycle;
use oxshmem_boot::{Launcher, Outcome, launched, local_rank_from_env};
use oxshmem_core::Bootstrap;
use oxshmem_engine::backend::Backend;
use oxshmem_engine::launcher;
use oxshmem_ro::Traffic;

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// A job in which each PE is far from all others.
pub fn apart(n_pes: usize) -> Launch {
    together(n_pes).env("ROCSHMEM_DISABLE_MIXED_IPC", 1)
}

/// A job in which PEs 0 and 1, 2 and 3, … are near.
pub fn in_pairs(n_pes: usize) -> Launch {
    together(n_pes).env("ROCSHMEM_BOOTSTRAP_HOSTID", local_rank_from_env().unwrap_or(0) / 2)
}

pub fn together(n_pes: usize) -> Launch {
    let launch = Launch::in_test(n_pes).time_limit(TIME_LIMIT);
    launch.env("ROCSHMEM_BACKEND", "ro").env("ROCSHMEM_HEAP_SIZE", "64MiB")
}

/// Starts this program through `mpirun`.
pub fn mpirun(n_pes: usize) -> Launcher {
    let mut settings = Settings::from_env().unwrap();
    settings.backend = Some(BackendKind::Ro);
    launcher(n_pes, env::current_exe().unwrap(), &settings)
}

/// Runs `rank` in processes that have yet to start MPI or oxshmem, and gives how the job ended and
/// all that it printed. No PE is near another.
pub fn ranks(job: impl FnOnce() -> Launcher, rank: impl FnOnce() -> PeResult) -> (Outcome, String) {
    if launched() {
        process::exit(rank().inspect_err(|error| eprintln!("{error}")).is_err().into());
    }
    let (log, test) = (tempfile::NamedTempFile::new().unwrap(), thread::current());
    let job = job().args([test.name().unwrap(), "--exact", "--nocapture"]);
    let job = job.env("ROCSHMEM_BACKEND", "ro").env("ROCSHMEM_DISABLE_MIXED_IPC", "1");
    let job = job.env("ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME", "lo").time_limit(TIME_LIMIT);
    let outcome = job.output(log.reopen().unwrap()).run(&Settings::default()).unwrap();
    let output = fs::read_to_string(log.path()).unwrap();
    assert!(!outcome.timed_out(), "the job hangs:\n{output}");
    (outcome, output)
}

pub fn traffic(world: &World) -> Traffic {
    let Backend::Ro(ro) = world.engine().runtime().transport() else { panic!("this needs ro") };
    ro.transport().inner().inter_node.traffic()
}

/// Waits for all PEs, and makes no call of the transport meanwhile.
pub fn meet_elsewhere(world: &World) -> Result<()> {
    world.engine().job().all_gather(&[]).map(drop)
}

/// Runs a kernel of `kernels.hip` to its end.
///
/// # Safety
/// `args` are its parameters, and it keeps within their memory.
pub unsafe fn run_kernel(world: &World, name: &str, grid: Grid, args: impl Args) -> Result<()> {
    let program = Program::new("ro.hip", include_str!("kernels.hip"));
    let program =
        ["fill", "count_up", "pass_a_stopped_pe"].into_iter().fold(program, Program::kernel);
    let (module, stream) = (world.compile(&program)?, world.device().create_stream()?);
    // SAFETY: the caller's promise.
    unsafe { stream.launch(&module.kernel(name)?, grid, args)? };
    stream.synchronize()
}

/// Each PE hands its number to the next.
pub fn pass_round(world: &World) -> PeResult {
    let inbox = world.alloc::<u32>(1)?;
    world.put(&inbox, &[world.my_pe().0 + 1], world.pe_after(1))?;
    world.barrier()?;
    assert_eq!(inbox.to_vec()?, [world.pe_after(-1).0 + 1]);
    Ok(())
}
