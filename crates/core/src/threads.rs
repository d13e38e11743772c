//! Starts the library's threads, which leave the program's signals to the program's own.
//!
//! Linux hands a process's signal to any thread that does not block it. One of ours would then run
//! the program's handler, or die of a signal that the program has blocked in order to wait for it.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;
use std::thread::{Builder, JoinHandle};
use std::{io, mem, ptr};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, c_int, sigset_t};

/// The signals that a thread brings on itself. Blocking one would only bypass its handler.
const FAULTS: [c_int; 7] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP];

thread_local! {
    /// The program's own mask, in a thread whose mask is ours.
    static PROGRAMS_MASK: Cell<Option<sigset_t>> = const { Cell::new(None) };
}

/// Starts the thread `oxshmem-NAME`, with the program's signals blocked from its first instruction.
pub fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    spawn_with(Builder::new().name(format!("oxshmem-{name}")), body)
}

/// As [`spawn`], for a thread that needs more than a name.
pub fn spawn_with<T: Send + 'static>(
    thread: Builder,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    without_signals(|| {
        let (mask, ignoring) = (PROGRAMS_MASK.get(), *IGNORING);
        thread.spawn(move || {
            PROGRAMS_MASK.set(mask);
            let _unseen = ignoring.map(Unseen::begin);
            body()
        })
    })
}

/// Hides this thread's accesses from ThreadSanitizer, if the program has it. It cannot see the
/// library's own ordering, and so would report races that are none.
struct Unseen(Annotation);

/// It takes a file's name and a line.
type Annotation = extern "C" fn(*const c_char, c_int);

/// What begins and ends that. The starter looks them up, since it may hold the loader's lock.
static IGNORING: LazyLock<Option<[Annotation; 2]>> = LazyLock::new(|| {
    // SAFETY: ThreadSanitizer's functions of these names have that type.
    let find = |name: &CStr| unsafe {
        mem::transmute::<*mut c_void, Option<Annotation>>(libc::dlsym(
            libc::RTLD_DEFAULT,
            name.as_ptr(),
        ))
    };
    Some([find(c"AnnotateIgnoreWritesBegin")?, find(c"AnnotateIgnoreWritesEnd")?])
});

impl Unseen {
    fn begin([begin, end]: [Annotation; 2]) -> Self {
        begin(c"oxshmem".as_ptr(), 0);
        Self(end)
    }
}

impl Drop for Unseen {
    fn drop(&mut self) {
        self.0(c"oxshmem".as_ptr(), 0);
    }
}

/// Does `work` with the program's signals blocked, so that threads which a driver starts in it block
/// them too. Ctrl-C waits meanwhile, so `work` must not wait for a peer.
pub fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(sigset_t, Option<sigset_t>);

    impl Drop for Restore {
        fn drop(&mut self) {
            PROGRAMS_MASK.set(self.1);
            set_mask(&self.0);
        }
    }

    // SAFETY: zero is a valid set, and the calls get valid pointers.
    let before = unsafe {
        let (mut blocked, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut blocked);
        FAULTS.into_iter().for_each(|signal| _ = libc::sigdelset(&mut blocked, signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        before
    };
    let outer = PROGRAMS_MASK.get();
    let _restore = Restore(before, outer);
    PROGRAMS_MASK.set(outer.or(Some(before)));
    work()
}

/// Has a child that this thread starts inherit the program's signal mask, and not ours.
pub fn with_programs_mask(command: &mut Command) -> &mut Command {
    let Some(mask) = PROGRAMS_MASK.get() else { return command };
    let restore = move || {
        set_mask(&mask);
        Ok(())
    };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(restore) }
}

fn set_mask(mask: &sigset_t) {
    // SAFETY: the set is valid.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS: &str = "/proc/thread-self/status";

    fn mask_in(status: &str) -> u64 {
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap()
    }

    fn own_mask() -> u64 {
        mask_in(&std::fs::read_to_string(STATUS).unwrap())
    }

    #[test]
    fn a_thread_blocks_all_but_faults_and_its_starter_keeps_its_mask() {
        let before = own_mask();
        let mask = spawn("test", own_mask).unwrap().join().unwrap();
        let blocks = |signal: c_int| mask >> (signal - 1) & 1 == 1;
        assert!(
            [libc::SIGINT, libc::SIGTERM, libc::SIGCHLD, libc::SIGRTMAX()].into_iter().all(blocks)
        );
        assert!(!FAULTS.into_iter().any(blocks));
        assert_eq!(own_mask(), before);
    }

    #[test]
    fn a_child_of_a_threads_thread_has_the_programs_mask() {
        let child = || with_programs_mask(Command::new("cat").arg(STATUS)).output().unwrap();
        let outer = move || spawn("inner", child).unwrap().join().unwrap();
        let output = spawn("outer", outer).unwrap().join().unwrap();
        assert_eq!(mask_in(&String::from_utf8_lossy(&output.stdout)), own_mask());
    }
}
