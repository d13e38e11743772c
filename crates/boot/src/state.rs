//! What a coordinator decides, apart from its sockets.
//!
//! A generation forms while PEs arrive, runs once all are there, and is forgotten when all have
//! left. The first [`Verdict`] is final: every PE gets it, even one that arrives later. While signal
//! handlers may be running, the verdict on one PE's end is only pending, and waits for them.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::hang_report::{HangReport, not_arrived};
use crate::key::Key;
use crate::runs::Runs;
use crate::signals::Relay;
use crate::wire::{self, Greeting, Hello, Process, Reply, Request, Token, Trigger, Verdict};

/// A connection's number. A later connection has a greater one.
pub type Id = u64;

struct Member {
    id: Id,
    who: Process,
}

#[derive(Default)]
struct Generation {
    n_pes: usize,
    members: BTreeMap<usize, Member>,
    ranks: HashMap<Id, usize>,
    /// When start-up gives up, and after how long.
    deadline: Option<(Instant, Duration)>,
    /// What each PE gave to the collective call under way: its pieces, or `None` to leave.
    calls: BTreeMap<usize, Option<Runs>>,
    /// Counts those that were refused too.
    arrivals: usize,
    report: Option<HangReport>,
}

#[derive(Default)]
pub struct State {
    token: Token,
    /// Seals the token for those who ask, in a job whose PEs are not given it.
    pub key: Option<Key>,
    /// In a launcher, it knows whether the PEs' signal handlers may be running.
    pub relay: Option<Arc<Relay>>,
    coordinator: Process,
    /// The generation that is forming or running.
    job: Generation,
    /// A launched process that has exited, so that no further generation can form.
    gone: Option<Process>,
    /// The first process to fail after it had left. The others need it no more, so they go on.
    failed_after_leaving: Option<Process>,
    /// The verdict to come, and when.
    pending: Option<(Verdict, Instant)>,
    pub verdict: Option<Verdict>,
    /// How many generations have started.
    pub generations: usize,
    /// Frames to send. One that goes to all PEs is stored once.
    pub outbox: Vec<(Id, Bytes)>,
}

impl State {
    pub fn new(token: Token, coordinator: Process) -> Self {
        Self { token, coordinator, ..Self::default() }
    }

    pub fn is_member(&self, id: Id) -> bool {
        self.job.ranks.contains_key(&id)
    }

    /// How many PEs the generation has, once the first has arrived.
    pub fn n_pes(&self) -> usize {
        self.job.n_pes
    }

    pub fn is_running(&self) -> bool {
        self.verdict.is_none() && self.job.n_pes > 0 && self.job.members.len() == self.job.n_pes
    }

    /// Whether it has served a job, and no PE is in it now.
    pub fn is_finished(&self) -> bool {
        self.verdict.is_some() || (self.generations > 0 && self.job.members.is_empty())
    }

