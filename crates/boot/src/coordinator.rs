//! The thread that carries a [`Meeting`]'s frames. It blocks on no single connection.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use oxshmem_core::descriptors::Kept;
use oxshmem_core::{Result, threads};

use crate::fork::{Private, or_exit};
use crate::inquiry::Occasion;
use crate::meeting::{Id, Meeting};
use crate::socket::{self, Sender};
use crate::wire::{self, Verdict, Who};
use crate::{cannot, lock, out_of_descriptors};

/// Connections kept that are no PE's. The oldest makes room; if it was a slow PE, that calls again.
const MAX_STRANGERS: usize = 128;
/// How long a process stays so that its coordinator's last frames go out.
const FLUSH_LIMIT: Duration = Duration::from_millis(700);
/// How long the listener rests when no descriptor is to be had.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// The coordinators of this process, and those of its parent if it was forked.
static ALL: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// How many jobs a coordinator serves.
pub enum Service {
    /// One generation. The address is free as soon as that has formed, so that the PEs' next
    /// program cannot reach a process that is about to exit.
    Once,
    /// Generation after generation.
    Repeated,
    /// Likewise, and the launcher is told of the verdict.
    Launcher(Box<dyn FnOnce(Verdict) + Send>),
}

pub enum Command {
    Exited {
        who: Who,
        success: bool,
    },
    End(Verdict),
    Inquire,
    /// The sender is dropped when nothing is left to send.
    Flush(mpsc::Sender<()>),
    Stop,
}

struct Shared {
    commands: mpsc::Sender<Command>,
    wake: Kept<EventFd>,
    spent: AtomicBool,
    pid: u32,
}

impl Shared {
    fn is_ours(&self) -> bool {
        self.pid == std::process::id()
    }

    fn tell(&self, command: Command) {
        if self.is_ours()
            && let Ok(wake) = self.wake.get()
            && self.commands.send(command).is_ok()
        {
            _ = wake.write(1);
        }
    }
}

/// A running coordinator. Dropping it stops it, after the commands already given.
pub struct Coordinator {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Coordinator {
    pub fn start(listener: Private, meeting: Meeting, service: Service) -> Result<Self> {
        let start = || -> io::Result<Self> {
            let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
            let spare = Some(wake.as_fd().try_clone_to_owned()?);
            let (commands, inbox) = mpsc::channel();
            let (spent, pid) = (AtomicBool::new(false), std::process::id());
            let shared = Arc::new(Shared { commands, wake: Kept::new(wake), spent, pid });
            let server = Server {
                shared: shared.clone(),
                listener: Some(listener),
                paused_until: None,
                spare,
                hang_ups: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
                connections: BTreeMap::new(),
                next_id: 0,
                meeting,
                service,
            };
            Ok(Self { shared, thread: Some(threads::spawn("meet", move || server.run(&inbox))?) })
        };
        let coordinator = start().map_err(|cause| cannot("start the job's coordinator", cause))?;
        let mut all = lock(&ALL);
        all.retain(|shared| shared.strong_count() > 0);
        all.push(Arc::downgrade(&coordinator.shared));
        Ok(coordinator)
    }

    pub fn tell(&self, command: Command) {
        self.shared.tell(command);
    }

    /// Whether it runs in this process, rather than in the one that this was forked from.
    pub fn is_ours(&self) -> bool {
        self.shared.is_ours()
    }

