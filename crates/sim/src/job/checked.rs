//! Tells `oxshmem check` of each step of the network, if its probe is in this process.

use oxshmem_core::probe::{self, Tag, Until, tell, word};
use oxshmem_core::transport::{Atomic, Completion, Fetch};
use oxshmem_core::{ContextId, Offset, Pe, Segment, SegmentSizes, shim};

use super::log::Log;
use crate::event::describe;
use crate::{Event, Local, Memory, Names, Observer, Operation, Part, Serial, Step, Transfer};

pub struct ProbeObserver {
    pub log: Log,
    memory: Memory,
}

/// Does a step and tells of it, with no other step of the job between the two.
pub fn atomically<R>(step: impl FnOnce() -> R) -> R {
    let _frozen = Until::new(Tag::Freeze, [], Tag::Unfreeze);
    step()
}

impl ProbeObserver {
    pub fn join(log: Log, memory: Memory, me: Pe, sizes: SegmentSizes, seed: u64) -> Self {
        if let Some(entry) = probe::preloaded() {
            // SAFETY: a preloaded library is never unloaded.
            unsafe { probe::install(entry) };
        }
        let heap = word(memory.address(me, Offset::new(Segment::HEAP, 0)));
        tell(Tag::Join, [me.0.into(), memory.n_pes() as u64, heap, sizes.heap_bytes as u64, seed]);
        Self { log, memory }
    }

    fn tell(&self, Event { pe, step }: &Event) {
        let address = |local| match local {
            Local::At(at) => self.memory.address(*pe, at).cast_const(),
            Local::Private(address) => std::ptr::without_provenance(address),
        };
        let order = |tag, context: ContextId, target: Option<Pe>| {
            tell(tag, [context.0.into(), target.map_or(0, |pe| u64::from(pe.0) + 1)]);
        };
        match *step {
            Step::Issue { serial, operation } => tell_issue(serial, operation),
            Step::Land { serial, operation, ref part, value } => {
                tell_landing(serial, operation, part, value.unwrap_or(0));
            }
            Step::Fence { context, target } => order(Tag::Fence, context, target),
            Step::Quiet { context, target } => order(Tag::Quiet, context, target),
            Step::Local(Transfer { dest: Some(dest), source, bytes, .. }) => {
                probe::copies(address(dest), source.map(address), bytes);
            }
            Step::Local(Transfer { source: Some(source), bytes, value: Some(value), .. }) => {
                tell(Tag::Load, [word(address(source)), bytes as u64, value]);
            }
            Step::Local(_) => {}
        }
    }
}

fn tell_issue(Serial(serial): Serial, operation: Operation) {
    let at = operation.remote();
    let (context, pe, offset) = (at.context.0.into(), at.pe.0.into(), at.offset.to_bits());
    let blocks = |completion| u64::from(completion == Completion::Blocking);
    let (tag, buffer, blocks, [signal, op]) = match operation {
        Operation::Put { source, signal, completion, .. } => {
            let signal = signal.map_or([0; 2], |it| [it.at.to_bits() + 1, it.atomic().op as u64]);
            (Tag::Put, word(source), blocks(completion), signal)
        }
        Operation::Get { dest, completion, .. } => {
            (Tag::Get, word(dest), blocks(completion), [0; 2])
        }
        Operation::Atomic { atomic, fetch, .. } => {
            let buffer = if let Fetch::Later(buffer) = fetch { word(buffer) } else { 0 };
            (Tag::Atomic, buffer, u64::from(fetch == Fetch::Now), [0, atomic.op as u64])
        }
    };
    tell(tag, [serial, context, pe, offset, buffer, operation.bytes() as u64, blocks, signal, op]);
}

fn tell_landing(Serial(serial): Serial, operation: Operation, part: &Part, old: u64) {
    let update = |atomic| tell(Tag::Update, [serial, changes(atomic, old).into()]);
    match (part, operation) {
        (Part::Bytes(range), Operation::Put { .. }) => {
            tell(Tag::Land, [serial, range.start as u64, range.end as u64])
        }
        (Part::Update, Operation::Put { signal: Some(signal), .. }) => update(signal.atomic()),
        (Part::Update, Operation::Atomic { atomic, .. }) => update(atomic),
        _ => 0,
    };
}

/// Whether `atomic` changes a word that holds `old`.
fn changes(atomic: Atomic, old: u64) -> bool {
    let mut word = old;
    // SAFETY: the word is aligned, and as wide as any.
    unsafe { shim::update((&raw mut word).cast(), atomic, shim::Ordering::Relaxed) };
    word != old
}

impl Observer for ProbeObserver {
    fn observe(&mut self, event: Event) {
        if probe::is_on() {
            self.tell(&event);
        }
        self.log.write(|| describe(&event, &Names::default()));
    }
}
