//! One PE's part in a job's trace, from start-up to finalization.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, io};

use oxshmem_core::{Bootstrap, Pe, Result, Settings, bail, error, threads};

use crate::proto::{self, Head};
use crate::spool::Spool;
use crate::{PacketWriter, buffer, clock, exit_flush, lock, merge, now, record};

/// How often events are written, and so how much of them `SIGKILL` can lose.
const PERIOD: Duration = Duration::from_millis(10);
const SHOW_DROPPED_EVERY_NS: u64 = 1_000_000_000;
/// How much of their own files all PEs together send to PE 0 at once.
const PIECES_BYTES: usize = 4 << 20;

/// Writes slices that no host thread records, such as those that the device times.
type Source = Box<dyn FnMut(&mut PacketWriter) + Send>;

static IN_SESSION: AtomicBool = AtomicBool::new(false);
/// Each file in which this process has had a job, and the start in its head.
static WRITTEN: Mutex<BTreeMap<PathBuf, u64>> = Mutex::new(BTreeMap::new());

/// While it lasts, this process's events go to the job's trace.
pub struct Session {
    /// The first PE of this machine.
    node_leader: u32,
    /// Which of the file's jobs this is, and when it began on PE 0's clock.
    number: u16,
    start: u64,
    /// What each PE adds to its times.
    shifts: Vec<i64>,
    spool: Arc<Spool>,
    /// Whether the spool is a file of this PE's alone, since it cannot reach PE 0's.
    has_own_file: bool,
    sources: Arc<Mutex<Vec<Source>>>,
    /// A message has the writer end every slice and stop. Without one, it stops and leaves them open.
    thread: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

impl Session {
    /// Begins a trace if any PE's settings ask for one, since launchers do not pass every variable
    /// to every machine. All PEs call it.
    pub fn start(
        job: &dyn Bootstrap,
        node_leader: Pe,
        settings: &Settings,
    ) -> Result<Option<Self>> {
        let (me, n_pes) = (job.my_pe(), job.n_pes());
        let wanted =
            settings.trace.as_ref().map(|it| std::path::absolute(it).unwrap_or(it.clone()));
        let paths = job.all_gather(wanted.unwrap_or_default().as_os_str().as_bytes())?;
        let Some(path) = paths.iter().find(|path| !path.is_empty()) else {
            if !IN_SESSION.load(SeqCst) {
                record::turn_off();
            }
            return Ok(None);
        };
        let path = Path::new(OsStr::from_bytes(path));
        let busy = || error!(Setting, "a process can trace one job at a time: finalize the other");
        agree(job, if IN_SESSION.load(SeqCst) { Err(busy()) } else { Ok(()) })?;

        let earlier = job.gather_values(lock(&WRITTEN).get(path).copied().unwrap_or(0))?;
        let begin = || {
            let head = Head::new(now(), n_pes as u64);
            Spool::resume(path, &earlier)?
                .map_or_else(|| Ok((Spool::create(path, head)?, head)), Ok)
        };
        let (made, head) = agree(job, (me == Pe(0)).then(begin).transpose())?.unzip();
        let Head { start, pes, jobs, length, .. } = head.unwrap_or(Head::new(0, 0));
        let room = (settings.trace_size as u64).saturating_sub(length);
        let [first_start, pes, jobs, room, start] =
            job.gather_values([start, pes, jobs, room, now()])?[0];
        let (head, number) = (Head::new(first_start, pes), (jobs - 1) as u16);
        lock(&WRITTEN).insert(path.into(), first_start);
        let shared = made.or_else(|| Spool::join(path, head));
        let has_own_file = shared.is_none();
        let ending =
            if jobs == 1 { format!("pe{}", me.0) } else { format!("pe{}.job{jobs}", me.0) };
        let own = || Spool::create(&path.with_added_extension(ending), head);
        let spool = Arc::new(agree(job, shared.map_or_else(own, Ok))?);

        let shifts = clock::shifts(job, node_leader.0)?;
        let packets =
            PacketWriter::new(number, me, n_pes, shifts[me.index()], room as usize / n_pes);
        let (sources, (stop, stopped)) = (Arc::<Mutex<_>>::default(), mpsc::channel());
        let writer = Writer {
            me,
            packets,
            spool: spool.clone(),
            has_failed: false,
            sources: sources.clone(),
        };
        exit_flush::writer_begins();
        let thread = threads::spawn("trace", move || writer.run(&stopped)).map_err(|cause| {
            exit_flush::writer_has_ended();
            error!(StartUp, "cannot start the trace's thread: {cause}; raise `ulimit -u`")
        })?;
        IN_SESSION.store(true, SeqCst);
        oxshmem_core::proxy::observe(record::served);
        record::turn_on(settings.trace_buffer);
        let (node_leader, thread) = (node_leader.0, Mutex::new(Some((stop, thread))));
        Ok(Some(Self { node_leader, number, start, shifts, spool, has_own_file, sources, thread }))
    }

    /// Has `source` write what is new, each time that events are written.
    pub fn add_source(&self, source: impl FnMut(&mut PacketWriter) + Send + 'static) {
        lock(&self.sources).push(Box::new(source));
    }

