//! A PE's connection to its coordinator, and the thread that receives on it.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use oxshmem_core::{Pe, Result, bail, error, threads};

use crate::fork::{PrivateSocket, Traffic};
use crate::key::{self, Key};
use crate::socket::Address;
use crate::state::did_not_arrive;
use crate::wire::{self, Greeting, Hello, Process, Reply, Request, Token, VERSION, Verdict};
use crate::{cannot, control, exit, lock};

/// How long a PE that ends the job waits to hear that the coordinator knows.
const ECHO_LIMIT: Duration = Duration::from_millis(1500);
/// The coordinator knows who is missing, so a PE's own timeout comes this much later.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(2);
/// How often a PE reconnects after a coordinator with too many connections has closed its own.
const MAX_RECONNECTS: u32 = 20;

/// How to reach a coordinator.
pub struct Endpoint {
    pub address: Address,
    pub credential: Credential,
    /// Whether PE 0 runs the coordinator, which may then not be listening yet.
    pub is_on_pe_0: bool,
}

/// What admits a PE.
pub enum Credential {
    Token(Token),
    /// It unseals the token that the coordinator gives out.
    Key(Key),
}

/// What the watchdog is told.
pub enum Notice {
    SendWaits,
    /// The job has failed, and this PE may go on until it waits for another.
    ExitWhenBlocked(Verdict),
    /// What `Job::limit_device_waits` is given.
    LimitDeviceWaits(Duration, Range<usize>),
    Stop,
}

/// Where the coordinator's queries go.
enum Queries {
    /// There is no watchdog yet. It says whether a query has come.
    Held(bool),
    To(mpsc::Sender<Notice>),
}

pub struct Link {
    pub coordinator: Process,
    socket: PrivateSocket,
    sending: Mutex<()>,
    /// Held for the whole of a collective call. It hangs up when the receiving thread returns.
    replies: Mutex<mpsc::Receiver<Reply>>,
    queries: Mutex<Queries>,
    /// Set when the job is dropped: the process then lives on, to report why.
    abandoned: AtomicBool,
    /// Whether the process lives on when another PE ends.
    pub outlives_peers: AtomicBool,
    /// How one has ended, if so.
    pub lost: OnceLock<Verdict>,
}

impl Link {
    /// Waits for all PEs, and gives each one's host number.
    pub fn open(
        endpoint: &Endpoint,
        hello: &Hello,
        grace: Duration,
    ) -> Result<(Arc<Self>, Vec<u32>)> {
        // Our own launcher knows when a signal has come, and holds back the verdict itself.
        let is_launchers = matches!(endpoint.address, Address::Local(_)) && !endpoint.is_on_pe_0;
        let grace_period = Some(grace).filter(|_| !is_launchers);
        let pe = Pe(hello.rank as u32);
        let (socket, coordinator, hosts) =
            join(endpoint, hello, pe).inspect_err(|_| control::flush())?;
        let (sender, replies) = mpsc::channel();
        let (sending, abandoned, outlives_peers, lost) = Default::default();
        let (replies, queries) = (Mutex::new(replies), Mutex::new(Queries::Held(false)));
        let link = Arc::new(Self {
            coordinator,
            socket,
            sending,
            replies,
            queries,
            abandoned,
            outlives_peers,
            lost,
        });
        let shared = link.clone();
        threads::spawn("link", move || receive(&shared, pe, grace_period, &sender))
            .map_err(|cause| cannot("start the thread that watches the job", cause))?;
        Ok((link, hosts))
    }

    pub fn traffic(&self) -> Traffic {
        self.socket.traffic()
    }

    /// A failure to send needs no handling: the receiving thread sees the connection end, and why.
    pub fn send(&self, request: &Request) {
        let frame = wire::frame(request);
        let _sending = lock(&self.sending);
        _ = (&self.socket).write_all(&frame);
    }

    /// Makes a collective call. `None` says that the job has been left.
    pub fn call(&self, request: &Request) -> Option<Reply> {
        let replies = lock(&self.replies);
        self.send(request);
        replies.recv().ok()
    }

