//! This process's MPI: who starts and finalizes it, and the lock under which it is called.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::{env, io, process, ptr, thread};

use mpi::environment::{is_finalized, is_initialized, library_version, threading_support};
use mpi::{Threading, ffi};
use oxshmem_core::descriptors::Kept;
use oxshmem_core::settings::{DeviceKind, Size, Windows};
use oxshmem_core::shim::lock;
use oxshmem_core::{Error, Result, Settings, bail, error, threads};

unsafe extern "C" {
    safe static OXSHMEM_MPI_COMM_NULL_COPY_FN: ffi::MPI_Comm_copy_attr_function;
    safe static OXSHMEM_MPI_MAX_ERROR_STRING: c_int;
}

/// Held for each call, as `MPI_THREAD_SERIALIZED` demands, whichever job makes it.
static CALL_LOCK: Mutex<()> = Mutex::new(());

/// Calls a function of MPI, and names it in the error. The caller is in an `unsafe` block.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::over_mpi::library::serialized(stringify!($function), || ::mpi::ffi::$function($($argument),*))
    };
}
pub(crate) use call;

#[inline]
pub(crate) fn serialized(function: &str, call: impl FnOnce() -> c_int) -> Result<()> {
    let _guard = lock(&CALL_LOCK);
    match call() {
        0 => Ok(()),
        code => Err(failure(function, code)),
    }
}

#[cold]
fn failure(function: &str, code: c_int) -> Error {
    let (mut text, mut length) = (vec![0u8; OXSHMEM_MPI_MAX_ERROR_STRING as usize], 0);
    // SAFETY: the buffer has the size that MPI asks for.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut length) };
    let text = String::from_utf8_lossy(&text[..length as usize]).replace('\n', " ");
    error!(PeFailed, "{function} failed ({text}): check the network and MPI's own settings")
}

/// The thread that has started MPI for us. The standard wants that same thread to finalize it.
struct Starter {
    process: u32,
    /// The thread finalizes MPI when this is dropped.
    hold: mpsc::Sender<()>,
    thread: thread::JoinHandle<()>,
    /// It lies beside MPI's descriptors. A program that has closed it has closed those too, and
    /// MPI would then wait for ever.
    canary: Kept<io::PipeReader>,
}

static STARTER: Mutex<Option<Starter>> = Mutex::new(None);

/// Whether a job that has used MPI has yet to end in order.
static IN_A_JOB: AtomicBool = AtomicBool::new(false);

/// Whether the program calls the MPI that we have started.
static IS_SHARED: AtomicBool = AtomicBool::new(false);

/// Tells a launcher that an executable with this code in it imports MPI's functions for our sake.
#[used]
#[unsafe(link_section = ".oxshmem_mpi")]
static MARK: u8 = 1;

/// Starts MPI unless it runs already, and says whether it is ours and not the program's.
///
/// MPI cannot start twice, so ours lasts from one job to the next, until the process exits.
fn start() -> Result<bool> {
    start_at(Threading::Serialized)
}

/// Starts MPI for a program that counts on init to do so, and whose calls are not under our lock.
pub fn start_for_program() -> Result<()> {
    if start_at(Threading::Multiple)? {
        IS_SHARED.store(true, SeqCst);
        IN_A_JOB.store(true, SeqCst);
    }
    Ok(())
}

fn start_at(level: Threading) -> Result<bool> {
    std::hint::black_box(&MARK);
    let mut starter = lock(&STARTER);
    if is_finalized() {
        bail!(StartUp, "MPI has been finalized, and cannot start again: call MPI_Finalize last");
    }
    if let Some(Err(closed)) = starter.as_ref().map(|it| it.canary.get()) {
        bail!(StartUp, "MPI cannot be used again, because {closed}");
    }
    if !is_initialized() {
        // Open MPI needs about 20, and crashes without them.
        if (0..32).map(|_| std::fs::File::open("/dev/null")).collect::<Result<Vec<_>, _>>().is_err()
        {
            bail!(StartUp, "cannot start MPI: too few file descriptors; raise `ulimit -n`");
        }
        let (canary, _) =
            io::pipe().map_err(|cause| error!(StartUp, "cannot start MPI: {cause}"))?;
        let ((hold, held), (report, started)) = (mpsc::channel(), mpsc::channel());
        let own = move || {
            let mut provided = 0;
            // SAFETY: MPI has not started, and takes null for the arguments.
            _ = report.send(unsafe {
                let (count, arguments) = (ptr::null_mut(), ptr::null_mut());
                let level = match level {
                    Threading::Multiple => ffi::RSMPI_THREAD_MULTIPLE,
                    _ => ffi::RSMPI_THREAD_SERIALIZED,
                };
                call!(MPI_Init_thread(count, arguments, level, &mut provided))
            });
            _ = held.recv();
            // SAFETY: every job has ended.
            _ = unsafe { call!(MPI_Finalize()) };
        };
        let thread = threads::spawn("mpi", own).map_err(|cause| {
            error!(StartUp, "cannot start MPI's thread: {cause}; raise `ulimit -u`")
        })?;
        *starter =
            Some(Starter { process: process::id(), hold, thread, canary: Kept::new(canary) });
        started.recv().expect("the thread reports")?;
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(finalize_at_exit) };
    }
    Ok(starter.is_some())
}

