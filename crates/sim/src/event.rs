//! What happens in a run, and how it is told. No address is printed, so a text repeats.

use std::fmt::{self, Write};
use std::ops::Range;

use oxshmem_core::transport::{AtomicOp, Completion, Fetch, SignalOp};
use oxshmem_core::{ContextId, Offset, Pe, Segment};

use crate::{Operation, Part};

/// An operation's number among those of the PE that issued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(pub u64);

/// A buffer of the calling PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    /// It is symmetric memory.
    At(Offset),
    /// It is other memory, at this address.
    Private(usize),
}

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
#[allow(missing_docs)]
pub enum Step {
    /// An operation sets out.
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

impl Event {
    /// The event as one sentence.
    pub fn tell(&self, names: &Names) -> String {
        let mut text = self.pe.to_string();
        self.step.tell(names, &mut text).expect("a string takes any text");
        text
    }
}

impl Step {
    fn tell(&self, names: &Names, out: &mut String) -> fmt::Result {
        let equals = |value: Option<u64>| value.map(|it| format!(" = {it}")).unwrap_or_default();
        match *self {
            Self::Issue { serial, operation } => {
                let (at, number) = (operation.remote(), serial.0);
                write!(out, " issues {} #{number}: ", verb(&operation))?;
                match operation {
                    Operation::Put { bytes, signal, .. } => {
                        write!(out, "{} on {}", names.of(at.offset, bytes), at.pe)?;
                        if let Some(signal) = signal {
                            let op = if signal.op == SignalOp::Set { "=" } else { "+=" };
                            write!(out, ", then {} {op} {}", names.of(signal.at, 8), signal.value)?;
                        }
                    }
                    Operation::Get { bytes, .. } => {
                        write!(out, "{} on {}", names.of(at.offset, bytes), at.pe)?;
                    }
                    Operation::Atomic { atomic, .. } => {
                        write!(out, "{} on {}", names.of(at.offset, atomic.width.bytes()), at.pe)?;
                        if atomic.op != AtomicOp::Fetch {
                            write!(out, ", with {}", atomic.operand)?;
                        }
                    }
                }
                tell_context(at.context, out)
            }
            Self::Land { serial, operation, ref part, value } => {
                let (at, number) = (operation.remote(), serial.0);
                write!(out, "'s {} #{number} ", verb(&operation))?;
                match (part, operation) {
                    (Part::Bytes(range), _) => {
                        let does = if operation.is_fenced() { "lands" } else { "reads" };
                        let place = names.of(at.offset + range.start, range.len());
                        // An allocation's messages tell how the heap happens to be aligned.
                        let value = value.filter(|_| at.offset.segment() == Segment::HEAP);
                        write!(out, "{does} on {}: {place}{}", at.pe, equals(value))
                    }
                    (Part::Update, Operation::Put { signal: Some(signal), .. }) => {
                        write!(out, "signals on {}: {}", at.pe, names.of(signal.at, 8))
                    }
                    (Part::Update, Operation::Atomic { atomic, .. }) => {
                        let place = names.of(at.offset, atomic.width.bytes());
                        write!(out, "lands on {} and finds {place}{}", at.pe, equals(value))
                    }
                    _ => write!(out, "brings back its value"),
                }
            }
            Self::Fence { context, target } | Self::Quiet { context, target } => {
                let is_fence = matches!(self, Self::Fence { .. });
                out.push_str(if is_fence { " fences" } else { " ends a quiet" });
                if let Some(target) = target {
                    write!(out, " toward {target}")?;
                }
                tell_context(context, out)
            }
            Self::Local(Transfer { dest, source, bytes, value }) => {
                let name = |local| match local {
                    Some(Local::At(at)) => Some(names.of(at, bytes)),
                    _ => None,
                };
                match (name(dest), name(source)) {
                    (Some(dest), Some(source)) => write!(out, " copies {source} to {dest}"),
                    (Some(dest), None) => write!(out, " writes {dest}{}", equals(value)),
                    (None, Some(source)) => write!(out, " reads {source}{}", equals(value)),
                    (None, None) => write!(out, " copies {bytes} private bytes"),
                }
            }
        }
    }
}

fn tell_context(context: ContextId, out: &mut String) -> fmt::Result {
    match context {
        ContextId::DEFAULT => Ok(()),
        ContextId::COLLECTIVE => write!(out, ", in a collective"),
        ContextId(id) => write!(out, ", in context {id}"),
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
