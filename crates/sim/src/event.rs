//! What happens in a run, and its text. No address is printed, so the text is reproducible.

use std::ops::Range;

use oxshmem_core::transport::{AtomicOp, Completion, Fetch, SignalOp};
use oxshmem_core::{ContextId, Offset, Pe, Segment};

use crate::{Local, Operation, Part};

/// An operation's number among those of the PE that issued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(pub u64);

/// A local read, write or copy.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// What is written, if it is memory.
    pub dest: Option<Local>,
    /// What is read, if it is memory.
    pub source: Option<Local>,
    /// How much.
    pub bytes: usize,
    /// The bytes as a number, if they make a word.
    pub value: Option<u64>,
}

/// One step of a run.
#[derive(Clone, Debug)]
pub struct Event {
    /// The PE that takes the step, or whose operation does.
    pub pe: Pe,
    /// What happens.
    pub step: Step,
}

/// What happens in an [`Event`].
#[derive(Clone, Debug)]
pub enum Step {
    /// An operation is issued.
    Issue { serial: Serial, operation: Operation },
    /// A part of it arrives. `value` is the word that it carried, or that an atomic replaced.
    Land { serial: Serial, operation: Operation, part: Part, value: Option<u64> },
    /// A fence is set.
    Fence { context: ContextId, target: Option<Pe> },
    /// A quiet returns.
    Quiet { context: ContextId, target: Option<Pe> },
    /// The PE reads or writes its own memory.
    Local(Transfer),
}

/// The names that a program has given to places in the heap.
#[derive(Clone, Debug, Default)]
pub struct Names(Vec<(Range<Offset>, usize, String)>);

impl Names {
    /// Calls the `count` elements of `element_bytes` at `start` by `name`, from now on.
    pub fn add(&mut self, name: &str, start: Offset, element_bytes: usize, count: usize) {
        let name = name.escape_debug().to_string();
        self.0.push((start..start + element_bytes * count, element_bytes, name));
    }

    /// The name of `bytes` bytes at `at`: `x`, `x[3]`, `x[0..2]` or `heap+128 (16 bytes)`.
    pub fn of(&self, at: Offset, bytes: usize) -> String {
        match self.0.iter().rfind(|(range, ..)| range.contains(&at)) {
            Some((range, element, name)) => {
                let start = at.bytes() - range.start.bytes();
                let (first, end) = (start / element, (start + bytes).div_ceil(*element));
                if range.start + *element == range.end {
                    name.clone()
                } else if end == first + 1 {
                    format!("{name}[{first}]")
                } else {
                    format!("{name}[{first}..{end}]")
                }
            }
            None if bytes == 8 => format!("{at:?}"),
            None => format!("{at:?} ({bytes} bytes)"),
        }
    }
}

/// The event as one sentence.
pub fn describe(Event { pe, step }: &Event, names: &Names) -> String {
    let equals = |value: Option<u64>| value.map(|it| format!(" = {it}")).unwrap_or_default();
    match *step {
        Step::Issue { serial: Serial(number), operation } => {
            let (at, verb) = (operation.remote(), verb(&operation));
            let (place, context) = (names.of(at.offset, operation.bytes()), in_context(at.context));
            let more = match operation {
                Operation::Put { signal: Some(signal), .. } => {
                    let op = if signal.op == SignalOp::Set { "=" } else { "+=" };
                    format!(", then {} {op} {}", names.of(signal.at, 8), signal.value)
                }
                Operation::Atomic { atomic, .. } if atomic.op != AtomicOp::Fetch => {
                    format!(", with {}", atomic.operand)
                }
                _ => String::new(),
            };
            format!("{pe} issues {verb} #{number}: {place} on {}{more}{context}", at.pe)
        }
        Step::Land { serial: Serial(number), operation, ref part, value } => {
            let at = operation.remote();
            let what = match (part, operation) {
                (Part::Bytes(range), _) => {
                    let does = if operation.is_fenced() { "lands" } else { "reads" };
                    let place = names.of(at.offset + range.start, range.len());
                    // An allocation's messages tell how the heap happens to be aligned.
                    let value = value.filter(|_| at.offset.segment() == Segment::HEAP);
                    format!("{does} on {}: {place}{}", at.pe, equals(value))
                }
                (Part::Update, Operation::Put { signal: Some(signal), .. }) => {
                    format!("signals on {}: {}", at.pe, names.of(signal.at, 8))
                }
                (Part::Update, Operation::Atomic { .. }) => {
                    let place = names.of(at.offset, operation.bytes());
                    format!("lands on {} and finds {place}{}", at.pe, equals(value))
                }
                _ => "brings back its value".into(),
            };
            format!("{pe}'s {} #{number} {what}", verb(&operation))
        }
        Step::Fence { context, target } | Step::Quiet { context, target } => {
            let does = if matches!(step, Step::Fence { .. }) { "fences" } else { "ends a quiet" };
            let toward = target.map(|target| format!(" toward {target}")).unwrap_or_default();
            format!("{pe} {does}{toward}{}", in_context(context))
        }
        Step::Local(Transfer { dest, source, bytes, value }) => {
            let name = |local: Option<Local>| Some(names.of(local?.offset()?, bytes));
            match (name(dest), name(source)) {
                (Some(dest), Some(source)) => format!("{pe} copies {source} to {dest}"),
                (Some(dest), None) => format!("{pe} writes {dest}{}", equals(value)),
                (None, Some(source)) => format!("{pe} reads {source}{}", equals(value)),
                (None, None) => format!("{pe} copies {bytes} private bytes"),
            }
        }
    }
}

fn in_context(context: ContextId) -> String {
    match context {
        ContextId::DEFAULT => String::new(),
        ContextId::COLLECTIVE => ", in a collective".into(),
        ContextId(id) => format!(", in context {id}"),
    }
}

fn verb(operation: &Operation) -> String {
    let (name, non_blocking) = match *operation {
        Operation::Put { signal, completion, .. } => {
            (signal.map_or("put", |_| "put_signal"), completion == Completion::NonBlocking)
        }
        Operation::Get { completion, .. } => ("get", completion == Completion::NonBlocking),
        Operation::Atomic { atomic, fetch, .. } => {
            let [posted, fetching] = match atomic.op {
                AtomicOp::Fetch => ["fetch"; 2],
                AtomicOp::Swap => ["set", "swap"],
                AtomicOp::CompareSwap => ["compare_swap"; 2],
                AtomicOp::Add => ["add", "fetch_add"],
                AtomicOp::And => ["and", "fetch_and"],
                AtomicOp::Or => ["or", "fetch_or"],
                AtomicOp::Xor => ["xor", "fetch_xor"],
            };
            (if fetch == Fetch::No { posted } else { fetching }, matches!(fetch, Fetch::Later(_)))
        }
    };
    format!("{name}{}", if non_blocking { "_nbi" } else { "" })
}