/// Finalizing waits for all ranks, so a PE whose job has failed exits without it.
extern "C" fn finalize_at_exit() {
    let Some(Starter { process, hold, thread, canary }) = lock(&STARTER).take() else { return };
    if process == process::id() && !IN_A_JOB.load(SeqCst) && !is_finalized() {
        match canary.get() {
            Ok(_) => {
                drop(hold);
                _ = thread.join();
                return;
            }
            // A program's subscriber may need thread-locals, which are gone in an exit handler.
            Err(closed) => eprintln!("oxshmem: MPI cannot be finalized, because {closed}"),
        }
    }
    std::mem::forget((hold, thread));
}

/// Says that all PEs have come to the end of their job, so that MPI may be finalized at exit.
pub fn job_has_ended() {
    IN_A_JOB.store(false, SeqCst);
}

/// Starts MPI for a transport, which calls it from any of its threads.
pub(crate) fn start_for_threads() -> Result<()> {
    let (is_ours, level) = (start()? && !IS_SHARED.load(SeqCst), threading_support());
    IN_A_JOB.store(true, SeqCst);
    match (is_ours, level) {
        (_, Threading::Multiple) | (true, Threading::Serialized) => Ok(()),
        (true, _) => bail!(
            Unavailable,
            "this MPI gives the thread level {level:?}, and the ro backend needs \
             MPI_THREAD_SERIALIZED: use an MPI that is built with thread support"
        ),
        (false, _) => bail!(
            Unavailable,
            "the program started MPI at the thread level {level:?}, and the ro backend calls it \
             from a thread of its own: ask MPI_Init_thread for MPI_THREAD_MULTIPLE"
        ),
    }
}

/// Ends the process with a message if the program finalizes MPI while the proxy is calling it.
pub(crate) struct FinalizeGuard(c_int);

impl FinalizeGuard {
    pub fn set() -> Result<Self> {
        type Raw = *mut c_void;
        unsafe extern "C" fn delete(_: ffi::MPI_Comm, _: c_int, _: Raw, _: Raw) -> c_int {
            if !REMOVING.get() {
                eprintln!("oxshmem: MPI_Finalize was called in a job: finalize oxshmem first");
                // SAFETY: `_exit` has no preconditions.
                unsafe { libc::_exit(1) }
            }
            0
        }
        let (mut key, copy) = (0, OXSHMEM_MPI_COMM_NULL_COPY_FN);
        // SAFETY: MPI runs. It deletes this communicator's attributes first when it is finalized.
        unsafe {
            call!(MPI_Comm_create_keyval(copy, Some(delete), &mut key, ptr::null_mut()))?;
            call!(MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, ptr::null_mut()))?;
        }
        Ok(Self(key))
    }

    pub fn remove(&mut self) -> Result<()> {
        REMOVING.set(true);
        // SAFETY: `set` has made the key and the attribute.
        let removed = unsafe { call!(MPI_Comm_delete_attr(ffi::RSMPI_COMM_SELF, self.0)) };
        REMOVING.set(false);
        // SAFETY: as above.
        removed.and_then(|()| unsafe { call!(MPI_Comm_free_keyval(&mut self.0)) })
    }
}

