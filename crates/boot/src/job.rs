//! One PE's part in a job.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, process, thread};

use oxshmem_core::hang_report::{Awaited, Note, Wait};
use oxshmem_core::{Bootstrap, ErrorKind, Pe, Result, Settings, bail, error};

use crate::coordinator::{Coordinator, Service};
use crate::link::{self, Credential, Endpoint, Link, Notice};
use crate::runs::Runs;
use crate::socket::Address;
use crate::state::State;
use crate::watchdog::Watchdog;
use crate::wire::{Hello, MAX_EXCHANGE, MAX_PIECE, Process, Reply, Request, random_token};
use crate::{Traffic, UniqueId, cannot, control, environment, exit, lock, signals};

/// This process's membership of a job, from the arrival of all PEs until [`Job::leave`].
///
/// If another PE dies or fails in that time, or while this one waits for the rest to arrive, this
/// process prints a line that names it and exits with status 1, whatever its threads are doing.
/// Only a signal's handler, which may be saving the program's work, is given time first. A process
/// may ask to [outlive its peers](Job::outlive_peers) instead.
///
/// Dropping a job without leaving it ends the other PEs in that way. This process goes on, so
/// that it can report the error or panic that it is unwinding from.
pub struct Job {
    me: Pe,
    /// A number for each PE, equal for those on one host.
    hosts: Vec<u32>,
    /// `None` in a solo job.
    link: Option<Arc<Link>>,
    /// A coordinator that serves only this job.
    coordinator: Option<Coordinator>,
    left: AtomicBool,
    watchdog: Mutex<Option<Watchdog>>,
    /// The process that joined. A forked child has none of its threads or sockets.
    pid: u32,
}

impl Job {
    /// Joins the job that this process was launched in, or makes a job of one PE if there is none.
    ///
    /// It knows [`Launcher`](crate::Launcher) and the launchers of clusters. On several machines it
    /// needs `OXSHMEM_BOOTSTRAP_ADDRESS`, unless the launcher names the first.
    pub fn from_env(settings: &Settings) -> Result<Self> {
        let Some(launch) = environment::find(settings)? else { return Ok(Self::solo(settings)) };
        let endpoint = &launch.endpoint;
        let mut own = None;
        if endpoint.is_on_pe_0 && launch.rank == 0 {
            let what = match &launch.listen {
                Address::Tcp(at) => {
                    format!("listen on {at} (OXSHMEM_BOOTSTRAP_ADDRESS can name another port)")
                }
                local => format!("listen on {local}, as only one process of rank 0 may"),
            };
            let listener = launch.listen.listen().map_err(|cause| cannot(&what, cause))?;
            let (token, key) = match &endpoint.credential {
                Credential::Token(token) => (*token, None),
                Credential::Key(key) => (random_token()?, Some(key.clone())),
            };
            let mut state = State::new(token, Process::current(Some(0), settings)?);
            state.key = key;
            own = Some(Coordinator::start(listener, state, Service::Once)?);
        }
        let joined = Self::connect(endpoint, (launch.rank, launch.n_pes), own.is_some(), settings);
        let mut job = joined.map_err(|cause| match launch.hint {
            Some(hint) if cause.kind() == ErrorKind::StartUp => error!(StartUp, "{cause}. {hint}"),
            _ => cause,
        })?;
        job.coordinator = own;
        Ok(job)
    }

    /// Joins as PE `rank` the `n_pes` processes that have `id`, and waits for them all.
    pub fn join(id: &UniqueId, rank: usize, n_pes: usize, settings: &Settings) -> Result<Self> {
        Self::connect(&id.endpoint(), (rank, n_pes), id.was_made_here(), settings)
    }

    /// A job of one PE. It needs no socket or thread.
    pub fn solo(_settings: &Settings) -> Self {
        Self::new(Pe(0), vec![0], None)
    }

    fn new(me: Pe, hosts: Vec<u32>, link: Option<Arc<Link>>) -> Self {
        let (coordinator, left, watchdog) = Default::default();
        Self { me, hosts, link, coordinator, left, watchdog, pid: process::id() }
    }

    fn connect(
        endpoint: &Endpoint,
        (rank, n_pes): (usize, usize),
        runs_coordinator: bool,
        settings: &Settings,
    ) -> Result<Self> {
        let who = Process::current(Some(rank.try_into().unwrap_or(u32::MAX)), settings)?;
        let timeout = settings.bootstrap_timeout;
        let hello = Hello { rank, n_pes, who, runs_coordinator, timeout };
        // From here on SIGUSR1 does not kill a PE.
        signals::count_sigusr1();
        let (link, hosts) = Link::open(endpoint, &hello, settings.grace_period)?;
        Ok(Self::new(Pe(rank as u32), hosts, Some(link)))
    }

    /// This PE's number among those on its host.
    pub fn local_rank(&self) -> usize {
        (0..self.me.0).filter(|&pe| self.is_intra_node(Pe(pe))).count()
    }

    /// How many PEs are on this host.
    pub fn local_size(&self) -> usize {
        (0..self.hosts.len() as u32).filter(|&pe| self.is_intra_node(Pe(pe))).count()
    }

    /// Whether `pe` is a PE of the job with the same host id as this one.
    pub fn is_intra_node(&self, pe: Pe) -> bool {
        self.hosts.get(pe.index()) == Some(&self.hosts[self.me.index()])
    }

    /// The PEs of this host, in order.
    pub fn local_pes(&self) -> Vec<Pe> {
        (0..self.hosts.len() as u32).map(Pe).filter(|&pe| self.is_intra_node(pe)).collect()
    }

