//! Jobs under `mpirun`, whose ranks run the calling test.

use std::process;

use oxshmem::device::{Args, Grid};
use oxshmem::{BackendKind, Launch, PeResult, Result, Settings, World};
use oxshmem_backend::Lifecycle;
use oxshmem_boot::{Launcher, Outcome, launched};
use oxshmem_core::Bootstrap;
use oxshmem_engine::{backend, launcher};
use oxshmem_ro::Traffic;
use oxshmem_testing::{Backend, program, run_job, this_program, this_test};

/// A job in which no PE maps another, so that all traffic is inter-node.
pub fn unmapped(n_pes: usize) -> Launch {
    Backend::named("ro").unmapped().job(n_pes)
}

/// A job in which PEs 0 and 1, 2 and 3, … share a node.
pub fn in_pairs(n_pes: usize) -> Launch {
    Backend::named("ro").in_pairs().job(n_pes)
}

/// A job whose PEs are on the nodes where `mpirun` puts them.
pub fn as_placed(n_pes: usize) -> Launch {
    Backend::named("ro").job(n_pes)
}

/// Starts this program through `mpirun`.
pub fn mpirun(n_pes: usize) -> Launcher {
    let mut settings = Settings::from_env().unwrap();
    settings.backend = Some(BackendKind::Ro);
    launcher(n_pes, this_program(), &settings)
}

/// Runs `rank` in processes that have yet to start MPI or oxshmem, and gives how the job ended and
/// all that it printed. No PE maps another.
pub fn ranks(job: impl FnOnce() -> Launcher, rank: impl FnOnce() -> PeResult) -> (Outcome, String) {
    if launched() {
        process::exit(rank().inspect_err(|error| eprintln!("{error}")).is_err().into());
    }
    let env = [
        ("ROCSHMEM_BACKEND", "ro"),
        ("ROCSHMEM_DISABLE_MIXED_IPC", "1"),
        ("ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME", "lo"),
    ];
    run_job(job().args(this_test()), &env)
}

pub fn traffic(world: &World) -> Traffic {
    let backend::Backend::Ro(ro) = world.engine().runtime().transport() else {
        panic!("this needs ro")
    };
    ro.transport().inner().inter_node.traffic()
}

/// Waits for all PEs, and makes no call of the transport meanwhile.
pub fn bootstrap_barrier(world: &World) -> Result<()> {
    world.engine().job().all_gather(&[]).map(drop)
}

/// Runs a kernel of `kernels.hip` to its end.
///
/// # Safety
/// `args` are its parameters, and it keeps within their memory.
pub unsafe fn run_kernel(world: &World, name: &str, grid: Grid, args: impl Args) -> Result<()> {
    let kernels = "fill count_up pass_a_stopped_pe";
    let module = world.compile(&program("ro.hip", include_str!("kernels.hip"), kernels))?;
    // SAFETY: the caller's promise.
    unsafe { oxshmem_testing::run_kernel(world, &module, name, grid, args) }
}

/// Each PE hands its number to the next.
pub fn pass_round(world: &World) -> PeResult {
    let inbox = world.alloc::<u32>(1)?;
    world.put(&inbox, &[world.my_pe().0 + 1], world.pe_after(1))?;
    world.barrier()?;
    assert_eq!(inbox.to_vec()?, [world.pe_after(-1).0 + 1]);
    Ok(())
}
