//! Reading a trace that oxshmem wrote.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use oxshmem_core::settings::Size;
use oxshmem_core::{MAX_PES, Result, error};
use strum::VariantArray;

use crate::proto::{self, Event, FORMAT, HEAD_BYTES, Head, Key, Packet};
use crate::{Op, Slice, Trace, TrackName, flows};

/// The largest file that is read. No job writes a larger one.
pub const MAX_BYTES: u64 = 1 << 30;

/// The bytes of a trace file. One that is too large or of another kind is refused unread.
pub(crate) fn load(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let about = path.metadata()?;
        if !about.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        } else if about.len() > MAX_BYTES {
            return Err(io::Error::other(format!(
                "it has {} bytes, and the limit is {}: trace less of the job",
                about.len(),
                Size(MAX_BYTES as usize)
            )));
        }
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        (&file).take(HEAD_BYTES).read_to_end(&mut bytes)?;
        take_head(&mut &*bytes).map_err(io::Error::other)?;
        bytes.reserve_exact(about.len().saturating_sub(HEAD_BYTES) as usize);
        file.take(MAX_BYTES - HEAD_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(|cause| unreadable(path, cause))
}

pub(crate) fn unreadable(path: &Path, cause: impl std::fmt::Display) -> oxshmem_core::Error {
    error!(BadArgument, "cannot read the trace {path:?}: {cause}")
}

pub(crate) fn take_head(bytes: &mut &[u8]) -> Result<Head, String> {
    match Head::take(bytes) {
        None if bytes.is_empty() => Err("it is empty, since no process started a job".into()),
        None => Err("oxshmem did not write it: give a file of `oxshmem run --trace`".into()),
        Some(Head { format, .. }) if format != FORMAT => Err(format!(
            "it has format {format}, and this oxshmem reads format {FORMAT}: use the one that wrote it"
        )),
        Some(head) if !(1..=MAX_PES as u64).contains(&head.pes) => {
            Err("its head is damaged".into())
        }
        Some(head) => Ok(head),
    }
}

impl Trace {
    /// Reads a file, in time and memory that are in proportion to its size. A last packet that is
    /// cut short is passed over.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&load(path)?, &|_, time| time).map_err(|cause| unreadable(path, cause))
    }

    /// `correct` gives what a time on the track of some uuid should have been.
    pub(crate) fn parse(bytes: &[u8], correct: &dyn Fn(u64, u64) -> u64) -> Result<Self, String> {
        let mut rest = bytes;
        let head = take_head(&mut rest)?;
        let (jobs, pes, complete) = (head.jobs, head.pes as u32, head.unfinished == 0);
        let trace = Self { jobs, pes, complete, ..Self::default() };
        let mut reader = Reader { trace, start: head.start, ..Reader::default() };
        for number in 0.. {
            let at = bytes.len() - rest.len();
            let Some(packet) = Packet::take(&mut rest) else { break };
            let taken = packet.and_then(|packet| reader.take(packet, number, correct));
            taken.map_err(|why| format!("it is damaged at byte {at}: {why}"))?;
        }
        let mut trace = reader.trace;
        trace.flows = flows::find(&trace);
        Ok(trace)
    }
}

#[derive(Default)]
struct Reader {
    trace: Trace,
    start: u64,
    /// By uuid, each track's index and its open slices.
    tracks: HashMap<u64, (u32, Vec<usize>)>,
    /// By sequence and interned number, each name's index.
    interned: HashMap<(u32, u64), u32>,
    indices: HashMap<String, u32>,
}

/// The variant whose interned number is `iid`.
fn variant<T: VariantArray + Copy>(iid: u64) -> Option<T> {
    T::VARIANTS.get(iid.checked_sub(1)? as usize).copied()
}

fn number(event: &Event, key: Key) -> Option<u64> {
    event.arguments.iter().find(|it| variant(it.name_iid) == Some(key))?.number
}

impl Reader {
    fn take(
        &mut self,
        packet: Packet,
        at: u32,
        correct: &dyn Fn(u64, u64) -> u64,
    ) -> Result<(), String> {
        // The files that PEs have written separately may be joined end to end.
        if Head::of(&packet).is_some_and(|head| head.start != self.start) {
            return Err("another run's trace begins there".into());
        }
        let trace = &mut self.trace;
        for proto::Name { iid, name } in packet.interned.into_iter().flat_map(|it| it.names) {
            let index = self.indices.entry(name).or_insert_with_key(|name| {
                trace.names.push(name.clone());
                trace.names.len() as u32 - 1
            });
            self.interned.insert((packet.sequence, iid), *index);
        }
        if let Some(track) = packet.track.as_ref().filter(|track| track.process.is_some()) {
            trace.pes = trace.pes.max(proto::pe_of(track.uuid) + 1);
        }
        if let Some(track) = packet.track
            && let Some(name) = track.thread.map(|it| it.name).or(track.parent_uuid.and(track.name))
        {
            self.tracks.insert(track.uuid, (trace.tracks.len() as u32, Vec::new()));
            let (job, pe) = (proto::job_of(track.uuid), proto::pe_of(track.uuid));
            trace.tracks.push(TrackName { job, pe, name });
        }
        let Some(event) = packet.event else { return Ok(()) };
        let pe = proto::pe_of(event.track_uuid);
        if event.name.as_deref() == Some(proto::DROPPED) {
            let dropped = trace.dropped.entry(pe).or_default();
            *dropped = dropped.saturating_add(number(&event, Key::Count).unwrap_or(0));
        }
        if ![proto::SLICE_BEGIN, proto::SLICE_END].contains(&event.kind) {
            return Ok(());
        }
        let time = correct(event.track_uuid, packet.timestamp.ok_or("a slice has no time")?);
        let (track, open) = self.tracks.get_mut(&event.track_uuid).ok_or("a slice has no track")?;
        if event.kind == proto::SLICE_BEGIN {
            let category = event.category_iids.first().and_then(|&iid| variant(iid));
            let name = self.interned.get(&(packet.sequence, event.name_iid));
            trace.slices.push(Slice {
                track: *track,
                name: *name.ok_or("a slice has no name")?,
                category: category.ok_or("a slice has no category")?,
                depth: open.len() as u32,
                begin: time,
                end: None,
                op: Op::NONE,
                caller: None,
                packets: [at; 2],
            });
            open.push(trace.slices.len() - 1);
        } else {
            let slice = &mut trace.slices[open.pop().ok_or("a slice ends that did not begin")?];
            let verb = event.arguments.iter().find_map(|it| it.text.as_ref()?.parse().ok());
            let [peer, bytes, offset, value] = [Key::Peer, Key::Bytes, Key::Offset, Key::Value]
                .map(|key| number(&event, key).unwrap_or(0));
            let caller = number(&event, Key::Workgroup).zip(number(&event, Key::Thread));
            slice.op =
                Op { verb: verb.unwrap_or_default(), peer: peer as u32, bytes, offset, value };
            slice.caller = caller.map(|(workgroup, thread)| [workgroup as u32, thread as u32]);
            (slice.end, slice.packets[1]) = (Some(time), at);
        }
        Ok(())
    }
}
