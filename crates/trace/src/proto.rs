//! The part of Perfetto's `trace.proto` that is used, with its field numbers.

use prost::Message;
use strum::{EnumString, IntoStaticStr, VariantArray};

/// The version of our use of it: the head, categories, arguments and tracks' numbers.
pub const FORMAT: u64 = 1;

/// The byte before each packet: field 1 of `Trace`, with a length.
pub const PACKET_TAG: u8 = 0x0a;

pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;

pub const SLICE_BEGIN: i32 = 1;
pub const SLICE_END: i32 = 2;
pub const INSTANT: i32 = 3;

/// The instant that says what the file is.
pub const HEAD: &str = "oxshmem trace";
/// It lies within this many bytes of the start.
pub const HEAD_BYTES: u64 = 4096;
/// The instant that counts slices that found no room.
pub const DROPPED: &str = "dropped events";

/// The names of a slice's arguments. Each one's interned number is its place here plus one.
#[derive(Clone, Copy, PartialEq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Key {
    Op,
    Peer,
    Bytes,
    Offset,
    Value,
    Workgroup,
    Thread,
    Count,
}

/// The track of a PE's process, or with `track` one of its own. A file's jobs count from 0.
pub fn track_uuid(job: u16, pe: u32, track: Option<u32>) -> u64 {
    u64::from(job) << 48 | u64::from(track.map_or(1, |track| track + 2)) << 16 | u64::from(pe)
}

pub fn job_of(track_uuid: u64) -> u16 {
    (track_uuid >> 48) as u16
}

pub fn pe_of(track_uuid: u64) -> u32 {
    (track_uuid as u16).into()
}

const _: () = assert!(oxshmem_core::MAX_PES <= 1 << 16);

#[derive(Clone, PartialEq, Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub event: Option<Event>,
    #[prost(message, optional, boxed, tag = "12")]
    pub interned: Option<Box<Interned>>,
    #[prost(uint32, tag = "13")]
    pub flags: u32,
    #[prost(message, optional, boxed, tag = "60")]
    pub track: Option<Box<TrackDescriptor>>,
}

impl Packet {
    pub fn append_to(&self, out: &mut Vec<u8>) {
        out.push(PACKET_TAG);
        self.encode_length_delimited(out).expect("a vector grows");
    }

    /// Takes the first packet of `bytes`. It gives `None` at their end, or if that cuts the packet.
    pub fn take(bytes: &mut &[u8]) -> Option<Result<Self, String>> {
        let (&tag, mut rest) = bytes.split_first()?;
        if tag != PACKET_TAG {
            return Some(Err("no packet begins there".into()));
        }
        let length = prost::decode_length_delimiter(&mut rest).ok()?;
        let (packet, rest) = rest.split_at_checked(length)?;
        Some(Self::decode(packet).map_err(|why| why.to_string()).inspect(|_| *bytes = rest))
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(uint64, repeated, packed = "false", tag = "3")]
    pub category_iids: Vec<u64>,
    #[prost(message, repeated, tag = "4")]
    pub arguments: Vec<Argument>,
    #[prost(int32, tag = "9")]
    pub kind: i32,
    #[prost(uint64, tag = "10")]
    pub name_iid: u64,
    #[prost(uint64, tag = "11")]
    pub track_uuid: u64,
    #[prost(string, optional, tag = "23")]
    pub name: Option<String>,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    pub flow_ids: Vec<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = "48")]
    pub terminating_flow_ids: Vec<u64>,
}

