//! The library's descriptors, in a process whose program may close any of them, or start without
//! its standard three.

use std::io;
use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsRawFd, RawFd};

/// Fills each closed standard descriptor with one that can be neither read nor written. Otherwise
/// one of ours would get its number, and with it all that the program prints.
pub fn reserve_standard() {
    loop {
        // SAFETY: the path is a C string, and only the new descriptor is closed.
        unsafe {
            match libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC) {
                ..0 => return,
                0..=libc::STDERR_FILENO => {}
                spare => {
                    libc::close(spare);
                    return;
                }
            }
        }
    }
}

/// The device and inode that a descriptor stands for, if it is open. It is async-signal-safe.
pub fn identity(descriptor: RawFd) -> Option<(u64, u64)> {
    // SAFETY: zero is a valid `stat`, and any number may be asked about.
    unsafe {
        let mut status: libc::stat = mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some((status.st_dev, status.st_ino))
    }
}

/// A descriptor that outlasts the call which opened it. Once the program has closed it, the number
/// may be one of the program's own, so it is never used or closed again.
pub struct Kept<T: AsRawFd> {
    owner: ManuallyDrop<T>,
    identity: Option<(u64, u64)>,
}

impl<T: AsRawFd> Kept<T> {
    /// Takes a descriptor that is open.
    pub fn new(owner: T) -> Self {
        Self { identity: identity(owner.as_raw_fd()), owner: ManuallyDrop::new(owner) }
    }

    /// The descriptor's owner, unless the program has closed it. The error allocates nothing.
    pub fn get(&self) -> Result<&T, Closed> {
        let descriptor = self.owner.as_raw_fd();
        if identity(descriptor) == self.identity {
            Ok(&self.owner)
        } else {
            Err(Closed(descriptor))
        }
    }
}

impl<T: AsRawFd> Drop for Kept<T> {
    fn drop(&mut self) {
        if self.get().is_ok() {
            // SAFETY: the owner is not used after this.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}

/// The program has closed this descriptor of ours.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "the program has closed oxshmem's descriptor {0}: it must close descriptors before init, or \
     only those that it opened"
)]
pub struct Closed(RawFd);

impl From<Closed> for io::Error {
    fn from(closed: Closed) -> Self {
        Self::other(closed)
    }
}
