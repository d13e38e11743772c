//! What a coordinator decides, apart from its sockets.
//!
//! A generation forms while PEs arrive, runs once all are there, and is forgotten when all have
//! left. The first [`Verdict`] is final: every PE gets it, even one that arrives later. While signals'
//! handlers may be at work, the end of one PE only dooms the job, and the verdict waits for them.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::inquiry::{Inquiry, Occasion, not_arrived};
use crate::key::Key;
use crate::vigil::MAX_STATEMENTS;
use crate::wire::{self, Greeting, Hello, KNOCK, Reply, Request, Token, VERSION, Verdict, Who};

/// A connection's number. A later connection has a greater one.
pub type Id = u64;

struct Member {
    id: Id,
    who: Who,
}

#[derive(Default)]
struct Generation {
    n_pes: usize,
    members: BTreeMap<usize, Member>,
    ranks: HashMap<Id, usize>,
    /// When start-up gives up, and after how long.
    deadline: Option<(Instant, Duration)>,
    /// What each PE gave to the collective call under way: a piece to gather, or `None` to leave.
    calls: BTreeMap<usize, Option<Vec<u8>>>,
    /// Counts those that were refused too.
    arrivals: usize,
    inquiry: Option<Inquiry>,
}

pub struct Meeting {
    token: Token,
    /// Seals the token for those who ask, in a job whose PEs are not given it.
    pub key: Option<Key>,
    /// When the PEs' handlers of a signal have had their time, if that is yet to come.
    pub handlers_run_until: Box<dyn Fn() -> Option<Instant> + Send>,
    coordinator: Who,
    now: Generation,
    /// A launched process that has exited, so that no further generation can form.
    gone: Option<Who>,
    /// The first process to fail after it had left. The others need it no more, so they go on.
    failed_after_leaving: Option<Who>,
    /// The verdict to come, and when.
    doom: Option<(Verdict, Instant)>,
    verdict: Option<Verdict>,
    /// How many generations have started.
    pub generations: usize,
    /// Frames to send. One that goes to all PEs is stored once.
    pub outbox: Vec<(Id, Arc<[u8]>)>,
}

impl Meeting {
    pub fn new(token: Token, coordinator: Who) -> Self {
        Self {
            token,
            key: None,
            handlers_run_until: Box::new(|| None),
            coordinator,
            now: Generation::default(),
            gone: None,
            failed_after_leaving: None,
            doom: None,
            verdict: None,
            generations: 0,
            outbox: Vec::new(),
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    pub fn is_member(&self, id: Id) -> bool {
        self.now.ranks.contains_key(&id)
    }

    pub fn is_running(&self) -> bool {
        self.verdict.is_none() && self.now.n_pes > 0 && self.now.members.len() == self.now.n_pes
    }

    /// Whether it has served, and no PE is in it now.
    pub fn is_spent(&self) -> bool {
        self.verdict.is_some() || (self.generations > 0 && self.now.members.is_empty())
    }

    /// Whether some PEs have yet to come and hear why start-up failed.
    pub fn owes_refusals(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Refused { .. })) && self.now.arrivals < self.now.n_pes
    }

    pub fn deadline(&self) -> Option<Instant> {
        let (start_up, inquiry) = (self.now.deadline, self.now.inquiry.as_ref());
        let doom = self.doom.as_ref().map(|it| it.1);
        [start_up.map(|it| it.0), inquiry.map(|it| it.deadline), doom].into_iter().flatten().min()
    }

    /// Takes a connection's first frame. `None` says that it is junk.
    pub fn greet(&mut self, id: Id, body: &[u8]) -> Option<()> {
        let (greeting, rest) = postcard::take_from_bytes::<Greeting>(body).ok()?;
        if let Some(key) = self.key.as_ref().filter(|_| greeting.token == KNOCK) {
            let sealed = key.seal(self.token, postcard::from_bytes(rest).ok()?).ok()?;
            self.send(id, &Reply::Token(sealed));
            return Some(());
        }
        // Hashes compare in constant time.
        if blake3::hash(&greeting.token) != blake3::hash(&self.token) {
            self.turn_away(id, "the coordinator serves another job: give all PEs one unique id");
            return Some(());
        }
        if self.is_running() {
            self.turn_away(id, "the job has all its PEs already: give each rank to one process");
            return Some(());
        }
        let admitted = if greeting.version == VERSION {
            self.admit(id, postcard::from_bytes(rest).ok()?)
        } else {
            Err(format!(
                "a PE has oxshmem {} and {} has {VERSION}: use one version for the whole job",
                greeting.version.escape_debug(),
                self.coordinator
            ))
        };
        self.now.arrivals += 1;
        if let Err(reason) = admitted {
            self.end(Verdict::Refused { mismatch: true, reason });
        }
        if let Some(verdict) = self.verdict.clone().or(self.doom.clone().map(|it| it.0)) {
            self.send(id, &Reply::Over(verdict));
        } else if self.is_running() {
            self.start();
        }
        Some(())
    }

