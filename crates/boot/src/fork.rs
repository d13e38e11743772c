//! Sockets that a forked child does not inherit, and that the program cannot close unnoticed.
//!
//! A PE counts as alive while its socket is open. `CLOEXEC` covers children that run another
//! program; this covers those that only fork, such as Python's data loaders.

use std::io::{self, Read, Write};
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use nix::libc;
use oxshmem_core::descriptors::{Kept, identity};
use socket2::Socket;

use crate::exit;

/// For each descriptor up to Linux's default ceiling, the inode of our socket there, or zero. A child
/// may take no lock.
static OPEN: [AtomicU32; 1 << 20] = [const { AtomicU32::new(0) }; 1 << 20];
static ENTRIES_USED: AtomicUsize = AtomicUsize::new(0);

/// Linux numbers sockets' inodes with 32 bits, and skips zero.
fn inode(descriptor: RawFd) -> u32 {
    identity(descriptor).map_or(0, |(_, inode)| inode as u32)
}

extern "C" fn close_in_child() {
    for (descriptor, entry) in (0..).zip(&OPEN[..ENTRIES_USED.load(SeqCst)]) {
        let ours = entry.swap(0, SeqCst);
        if ours != 0 && ours == inode(descriptor) {
            // SAFETY: the descriptor is a `PrivateSocket`'s, which no child uses.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// Ends the process with a line if the program has closed the descriptor, as the job is then lost.
pub fn or_exit<T: AsRawFd>(descriptor: &Kept<T>) -> &T {
    descriptor.get().unwrap_or_else(|closed| exit::now(exit::FAILURE, Some(closed.to_string())))
}

/// A socket that is open only in the process that made it. Holders that a forked child can reach
/// check their process id before they use it.
pub struct PrivateSocket {
    socket: Kept<Socket>,
    sent: AtomicUsize,
    received: AtomicUsize,
}

/// The bytes that a connection has carried.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Those from this process.
    pub sent: usize,
    /// Those to it.
    pub received: usize,
}

impl PrivateSocket {
    pub fn new(socket: Socket) -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handler uses only atomics, `fstat` and `close`, which are async-signal-safe.
            unsafe { libc::pthread_atfork(None, None, Some(close_in_child)) };
        });
        let descriptor = socket.as_raw_fd();
        if let Some(entry) = OPEN.get(descriptor as usize) {
            ENTRIES_USED.fetch_max(descriptor as usize + 1, SeqCst);
            entry.store(inode(descriptor), SeqCst);
        }
        Self { socket: Kept::new(socket), sent: 0.into(), received: 0.into() }
    }

    pub fn traffic(&self) -> Traffic {
        Traffic { sent: self.sent.load(SeqCst), received: self.received.load(SeqCst) }
    }
}

impl Deref for PrivateSocket {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        or_exit(&self.socket)
    }
}

/// A reader may sleep for the whole job, so it looks at the descriptor before each read. It looks
/// again when a read fails, for the program may have closed it in between.
impl Read for &PrivateSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Read::read(&mut &***self, buffer)
            .inspect(|&it| _ = self.received.fetch_add(it, SeqCst))
            .inspect_err(|_| _ = or_exit(&self.socket))
    }
}

/// Sends without `SIGPIPE`, which a C program does not ignore.
impl Write for &PrivateSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send_with_flags(bytes, libc::MSG_NOSIGNAL)
            .inspect(|&it| _ = self.sent.fetch_add(it, SeqCst))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for PrivateSocket {
    fn drop(&mut self) {
        if let Some(entry) = self.socket.get().ok().and_then(|it| OPEN.get(it.as_raw_fd() as usize))
        {
            entry.store(0, SeqCst);
        }
    }
}
