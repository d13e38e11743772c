//! A PE's connection to its coordinator, and the thread that watches it.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use oxshmem_core::{Pe, Result, bail, error, threads};

use crate::coordinator::{self, Coordinator};
use crate::fork::Private;
use crate::key::{self, Key};
use crate::meeting::did_not_arrive;
use crate::socket::{Address, Sender};
use crate::vigil::{self, Order};
use crate::wire::{self, Greeting, Hello, KNOCK, Reply, Request, Token, VERSION, Verdict, Who};
use crate::{cannot, exit, lock};

/// How long a PE that ends the job waits to hear that the coordinator knows.
pub const ECHO_LIMIT: Duration = Duration::from_millis(1500);
/// The coordinator knows who is missing, so a PE's own timeout comes this much later.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(2);
/// How often a PE calls again after a crowded coordinator has hung up on it.
const MAX_REDIALS: u32 = 20;

/// How to reach a coordinator.
pub struct Door {
    pub address: Address,
    pub pass: Pass,
    /// Whether PE 0 opens it, and so may not have yet.
    pub opened_by_pe_0: bool,
}

/// What lets a PE in.
pub enum Pass {
    Token(Token),
    /// It opens the token that the coordinator gives out.
    Key(Key),
}

/// What the PE's threads share of the connection.
pub struct Line {
    pub coordinator: Who,
    socket: Private,
    sending: Mutex<()>,
    questions: Mutex<Questions>,
    /// Set when the job is dropped: the process then lives on, to report why.
    abandoned: AtomicBool,
}

/// Where the coordinator's questions go.
enum Questions {
    /// No vigil is kept yet. It says whether one has come.
    Held(bool),
    To(mpsc::Sender<Order>),
}

impl Line {
    /// A failure to send needs no handling: the watcher sees the connection end, and why.
    pub fn send(&self, request: &Request) {
        let frame = wire::frame(request);
        let _turn = lock(&self.sending);
        _ = Sender(&self.socket).write_all(&frame);
    }

    pub fn pass_questions_to(&self, vigil: mpsc::Sender<Order>) {
        let before = std::mem::replace(&mut *lock(&self.questions), Questions::To(vigil));
        if matches!(before, Questions::Held(true)) {
            self.pass_question();
        }
    }

    /// Says whether there is a vigil to choose the moment of this process's end.
    fn pass_doom(&self, verdict: &Verdict) -> bool {
        let order = Order::EndWhenHeldUp(verdict.clone());
        matches!(&*lock(&self.questions), Questions::To(vigil) if vigil.send(order).is_ok())
    }

    fn pass_question(&self) {
        match &mut *lock(&self.questions) {
            Questions::Held(has_come) => *has_come = true,
            Questions::To(vigil) => _ = vigil.send(Order::Answer),
        }
    }
}

pub struct Link {
    pub line: Arc<Line>,
    /// Held for the whole of a collective call. It hangs up when the watcher returns.
    replies: Mutex<mpsc::Receiver<Reply>>,
    /// A coordinator that serves only this job.
    _coordinator: Option<Coordinator>,
}

impl Link {
    /// Waits for all PEs, and gives each one's host number.
    pub fn open(
        door: &Door,
        hello: &Hello,
        own: Option<Coordinator>,
        grace_period: Duration,
    ) -> Result<(Self, Vec<u32>)> {
        // Our own launcher knows when a signal has come, and holds back the verdict itself.
        let is_launchers = matches!(door.address, Address::Local(_)) && !door.opened_by_pe_0;
        let grace_period = Some(grace_period).filter(|_| !is_launchers);
        let pe = Pe(hello.rank as u32);
        let (socket, coordinator, hosts) =
            meet(door, hello, pe).inspect_err(|_| coordinator::flush())?;
        let (sending, questions) = (Mutex::new(()), Mutex::new(Questions::Held(false)));
        let line =
            Arc::new(Line { coordinator, socket, sending, questions, abandoned: false.into() });
        let (sender, replies) = mpsc::channel();
        let watched = line.clone();
        threads::spawn("watch", move || watch(&watched, pe, grace_period, &sender))
            .map_err(|cause| cannot("start the thread that watches the job", cause))?;
        Ok((Self { line, replies: Mutex::new(replies), _coordinator: own }, hosts))
    }

    pub fn is_inherited(&self) -> bool {
        self.line.socket.is_inherited()
    }

    /// Makes a collective call. `None` says that the job has been left.
    pub fn call(&self, request: &Request) -> Option<Reply> {
        let replies = lock(&self.replies);
        self.line.send(request);
        replies.recv().ok()
    }

    /// Fails the job, but not this process.
    pub fn abandon(&self, reason: &str) {
        self.line.abandoned.store(true, SeqCst);
        self.line.send(&Request::Fail(reason.into()));
        _ = lock(&self.replies).recv_timeout(ECHO_LIMIT);
        _ = self.line.socket.shutdown(Shutdown::Both);
        coordinator::flush();
    }
}

