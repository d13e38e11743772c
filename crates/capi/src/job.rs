//! Starting and ending the job, and queries about it as a whole.

use std::ffi::{c_char, c_void};
use std::io::Write;

use oxshmem_boot::{Job, UniqueId};
use oxshmem_core::layout::TeamShape;
use oxshmem_core::settings::BackendKind;
use oxshmem_core::{Settings, bail};
use oxshmem_engine::join::{join_by_mpi, join_or_launch, unless_null_comm};
use oxshmem_engine::process::{Process, shape, units};

use crate::boundary::CallName;
use crate::team::NO_TEAM;

/// Starts this PE in the job that it was launched in, or in a job of one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_init(call: *const c_char) {
    // SAFETY: the crate's contract.
    unsafe { CallName::new(call) }.guard(|| Process::start(join_or_launch));
}

/// Makes an id of 128 bytes, by which PEs find this process. Returns 0, or 1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_make_unique_id(call: CallName, id: *mut u8) -> i32 {
    call.status_anywhere(|| {
        // SAFETY: the crate's contract.
        let Some(id) = (unsafe { id.cast::<[u8; UniqueId::BYTES]>().as_mut() }) else {
            bail!(BadArgument, "the id is null: pass the address of one");
        };
        *id = UniqueId::new(&Settings::from_env()?)?.to_bytes();
        Ok(())
    })
}

/// Starts this PE as `rank` of the `n_pes` that have the 128 bytes at `id`, which is null if the
/// program asked for another way. Returns 0, or 1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_init_by_unique_id(
    call: CallName,
    id: *const u8,
    rank: i32,
    n_pes: i32,
) -> i32 {
    call.status_anywhere(|| {
        // SAFETY: the crate's contract.
        let Some(id) = (unsafe { id.cast::<[u8; UniqueId::BYTES]>().as_ref() }) else {
            bail!(
                BadArgument,
                "no way to meet is given: pass attributes, and ROCSHMEM_INIT_WITH_UNIQUEID or \
                 ROCSHMEM_INIT_WITH_MPI_COMM"
            );
        };
        Process::check_place(call.process(), rank, n_pes)?;
        let id = UniqueId::from_bytes(id)?;
        Process::start(|settings| Job::join(&id, rank as usize, n_pes as usize, settings))
    })
}

/// Starts this PE among the ranks of the `MPI_Comm` at `comm`, or of `MPI_COMM_WORLD` if that is
/// null. Returns 0, or 1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_init_by_mpi(call: CallName, comm: *const c_void) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { call.status_anywhere(|| Process::start(|it| join_by_mpi(comm, it))) }
}

/// As `oxshmem_init_by_mpi`, with `bytes` at `comm`, but a failure ends the process, and
/// `MPI_COMM_NULL` stands for `MPI_COMM_WORLD`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_init_by_mpi_or_end(
    call: CallName,
    comm: *const c_void,
    bytes: usize,
) {
    // SAFETY: the crate's contract.
    unsafe { call.guard(|| Process::start(|it| join_by_mpi(unless_null_comm(comm, bytes)?, it))) }
}

/// Matches an init. The last one waits for all PEs, and ends the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_finalize(call: *const c_char) {
    // SAFETY: the crate's contract.
    unsafe {
        let call = CallName::new(call);
        let _call = call.enter();
        call.guard(|| Process::finish())
    }
}

/// Makes every PE exit with `status`. It does not return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_global_exit(status: i32) {
    // SAFETY: the crate's contract.
    Process::exit(unsafe { Process::current() }, status)
}

/// The team of all PEs. Outside a job, its size and rank are -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_job_shape(call: CallName) -> TeamShape {
    call.guard(|| {
        units::catch_up()?;
        // SAFETY: the crate's contract.
        let process = unsafe { Process::current_or_inherited() };
        Ok(process.map_or(NO_TEAM, |process| shape(process.engine.runtime().world())))
    })
}

/// The job's backend: 0 for GDA, 1 for reverse offload, 2 for IPC and 3 for the simulator.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_backend(call: CallName) -> i32 {
    call.run(|process| {
        let pairs = process.engine.pairs();
        Ok(match process.engine.backend().kind {
            // Programs take IPC to mean that every PE is mapped.
            BackendKind::Ipc if pairs.node().len() < pairs.host().len() => 1,
            BackendKind::Gda => 0,
            BackendKind::Ro => 1,
            BackendKind::Ipc => 2,
            _ => 3,
        })
    })
}

/// Prints a line on standard output for each kind of call that this PE has made.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_dump_statistics(call: CallName) {
    call.run(|process| {
        let text = process.engine.statistics_report()?;
        _ = std::io::stdout().write_all(text.as_bytes());
        Ok(())
    });
}

/// Sets all counts to zero.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_reset_statistics(call: CallName) {
    call.run(|process| process.engine.reset_statistics());
}