    /// Whether some PEs have yet to come and hear why start-up failed.
    pub fn owes_refusals(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Refused { .. })) && self.job.arrivals < self.job.n_pes
    }

    pub fn deadline(&self) -> Option<Instant> {
        let (start_up, report) = (self.job.deadline, self.job.report.as_ref());
        let pending = self.pending.as_ref().map(|it| it.1);
        [start_up.map(|it| it.0), report.map(|it| it.deadline), pending].into_iter().flatten().min()
    }

    /// Takes a connection's first frame. `None` says that it is junk.
    pub fn greet(&mut self, id: Id, body: &[u8]) -> Option<()> {
        let (greeting, rest) = postcard::take_from_bytes::<Greeting>(body).ok()?;
        if let Some(key) = self.key.as_ref().filter(|_| greeting.token == wire::TOKEN_REQUEST) {
            let sealed = key.seal(self.token, postcard::from_bytes(rest).ok()?).ok()?;
            self.send(id, &Reply::Token(sealed));
            return Some(());
        }
        // Hashes compare in constant time.
        if blake3::hash(&greeting.token) != blake3::hash(&self.token) {
            self.refuse(id, "the coordinator serves another job: give all PEs one unique id");
            return Some(());
        }
        if self.is_running() {
            self.refuse(id, "the job has all its PEs already: give each rank to one process");
            return Some(());
        }
        let admitted = if greeting.version == wire::VERSION {
            self.admit(id, postcard::from_bytes(rest).ok()?)
        } else {
            Err(format!(
                "a PE has oxshmem {} and {} has {}: use one version for the whole job",
                greeting.version.escape_debug(),
                self.coordinator,
                wire::VERSION
            ))
        };
        self.job.arrivals += 1;
        if let Err(reason) = admitted {
            self.end(Verdict::Refused { mismatch: true, reason });
        }
        if let Some(verdict) = self.verdict.clone().or(self.pending.clone().map(|it| it.0)) {
            self.send(id, &Reply::Over(verdict));
        } else if self.is_running() {
            self.start();
        }
        Some(())
    }

    fn admit(&mut self, id: Id, hello: Hello) -> Result<(), String> {
        let Hello { rank, n_pes, who, runs_coordinator, timeout } = hello;
        if let Some(gone) = self.gone.take() {
            self.lose_pe(Verdict::NeverJoined(gone));
        }
        if self.verdict.is_some() || self.pending.is_some() {
            return Ok(());
        }
        crate::check_size(n_pes).map_err(|cause| format!("{who}: {cause}"))?;
        let expected = self.job.n_pes;
        self.job.n_pes = expected.max(n_pes);
        if let Some(first) = self.job.members.values().next().filter(|_| n_pes != expected) {
            return Err(format!(
                "{who} expects {n_pes} PEs and {} expects {expected}: give all the same number",
                first.who
            ));
        }
        if rank >= n_pes {
            let (pid, last) = (who.pid, n_pes - 1);
            return Err(format!(
                "process {pid} gave rank {rank} in a job of {n_pes} PEs: give 0 to {last}"
            ));
        }
        if let Some(twin) = self.job.members.get(&rank) {
            return Err(format!(
                "{} and {who} both gave rank {rank}: give each rank to one process",
                twin.who
            ));
        }
        if let Some(at) = Instant::now().checked_add(timeout) {
            let mine = (at, timeout);
            self.job.deadline = Some(self.job.deadline.map_or(mine, |other| other.min(mine)));
        }
        if runs_coordinator && self.coordinator.pe.is_none() {
            self.coordinator.pe = who.pe;
            self.broadcast(&Reply::Coordinator(self.coordinator.clone()));
        }
        self.send(id, &Reply::Coordinator(self.coordinator.clone()));
        self.job.ranks.insert(id, rank);
        self.job.members.insert(rank, Member { id, who });
        Ok(())
    }

    fn start(&mut self) {
        let mut first_on = HashMap::new();
        let members = self.job.members.iter();
        let hosts = members.map(|(&rank, pe)| *first_on.entry(&pe.who.host).or_insert(rank as u32));
        self.broadcast(&Reply::Started(hosts.collect()));
        self.job.deadline = None;
        self.generations += 1;
    }

    /// Takes a later frame. `None` says that it breaks the protocol.
    pub fn request(&mut self, id: Id, body: &[u8]) -> Option<()> {
        let rank = *self.job.ranks.get(&id)?;
        match postcard::from_bytes(body).ok()? {
            _ if self.verdict.is_some() => {}
            Request::Exit(status) => self.end(Verdict::Exit(status)),
            Request::Fail(reason) => {
                let verdict = Verdict::Failed(self.job.members[&rank].who.clone(), reason);
                self.lose_pe(verdict.clone());
                if self.pending.is_some() {
                    self.send(id, &Reply::Over(verdict));
                }
            }
            Request::HangReport(trigger) => {
                // A PE that gets no query takes this process to be stopped.
                if self.job.report.as_ref().is_some_and(|it| it.answers.contains_key(&rank)) {
                    self.send(id, &Reply::QueryWaits);
                }
                self.begin_report(trigger);
            }
            Request::Waits(waits) if waits.len() > wire::MAX_WAITS => return None,
            Request::Waits(waits) => {
                // An answer may come after its report has timed out.
                if let Some(report) = &mut self.job.report {
                    report.answers.insert(rank, waits);
                    self.check_deadline();
                }
            }
            _ if !self.is_running() || self.job.calls.contains_key(&rank) => return None,
            Request::Exchange(pieces) => {
                let n_pes = self.job.n_pes;
                let is_valid = pieces.is_for(n_pes) && pieces.bytes() <= wire::MAX_EXCHANGE / n_pes;
                self.call(rank, Some(is_valid.then_some(pieces)?));
            }
            Request::Leave => self.call(rank, None),
        }
        Some(())
    }

    fn call(&mut self, rank: usize, pieces: Option<Runs>) {
        let leaves = pieces.is_none();
        if let Some((&other, theirs)) = self.job.calls.first_key_value()
            && theirs.is_none() != leaves
        {
            let (leaver, stayer) = if leaves { (rank, other) } else { (other, rank) };
            return self.end(Verdict::Stopped(format!(
                "PE {leaver} finalizes while PE {stayer} is in another collective call"
            )));
        }
        self.job.calls.insert(rank, pieces);
        if self.job.calls.len() < self.job.n_pes {
            return;
        }
        if leaves {
            self.broadcast(&Reply::Left);
            self.job = Generation::default();
            self.coordinator.pe = None;
        } else {
            let sent = Vec::from_iter(std::mem::take(&mut self.job.calls).into_values().flatten());
            self.deliver(&sent);
        }
    }

    /// Sends each PE the pieces that are for it.
    fn deliver(&mut self, sent: &[Runs]) {
        if let Some(for_all) = sent.iter().map(Runs::only_piece).collect() {
            return self.broadcast(&Reply::Exchanged(for_all));
        }
        let mut senders = Vec::from_iter(sent.iter().map(Runs::pieces));
        for rank in 0..sent.len() {
            let pieces = senders.iter_mut().flat_map(Iterator::next).collect();
            self.send(self.job.members[&rank].id, &Reply::Exchanged(pieces));
        }
    }

    /// Asks all PEs what they wait for. Those who ask while that is going on share one report.
    pub fn begin_report(&mut self, trigger: Trigger) {
        if self.is_running() {
            if self.job.report.is_none() {
                self.broadcast(&Reply::QueryWaits);
            }
            let report = self.job.report.get_or_insert_with(|| HangReport::new(Trigger::Signal));
            report.trigger = trigger.max(report.trigger.clone());
        } else if let Some(first) =
            self.job.members.values().next().filter(|_| self.verdict.is_none())
        {
            let line = format!("oxshmem: start-up waits; {}\n", not_arrived(&self.missing()));
            self.send(first.id, &Reply::Report(line));
        }
    }

    fn send_report(&mut self, report: HangReport) {
        if let (Some(_), Trigger::Ending(reason)) = (report.printer, &report.trigger) {
            return self.end(Verdict::Stopped(reason.clone()));
        }
        let pes: Vec<_> = self.job.members.values().map(|member| &member.who).collect();
        // One that has answered is known to be able to print.
        let printer = *report.answers.keys().next().unwrap_or(&0);
        let id = self.job.members[&printer].id;
        self.send(id, &Reply::Report(report.text(&pes)));
        // No PE ends before the report is out, since `mpirun` would then kill the printer.
        if let ending @ Trigger::Ending(_) = report.trigger {
            self.send(id, &Reply::QueryWaits);
            self.job.report =
                Some(HangReport { printer: Some(printer), ..HangReport::new(ending) });
        }
    }

    fn missing(&self) -> Vec<usize> {
        (0..self.job.n_pes).filter(|rank| !self.job.members.contains_key(rank)).collect()
    }

    pub fn connection_ended(&mut self, id: Id, cause: Option<&io::Error>) {
        if let Some(rank) = self.job.ranks.remove(&id) {
            self.lose_pe(Verdict::lost(self.job.members[&rank].who.clone(), cause));
        }
    }

    /// Takes the launcher's notice that a process which it started has exited.
    pub fn process_exited(&mut self, who: Process, success: bool) {
        let is_awaited = !self.job.members.is_empty();
        if let Some(member) = who.pe.and_then(|pe| self.job.members.get(&(pe as usize))) {
            self.lose_pe(Verdict::Died(member.who.clone()));
        } else if !success && (is_awaited || self.generations == 0) {
            self.lose_pe(Verdict::Died(who));
        } else if is_awaited {
            self.lose_pe(Verdict::NeverJoined(who));
        } else {
            self.failed_after_leaving =
                self.failed_after_leaving.take().or((!success).then(|| who.clone()));
            self.gone.get_or_insert(who);
        }
    }

    /// One PE's end fails the job, though not while others may be saving their work.
    fn lose_pe(&mut self, verdict: Verdict) {
        if self.verdict.is_some() || self.pending.is_some() {
            return;
        }
        let verdict = self.failed_after_leaving.take().map_or(verdict, Verdict::Died);
        let until = self.relay.as_ref().and_then(|relay| relay.handlers_run_until());
        let Some(until) = until else { return self.end(verdict) };
        self.broadcast(&Reply::Failing(verdict.clone()));
        self.pending = Some((verdict, until));
    }

    /// No process is left, so a failure that has waited for the others is the verdict.
    pub fn close(&mut self) {
        let pending = self.pending.take().map(|it| it.0);
        if let Some(verdict) = pending.or(self.failed_after_leaving.take().map(Verdict::Died)) {
            self.end(verdict);
        }
    }

    pub fn check_deadline(&mut self) {
        const NAMED: usize = 16;
        if let Some((verdict, _)) = self.pending.take_if(|it| it.1 <= Instant::now()) {
            self.end(verdict);
        }
        let n_pes = self.job.n_pes;
        if let Some(report) = self.job.report.take_if(|it| it.is_over(n_pes)) {
            self.send_report(report);
        }
        let Some((_, timeout)) = self.job.deadline.filter(|&(at, _)| at <= Instant::now()) else {
            return;
        };
        let missing = self.missing();
        let names: Vec<_> = missing.iter().take(NAMED).map(|rank| format!("PE {rank}")).collect();
        let mut names = names.join(", ");
        if missing.len() > NAMED {
            names += &format!(" and {} more", missing.len() - NAMED);
        }
        // Nobody waits further for those that are missing.
        self.job.arrivals = self.job.n_pes;
        self.end(Verdict::Refused { mismatch: false, reason: did_not_arrive(&names, timeout) });
    }

    pub fn run_out_of_descriptors(&mut self) {
        let reason = format!(
            "{} has too few file descriptors, for it needs one for each PE: raise `ulimit -n`",
            self.coordinator
        );
        self.end(Verdict::Refused { mismatch: false, reason });
    }

    pub fn end(&mut self, verdict: Verdict) {
        if self.verdict.is_none() {
            let verdict = self.pending.take().map_or(verdict, |it| it.0);
            self.broadcast(&Reply::Over(verdict.clone()));
            self.verdict = Some(verdict);
            (self.job.deadline, self.job.report) = (None, None);
        }
    }

    /// Refuses one connection and leaves the job alone.
    fn refuse(&mut self, id: Id, reason: &str) {
        self.send(id, &Reply::Over(Verdict::Refused { mismatch: false, reason: reason.into() }));
    }

    fn send(&mut self, id: Id, reply: &Reply) {
        self.outbox.push((id, wire::frame(reply).into()));
    }

    fn broadcast(&mut self, reply: &Reply) {
        let frame = Bytes::from(wire::frame(reply));
        self.outbox.extend(self.job.members.values().map(|member| (member.id, frame.clone())));
    }
}