fn watch(line: &Line, pe: Pe, grace_period: Option<Duration>, replies: &mpsc::Sender<Reply>) {
    let verdict = loop {
        match wire::read(&line.socket, wire::MAX_REPLY) {
            Ok(Reply::Over(verdict)) => break verdict,
            Ok(Reply::Doomed(verdict)) if !line.pass_doom(&verdict) => break verdict,
            Ok(Reply::Doomed(_)) => {}
            Ok(Reply::Left) => {
                _ = line.socket.shutdown(Shutdown::Both);
                _ = replies.send(Reply::Left);
                return;
            }
            Ok(Reply::Question) => line.pass_question(),
            Ok(Reply::Report(report)) => vigil::print(&report),
            Ok(reply) => _ = replies.send(reply),
            Err(cause) => break Verdict::lost(line.coordinator.clone(), Some(&cause)),
        }
    };
    if line.abandoned.load(SeqCst) {
        return;
    }
    // The PE that has ended may have had SIGTERM as this one has, and been quicker to save its work.
    if let Some(grace_period) = grace_period
        && matches!(verdict, Verdict::Died(_) | Verdict::Failed(..))
        && oxshmem_trace::program_handles(nix::libc::SIGTERM)
        && line.pass_doom(&verdict)
    {
        exit::last_words(exit::reason(pe, &verdict));
        thread::sleep(grace_period);
    }
    exit::because(pe, &verdict);
}

fn meet(door: &Door, hello: &Hello, pe: Pe) -> Result<(Private, Who, Vec<u32>)> {
    let unreachable = |cause| match cause {
        cause if crate::out_of_descriptors(&cause) => cannot("join the job", cause),
        cause => error!(
            StartUp,
            "{pe} cannot reach the job's coordinator at {}: {cause}; the process that {}",
            door.address,
            match door.address {
                Address::Local(_) => "started the job must be running, as this user",
                Address::Tcp(_) if door.opened_by_pe_0 =>
                    "is PE 0 must be running at an address that this machine reaches: see \
                     OXSHMEM_BOOTSTRAP_ADDRESS",
                Address::Tcp(_) =>
                    "made the unique id must be running, and ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME \
                     there must name an interface that this machine reaches",
            }
        ),
    };
    let (socket, mut reply) = match dial(door, hello) {
        Err(cause) if door.opened_by_pe_0 && cause.kind() == ErrorKind::ConnectionRefused => {
            let late = did_not_arrive("PE 0", hello.timeout);
            match door.address {
                Address::Local(_) => bail!(StartUp, "{late}"),
                Address::Tcp(at) => {
                    bail!(StartUp, "{late}, or is not at {at}: see OXSHMEM_BOOTSTRAP_ADDRESS")
                }
            }
        }
        dialled => dialled.map_err(unreachable)?,
    };
    let mut coordinator = None;
    loop {
        match (reply, coordinator.clone()) {
            (Reply::Coordinator(who), _) => coordinator = Some(who),
            (Reply::Report(report), _) => vigil::print(&report),
            (Reply::Started(hosts), Some(who)) if hosts.len() == hello.n_pes => {
                socket.set_read_timeout(None).map_err(unreachable)?;
                return Ok((socket, who, hosts));
            }
            (Reply::Over(Verdict::Refused { mismatch: true, reason }), _) => {
                bail!(Mismatch, "{reason}")
            }
            (Reply::Over(Verdict::Refused { reason, .. }), _) => bail!(StartUp, "{reason}"),
            (Reply::Over(verdict) | Reply::Doomed(verdict), _) => exit::because(pe, &verdict),
            _ => return Err(unreachable(ErrorKind::InvalidData.into())),
        }
        reply = match (read_in_time(&socket), &coordinator) {
            (Err(cause), Some(who)) if cause.kind() != ErrorKind::TimedOut => {
                exit::because(pe, &Verdict::lost(who.clone(), Some(&cause)))
            }
            (reply, _) => reply.map_err(unreachable)?,
        };
    }
}

fn read_in_time(socket: &Private) -> io::Result<Reply> {
    wire::read(socket, wire::MAX_REPLY).map_err(|cause| match cause.kind() {
        ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
        _ => cause,
    })
}

/// One attempt of [`dial`].
fn enter(door: &Door, hello: &Hello, patience: Duration) -> io::Result<(Private, Reply)> {
    let greeting = |token| Greeting { token, version: VERSION.into() };
    let ask = |frame: Vec<u8>| {
        let socket = door.address.connect(patience)?;
        socket.set_read_timeout(Some(patience))?;
        Sender(&socket).write_all(&frame)?;
        read_in_time(&socket).map(|reply| (socket, reply))
    };
    let token = match &door.pass {
        Pass::Token(token) => *token,
        Pass::Key(key) => {
            let challenge = wire::random_token().map_err(io::Error::other)?;
            let (socket, reply) = ask(wire::frame(&(greeting(KNOCK), challenge)))?;
            let opened = if let Reply::Token(it) = reply { key.open(it, challenge) } else { None };
            let Some(token) = opened else {
                let reason = format!(
                    "PE {} and the process at {} have different keys, or are of different users or \
                     jobs: {}",
                    hello.rank,
                    door.address,
                    key::CURE
                );
                return Ok((socket, Reply::Over(Verdict::Refused { mismatch: false, reason })));
            };
            token
        }
    };
    ask(wire::frame(&(greeting(token), hello)))
}

/// Connects and says hello, and gives the first reply.
fn dial(door: &Door, hello: &Hello) -> io::Result<(Private, Reply)> {
    let start = Instant::now();
    let mut redials = 0;
    loop {
        let patience = hello.timeout.saturating_sub(start.elapsed()).saturating_add(TIMEOUT_MARGIN);
        let attempt = enter(door, hello, patience);
        match attempt.as_ref().map_err(io::Error::kind) {
            _ if start.elapsed() >= hello.timeout => return attempt,
            Err(ErrorKind::ConnectionRefused) if door.opened_by_pe_0 => {}
            Err(ErrorKind::Interrupted) => {}
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
                if redials < MAX_REDIALS =>
            {
                redials += 1;
            }
            _ => return attempt,
        }
        let pause = start.elapsed() / 4;
        thread::sleep(pause.clamp(Duration::from_micros(200), Duration::from_millis(20)));
    }
}