    /// Fails the job, but not this process.
    pub fn abandon(&self, message: &str) {
        self.abandoned.store(true, SeqCst);
        self.send(&failure(message));
        _ = lock(&self.replies).recv_timeout(ECHO_LIMIT);
        _ = self.socket.shutdown(Shutdown::Both);
        control::flush();
    }

    pub fn attach_watchdog(&self, notices: mpsc::Sender<Notice>) {
        let before = std::mem::replace(&mut *lock(&self.queries), Queries::To(notices));
        if matches!(before, Queries::Held(true)) {
            self.forward_query();
        }
    }

    /// Says whether there is a watchdog to choose when this process exits.
    fn defer_exit(&self, verdict: &Verdict) -> bool {
        let notice = Notice::ExitWhenBlocked(verdict.clone());
        matches!(&*lock(&self.queries), Queries::To(notices) if notices.send(notice).is_ok())
    }

    fn forward_query(&self) {
        match &mut *lock(&self.queries) {
            Queries::Held(has_come) => *has_come = true,
            Queries::To(notices) => _ = notices.send(Notice::SendWaits),
        }
    }
}

/// Prints `message`, and fails the job and this process. There is no `link` in a job of one PE, or
/// once it has been left.
pub fn fail(link: Option<&Link>, message: &str) -> ! {
    exit::flush_output(Some(message.trim_end().into()));
    end_job(link, &failure(message), exit::FAILURE)
}

pub fn end_job(link: Option<&Link>, request: &Request, status: i32) -> ! {
    if let Some(link) = link {
        link.send(request);
        // The receiving thread ends the process as soon as the verdict comes back.
        thread::sleep(ECHO_LIMIT);
    }
    exit::now(status, None)
}

fn failure(message: &str) -> Request {
    const MAX_CHARS: usize = 1000;
    Request::Fail(message.lines().next().unwrap_or_default().chars().take(MAX_CHARS).collect())
}

fn receive(link: &Link, pe: Pe, grace_period: Option<Duration>, replies: &mpsc::Sender<Reply>) {
    let verdict = loop {
        match wire::read(&link.socket, wire::MAX_REPLY) {
            Ok(Reply::Over(verdict)) => break verdict,
            Ok(Reply::Failing(verdict)) if !link.defer_exit(&verdict) => break verdict,
            Ok(Reply::Failing(_)) => {}
            Ok(Reply::Left) => {
                _ = link.socket.shutdown(Shutdown::Both);
                _ = replies.send(Reply::Left);
                return;
            }
            Ok(Reply::QueryWaits) => link.forward_query(),
            Ok(Reply::Report(report)) => exit::print_lines(&report),
            Ok(reply) => _ = replies.send(reply),
            Err(cause) => break Verdict::lost(link.coordinator.clone(), Some(&cause)),
        }
    };
    if link.abandoned.load(SeqCst) {
        return;
    }
    let is_anothers_end = match &verdict {
        Verdict::Died(who) | Verdict::Failed(who, _) | Verdict::Unreachable(who) => {
            who.pe != Some(pe.0)
        }
        _ => false,
    };
    if is_anothers_end && link.outlives_peers.load(SeqCst) && link.defer_exit(&verdict) {
        _ = link.lost.set(verdict);
        return;
    }
    // The PE that has ended may have had SIGTERM as this one has, and been quicker to save its work.
    if let Some(grace_period) = grace_period
        && matches!(verdict, Verdict::Died(_) | Verdict::Failed(..))
        && oxshmem_trace::program_handles(nix::libc::SIGTERM)
        && link.defer_exit(&verdict)
    {
        exit::flush_output(exit::reason(pe, &verdict));
        thread::sleep(grace_period);
    }
    exit::because(pe, &verdict);
}

