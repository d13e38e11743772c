//! The coordinator's thread, which does the I/O for its [`State`]. It blocks on no single connection.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use oxshmem_core::{Result, threads};

use crate::control::{Command, Control};
use crate::fork::{PrivateSocket, or_exit};
use crate::socket;
use crate::state::{Id, State};
use crate::wire::{self, Trigger, Verdict};
use crate::{cannot, out_of_descriptors};

/// The most connections kept that have not joined. The oldest is closed; a slow PE then reconnects.
const MAX_UNJOINED: usize = 128;
/// How long accepting pauses when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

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

/// A running coordinator. Dropping it stops it, after the commands already given.
pub struct Coordinator {
    pub control: Arc<Control>,
    thread: Option<JoinHandle<()>>,
}

impl Coordinator {
    pub fn start(listener: PrivateSocket, state: State, service: Service) -> Result<Self> {
        let start = || -> io::Result<Self> {
            let (control, inbox) = Control::new()?;
            let server = Server {
                control: control.clone(),
                listener: Some(listener),
                paused_until: None,
                spare: Some(control.wake.get()?.as_fd().try_clone_to_owned()?),
                hang_ups: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
                connections: BTreeMap::new(),
                next_id: 0,
                has_room_for: 0,
                state,
                service,
            };
            Ok(Self { control, thread: Some(threads::spawn("coord", move || server.run(&inbox))?) })
        };
        start().map_err(|cause| cannot("start the job's coordinator", cause))
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        let will_stop = self.control.send(Command::Stop);
        match self.thread.take() {
            Some(thread) if will_stop => _ = thread.join(),
            inherited => std::mem::forget(inherited),
        }
    }
}

struct Connection {
    socket: PrivateSocket,
    greeted: bool,
    inbox: Vec<u8>,
    outbox: VecDeque<Bytes>,
    /// The socket's first error. It gives that once, to a write or a read.
    error: Option<io::Error>,
}

fn is_transient(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Connection {
    /// Reads once, so that no peer starves the rest. `None` says to close the connection.
    fn receive(&mut self, id: Id, state: &mut State, buffer: &mut [u8]) -> Option<()> {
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
            let limit = if state.is_member(id) { wire::MAX_REQUEST } else { wire::MAX_HELLO };
            let Some(body) = wire::take_frame(&mut self.inbox, limit).ok()? else {
                return Some(());
            };
            if std::mem::replace(&mut self.greeted, true) {
                state.request(id, &body)?;
            } else {
                state.greet(id, &body)?;
            }
        }
    }

    fn send(&mut self) {
        while let Some(frame) = self.outbox.front_mut() {
            match (&self.socket).write(frame) {
                Ok(count) => frame.advance(count),
                Err(cause) if is_transient(&cause) => return,
                // Reading finds the end of the connection, after the peer's last frames.
                Err(cause) => {
                    self.error.get_or_insert(cause);
                    frame.clear();
                }
            }
            self.outbox.pop_front_if(|frame| frame.is_empty());
        }
    }
}

struct Server {
    control: Arc<Control>,
    listener: Option<PrivateSocket>,
    paused_until: Option<Instant>,
    /// Given up when descriptors run out, so that PEs can still be accepted and told of it.
    spare: Option<OwnedFd>,
    /// Keeps the order in which connections end, as `poll` does not. `mpirun` may kill the other
    /// PEs before this thread has seen the first death.
    hang_ups: Epoll,
    connections: BTreeMap<Id, Connection>,
    next_id: Id,
    /// The largest job for which the limit on descriptors has been looked at.
    has_room_for: usize,
    state: State,
    service: Service,
}

impl Server {
    fn run(mut self, commands: &mpsc::Receiver<Command>) {
        let mut buffer = vec![0; 64 << 10];
        let mut flushes = Vec::new();
        let mut stop = false;
        while !stop {
            let (can_accept, ready) = self.wait();
            for id in ready {
                let connection = self.connections.get_mut(&id).expect("it was just polled");
                if connection.receive(id, &mut self.state, &mut buffer).is_none() {
                    let cause = self.connections.remove(&id).and_then(|it| it.error);
                    self.state.connection_ended(id, cause.as_ref());
                }
            }
            self.make_room();
            if can_accept {
                self.accept();
            }
            _ = or_exit(&self.control.wake).read();
            for command in commands.try_iter() {
                match command {
                    Command::Exited { who, success } => self.state.process_exited(who, success),
                    Command::End(verdict) => self.state.end(verdict),
                    Command::HangReport => self.state.begin_report(Trigger::Signal),
                    Command::Flush(waiter) => flushes.push(waiter),
                    Command::Stop => stop = true,
                }
            }
            if stop {
                self.state.close();
            }
            self.state.check_deadline();
            self.publish();
            let all_sent = self.connections.values().all(|peer| peer.outbox.is_empty());
            if all_sent && !self.state.owes_refusals() {
                flushes.clear();
            }
        }
    }