pub fn did_not_arrive(names: &str, timeout: Duration) -> String {
    format!(
        "{names} did not arrive within {timeout:?}: check that every PE starts and calls init, \
         or raise ROCSHMEM_BOOTSTRAP_TIMEOUT"
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TOKEN: Token = [7; 16];

    fn who() -> Process {
        Process { pe: None, pid: 1, host: "host".into() }
    }

    fn hello(rank: usize) -> Vec<u8> {
        let greeting = Greeting { token: TOKEN, version: wire::VERSION.into() };
        let timeout = Duration::MAX;
        let hello = Hello { rank, n_pes: 2, who: who(), runs_coordinator: false, timeout };
        postcard::to_stdvec(&(greeting, hello)).unwrap()
    }

    /// The bytes are spelt out because every later version must keep them.
    #[test]
    fn a_pe_of_another_version_and_all_the_rest_are_told_so() {
        let mut state = State::new(TOKEN, who());
        state.greet(0, &hello(0)).unwrap();
        state.outbox.clear();
        state.greet(1, &[&TOKEN[..], b"\x0399.unknown fields"].concat()).unwrap();
        state.greet(2, &hello(1)).unwrap();
        assert_eq!(state.outbox.iter().map(|sent| sent.0).collect::<Vec<_>>(), [0, 1, 2]);
        for (_, frame) in &state.outbox {
            assert_eq!(frame[4..7], [0, 0, 1]);
            assert!(String::from_utf8_lossy(frame).contains("a PE has oxshmem 99. and"));
        }
    }

    #[test]
    fn a_timeout_ends_no_pe_before_its_report_is_printed() {
        let mut state = State::new(TOKEN, who());
        (0..2).for_each(|rank| state.greet(rank, &hello(rank as usize)).unwrap());
        state.begin_report(Trigger::Ending("it is stuck".into()));
        let answer = postcard::to_stdvec(&Request::Waits(Vec::new())).unwrap();
        for id in [0, 1, 1, 0] {
            assert!(state.verdict.is_none());
            state.request(id, &answer).unwrap();
        }
        assert!(matches!(state.verdict, Some(Verdict::Stopped(_))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn junk_without_the_token_changes_nothing(junk: Vec<u8>) {
            let mut state = State::new(TOKEN, who());
            state.greet(0, &hello(0)).unwrap();
            state.greet(1, &junk);
            state.request(1, &junk);
            state.connection_ended(1, None);
            state.greet(2, &hello(1)).unwrap();
            prop_assert!(state.is_running() && !state.is_member(1));
        }

        #[test]
        fn a_damaged_hello_is_admitted_refused_or_dropped(at: prop::sample::Index, byte: u8) {
            let (mut state, mut damaged) = (State::new(TOKEN, who()), hello(0));
            *at.get_mut(&mut damaged) = byte;
            let answered = state.greet(0, &damaged).is_some();
            prop_assert_eq!(answered, !state.outbox.is_empty());
        }

        #[test]
        fn frames_survive_any_cutting(pieces: Vec<Vec<u8>>, cut in 1..50_usize) {
            let stream: Vec<u8> = pieces.iter().flat_map(wire::frame).collect();
            let (mut inbox, mut received) = (Vec::new(), Vec::<Vec<u8>>::new());
            for chunk in stream.chunks(cut) {
                inbox.extend(chunk);
                while let Some(body) = wire::take_frame(&mut inbox, wire::MAX_HELLO)? {
                    received.push(postcard::from_bytes(&body)?);
                }
            }
            prop_assert_eq!(received, pieces);
        }

        #[test]
        fn a_length_past_the_limit_is_refused_at_once(length in wire::MAX_HELLO as u32 + 1..) {
            let mut inbox = length.to_le_bytes().to_vec();
            prop_assert!(wire::take_frame(&mut inbox, wire::MAX_HELLO).is_err());
        }
    }
}
