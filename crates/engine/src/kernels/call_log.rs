//! The host's end of the log in which kernels, if they are built to, keep their calls for a trace.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use oxshmem_core::layout::{Activity, CallFacts, CallLog, CallRecord};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::transport::AtomicOp;
use oxshmem_core::transport::Width;
use oxshmem_core::{Result, bail};
use oxshmem_device::{Device, Grid, Kernel, Memory, Program, Stream, WordAccess, Words};
use oxshmem_trace::{Category, Op, PacketWriter, Track, Verb, bracket, now};
use strum::VariantArray;

/// How long one comparison of the clocks is trusted, as they drift.
const READING_LIFE_NS: u64 = 1_000_000_000;

/// An empty log of about `bytes`.
pub fn allocate(device: &Device, bytes: usize) -> Result<Memory> {
    let capacity = bytes / size_of::<CallRecord>();
    let memory = device.alloc(size_of::<CallLog>() + capacity * size_of::<CallRecord>())?;
    let log = CallLog { capacity: capacity as u64, ..Zeroable::zeroed() };
    // SAFETY: both ranges lie within the allocation.
    unsafe {
        device.fill(memory.ptr(), 0, memory.len())?;
        device.copy(memory.ptr(), (&raw const log).cast(), size_of_val(&log))?;
    }
    Ok(memory)
}

/// Turns a GPU's ticks into the trace's time.
struct Clock {
    kernel: Kernel,
    stream: Stream,
    word: Memory,
    /// A time, and the ticks then.
    reading: (u64, u64),
    tick_ns: u64,
    tried: u64,
}

impl Clock {
    fn new(device: &Device) -> Result<Self> {
        let program = Program::new("clock.hip", include_str!("clock.hip")).kernel("read_clock");
        let kernel = device.compile(&program)?.kernel("read_clock")?;
        let (stream, word) = (device.create_urgent_stream()?, device.alloc_pinned(8)?);
        let mut clock = Self { kernel, stream, word, reading: (0, 0), tick_ns: 1, tried: now() };
        let first = clock.read(Duration::from_secs(30))?;
        std::thread::sleep(Duration::from_millis(100));
        clock.reading = clock.read(Duration::from_secs(30))?;
        // GPUs' clocks tick every 1, 10 or 40 ns.
        let tick_ns =
            (clock.reading.0 - first.0) as f64 / (clock.reading.1 - first.1).max(1) as f64;
        clock.tick_ns = (tick_ns.round() as u64).max(1);
        Ok(clock)
    }

    /// It gives up after `time_limit`, since the program's kernels may be filling the GPU.
    fn read(&self, time_limit: Duration) -> Result<(u64, u64)> {
        bracket(|| {
            let (start, word) = (Instant::now(), self.word.ptr().cast::<u64>());
            // SAFETY: the kernel writes one word, which lasts until the device is drained.
            unsafe { self.stream.launch(&self.kernel, Grid::new(1, 1), (word,))? };
            while !self.stream.is_idle()? {
                if start.elapsed() > time_limit {
                    bail!(Device, "the device has not run a kernel in {time_limit:?}");
                }
            }
            // SAFETY: it is host memory, and the kernel has ended.
            Ok(unsafe { word.read_volatile() })
        })
    }

    fn time_of(&mut self, ticks: u64) -> u64 {
        if now() - self.tried > READING_LIFE_NS && self.stream.is_idle().unwrap_or(false) {
            self.reading = self.read(Duration::from_micros(200)).unwrap_or(self.reading);
            self.tried = now();
        }
        let (time, then) = self.reading;
        time.wrapping_add(ticks.wrapping_sub(then).wrapping_mul(self.tick_ns))
    }
}

/// Moves the log's records into the trace.
pub struct Reader {
    device: Device,
    log: Arc<Memory>,
    /// The CPU device's ticks are the trace's time already.
    clock: Option<Clock>,
    words: Words,
    dropped: u64,
    /// Calls overlap, so each takes a track that is free. These are by the end of their last call.
    rows: BTreeMap<(u64, u64), Track>,
}

impl Reader {
    pub fn new(device: &Device, log: Arc<Memory>) -> Result<Self> {
        let clock = (device.kind() != DeviceKind::Cpu).then(|| Clock::new(device)).transpose()?;
        let words = Words::new(device, device.capabilities())?;
        Ok(Self { device: device.clone(), log, clock, words, dropped: 0, rows: BTreeMap::new() })
    }