    fn admit(&mut self, id: Id, hello: Hello) -> Result<(), String> {
        let Hello { rank, n_pes, who, runs_coordinator, timeout } = hello;
        if let Some(gone) = self.gone.take() {
            self.lose(Verdict::NeverJoined(gone));
        }
        if self.verdict.is_some() || self.doom.is_some() {
            return Ok(());
        }
        crate::check_size(n_pes).map_err(|cause| format!("{who}: {cause}"))?;
        let expected = self.now.n_pes;
        self.now.n_pes = expected.max(n_pes);
        if let Some(first) = self.now.members.values().next().filter(|_| n_pes != expected) {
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
        if let Some(twin) = self.now.members.get(&rank) {
            return Err(format!(
                "{} and {who} both gave rank {rank}: give each rank to one process",
                twin.who
            ));
        }
        if let Some(at) = Instant::now().checked_add(timeout) {
            let mine = (at, timeout);
            self.now.deadline = Some(self.now.deadline.map_or(mine, |other| other.min(mine)));
        }
        if runs_coordinator && self.coordinator.pe.is_none() {
            self.coordinator.pe = who.pe;
            self.broadcast(&Reply::Coordinator(self.coordinator.clone()));
        }
        self.send(id, &Reply::Coordinator(self.coordinator.clone()));
        self.now.ranks.insert(id, rank);
        self.now.members.insert(rank, Member { id, who });
        Ok(())
    }

    fn start(&mut self) {
        let mut first_on = HashMap::new();
        let members = self.now.members.iter();
        let hosts = members.map(|(&rank, pe)| *first_on.entry(&pe.who.host).or_insert(rank as u32));
        self.broadcast(&Reply::Started(hosts.collect()));
        self.now.deadline = None;
        self.generations += 1;
    }

    /// Takes a later frame. `None` says that it breaks the protocol.
    pub fn request(&mut self, id: Id, body: &[u8]) -> Option<()> {
        let rank = *self.now.ranks.get(&id)?;
        match postcard::from_bytes(body).ok()? {
            _ if self.verdict.is_some() => {}
            Request::Exit(status) => self.end(Verdict::Exit(status)),
            Request::Fail(reason) => {
                let verdict = Verdict::Failed(self.now.members[&rank].who.clone(), reason);
                self.lose(verdict.clone());
                if self.doom.is_some() {
                    self.send(id, &Reply::Over(verdict));
                }
            }
            Request::Inquire(occasion) => {
                // A PE that gets no question takes this process to be stopped.
                if self.now.inquiry.as_ref().is_some_and(|it| it.answers.contains_key(&rank)) {
                    self.send(id, &Reply::Question);
                }
                self.inquire(occasion);
            }
            Request::Answer(statements) if statements.len() > MAX_STATEMENTS => return None,
            Request::Answer(statements) => {
                // An answer may come after its inquiry has given up on it.
                if let Some(inquiry) = &mut self.now.inquiry {
                    inquiry.answers.insert(rank, statements);
                    self.check_deadline();
                }
            }
            _ if !self.is_running() || self.now.calls.contains_key(&rank) => return None,
            Request::Gather(piece) if piece.len() > wire::MAX_GATHER / self.now.n_pes => {
                return None;
            }
            Request::Gather(piece) => self.call(rank, Some(piece)),
            Request::Leave => self.call(rank, None),
        }
        Some(())
    }

    fn call(&mut self, rank: usize, piece: Option<Vec<u8>>) {
        let leaves = piece.is_none();
        if let Some((&other, theirs)) = self.now.calls.first_key_value()
            && theirs.is_none() != leaves
        {
            let (leaver, stayer) = if leaves { (rank, other) } else { (other, rank) };
            return self.end(Verdict::Stopped(format!(
                "PE {leaver} finalizes while PE {stayer} is in another collective call"
            )));
        }
        self.now.calls.insert(rank, piece);
        if self.now.calls.len() < self.now.n_pes {
            return;
        }
        if leaves {
            self.broadcast(&Reply::Left);
            self.now = Generation::default();
            self.coordinator.pe = None;
        } else {
            let pieces = std::mem::take(&mut self.now.calls).into_values().flatten().collect();
            self.broadcast(&Reply::Gathered(pieces));
        }
    }

    /// Asks all PEs what they wait for. Those who ask while that is going on share one report.
    pub fn inquire(&mut self, occasion: Occasion) {
        if self.is_running() {
            if self.now.inquiry.is_none() {
                self.broadcast(&Reply::Question);
            }
            let inquiry = self.now.inquiry.get_or_insert_with(|| Inquiry::new(Occasion::Signal));
            inquiry.occasion = occasion.max(inquiry.occasion.clone());
        } else if let Some(first) =
            self.now.members.values().next().filter(|_| self.verdict.is_none())
        {
            let line = format!("oxshmem: start-up waits; {}\n", not_arrived(&self.missing()));
            self.send(first.id, &Reply::Report(line));
        }
    }

    fn report(&mut self, inquiry: Inquiry) {
        if let (Some(_), Occasion::Ending(reason)) = (inquiry.printer, &inquiry.occasion) {
            return self.end(Verdict::Stopped(reason.clone()));
        }
        let pes: Vec<_> = self.now.members.values().map(|member| &member.who).collect();
        // One that has answered is known to be able to print.
        let printer = *inquiry.answers.keys().next().unwrap_or(&0);
        let id = self.now.members[&printer].id;
        self.send(id, &Reply::Report(inquiry.report(&pes)));
        // No PE ends before the report is out, since `mpirun` would then kill the printer.
        if let ending @ Occasion::Ending(_) = inquiry.occasion {
            self.send(id, &Reply::Question);
            self.now.inquiry = Some(Inquiry { printer: Some(printer), ..Inquiry::new(ending) });
        }
    }

    fn missing(&self) -> Vec<usize> {
        (0..self.now.n_pes).filter(|rank| !self.now.members.contains_key(rank)).collect()
    }

    pub fn connection_ended(&mut self, id: Id, cause: Option<&io::Error>) {
        if let Some(rank) = self.now.ranks.remove(&id) {
            self.lose(Verdict::lost(self.now.members[&rank].who.clone(), cause));
        }
    }

    /// Takes the launcher's word that a process which it started has exited.
    pub fn process_exited(&mut self, who: Who, success: bool) {
        let is_awaited = !self.now.members.is_empty();
        if let Some(member) = who.pe.and_then(|pe| self.now.members.get(&(pe as usize))) {
            self.lose(Verdict::Died(member.who.clone()));
        } else if !success && (is_awaited || self.generations == 0) {
            self.lose(Verdict::Died(who));
        } else if is_awaited {
            self.lose(Verdict::NeverJoined(who));
        } else {
            self.failed_after_leaving =
                self.failed_after_leaving.take().or((!success).then(|| who.clone()));
            self.gone.get_or_insert(who);
        }
    }

    /// One PE's end fails the job, though not while others may be saving their work.
    fn lose(&mut self, verdict: Verdict) {
        if self.verdict.is_some() || self.doom.is_some() {
            return;
        }
        let verdict = self.failed_after_leaving.take().map_or(verdict, Verdict::Died);
        let Some(until) = (self.handlers_run_until)() else { return self.end(verdict) };
        self.broadcast(&Reply::Doomed(verdict.clone()));
        self.doom = Some((verdict, until));
    }

    /// No process is left, so a failure that has waited for the others is the verdict.
    pub fn close(&mut self) {
        let doom = self.doom.take().map(|it| it.0);
        if let Some(verdict) = doom.or(self.failed_after_leaving.take().map(Verdict::Died)) {
            self.end(verdict);
        }
    }

    pub fn check_deadline(&mut self) {
        const NAMED: usize = 16;
        if let Some((verdict, _)) = self.doom.take_if(|it| it.1 <= Instant::now()) {
            self.end(verdict);
        }
        let n_pes = self.now.n_pes;
        if let Some(inquiry) = self.now.inquiry.take_if(|it| it.is_over(n_pes)) {
            self.report(inquiry);
        }
        let Some((_, timeout)) = self.now.deadline.filter(|&(at, _)| at <= Instant::now()) else {
            return;
        };
        let names: Vec<_> =
            self.missing().iter().take(NAMED).map(|rank| format!("PE {rank}")).collect();
        let mut names = names.join(", ");
        let unnamed = (self.now.n_pes - self.now.members.len()).saturating_sub(NAMED);
        if unnamed > 0 {
            names += &format!(" and {unnamed} more");
        }
        // Nobody waits further for those that are missing.
        self.now.arrivals = self.now.n_pes;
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
            let verdict = self.doom.take().map_or(verdict, |it| it.0);
            self.broadcast(&Reply::Over(verdict.clone()));
            self.verdict = Some(verdict);
            (self.now.deadline, self.now.inquiry) = (None, None);
        }
    }

