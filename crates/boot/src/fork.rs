//! Sockets that a forked child does not inherit.
//!
//! A PE counts as alive while its socket is open. `CLOEXEC` covers children that run another
//! program; this covers those that only fork, such as Python's data loaders.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use nix::libc;
use socket2::Socket;

/// A bit for each descriptor up to Linux's default ceiling. A child may take no lock.
static OPEN: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);

extern "C" fn close_in_child() {
    for (index, word) in OPEN.iter().enumerate().take(WORDS_USED.load(SeqCst)) {
        let bits = word.swap(0, SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: the descriptor is a `Private`'s, which no child uses or closes.
            unsafe { libc::close((index * 64 + bit) as i32) };
        }
    }
}

/// A socket that is open only in the process that made it. Holders that a forked child can reach
/// check their process id before they use it.
pub struct Private {
    socket: ManuallyDrop<Socket>,
    pid: u32,
}

impl Private {
    pub fn new(socket: Socket) -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handler uses only atomics and `close`, which are async-signal-safe.
            unsafe { libc::pthread_atfork(None, None, Some(close_in_child)) };
        });
        let fd = socket.as_raw_fd() as usize;
        if let Some(word) = OPEN.get(fd / 64) {
            WORDS_USED.fetch_max(fd / 64 + 1, SeqCst);
            word.fetch_or(1 << (fd % 64), SeqCst);
        }
        Self { socket: ManuallyDrop::new(socket), pid: std::process::id() }
    }

    /// Whether this is a forked child, in which the socket is closed.
    pub fn is_inherited(&self) -> bool {
        self.pid != std::process::id()
    }
}

impl Deref for Private {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        &self.socket
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        let fd = self.socket.as_raw_fd() as usize;
        if let Some(word) = OPEN.get(fd / 64) {
            word.fetch_and(!(1 << (fd % 64)), SeqCst);
        }
        // SAFETY: the socket is not used after this.
        unsafe { ManuallyDrop::drop(&mut self.socket) };
    }
}