    /// What has passed between this PE and the coordinator so far.
    pub fn traffic(&self) -> Traffic {
        self.link.as_ref().map(|link| link.traffic()).unwrap_or_default()
    }

    /// From now until it leaves, this PE says what it waits for: when any PE or the launcher gets
    /// SIGUSR1, and when a wait passes `OXSHMEM_REPORT_AFTER` or `OXSHMEM_TIMEOUT`. The last ends the
    /// job.
    pub fn start_watchdog(&self, settings: &Settings) -> Result<()> {
        let me = Process::current(Some(self.me.0), settings)?;
        *lock(&self.watchdog) = Some(Watchdog::start(me, settings, self.link.clone())?);
        Ok(())
    }

    /// Adds the waits of kernels and streams to the watchdog. `look` gives those that its last call
    /// found too, or an error that ends the job. It is not called after this PE has left or dropped
    /// the job.
    pub fn follow_kernels(&self, look: impl FnMut() -> Result<Vec<Wait>> + Send + 'static) {
        if let Some(watchdog) = &*lock(&self.watchdog) {
            *lock(&watchdog.kernels) = Some(Box::new(look));
        }
    }

    /// From now on the end of another PE is an error of [`require_peers`](Self::require_peers). It
    /// ends this process only if that stays in a wait.
    pub fn outlive_peers(&self) {
        self.link.iter().for_each(|link| link.outlives_peers.store(true, SeqCst));
    }

    /// Fails if this process has outlived another PE.
    #[inline]
    pub fn require_peers(&self) -> Result<()> {
        match self.link.as_ref().and_then(|link| link.lost.get()) {
            Some(verdict) => bail!(PeFailed, "{verdict}"),
            None => Ok(()),
        }
    }

    /// Ends the job if a kernel or a stream waits for longer than any `limit` given, in a collective or
    /// for a word at one of these heap `offsets`.
    pub fn limit_device_waits(&self, limit: Duration, offsets: Range<usize>) {
        lock(&self.watchdog)
            .iter()
            .for_each(|it| _ = it.notices.send(Notice::LimitDeviceWaits(limit, offsets.clone())));
    }

    fn stop_watchdog(&self) {
        // A forked child has no thread to wait for.
        std::mem::forget(lock(&self.watchdog).take().filter(|_| self.pid != process::id()));
    }

    fn call(&self, link: &Link, request: &Request) -> Option<Reply> {
        let _note = Note::posted(Awaited::Job(self.n_pes()));
        link.call(request)
    }

    /// Ends the job in order, once all PEs have called. A second call does nothing, and nor does
    /// one in a forked child.
    pub fn leave(&self) -> Result<()> {
        if let Some(link) = self.live_link() {
            // Other launchers kill all PEs when one exits with a failure, as it may from now on.
            if !environment::launched_by_us() {
                exit::flush_output(None);
            }
            self.call(link, &Request::Leave);
            control::flush();
        }
        self.stop_watchdog();
        self.left.store(true, SeqCst);
        Ok(())
    }

    /// Makes every PE, and the launcher, exit quietly with `status`. Standard output and C's
    /// streams are flushed; exit handlers do not run.
    pub fn end_job(&self, status: i32) -> ! {
        link::end_job(self.live_link(), &Request::Exit(status), status)
    }

    /// Prints `message` and exits with status 1. The other PEs name this one and exit too.
    pub fn fail(&self, message: &str) -> ! {
        link::fail(self.live_link(), message)
    }

    /// Fails the job, and tells the launcher why: `mpirun` may kill this PE before it can say.
    pub fn give_up(&self, message: &str) {
        if let Some(link) = self.live_link() {
            link.abandon(message);
        }
        self.stop_watchdog();
        self.left.store(true, SeqCst);
    }

    fn live_link(&self) -> Option<&Link> {
        self.link.as_deref().filter(|_| !self.left.load(SeqCst) && self.pid == process::id())
    }
}

impl Bootstrap for Job {
    fn my_pe(&self) -> Pe {
        self.me
    }

    fn n_pes(&self) -> usize {
        self.hosts.len()
    }

    /// Each PE may give 16 MiB, or its share of 1 GiB if that is less.
    fn all_to_all(&self, pieces: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        let (me, runs) = (self.me, Runs::from_iter(pieces.iter().copied()));
        let (length, limit) = (runs.bytes(), MAX_PIECE.min(MAX_EXCHANGE / self.n_pes()));
        if length > limit {
            bail!(BadArgument, "{me} cannot exchange {length} bytes at once: give at most {limit}");
        }
        let reply = match self.link.is_none() && !self.left.load(SeqCst) {
            true => Some(Reply::Exchanged(runs)),
            false => self.live_link().and_then(|link| self.call(link, &Request::Exchange(runs))),
        };
        match reply {
            Some(Reply::Exchanged(runs)) if runs.is_for(self.n_pes()) => {
                Ok(runs.pieces().map(Vec::from).collect())
            }
            _ => {
                self.require_peers()?;
                bail!(BadArgument, "{me} has left the job, or this is a forked child of it")
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(link) = self.live_link() {
            link.abandon(if thread::panicking() { "it panicked" } else { "it did not finalize" });
        }
        self.stop_watchdog();
        // A forked child has none of the threads that the link's locks and channels expect.
        std::mem::forget(self.link.take_if(|_| self.pid != process::id()));
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("me", &self.me).field("n_pes", &self.n_pes()).finish()
    }
}
