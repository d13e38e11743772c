//! What `/proc` says of this process's threads, read without allocating.

use std::ffi::CStr;
use std::io::{self, Write};
use std::mem::MaybeUninit;

use libc::pid_t;
use rustix::fs::{Mode, OFlags, RawDir, open};

use super::restart::SystemCall;

/// glibc's `SIGSETXID`. It sends that by `tgkill`, and ignores one that was queued, as ours are.
pub const SIGNAL: libc::c_int = 33;
const TO_READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);

/// Whether a thread can take the signal.
#[derive(PartialEq)]
pub enum ThreadState {
    /// It runs none of the program's code: it has ended, or is the kernel's worker for `io_uring`.
    Absent,
    Blocking,
    Receptive,
}

/// Visits the other threads, and counts them.
pub fn other_threads(mut visit: impl FnMut(pid_t) -> io::Result<()>) -> io::Result<usize> {
    let (me, mut buffer) = (rustix::thread::gettid(), [MaybeUninit::uninit(); 2048]);
    let mut entries = RawDir::new(open(c"/proc/self/task", TO_READ, Mode::empty())?, &mut buffer);
    let mut count = 0;
    while let Some(entry) = entries.next() {
        let thread = entry?.file_name().to_str().ok().and_then(|name| name.parse().ok());
        let other = thread.filter(|&it| it != me.as_raw_nonzero().get());
        count += other.map_or(Ok(0), |thread| visit(thread).map(|()| 1))?;
    }
    Ok(count)
}

pub fn thread_state(thread: pid_t) -> ThreadState {
    let mut buffer = [0; 8192];
    let status = match read(thread, "status", &mut buffer) {
        Ok(status) => status,
        Err(rustix::io::Errno::NOENT | rustix::io::Errno::SRCH) => return ThreadState::Absent,
        Err(_) => return ThreadState::Blocking,
    };
    let field = |name: &[u8]| {
        let value = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name));
        value.and_then(|it| str::from_utf8(it).ok()).unwrap_or_default().trim()
    };
    match u64::from_str_radix(field(b"SigBlk:"), 16) {
        _ if field(b"State:").starts_with(['Z', 'X']) => ThreadState::Absent,
        Ok(mask) if mask >> (SIGNAL - 1) & 1 == 0 => ThreadState::Receptive,
        _ if field(b"Name:").starts_with("iou-") => ThreadState::Absent,
        _ => ThreadState::Blocking,
    }
}

/// The system call in which a thread sleeps.
pub fn system_call(thread: pid_t) -> Option<SystemCall> {
    let mut buffer = [0; 256];
    let mut words =
        str::from_utf8(read(thread, "syscall", &mut buffer).ok()?).ok()?.split_whitespace();
    let (number, mut values) = (words.next()?.parse().ok()?, [0; 8]);
    for value in &mut values {
        *value = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    }
    let [arguments @ .., stack, next] = values;
    Some(SystemCall { number, arguments, stack, next })
}

fn read<'a>(thread: pid_t, file: &str, buffer: &'a mut [u8]) -> rustix::io::Result<&'a [u8]> {
    let mut path = [0; 48];
    _ = write!(&mut path[..], "/proc/self/task/{thread}/{file}");
    let path = CStr::from_bytes_until_nul(&path).unwrap_or_default();
    let length = rustix::io::read(open(path, TO_READ, Mode::empty())?, &mut *buffer)?;
    Ok(&buffer[..length])
}