    /// Blocks until there is work. Says whether the listener is ready, and which connections are.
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
        fds.push(PollFd::new(or_exit(&self.control.wake).as_fd(), PollFlags::POLLIN));
        let listener = self.listener.as_ref().filter(|_| self.paused_until.is_none());
        fds.extend(listener.map(|listener| PollFd::new(listener.as_fd(), PollFlags::POLLIN)));
        let deadline = self.state.deadline().into_iter().chain(self.paused_until).min();
        let timeout = deadline.map_or(PollTimeout::NONE, |at| {
            // `poll` counts whole milliseconds, rounded down.
            let left = at.saturating_duration_since(now) + Duration::from_millis(1);
            left.try_into().unwrap_or(PollTimeout::MAX)
        });
        // A signal leaves every descriptor unready, and the caller comes back.
        _ = poll(&mut fds, timeout);
        let is_ready = |fd: &PollFd| fd.any().unwrap_or(true);
        let ready = self.connections.keys().zip(&fds).filter(|(_, fd)| is_ready(fd));
        let can_accept = listener.is_some() && fds.last().is_some_and(is_ready);
        let mut ready: Vec<_> = ready.map(|(&id, _)| id).collect();
        let mut first = [EpollEvent::empty()];
        if ready.len() > 1 && self.hang_ups.wait(&mut first, PollTimeout::ZERO) == Ok(1) {
            ready.sort_by_key(|&id| id != first[0].data());
        }
        (can_accept, ready)
    }

    /// A large job's connections come on top of the descriptors that this process may have. The soft
    /// limit is mostly 1024, far below the hard one, and a small job leaves it as it is.
    fn make_room(&mut self) {
        let n_pes = self.state.n_pes();
        if n_pes <= self.has_room_for {
            return;
        }
        self.has_room_for = n_pes;
        if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
            && n_pes as u64 > soft / 4
        {
            _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(soft + n_pes as u64), hard);
        }
    }

    fn accept(&mut self) {
        let Some(listener) = &self.listener else { return };
        let is_unjoined = |id: &Id| !self.state.is_member(*id);
        let mut unjoined: VecDeque<_> =
            self.connections.keys().copied().filter(is_unjoined).collect();
        // A batch is small enough that each connection is read before it can be pushed out.
        for attempt in 0..MAX_UNJOINED / 4 {
            match socket::accept(listener) {
                Ok(socket) => {
                    let hang_up = EpollEvent::new(EpollFlags::EPOLLRDHUP, self.next_id);
                    _ = self.hang_ups.add(socket.as_fd(), hang_up);
                    let (greeted, inbox, outbox, error) = Default::default();
                    let connection = Connection { socket, greeted, inbox, outbox, error };
                    self.connections.insert(self.next_id, connection);
                    unjoined.push_back(self.next_id);
                    self.next_id += 1;
                }
                // Linux reports this even if nobody is connecting, so only the first attempt counts.
                Err(cause) if out_of_descriptors(&cause) && attempt == 0 => {
                    if let Some(oldest) = unjoined.pop_front() {
                        self.connections.remove(&oldest);
                        continue;
                    }
                    if !self.state.is_running() {
                        self.spare = None;
                        self.state.run_out_of_descriptors();
                    }
                    self.paused_until = Some(Instant::now() + ACCEPT_PAUSE);
                    break;
                }
                Err(_) => break,
            }
        }
        for id in unjoined.iter().rev().skip(MAX_UNJOINED) {
            self.connections.remove(id);
        }
    }

    /// Sends out what has been decided.
    fn publish(&mut self) {
        self.control.finished.store(self.state.is_finished(), Relaxed);
        if matches!(self.service, Service::Once) && self.state.generations > 0 {
            self.listener = None;
        }
        for (id, frame) in self.state.outbox.drain(..) {
            if let Some(connection) = self.connections.get_mut(&id) {
                connection.outbox.push_back(frame);
            }
        }
        self.connections.values_mut().for_each(Connection::send);
        if let Some(verdict) = &self.state.verdict
            && let Service::Launcher(tell) = std::mem::replace(&mut self.service, Service::Repeated)
        {
            tell(verdict.clone());
        }
    }
}