    /// Refuses one connection and leaves the job alone.
    fn turn_away(&mut self, id: Id, reason: &str) {
        self.send(id, &Reply::Over(Verdict::Refused { mismatch: false, reason: reason.into() }));
    }

    fn send(&mut self, id: Id, reply: &Reply) {
        self.outbox.push((id, wire::frame(reply).into()));
    }

    fn broadcast(&mut self, reply: &Reply) {
        let frame: Arc<[u8]> = wire::frame(reply).into();
        self.outbox.extend(self.now.members.values().map(|member| (member.id, frame.clone())));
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

    fn who() -> Who {
        Who { pe: None, pid: 1, host: "host".into() }
    }

    fn hello(rank: usize) -> Vec<u8> {
        let greeting = Greeting { token: TOKEN, version: VERSION.into() };
        let timeout = Duration::MAX;
        let hello = Hello { rank, n_pes: 2, who: who(), runs_coordinator: false, timeout };
        postcard::to_stdvec(&(greeting, hello)).unwrap()
    }

    /// The bytes are spelt out because every later version must keep them.
    #[test]
    fn a_pe_of_another_version_and_all_the_rest_are_told_so() {
        let mut meeting = Meeting::new(TOKEN, who());
        meeting.greet(0, &hello(0)).unwrap();
        meeting.outbox.clear();
        meeting.greet(1, &[&TOKEN[..], b"\x0399.unknown fields"].concat()).unwrap();
        meeting.greet(2, &hello(1)).unwrap();
        assert_eq!(meeting.outbox.iter().map(|sent| sent.0).collect::<Vec<_>>(), [0, 1, 2]);
        for (_, frame) in &meeting.outbox {
            assert_eq!(frame[4..7], [0, 0, 1]);
            assert!(String::from_utf8_lossy(frame).contains("a PE has oxshmem 99. and"));
        }
    }

    #[test]
    fn a_timeout_ends_no_pe_before_its_report_is_printed() {
        let mut meeting = Meeting::new(TOKEN, who());
        (0..2).for_each(|rank| meeting.greet(rank, &hello(rank as usize)).unwrap());
        meeting.inquire(Occasion::Ending("it is stuck".into()));
        let answer = postcard::to_stdvec(&Request::Answer(Vec::new())).unwrap();
        for id in [0, 1, 1, 0] {
            assert!(meeting.verdict().is_none());
            meeting.request(id, &answer).unwrap();
        }
        assert!(matches!(meeting.verdict(), Some(Verdict::Stopped(_))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn junk_without_the_token_changes_nothing(junk: Vec<u8>) {
            let mut meeting = Meeting::new(TOKEN, who());
            meeting.greet(0, &hello(0)).unwrap();
            meeting.greet(1, &junk);
            meeting.request(1, &junk);
            meeting.connection_ended(1, None);
            meeting.greet(2, &hello(1)).unwrap();
            prop_assert!(meeting.is_running() && !meeting.is_member(1));
        }

        #[test]
        fn a_damaged_hello_is_admitted_refused_or_dropped(at: prop::sample::Index, byte: u8) {
            let (mut meeting, mut damaged) = (Meeting::new(TOKEN, who()), hello(0));
            *at.get_mut(&mut damaged) = byte;
            let answered = meeting.greet(0, &damaged).is_some();
            prop_assert_eq!(answered, !meeting.outbox.is_empty());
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
