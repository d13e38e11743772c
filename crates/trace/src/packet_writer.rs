//! Turning one PE's slices into packets.

use std::collections::HashMap;

use oxshmem_core::{MAX_PES, Pe};
use strum::VariantArray;

use crate::proto::{self, Argument, Event, Interned, Key, Name, Packet, TrackDescriptor};
use crate::{Category, Op, Track, Verb};

#[derive(Clone, Copy, Default)]
struct Nesting {
    is_described: bool,
    open: u32,
    /// Slices within the open ones that were dropped.
    skipped: u32,
}

/// Writes slices, whose times are those of [`now`](crate::now). Once this PE has had its share of
/// the file, it only ends those that it has begun.
#[derive(Default)]
pub struct PacketWriter {
    job: u16,
    pe: u32,
    n_pes: u32,
    shift: i64,
    out: Vec<u8>,
    /// How many bytes may be written, `out` included.
    room: usize,
    names: HashMap<Box<str>, u64>,
    tracks: Vec<Nesting>,
    dropped: u64,
    /// How many slices begin in `out`, or are shown there as dropped.
    unsaved: u64,
}

fn numbered<T: VariantArray + Copy + Into<&'static str>>() -> Vec<Name> {
    T::VARIANTS.iter().zip(1..).map(|(&it, iid)| Name { iid, name: it.into().into() }).collect()
}

fn argument(key: Key, number: u64) -> Argument {
    Argument { name_iid: key as u64 + 1, number: Some(number), ..Default::default() }
}

impl PacketWriter {
    /// `shift` is added to each time.
    pub(crate) fn new(job: u16, pe: Pe, n_pes: usize, shift: i64, room: usize) -> Self {
        let mut writer =
            Self { job, pe: pe.0, n_pes: n_pes as u32, shift, room, ..Self::default() };
        let (system, pid) = (rustix::system::uname(), std::process::id());
        let mut labels = vec![format!("process {pid} on {}", system.nodename().to_string_lossy())];
        labels.extend((job > 0).then(|| format!("job {}", u32::from(job) + 1)));
        let process = Some(proto::Process { pid: writer.pid(), name: pe.to_string(), labels });
        let track = TrackDescriptor { uuid: writer.uuid(None), process, ..Default::default() };
        let interned =
            Interned { categories: numbered::<Category>(), names: vec![], keys: numbered::<Key>() };
        let (track, interned) = (Some(track.into()), Some(interned.into()));
        writer.write(Packet { track, interned, flags: proto::STATE_CLEARED, ..Default::default() });
        writer
    }

    /// Machines' own numbers for processes and threads may collide, so they appear only in names.
    fn pid(&self) -> i32 {
        // The first job's threads have the numbers that follow its PEs'.
        self.number() as i32 + if self.job == 0 { 1 } else { 1 << 30 }
    }

    /// No other PE of any job in the file has it.
    fn number(&self) -> u32 {
        u32::from(self.job) * MAX_PES as u32 + self.pe
    }

    fn uuid(&self, track: Option<Track>) -> u64 {
        proto::track_uuid(self.job, self.pe, track.map(|track| track.0))
    }

    fn write(&mut self, packet: Packet) {
        Packet { sequence: self.number() + 3, ..packet }.append_to(&mut self.out);
    }

    fn event(&mut self, time: u64, event: Event, interned: Option<Box<Interned>>) {
        let (timestamp, event) = (Some(time.saturating_add_signed(self.shift)), Some(event));
        let flags = proto::NEEDS_STATE;
        self.write(Packet { timestamp, event, interned, flags, ..Default::default() });
    }

    fn nesting(&mut self, track: Track) -> &mut Nesting {
        let index = track.0 as usize;
        if index >= self.tracks.len() {
            self.tracks.resize(index + 1, Nesting::default());
        }
        &mut self.tracks[index]
    }

    fn describe(&mut self, track: Track) {
        let mut descriptor = TrackDescriptor { uuid: self.uuid(Some(track)), ..Default::default() };
        match track.describe() {
            (name, true) => {
                let tid = 1 + MAX_PES as i64 + i64::from(track.0) * i64::from(self.n_pes);
                let tid = tid + i64::from(self.pe);
                descriptor.thread = Some(proto::Thread { pid: self.pid(), tid, name });
            }
            (name, false) => {
                (descriptor.name, descriptor.parent_uuid) = (Some(name), Some(self.uuid(None)));
            }
        }
        self.write(Packet { track: Some(descriptor.into()), ..Default::default() });
    }