    /// Completes the file. All PEs call it. An error of the file is logged, and fails no job.
    pub fn finish(&self, job: &dyn Bootstrap) -> Result<()> {
        let Some((stop, thread)) = lock(&self.thread).take() else { return Ok(()) };
        record::keep_only_markers();
        _ = stop.send(());
        _ = thread.join();
        lock(&self.sources).clear();
        IN_SESSION.store(false, SeqCst);

        let (shifts, parts) = (clock::shifts(job, self.node_leader)?, self.gather_parts(job)?);
        if job.my_pe() == Pe(0) {
            // Machines' clocks drift apart, at a rate that is taken to be steady.
            let (start, span) = (self.start, (now() - self.start) as f64);
            let correct = |track: u64, time: u64| {
                let pe = proto::pe_of(track) as usize;
                let drift = shifts.get(pe).zip(self.shifts.get(pe));
                let drift = drift.filter(|_| proto::job_of(track) == self.number);
                let drift = drift.map_or(0, |(last, first)| last - first) as f64;
                time.saturating_add_signed((drift * (time as f64 - start as f64) / span) as i64)
            };
            let path = &self.spool.path;
            for (pe, part) in (0..).map(Pe).zip(&parts) {
                self.spool.append(part).unwrap_or_else(|cause| log_loss(pe, path, &cause));
            }
            if let Err(error) = self.spool.end_job(|| merge::rewrite(path, &correct)) {
                oxshmem_core::log!(Error, "{error}");
            }
        }
        Ok(())
    }

    /// Brings to PE 0 the packets of the PEs that could not write to its file.
    fn gather_parts(&self, job: &dyn Bootstrap) -> Result<Vec<Vec<u8>>> {
        let (most, mut sent) = (PIECES_BYTES / job.n_pes(), 0);
        let mut parts = vec![Vec::new(); job.n_pes()];
        loop {
            let piece = self.has_own_file.then(|| self.spool.read(sent, most)).transpose();
            let piece = piece.map_err(|cause| log_loss(job.my_pe(), &self.spool.path, &cause));
            let piece = piece.unwrap_or_default().unwrap_or_default();
            sent += piece.len();
            let pieces = job.all_gather(&piece)?;
            if job.my_pe() == Pe(0) {
                parts.iter_mut().zip(&pieces).for_each(|(part, piece)| part.extend(piece));
            }
            if pieces.iter().all(|piece| piece.len() < most) {
                _ = self.has_own_file.then(|| fs::remove_file(&self.spool.path));
                return Ok(parts);
            }
        }
    }

    /// Writes what has been recorded, and stops. Slices that are open stay so.
    pub fn abandon(&self) {
        if let Some(thread) = lock(&self.thread).take() {
            record::turn_off();
            exit_flush::flush();
            drop(thread);
            IN_SESSION.store(false, SeqCst);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// Fails on every PE if `mine` is an error on any.
fn agree<T>(job: &dyn Bootstrap, mine: Result<T>) -> Result<T> {
    let reason = mine.as_ref().err().map(ToString::to_string).unwrap_or_default();
    let reasons = job.all_gather(reason.as_bytes())?;
    match reasons.iter().position(|reason| !reason.is_empty()) {
        Some(pe) if mine.is_ok() => {
            bail!(Setting, "on PE {pe}: {}", String::from_utf8_lossy(&reasons[pe]))
        }
        _ => mine,
    }
}

fn log_loss(me: Pe, path: &Path, cause: &io::Error) {
    oxshmem_core::log!(Error, "{me} leaves the rest of its events out of {path:?}: {cause}");
}

struct Writer {
    me: Pe,
    packets: PacketWriter,
    spool: Arc<Spool>,
    has_failed: bool,
    sources: Arc<Mutex<Vec<Source>>>,
}

impl Writer {
    fn run(mut self, stopped: &mpsc::Receiver<()>) {
        // A handler that ran on this thread would wait for itself to flush.
        _ = nix::sys::signal::SigSet::all().thread_block();
        let mut shown = now();
        let ending = loop {
            match stopped.recv_timeout(PERIOD) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                ending => break ending,
            }
            exit_flush::serve(|is_awaited| {
                self.collect();
                if is_awaited || now() - shown > SHOW_DROPPED_EVERY_NS {
                    shown = now();
                    self.packets.show_dropped(shown);
                }
                self.write();
            });
        };
        if ending.is_ok() {
            self.collect();
            self.packets.show_dropped(now());
            self.packets.end_all(now());
            self.write();
        }
        exit_flush::writer_has_ended();
    }

    /// The host's events are written first, since a device that hangs may hold up a source.
    fn collect(&mut self) {
        buffer::drain(&mut self.packets);
        self.write();
        lock(&self.sources).iter_mut().for_each(|source| source(&mut self.packets));
    }

    fn write(&mut self) {
        if let Err(cause) = self.packets.save(|bytes| self.spool.append(bytes))
            && !std::mem::replace(&mut self.has_failed, true)
        {
            log_loss(self.me, &self.spool.path, &cause);
        }
    }
}