    /// See [`Meeting::is_spent`].
    pub fn is_spent(&self) -> bool {
        self.shared.spent.load(Relaxed)
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.tell(Command::Stop);
        match self.thread.take() {
            Some(thread) if self.is_ours() && self.shared.wake.get().is_ok() => _ = thread.join(),
            inherited => std::mem::forget(inherited),
        }
    }
}

/// Waits until this process's coordinators have sent all that they owe, so that it may exit.
pub fn flush() {
    let (sender, done) = mpsc::channel();
    for shared in lock(&ALL).iter().filter_map(Weak::upgrade) {
        shared.tell(Command::Flush(sender.clone()));
    }
    drop(sender);
    _ = done.recv_timeout(FLUSH_LIMIT);
}

struct Connection {
    socket: Private,
    greeted: bool,
    inbox: Vec<u8>,
    outbox: VecDeque<Arc<[u8]>>,
    /// Bytes of the outbox's first frame that have gone.
    sent: usize,
    /// The socket's first error. It gives that once, to a write or a read.
    error: Option<io::Error>,
}

fn is_transient(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Connection {
    /// Reads once, so that no peer starves the rest. `None` says to close the connection.
    fn receive(&mut self, id: Id, meeting: &mut Meeting, buffer: &mut [u8]) -> Option<()> {
        match (&*self.socket).read(buffer) {
            Ok(0) => return None,
            Ok(count) => self.inbox.extend(&buffer[..count]),
            Err(cause) if is_transient(&cause) => return Some(()),
            Err(cause) => {
                self.error.get_or_insert(cause);
                return None;
            }
        }
        loop {
            let limit = if meeting.is_member(id) { wire::MAX_REQUEST } else { wire::MAX_HELLO };
            let Some(body) = wire::take_frame(&mut self.inbox, limit).ok()? else {
                return Some(());
            };
            if std::mem::replace(&mut self.greeted, true) {
                meeting.request(id, &body)?;
            } else {
                meeting.greet(id, &body)?;
            }
        }
    }

    fn send(&mut self) {
        while let Some(frame) = self.outbox.front() {
            match Sender(&self.socket).write(&frame[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(cause) if is_transient(&cause) => return,
                // Reading finds the end of the connection, after the peer's last words.
                Err(cause) => {
                    self.error.get_or_insert(cause);
                    self.sent = frame.len();
                }
            }
            if self.sent == frame.len() {
                self.outbox.pop_front();
                self.sent = 0;
            }
        }
    }
}

struct Server {
    shared: Arc<Shared>,
    listener: Option<Private>,
    paused_until: Option<Instant>,
    /// Given up when descriptors run out, so that PEs can still be accepted and told of it.
    spare: Option<OwnedFd>,
    /// Keeps the order in which connections end, as `poll` does not. `mpirun` may kill the other
    /// PEs before this thread has seen the first death.
    hang_ups: Epoll,
    connections: BTreeMap<Id, Connection>,
    next_id: Id,
    meeting: Meeting,
    service: Service,
}

impl Server {
    fn run(mut self, commands: &mpsc::Receiver<Command>) {
        let mut buffer = vec![0; 64 << 10];
        let mut flushes = Vec::new();
        let mut stop = false;
        while !stop {
            let (called, ready) = self.wait();
            for id in ready {
                let connection = self.connections.get_mut(&id).expect("it was just polled");
                if connection.receive(id, &mut self.meeting, &mut buffer).is_none() {
                    let cause = self.connections.remove(&id).and_then(|it| it.error);
                    self.meeting.connection_ended(id, cause.as_ref());
                }
            }
            if called {
                self.accept();
            }
            _ = or_exit(&self.shared.wake).read();
            for command in commands.try_iter() {
                match command {
                    Command::Exited { who, success } => self.meeting.process_exited(who, success),
                    Command::End(verdict) => self.meeting.end(verdict),
                    Command::Inquire => self.meeting.inquire(Occasion::Signal),
                    Command::Flush(waiter) => flushes.push(waiter),
                    Command::Stop => stop = true,
                }
            }
            if stop {
                self.meeting.close();
            }
            self.meeting.check_deadline();
            self.publish();
            let all_sent = self.connections.values().all(|peer| peer.outbox.is_empty());
            if all_sent && !self.meeting.owes_refusals() {
                flushes.clear();
            }
        }
    }

    /// Blocks until there is work. Gives whether someone calls, and which connections are ready.
    fn wait(&mut self) -> (bool, Vec<Id>) {
        let now = Instant::now();
        self.paused_until = self.paused_until.filter(|&until| until > now);
        let mut fds: Vec<_> = (self.connections.values())
            .map(|peer| {
                let mut events = PollFlags::POLLIN;
                events.set(PollFlags::POLLOUT, !peer.outbox.is_empty());
                PollFd::new(peer.socket.as_fd(), events)
            })
            .collect();
        fds.push(PollFd::new(or_exit(&self.shared.wake).as_fd(), PollFlags::POLLIN));
        let listener = self.listener.as_ref().filter(|_| self.paused_until.is_none());
        fds.extend(listener.map(|listener| PollFd::new(listener.as_fd(), PollFlags::POLLIN)));
        let deadline = self.meeting.deadline().into_iter().chain(self.paused_until).min();
        let timeout = deadline.map_or(PollTimeout::NONE, |at| {
            // `poll` counts whole milliseconds, rounded down.
            let left = at.saturating_duration_since(now) + Duration::from_millis(1);
            left.try_into().unwrap_or(PollTimeout::MAX)
        });
        // A signal leaves every descriptor unready, and the caller comes back.
        _ = poll(&mut fds, timeout);
        let is_ready = |fd: &PollFd| fd.any().unwrap_or(true);
        let ready = self.connections.keys().zip(&fds).filter(|(_, fd)| is_ready(fd));
        let called = listener.is_some() && fds.last().is_some_and(is_ready);
        let mut ready: Vec<_> = ready.map(|(&id, _)| id).collect();
        let mut first = [EpollEvent::empty()];
        if ready.len() > 1 && self.hang_ups.wait(&mut first, PollTimeout::ZERO) == Ok(1) {
            ready.sort_by_key(|&id| id != first[0].data());
        }
        (called, ready)
    }

    fn accept(&mut self) {
        let Some(listener) = &self.listener else { return };
        let is_stranger = |id: &Id| !self.meeting.is_member(*id);
        let mut strangers: VecDeque<_> =
            self.connections.keys().copied().filter(is_stranger).collect();
        // A batch is small enough that each connection is read before it can be pushed out.
        for turn in 0..MAX_STRANGERS / 4 {
            match socket::accept(listener) {
                Ok(socket) => {
                    let hang_up = EpollEvent::new(EpollFlags::EPOLLRDHUP, self.next_id);
                    _ = self.hang_ups.add(socket.as_fd(), hang_up);
                    let (greeted, inbox, outbox, sent, error) = Default::default();
                    let connection = Connection { socket, greeted, inbox, outbox, sent, error };
                    self.connections.insert(self.next_id, connection);
                    strangers.push_back(self.next_id);
                    self.next_id += 1;
                }
                // Linux reports this even if nobody calls, which only the first turn rules out.
                Err(cause) if out_of_descriptors(&cause) && turn == 0 => {
                    if let Some(oldest) = strangers.pop_front() {
                        self.connections.remove(&oldest);
                        continue;
                    }
                    if !self.meeting.is_running() {
                        self.spare = None;
                        self.meeting.run_out_of_descriptors();
                    }
                    self.paused_until = Some(Instant::now() + ACCEPT_PAUSE);
                    break;
                }
                Err(_) => break,
            }
        }
        for id in strangers.iter().rev().skip(MAX_STRANGERS) {
            self.connections.remove(id);
        }
    }

    /// Makes known what the meeting has decided.
    fn publish(&mut self) {
        self.shared.spent.store(self.meeting.is_spent(), Relaxed);
        if matches!(self.service, Service::Once) && self.meeting.generations > 0 {
            self.listener = None;
        }
        for (id, frame) in self.meeting.outbox.drain(..) {
            if let Some(connection) = self.connections.get_mut(&id) {
                connection.outbox.push_back(frame);
            }
        }
        self.connections.values_mut().for_each(Connection::send);
        if let Some(verdict) = self.meeting.verdict()
            && let Service::Launcher(tell) = std::mem::replace(&mut self.service, Service::Repeated)
        {
            tell(verdict.clone());
        }
    }
}
