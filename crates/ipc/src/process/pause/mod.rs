//! Pauses every other thread of this process for a moment.
//!
//! Each is sent the signal by which glibc makes all threads follow a `setuid`. A program can neither
//! block nor handle that one through the C library, so it reaches threads that block all the rest.
//! The handler reports, and waits for the gate to move. A paused thread may hold any lock, so
//! nothing allocates or locks from the first signal until then.

mod proc;
mod restart;

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use libc::{pid_t, siginfo_t};
use oxshmem_core::mutex::lock;
use oxshmem_core::threads::without_signals;
use rustix::thread::futex;

use self::proc::Stance;
use self::restart::SystemCall;

/// glibc's `SIGSETXID`. It sends that by `tgkill`, and ignores one that was queued, as ours are.
const SIGNAL: c_int = 33;
/// How long an attempt waits. A thread that blocks the signal may be waiting for a paused one.
const ATTEMPT: Duration = Duration::from_millis(100);
const LIMIT: Duration = Duration::from_secs(10);

/// Counts the pauses that have ended.
static GATE: AtomicU32 = AtomicU32::new(0);
static GLIBCS_HANDLER: AtomicUsize = AtomicUsize::new(0);
/// Lists that are never freed, since a thread that is late may be about to read its summons.
static UNANSWERED: Mutex<Vec<Vec<Summons>>> = Mutex::new(Vec::new());

/// What the signal carries to one thread, which uses it only until it sets `has_arrived`.
struct Summons {
    thread: pid_t,
    gate: u32,
    asleep_in: Option<SystemCall>,
    has_arrived: AtomicBool,
}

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
#[repr(C)]
struct Queued {
    signal: c_int,
    errno: c_int,
    code: c_int,
    sender: u64,
    summons: *const Summons,
    rest: [u64; 12],
}

/// Does `work`, which neither allocates nor locks, while no other thread runs. Calls must not overlap.
pub fn while_paused(mut work: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    let start = Instant::now();
    loop {
        let mut count = 0;
        proc::other_threads(|_| {
            count += 1;
            Ok(())
        })?;
        if count == 0 {
            return without_signals(work);
        }
        let mut summoned = Vec::with_capacity(2 * count + 64);
        // A handler of the program's on this thread would write too.
        let outcome = without_signals(|| {
            // glibc has set its action, with the means to return from it, on starting a thread.
            let glibcs = swap_action(None);
            GLIBCS_HANDLER.store(glibcs.handler, SeqCst);
            swap_action(Some(Action {
                handler: wait_at_gate as *const () as usize,
                mask: !0,
                ..glibcs
            }));
            let outcome = summon_all(&mut summoned).and_then(|()| work());
            GATE.fetch_add(1, SeqCst);
            _ = futex::wake(&GATE, futex::Flags::PRIVATE, i32::MAX as u32);
            swap_action(Some(glibcs));
            outcome
        });
        if !summoned.iter().all(|it| it.has_arrived.load(SeqCst)) {
            lock(&UNANSWERED).push(summoned);
        }
        match outcome {
            Err(why) if why.kind() != io::ErrorKind::TimedOut => return Err(why),
            Err(_) if start.elapsed() < LIMIT => thread::sleep(ATTEMPT / 10),
            Err(_) => {
                let cure = "start it later, or block signals by pthread_sigmask";
                return Err(io::Error::other(format!(
                    "a thread blocks signal {SIGNAL}, so it cannot be paused: {cure}"
                )));
            }
            Ok(()) => return Ok(()),
        }
    }
}

/// Lists the threads until none is new, since one may start another before it pauses.
fn summon_all(summoned: &mut Vec<Summons>) -> io::Result<()> {
    loop {
        let known = summoned.len();
        proc::other_threads(|thread| {
            if summoned.iter().any(|it| it.thread == thread)
                || proc::stance(thread) == Stance::Absent
            {
                return Ok(());
            }
            if summoned.len() == summoned.capacity() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let (gate, asleep_in) = (GATE.load(SeqCst), proc::system_call(thread));
            send(summoned.push_mut(Summons { thread, gate, asleep_in, has_arrived: false.into() }))
        })?;
        if summoned.len() == known {
            return Ok(());
        }
        let start = Instant::now();
        for summons in &summoned[known..] {
            while !summons.has_arrived.load(SeqCst) {
                match (start.elapsed() >= ATTEMPT, proc::stance(summons.thread)) {
                    // One that is held up in the kernel takes the signal before it runs again.
                    (_, Stance::Absent) | (true, Stance::Open) => break,
                    (true, Stance::Blocking) => return Err(io::ErrorKind::TimedOut.into()),
                    (false, _) => thread::sleep(Duration::from_micros(20)),
                }
            }
        }
    }
}

fn send(summons: &Summons) -> io::Result<()> {
    let info = Queued {
        signal: SIGNAL,
        errno: 0,
        code: libc::SI_QUEUE,
        sender: 0,
        summons,
        rest: [0; 12],
    };
    // SAFETY: `info` has the layout that the kernel reads.
    let failed = unsafe {
        libc::syscall(
            libc::SYS_rt_tgsigqueueinfo,
            libc::getpid(),
            summons.thread,
            SIGNAL,
            &raw const info,
        ) != 0
    };
    let why = io::Error::last_os_error();
    if failed && why.raw_os_error() != Some(libc::ESRCH) { Err(why) } else { Ok(()) }
}

fn swap_action(new: Option<Action>) -> Action {
    let (new, mut old) = (new.as_ref().map_or(ptr::null(), ptr::from_ref), Action::default());
    // SAFETY: both have the kernel's layout, whose mask has 8 bytes.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGNAL, new, &raw mut old, size_of::<u64>()) };
    old
}

extern "C" fn wait_at_gate(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
    // SAFETY: the kernel passes both records, and a summons lasts until its thread has arrived.
    let gate = unsafe {
        if (*info).si_code != libc::SI_QUEUE {
            return mem::transmute::<usize, Handler>(GLIBCS_HANDLER.load(SeqCst))(
                signal, info, context,
            );
        }
        let summons = (*info.cast::<Queued>()).summons;
        if let Some(call) = &(*summons).asleep_in {
            call.restart(&mut (*context.cast::<libc::ucontext_t>()).uc_mcontext);
        }
        let gate = (*summons).gate;
        (*summons).has_arrived.store(true, SeqCst);
        gate
    };
    while GATE.load(SeqCst) == gate {
        _ = futex::wait(&GATE, futex::Flags::PRIVATE, gate, None);
    }
}