/// A `DebugAnnotation`.
#[derive(Clone, PartialEq, Message)]
pub struct Argument {
    #[prost(uint64, tag = "1")]
    pub name_iid: u64,
    #[prost(uint64, optional, tag = "3")]
    pub number: Option<u64>,
    #[prost(double, optional, tag = "5")]
    pub real: Option<f64>,
    #[prost(string, optional, tag = "6")]
    pub text: Option<String>,
    #[prost(string, optional, tag = "10")]
    pub name: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Interned {
    #[prost(message, repeated, tag = "1")]
    pub categories: Vec<Name>,
    #[prost(message, repeated, tag = "2")]
    pub names: Vec<Name>,
    #[prost(message, repeated, tag = "3")]
    pub keys: Vec<Name>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Name {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, optional, tag = "2")]
    pub name: Option<String>,
    #[prost(message, optional, tag = "3")]
    pub process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<Thread>,
    #[prost(uint64, optional, tag = "5")]
    pub parent_uuid: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Process {
    #[prost(int32, tag = "1")]
    pub pid: i32,
    #[prost(string, tag = "6")]
    pub name: String,
    #[prost(string, repeated, tag = "8")]
    pub labels: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    #[prost(int32, tag = "1")]
    pub pid: i32,
    #[prost(int64, tag = "2")]
    pub tid: i64,
    #[prost(string, tag = "5")]
    pub name: String,
}

/// What a file begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub format: u64,
    /// When PE 0 began the trace. It tells one run's file from another's.
    pub start: u64,
    /// How many PEs the first job has.
    pub pes: u64,
    /// How much of the file is whole packets. It and the next two are stored as doubles, which have
    /// one size.
    pub length: u64,
    /// How many jobs have begun.
    pub jobs: u64,
    /// How many of them have not finalized.
    pub unfinished: u64,
}

impl Head {
    const TRACK: u64 = 1;

    /// That of a file whose first job has begun.
    pub const fn new(start: u64, pes: u64) -> Self {
        Self { format: FORMAT, start, pes, length: 0, jobs: 1, unfinished: 1 }
    }

    /// Its size depends only on `format`, `start` and `pes`.
    pub fn encode(&self) -> Vec<u8> {
        let named = |name: &str| Argument { name: Some(name.into()), ..Default::default() };
        let number = |name, number| Argument { number: Some(number), ..named(name) };
        let real = |name, number| Argument { real: Some(number as f64), ..named(name) };
        let arguments = vec![
            number("format", self.format),
            number("pes", self.pes),
            number("complete", (self.unfinished == 0).into()),
            real("length", self.length),
            real("jobs", self.jobs),
            real("unfinished", self.unfinished),
        ];
        let (uuid, name) = (Self::TRACK, Some(HEAD.to_owned()));
        let track = TrackDescriptor { uuid, name: Some("job".into()), ..Default::default() };
        let event =
            Event { kind: INSTANT, track_uuid: uuid, name, arguments, ..Default::default() };
        // Sequence 1 is that of Perfetto's own service, and the PEs' follow this one.
        let (mut out, packet) = (Vec::new(), Packet { sequence: 2, ..Default::default() });
        Packet { track: Some(track.into()), ..packet.clone() }.append_to(&mut out);
        Packet { timestamp: Some(self.start), event: Some(event), ..packet }.append_to(&mut out);
        out
    }

    /// Takes the head from the front of `bytes`, if one is there.
    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        let mut rest = *bytes;
        Packet::take(&mut rest)?.ok()?.track.filter(|track| track.uuid == Self::TRACK)?;
        let head = Self::of(&Packet::take(&mut rest)?.ok()?)?;
        *bytes = rest;
        Some(head)
    }

    /// Only `format` is sure to be there in another version's.
    pub fn of(packet: &Packet) -> Option<Self> {
        let event = packet.event.as_ref().filter(|it| it.name.as_deref() == Some(HEAD))?;
        let find = |name| event.arguments.iter().find(|it| it.name.as_deref() == Some(name));
        let number = |name| find(name).and_then(|it| it.number);
        let real = |name| find(name).and_then(|it| it.real).map(|it| it as u64);
        Some(Self {
            format: number("format")?,
            start: packet.timestamp.unwrap_or(0),
            pes: number("pes").unwrap_or(0),
            length: real("length").unwrap_or(0),
            jobs: real("jobs").unwrap_or(1),
            unfinished: real("unfinished").unwrap_or((number("complete") != Some(1)).into()),
        })
    }
}