    fn fetch<T: Pod>(&self, offset: usize, count: usize) -> Result<Vec<T>> {
        let (mut values, bytes) = (vec![T::zeroed(); count], count * size_of::<T>());
        assert!(offset + bytes <= self.log.len());
        // SAFETY: both sides have that many bytes.
        unsafe { self.device.copy(values.as_mut_ptr().cast(), self.log.ptr().add(offset), bytes)? };
        Ok(values)
    }

    fn access(&mut self, offset: usize, access: WordAccess) -> Result<u64> {
        // SAFETY: callers name a word of the log's head.
        unsafe { self.words.run(self.log.ptr().add(offset), access) }
    }

    /// Takes the records that are whole, up to the end of the array.
    fn take(&mut self, writer: &mut PacketWriter) -> Result<Vec<CallRecord>> {
        let CallLog { mut tickets, freed, mut dropped, capacity, .. } = self.fetch(0, 1)?[0];
        // That copy may have torn the words that kernels change.
        if dropped != self.dropped {
            dropped = self.access(offset_of!(CallLog, dropped), WordAccess::Load(Width::Eight))?;
        }
        tickets = tickets.max(freed);
        writer.count_dropped(dropped - std::mem::replace(&mut self.dropped, dropped));
        let first = freed % capacity;
        let offset = size_of::<CallLog>() + first as usize * size_of::<CallRecord>();
        let drawn =
            self.fetch::<CallRecord>(offset, (tickets - freed).min(capacity - first) as usize)?;
        let whole =
            drawn.iter().zip(freed + 1..).take_while(|(it, number)| it.number == *number).count();
        if whole == 0 {
            return Ok(Vec::new());
        }
        // One copy may have read a record's fields before its number.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        let (records, freed) = (self.fetch(offset, whole)?, freed + whole as u64);
        self.access(offset_of!(CallLog, freed), WordAccess::Store(Width::Eight, freed))?;
        Ok(records)
    }

    /// A device that has failed gives no more, and the program hears of that by itself.
    pub fn write(&mut self, writer: &mut PacketWriter) {
        // Twice, as the records may go round the array's end.
        let mut records = [(); 2].map(|()| self.take(writer).unwrap_or_default()).concat();
        records.sort_unstable_by_key(|record| record.facts.begin);
        for CallRecord { number, facts, workgroup, thread, name } in records {
            let mut time = |ticks| self.clock.as_mut().map_or(ticks, |clock| clock.time_of(ticks));
            let begin = time(facts.begin);
            let end = time(facts.end).max(begin);
            let free = self.rows.range(..(begin, 0)).next_back().map(|(&key, _)| key);
            let track = free.and_then(|key| self.rows.remove(&key));
            let track = track.unwrap_or_else(|| Track::new("in kernels".into()));
            self.rows.insert((end, number), track);
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            writer.begin(track, begin, Category::Device, &String::from_utf8_lossy(name));
            writer.end_in_kernel(track, end, &op_of(facts), Some([workgroup, thread]));
        }
    }
}

fn op_of(CallFacts { bytes, offset, value, peer, activity, op, .. }: CallFacts) -> Op {
    let verb = match Activity::VARIANTS.get(usize::from(activity)) {
        Some(Activity::Put) => Verb::Put,
        Some(Activity::Get) => Verb::Get,
        Some(Activity::Wait) => Verb::Wait,
        Some(Activity::Atomic | Activity::Signal) => {
            AtomicOp::from_repr(op.into()).map_or(Verb::Update, crate::backend::verb_of)
        }
        _ => Verb::None,
    };
    Op { verb, peer, bytes, offset, value }
}

#[cfg(test)]
mod tests {
    use oxshmem_core::Settings;

    use super::*;

    /// The CPU device takes the place of a GPU: its ticks are the true answer.
    #[test]
    fn the_kernels_clock_is_found_by_reading_it() -> Result<()> {
        let (before, mut clock) = (now(), Clock::new(&Device::cpu(&Settings::default()))?);
        for ticks in [before, now() + 5_000_000_000] {
            assert!(clock.time_of(ticks).abs_diff(ticks) < 25_000_000);
        }
        Ok(())
    }
}
