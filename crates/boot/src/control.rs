//! Commands to the coordinators that run in this process.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};
use oxshmem_core::descriptors::Kept;

use crate::lock;
use crate::wire::{Process, Verdict};

/// How long a process stays so that its coordinator's last frames go out.
const FLUSH_LIMIT: Duration = Duration::from_millis(700);

/// The coordinators of this process, and those of its parent if it was forked.
static ALL: Mutex<Vec<Weak<Control>>> = Mutex::new(Vec::new());

pub enum Command {
    Exited {
        who: Process,
        success: bool,
    },
    End(Verdict),
    HangReport,
    /// The sender is dropped when nothing is left to send.
    Flush(mpsc::Sender<()>),
    Stop,
}

/// What a coordinator's thread shares with the others.
pub struct Control {
    commands: mpsc::Sender<Command>,
    pub wake: Kept<EventFd>,
    /// Whether it has served a job, and no PE is in it now.
    pub finished: AtomicBool,
    pid: u32,
}

impl Control {
    pub fn new() -> io::Result<(Arc<Self>, mpsc::Receiver<Command>)> {
        let wake = Kept::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (commands, inbox) = mpsc::channel();
        let this =
            Arc::new(Self { commands, wake, finished: false.into(), pid: std::process::id() });
        let mut all = lock(&ALL);
        all.retain(|control| control.strong_count() > 0);
        all.push(Arc::downgrade(&this));
        Ok((this, inbox))
    }

    /// Whether it runs in this process, rather than in the one that this was forked from.
    pub fn is_ours(&self) -> bool {
        self.pid == std::process::id()
    }

    /// Says whether the thread has been woken to take the command.
    pub fn send(&self, command: Command) -> bool {
        let wake = self.wake.get().ok().filter(|_| self.is_ours());
        wake.is_some_and(|wake| self.commands.send(command).is_ok() && wake.write(1).is_ok())
    }
}

/// Waits until this process's coordinators have sent all that they owe, so that it may exit.
pub fn flush() {
    let (sender, done) = mpsc::channel();
    for control in lock(&ALL).iter().filter_map(Weak::upgrade) {
        control.send(Command::Flush(sender.clone()));
    }
    drop(sender);
    _ = done.recv_timeout(FLUSH_LIMIT);
}
