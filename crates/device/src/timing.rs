//! Streams' work in a trace. Each operation lies between two events, which the trace's writer
//! reads.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Pe, Result};
use oxshmem_trace::{self as trace, Category, PacketWriter, Track, Verb};

use crate::device::Handle;
use crate::driver::{Resource, StreamKind};
use crate::op::{Op, Raw, Transfer};
use crate::{Device, Event, MemoryOp};

/// The most work that is timed and not yet written. More is dropped from the trace.
const MAX_QUEUED: usize = 1 << 18;
/// A GPU gives the time between events as a float, which grows coarse, and its clock drifts.
const ANCHOR_LIFE_NS: u64 = 1_000_000_000;

/// Where the PEs' heaps lie in this process, by which a copy's or a signal's peer is known.
pub struct Heaps {
    /// This PE.
    pub me: Pe,
    /// The first address of each heap that is mapped, in order of address.
    pub starts: Vec<(usize, Pe)>,
    /// The size of each.
    pub bytes: usize,
}

/// What the trace shows of an operation.
type Slice = (Category, String, trace::Op);
/// A slice, and the events before and after it.
type Timed = (Slice, [Event; 2]);

struct Timer {
    device: Device,
    heaps: Heaps,
    /// By handle, the live streams that have had work.
    tracks: HashMap<usize, Track>,
    streams: usize,
    submitted: Vec<(Track, Timed)>,
    spare: Vec<[Event; 2]>,
    queued: usize,
    dropped: u64,
}

/// No call of the driver is made under its lock.
static TIMER: Mutex<Option<Timer>> = Mutex::new(None);

impl Heaps {
    fn at(&self, verb: Verb, address: usize) -> Option<trace::Op> {
        let &(start, pe) =
            self.starts[..self.starts.partition_point(|it| it.0 <= address)].last()?;
        let offset = Some(address - start).filter(|&offset| offset < self.bytes)? as u64;
        Some(trace::Op { verb, peer: pe.0, offset, ..trace::Op::NONE })
    }

    /// What a trace shows of `op`, if anything.
    fn describe<'a>(&self, op: &Op<'a>) -> Option<(Category, &'a str, trace::Op)> {
        let none = trace::Op::NONE;
        Some(match *op {
            Op::Launch { name, .. } | Op::Trampoline(name, ..) => (Category::Kernel, name, none),
            Op::Graph(_) => (Category::Kernel, "graph", none),
            Op::Transfer(Transfer::Fill { len, .. }) => {
                (Category::Copy, "fill", trace::Op { bytes: len as u64, ..none })
            }
            Op::Transfer(Transfer::Copy { dst, src, len }) => {
                let sides = [self.at(Verb::Put, dst.addr()), self.at(Verb::Get, src.addr())];
                let remote = sides.into_iter().flatten().find(|side| side.peer != self.me.0);
                (Category::Copy, "copy", trace::Op { bytes: len as u64, ..remote.unwrap_or(none) })
            }
            Op::MemoryOps(&[word]) => {
                let (address, value) = word.operands();
                let (name, details) = match word {
                    // A write outside the heaps only marks progress for the hang report.
                    MemoryOp::Write { .. } => ("signal", self.at(Verb::Set, address.addr())?),
                    _ => ("wait", self.at(Verb::Wait, address.addr()).unwrap_or(none)),
                };
                (Category::Stream, name, trace::Op { value, ..details })
            }
            _ => return None,
        })
    }
}

impl Timer {
    fn prepare(&mut self, stream: &Handle, op: &Op) -> Option<(Track, Slice)> {
        self.device.check_owns("stream", stream).ok()?;
        let (category, name, details) = self.heaps.describe(op)?;
        if self.queued >= MAX_QUEUED {
            self.dropped += 1;
            return None;
        }
        let track = *self.tracks.entry(stream.raw.addr()).or_insert_with(|| {
            let number = if stream.raw.is_null() { 0 } else { self.streams + 1 };
            self.streams = self.streams.max(number);
            Track::new(format!("stream {number}"))
        });
        Some((track, (category, name.into(), details)))
    }
}

/// Queues `op`, between two events if the trace shows it.
///
/// # Safety
/// As for the driver's `enqueue`.
#[cold]
pub(crate) unsafe fn enqueue(stream: &Handle, op: Op) -> Result<()> {
    // SAFETY: the caller's promise.
    let untimed = |op: Op| unsafe { stream.driver().enqueue(stream.raw, op) };
    // SAFETY: the stream is live.
    if unsafe { stream.driver().capture_id(stream.raw) }?.is_some() {
        return untimed(op);
    }
    if let Op::MemoryOps(words @ [_, _, ..]) = op {
        // SAFETY: the caller's promise.
        return words.chunks(1).try_for_each(|it| unsafe { enqueue(stream, Op::MemoryOps(it)) });
    }
    let prepared =
        lock(&TIMER).as_mut().and_then(|it| Some((it.prepare(stream, &op)?, it.spare.pop())));
    let Some(((track, slice), spare)) = prepared else {
        return untimed(op);
    };
    let device = &stream.device;
    let events =
        spare.map_or_else(|| Ok([device.create_event()?, device.create_event()?]), Result::Ok)?;
    [Op::Record(events[0].0.raw), op, Op::Record(events[1].0.raw)]
        .into_iter()
        .try_for_each(untimed)?;
    if let Some(timer) = &mut *lock(&TIMER) {
        timer.submitted.push((track, (slice, events)));
        timer.queued += 1;
    }
    Ok(())
}