fn join(endpoint: &Endpoint, hello: &Hello, pe: Pe) -> Result<(PrivateSocket, Process, Vec<u32>)> {
    let unreachable = |cause| match cause {
        cause if crate::out_of_descriptors(&cause) => cannot("join the job", cause),
        cause => error!(
            StartUp,
            "{pe} cannot reach the job's coordinator at {}: {cause}; the process that {}",
            endpoint.address,
            match endpoint.address {
                Address::Local(_) => "started the job must be running, as this user",
                Address::Tcp(_) if endpoint.is_on_pe_0 =>
                    "is PE 0 must be running at an address that this machine reaches: see \
                     OXSHMEM_BOOTSTRAP_ADDRESS",
                Address::Tcp(_) =>
                    "made the unique id must be running, and ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME \
                     there must name an interface that this machine reaches",
            }
        ),
    };
    let (socket, mut reply) = match connect(endpoint, hello) {
        Err(cause) if endpoint.is_on_pe_0 && cause.kind() == ErrorKind::ConnectionRefused => {
            let late = did_not_arrive("PE 0", hello.timeout);
            match endpoint.address {
                Address::Local(_) => bail!(StartUp, "{late}"),
                Address::Tcp(at) => {
                    bail!(StartUp, "{late}, or is not at {at}: see OXSHMEM_BOOTSTRAP_ADDRESS")
                }
            }
        }
        connected => connected.map_err(unreachable)?,
    };
    let mut coordinator = None;
    loop {
        match (reply, coordinator.clone()) {
            (Reply::Coordinator(who), _) => coordinator = Some(who),
            (Reply::Report(report), _) => exit::print_lines(&report),
            (Reply::Started(hosts), Some(who)) if hosts.len() == hello.n_pes => {
                socket.set_read_timeout(None).map_err(unreachable)?;
                return Ok((socket, who, hosts));
            }
            (Reply::Over(Verdict::Refused { mismatch: true, reason }), _) => {
                bail!(Mismatch, "{reason}")
            }
            (Reply::Over(Verdict::Refused { reason, .. }), _) => bail!(StartUp, "{reason}"),
            (Reply::Over(verdict) | Reply::Failing(verdict), _) => exit::because(pe, &verdict),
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

fn read_in_time(socket: &PrivateSocket) -> io::Result<Reply> {
    wire::read(socket, wire::MAX_REPLY).map_err(|cause| match cause.kind() {
        ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
        _ => cause,
    })
}

/// One attempt of [`connect`].
fn try_connect(
    endpoint: &Endpoint,
    hello: &Hello,
    timeout: Duration,
) -> io::Result<(PrivateSocket, Reply)> {
    let greeting = |token| Greeting { token, version: VERSION.into() };
    let ask = |frame: Vec<u8>| {
        let socket = endpoint.address.connect(timeout)?;
        socket.set_read_timeout(Some(timeout))?;
        (&socket).write_all(&frame)?;
        read_in_time(&socket).map(|reply| (socket, reply))
    };
    let token = match &endpoint.credential {
        Credential::Token(token) => *token,
        Credential::Key(key) => {
            let challenge = wire::random_token().map_err(io::Error::other)?;
            let (socket, reply) = ask(wire::frame(&(greeting(wire::TOKEN_REQUEST), challenge)))?;
            let opened = if let Reply::Token(it) = reply { key.open(it, challenge) } else { None };
            let Some(token) = opened else {
                let reason = format!(
                    "PE {} and the process at {} have different keys, or are of different users or \
                     jobs: {}",
                    hello.rank,
                    endpoint.address,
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
fn connect(endpoint: &Endpoint, hello: &Hello) -> io::Result<(PrivateSocket, Reply)> {
    let start = Instant::now();
    let mut reconnects = 0;
    loop {
        let timeout = hello.timeout.saturating_sub(start.elapsed()).saturating_add(TIMEOUT_MARGIN);
        let attempt = try_connect(endpoint, hello, timeout);
        match attempt.as_ref().map_err(io::Error::kind) {
            _ if start.elapsed() >= hello.timeout => return attempt,
            Err(ErrorKind::ConnectionRefused) if endpoint.is_on_pe_0 => {}
            Err(ErrorKind::Interrupted) => {}
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
                if reconnects < MAX_RECONNECTS =>
            {
                reconnects += 1;
            }
            _ => return attempt,
        }
        let pause = start.elapsed() / 4;
        thread::sleep(pause.clamp(Duration::from_micros(200), Duration::from_millis(20)));
    }
}
