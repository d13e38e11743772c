//! Pauses every other thread of this process for a moment.
//!
//! Each is sent the signal by which glibc makes all threads follow a `setuid`. A program can neither
//! block nor handle that one through the C library, so it reaches threads that block all the rest.
//! The handler reports, and waits for the epoch to change. A paused thread may hold any lock, so
//! nothing here allocates or locks.

mod proc;
mod requests;
mod restart;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use libc::siginfo_t;
use oxshmem_core::threads::without_signals;
use rustix::thread::futex;

use self::proc::{SIGNAL, ThreadState};
use self::requests::{Request, Requests};

/// How long an attempt waits. A thread that blocks the signal may be waiting for a paused one.
const ATTEMPT: Duration = Duration::from_millis(100);
const LIMIT: Duration = Duration::from_secs(10);

/// Counts the pauses that have ended.
static EPOCH: AtomicU32 = AtomicU32::new(0);
static GLIBCS_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// The kernel's `struct sigaction`. The C library's call refuses this signal.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// The kernel's `siginfo_t`, as `sigqueue` fills it.
#[derive(Default)]
#[repr(C)]
struct Queued {
    signal: c_int,
    errno: c_int,
    code: c_int,
    sender: u64,
    request: *const Request,
    rest: [u64; 12],
}

/// Does `work`, which neither allocates nor locks, while no other thread runs. Calls must not overlap.
/// It fails with `TimedOut` if a thread cannot be paused.
pub fn while_paused(mut work: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    let start = Instant::now();
    loop {
        let count = proc::other_threads(|_| Ok(()))?;
        if count == 0 {
            return without_signals(work);
        }
        let mut requests = Requests::with_capacity(2 * count + 64)?;
        // A thread in a long system call may be waiting for a paused one too, or just need time.
        let timeout = start.elapsed() + 2 * ATTEMPT;
        // A handler of the program's on this thread would write too.
        let outcome = without_signals(|| {
            // glibc has set its action, with the means to return from it, on starting a thread.
            let glibcs = swap_action(None);
            GLIBCS_HANDLER.store(glibcs.handler, SeqCst);
            let handler = on_signal as *const () as usize;
            swap_action(Some(Action { handler, mask: !0, ..glibcs }));
            let outcome = pause_all(&mut requests, timeout).and_then(|()| work());
            EPOCH.fetch_add(1, SeqCst);
            _ = futex::wake(&EPOCH, futex::Flags::PRIVATE, i32::MAX as u32);
            swap_action(Some(glibcs));
            outcome
        });
        match outcome {
            Err(why) if why.kind() == io::ErrorKind::TimedOut && start.elapsed() < LIMIT => {
                thread::sleep(ATTEMPT / 10)
            }
            outcome => return outcome,
        }
    }
}

/// Lists the threads until none is new, since one may start another before it pauses.
fn pause_all(requests: &mut Requests, timeout: Duration) -> io::Result<()> {
    loop {
        let known = requests.len();
        proc::other_threads(|thread| {
            if requests.iter().any(|it| it.thread == thread)
                || proc::thread_state(thread) == ThreadState::Absent
            {
                return Ok(());
            }
            let (epoch, asleep_in) = (EPOCH.load(SeqCst), proc::system_call(thread));
            let request = Request { thread, epoch, asleep_in, has_arrived: false.into() };
            send(requests.push(request).ok_or(io::ErrorKind::TimedOut)?)
        })?;
        if requests.len() == known {
            return Ok(());
        }
        let start = Instant::now();
        for request in &requests[known..] {
            while !request.has_arrived.load(SeqCst) {
                let is_in_vfork =
                    || proc::system_call(request.thread).is_some_and(|it| it.is_clone());
                let most = match proc::thread_state(request.thread) {
                    ThreadState::Absent => break,
                    // It writes nothing, and takes the signal before it runs again. Any other call
                    // may be writing to the program's memory, as a long `read` of a file does.
                    ThreadState::Receptive if start.elapsed() >= ATTEMPT && is_in_vfork() => break,
                    ThreadState::Receptive => timeout,
                    ThreadState::Blocking => ATTEMPT,
                };
                if start.elapsed() >= most && !request.has_arrived.load(SeqCst) {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                thread::sleep(Duration::from_micros(20));
            }
        }
    }
}

fn send(request: &Request) -> io::Result<()> {
    let info = Queued { signal: SIGNAL, code: libc::SI_QUEUE, request, ..Queued::default() };
    let (call, thread) = (libc::SYS_rt_tgsigqueueinfo, request.thread);
    // SAFETY: `info` has the layout that the kernel reads.
    let failed =
        unsafe { libc::syscall(call, libc::getpid(), thread, SIGNAL, &raw const info) } != 0;
    let why = io::Error::last_os_error();
    if failed && why.raw_os_error() != Some(libc::ESRCH) { Err(why) } else { Ok(()) }
}

fn swap_action(new: Option<Action>) -> Action {
    let (new, mut old) = (new.as_ref().map_or(ptr::null(), ptr::from_ref), Action::default());
    // SAFETY: both have the kernel's layout, whose mask has 8 bytes.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGNAL, new, &raw mut old, size_of::<u64>()) };
    old
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
    // SAFETY: the kernel passes both records, and a request lasts until its thread has arrived.
    let (epoch, asleep_in) = unsafe {
        if (*info).si_code != libc::SI_QUEUE {
            let glibcs = mem::transmute::<usize, Handler>(GLIBCS_HANDLER.load(SeqCst));
            return glibcs(signal, info, context);
        }
        let request = (*info.cast::<Queued>()).request;
        let told = ((*request).epoch, (*request).asleep_in);
        (*request).has_arrived.store(true, SeqCst);
        told
    };
    while EPOCH.load(SeqCst) == epoch {
        _ = futex::wait(&EPOCH, futex::Flags::PRIVATE, epoch, None);
    }
    if let Some(call) = asleep_in {
        // SAFETY: the kernel passes the record, which is this thread's alone.
        unsafe { call.resume(context.cast()) };
    }
}