/// Forgets a destroyed stream, so that the next one with its handle gets a new track.
pub(crate) fn forget(stream: Raw) {
    lock(&TIMER).as_mut().map(|timer| timer.tracks.remove(&stream.addr()));
}

/// An event whose time on the trace's clock is known.
struct Anchor {
    stream: Handle,
    time: u64,
    event: Event,
}

impl Anchor {
    fn new(device: &Device) -> Result<Self> {
        let raw = device.driver.create_stream(StreamKind::Apart)?;
        let stream = device.handle(Resource::Stream, raw);
        let (time, event) = Self::record_on(&stream)?;
        Ok(Self { stream, time, event })
    }

    fn record_on(stream: &Handle) -> Result<(u64, Event)> {
        trace::bracket(|| {
            let event = stream.device.create_event()?;
            // SAFETY: the stream and the event are live, and of one device.
            unsafe { stream.driver().enqueue(stream.raw, Op::Record(event.0.raw)) }?;
            event.synchronize().map(|()| event)
        })
    }

    fn time_of(&mut self, event: &Event) -> Result<Option<u64>> {
        if !event.is_done()? {
            return Ok(None);
        }
        if trace::now() - self.time > ANCHOR_LIFE_NS {
            (self.time, self.event) = Self::record_on(&self.stream)?;
        }
        let (after, before) = (event.elapsed_since(&self.event)?, self.event.elapsed_since(event)?);
        Ok(Some(self.time + after.as_nanos() as u64 - before.as_nanos() as u64))
    }
}

/// One stream's work that has not ended.
#[derive(Default)]
struct Pending {
    work: VecDeque<Timed>,
    /// Whether the first operation is open in the trace.
    has_begun: bool,
    /// The last time that was written. A new anchor must not move the next one before it.
    time: u64,
}

/// Times the work of a device's streams for as long as it lasts.
pub struct StreamTimes {
    /// The CPU device's events need none.
    anchor: Option<Anchor>,
    by_track: HashMap<Track, Pending>,
}

impl StreamTimes {
    /// There can be one in a process.
    pub fn new(device: &Device, heaps: Heaps) -> Result<Self> {
        let on_gpu = device.kind() != DeviceKind::Cpu;
        let anchor = on_gpu.then(|| Anchor::new(device)).transpose()?;
        let (tracks, streams, submitted, spare, queued, dropped) = Default::default();
        let device = device.clone();
        *lock(&TIMER) =
            Some(Timer { device, heaps, tracks, streams, submitted, spare, queued, dropped });
        Ok(Self { anchor, by_track: HashMap::new() })
    }

    /// Writes what has begun or ended since the last call. Work that failed ends at once.
    pub fn write(&mut self, writer: &mut PacketWriter) {
        if let Some(timer) = &mut *lock(&TIMER) {
            writer.count_dropped(std::mem::take(&mut timer.dropped));
            for (track, timed) in timer.submitted.drain(..) {
                self.by_track.entry(track).or_default().work.push_back(timed);
            }
        }
        let mut finished = Vec::new();
        for (&track, pending) in &mut self.by_track {
            while let Some(((category, name, details), events)) = pending.work.front() {
                let event = &events[usize::from(pending.has_begun)];
                let time = match &mut self.anchor {
                    Some(anchor) => anchor.time_of(event),
                    // SAFETY: the event is live, and the CPU device's.
                    None => unsafe { crate::cpu::instant_of(event.0.raw) }
                        .map(|it| it.map(trace::moment)),
                };
                let Some(time) = time.unwrap_or(Some(trace::now())) else { break };
                pending.time = pending.time.max(time);
                if pending.has_begun {
                    writer.end(track, pending.time, details);
                    finished.extend(pending.work.pop_front().map(|(_, events)| events));
                } else {
                    writer.begin(track, pending.time, *category, name);
                }
                pending.has_begun ^= true;
            }
        }
        if let Some(timer) = &mut *lock(&TIMER) {
            timer.queued = timer.queued.saturating_sub(finished.len());
            timer.spare.append(&mut finished);
        }
    }
}

impl Drop for StreamTimes {
    fn drop(&mut self) {
        let unlocked = lock(&TIMER).take();
        drop(unlocked);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use oxshmem_core::Settings;

    use super::*;

    /// The CPU device stands in for a GPU, and knows the true answer.
    #[test]
    fn an_anchor_times_events_on_both_sides_of_it() -> Result<()> {
        let device = Device::cpu(&Settings::default());
        let (stream, pause) = (device.create_stream()?, Duration::from_millis(50));
        let (early, late) = (device.create_event()?, device.create_event()?);
        stream.record(&early)?;
        early.synchronize()?;
        std::thread::sleep(pause);
        let mut anchor = Anchor::new(&device)?;
        std::thread::sleep(pause);
        stream.record(&late)?;
        late.synchronize()?;
        for event in [early, late] {
            // SAFETY: the event is live, and the CPU device's.
            let truth = trace::moment(unsafe { crate::cpu::instant_of(event.0.raw) }?.unwrap());
            let error = anchor.time_of(&event)?.unwrap().abs_diff(truth);
            assert!(Duration::from_nanos(error) < pause / 2, "it is {error} ns off");
        }
        Ok(())
    }
}