    /// Begins a slice within those that are open on `track`.
    pub fn begin(&mut self, track: Track, time: u64, category: Category, name: &str) {
        if self.out.len() >= self.room {
            self.nesting(track).skipped += 1;
            return self.count_dropped(1);
        }
        self.nesting(track).open += 1;
        self.unsaved += 1;
        if !std::mem::replace(&mut self.nesting(track).is_described, true) {
            self.describe(track);
        }
        let mut interned = None;
        let name_iid = self.names.get(name).copied().unwrap_or_else(|| {
            let iid = self.names.len() as u64 + 1;
            self.names.insert(name.into(), iid);
            let names = vec![Name { iid, name: name.into() }];
            interned = Some(Interned { names, ..Default::default() }.into());
            iid
        });
        let event = Event {
            kind: proto::SLICE_BEGIN,
            track_uuid: self.uuid(Some(track)),
            category_iids: vec![category as u64 + 1],
            name_iid,
            ..Default::default()
        };
        self.event(time, event, interned);
    }

    /// Ends the innermost slice of `track`.
    pub fn end(&mut self, track: Track, time: u64, op: &Op) {
        self.end_in_kernel(track, time, op, None);
    }

    /// As [`end`](Self::end), and says which workgroup and which thread in it made the call.
    pub fn end_in_kernel(&mut self, track: Track, time: u64, op: &Op, caller: Option<[u32; 2]>) {
        match self.nesting(track) {
            Nesting { skipped: skipped @ 1.., .. } => return *skipped -= 1,
            Nesting { open: open @ 1.., .. } => *open -= 1,
            _ => return,
        }
        let numbers = [
            (Key::Peer, op.peer().map(u64::from)),
            (Key::Bytes, Some(op.bytes).filter(|&bytes| bytes > 0 || op.peer().is_some())),
            (Key::Offset, op.offset()),
            (Key::Value, op.value()),
            (Key::Workgroup, caller.map(|it| it[0].into())),
            (Key::Thread, caller.map(|it| it[1].into())),
        ];
        let verb = (op.verb != Verb::None).then(|| {
            let text = Some(<&str>::from(op.verb).into());
            Argument { text, number: None, ..argument(Key::Op, 0) }
        });
        let numbers = numbers.into_iter().filter_map(|(key, number)| Some(argument(key, number?)));
        let (arguments, track_uuid) =
            (verb.into_iter().chain(numbers).collect(), self.uuid(Some(track)));
        let event = Event { kind: proto::SLICE_END, track_uuid, arguments, ..Default::default() };
        self.event(time, event, None);
    }

    /// Counts slices that found no room on their way here.
    pub fn count_dropped(&mut self, slices: u64) {
        self.dropped += slices;
    }

    /// Shows how many slices have been dropped since it last did, if any have.
    pub(crate) fn show_dropped(&mut self, time: u64) {
        if self.dropped > 0 {
            self.unsaved += self.dropped;
            let arguments = vec![argument(Key::Count, std::mem::take(&mut self.dropped))];
            let (name, track_uuid) = (Some(proto::DROPPED.into()), self.uuid(None));
            let event = Event { name, track_uuid, arguments, ..Default::default() };
            self.event(time, Event { kind: proto::INSTANT, ..event }, None);
        }
    }

    pub(crate) fn end_all(&mut self, time: u64) {
        for track in (0..self.tracks.len() as u32).map(Track) {
            self.nesting(track).skipped = 0;
            while self.nesting(track).open > 0 {
                self.end(track, time, &Op::NONE);
            }
        }
    }

    /// Gives `save` the packets that have been written since the last call. If it fails, their
    /// slices count as dropped, and so do all later ones, which would refer to what is lost.
    pub(crate) fn save<E>(&mut self, save: impl FnOnce(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let (packets, unsaved) = (std::mem::take(&mut self.out), std::mem::take(&mut self.unsaved));
        self.room = self.room.saturating_sub(packets.len());
        save(&packets).inspect_err(|_| {
            (self.room, self.dropped) = (0, self.dropped + unsaved);
            self.tracks.iter_mut().for_each(|track| track.open = 0);
        })
    }
}