thread_local!(static REMOVING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

/// The ranks that are to become a job's PEs, in their order.
#[derive(Clone, Copy)]
pub struct Communicator(ffi::MPI_Comm);

impl Communicator {
    /// All ranks. It starts MPI unless the program has.
    pub fn world() -> Result<Self> {
        start()?;
        // SAFETY: MPI runs.
        unsafe { Self::from_raw(ffi::RSMPI_COMM_WORLD) }
    }

    /// One of the program's own.
    ///
    /// # Safety
    /// `raw` is a handle of this MPI, and stays valid while the result is used.
    pub unsafe fn from_raw(raw: ffi::MPI_Comm) -> Result<Self> {
        if !is_initialized() || is_finalized() {
            bail!(BadArgument, "a communicator is given and MPI is not running: start MPI first");
        }
        let mut joins_two_groups = 0;
        // SAFETY: the caller's promise.
        unsafe {
            if raw == ffi::RSMPI_COMM_NULL {
                bail!(BadArgument, "the communicator is MPI_COMM_NULL: only its members may call");
            }
            call!(MPI_Comm_test_inter(raw, &mut joins_two_groups))?;
        }
        if joins_two_groups != 0 {
            bail!(BadArgument, "the communicator joins two groups: give one of a single group");
        }
        Ok(Self(raw))
    }

    /// Whether it is `MPI_COMM_WORLD`.
    pub fn is_world(self) -> bool {
        // SAFETY: nothing writes to the constant.
        self.0 == unsafe { ffi::RSMPI_COMM_WORLD }
    }

    /// This process's rank, and how many there are.
    pub fn place(self) -> Result<(usize, usize)> {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the handle is valid.
        unsafe {
            call!(MPI_Comm_rank(self.0, &mut rank))?;
            call!(MPI_Comm_size(self.0, &mut size))?;
        }
        Ok((rank as usize, size as usize))
    }

    /// Gives all ranks the `bytes` of rank 0, as the first step of a job.
    pub fn broadcast(self, bytes: &mut [u8]) -> Result<()> {
        IN_A_JOB.store(true, SeqCst);
        let (at, count) = (bytes.as_mut_ptr().cast(), bytes.len() as c_int);
        // SAFETY: the handle is valid, and the buffer has that length.
        unsafe { call!(MPI_Bcast(at, count, ffi::RSMPI_UINT8_T, 0, self.0)) }
    }
}

/// The name and version of the MPI that is linked.
pub(crate) fn name() -> String {
    let text = library_version().unwrap_or_default();
    let first = text.split([',', '\n', '\0']).next().unwrap_or_default();
    first.split_whitespace().filter(|&word| word != "Version:").collect::<Vec<_>>().join(" ")
}

/// Whether a window is to be opened on a heap of `device`. Asking MPI about a GPU starts it.
pub(crate) fn wants_window(device: DeviceKind, settings: &Settings) -> Result<bool> {
    // No standard call tells. These are MPICH's, and Cray's MPI has a variable.
    let query = match (settings.ro_windows, device) {
        (Some(windows), _) => return Ok(windows == Windows::Always),
        (None, DeviceKind::Cpu) => return Ok(true),
        // It says that it is GPU-aware, but not all of its one-sided calls are.
        (None, _) if name().starts_with("Open MPI") => return Ok(false),
        (None, DeviceKind::Cuda) => c"MPIX_Query_cuda_support",
        (None, _) => c"MPIX_Query_hip_support",
    };
    start()?;
    let _guard = lock(&CALL_LOCK);
    // SAFETY: each of these functions is `int (void)`, and an absent one is null.
    let query: Option<extern "C" fn() -> c_int> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, query.as_ptr())) };
    Ok(query.is_some_and(|query| query() != 0)
        || env::var("MPICH_GPU_SUPPORT_ENABLED").is_ok_and(|it| it == "1"))
}

/// Which MPI this is, and how it moves the heaps of `device`.
pub fn describe(device: DeviceKind, settings: &Settings) -> Result<String> {
    let from = Size(settings.ro_window_threshold);
    let route = match (wants_window(device, settings)?, device) {
        (true, DeviceKind::Cpu) => format!("transfers from {from} are one-sided"),
        (false, DeviceKind::Cpu) => "all transfers go in messages".into(),
        (true, _) => format!("GPU-aware, so transfers from {from} are one-sided"),
        (false, _) => "not used as GPU-aware, so heaps are staged through the host".into(),
    };
    Ok(format!("{}; {route}", name()))
}
