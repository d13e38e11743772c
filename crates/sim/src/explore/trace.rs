//! What a run keeps of its events: the steps that a story tells, and a digest of the state.
//!
//! A PE's closure is a function of what it has learnt. So two runs are in the same state if their
//! PEs have made as many calls and learnt the same, the heaps are equal, and the same pieces are
//! ready. Digests are sums, so the order of independent steps does not show in them.

use std::hash::{DefaultHasher, Hash, Hasher};

use oxshmem_core::transport::Fetch;
use oxshmem_core::{ContextId, Offset, Pe};

use crate::{Event, Local, Memory, Names, Observer, Operation, Part, Step, Transfer};

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What one PE has done and learnt. The library's own polls leave no mark.
#[derive(Clone, Copy, Default, Hash)]
pub struct Past {
    calls: u64,
    learnt: u64,
}

pub struct Trace {
    memory: Memory,
    pub pasts: Vec<Past>,
    /// The steps that are the program's, and the fence with which each collective begins.
    pub steps: Vec<Event>,
}

impl Trace {
    pub fn new(memory: Memory) -> Self {
        Self { pasts: vec![Past::default(); memory.n_pes()], memory, steps: Vec::new() }
    }

    fn is_the_programs(&self, local: Option<Local>) -> bool {
        matches!(local, Some(Local::At(at)) if self.memory.is_the_programs(at))
    }

    /// A digest of bytes that a step has just touched.
    pub fn bytes(&self, pe: Pe, at: Offset, bytes: usize) -> u64 {
        // SAFETY: the step touched that range, and only the exploring thread runs.
        digest(unsafe { std::slice::from_raw_parts(self.memory.address(pe, at), bytes) })
    }

    /// The steps as sentences, from the first that touches the program's memory.
    pub fn story(&self, names: &Names) -> Vec<String> {
        let is_order = |it: &&Event| matches!(it.step, Step::Fence { .. } | Step::Quiet { .. });
        let mut last = vec![String::new(); self.pasts.len()];
        let sentences = self.steps.iter().skip_while(is_order).filter_map(|event| {
            let text = match event.step {
                Step::Fence { context: ContextId::COLLECTIVE, .. } => {
                    format!("{} joins a collective", event.pe)
                }
                _ => event.tell(names),
            };
            (std::mem::replace(&mut last[event.pe.index()], text.clone()) != text).then_some(text)
        });
        sentences.collect()
    }
}

impl Observer for Trace {
    fn observe(&mut self, event: Event) {
        let (pe, calls) = (event.pe, self.pasts[event.pe.index()].calls);
        let own = |context| context != ContextId::COLLECTIVE;
        let (is_told, is_call, learnt) = match event.step {
            Step::Issue { operation, .. } => {
                let copied = match operation {
                    Operation::Put { source, bytes, .. } => match self.memory.locate(pe, source) {
                        Local::At(at) if operation.copies_its_source() => {
                            digest((calls, self.bytes(pe, at, bytes)))
                        }
                        _ => 0,
                    },
                    _ => 0,
                };
                (own(operation.remote().context), true, copied)
            }
            Step::Land { serial, operation, ref part, value } => {
                let at = operation.remote();
                let learnt = match (operation, part) {
                    (Operation::Get { .. }, Part::Bytes(range)) => {
                        let read = self.bytes(at.pe, at.offset + range.start, range.len());
                        digest((serial, range, read))
                    }
                    (Operation::Atomic { fetch, .. }, Part::Update) if fetch != Fetch::No => {
                        digest((serial, value))
                    }
                    _ => 0,
                };
                (own(at.context), false, learnt)
            }
            Step::Fence { .. } => (true, true, 0),
            Step::Quiet { context, .. } => (own(context), true, 0),
            Step::Local(Transfer { dest, source, bytes, .. }) => {
                let learnt = match source {
                    Some(Local::At(at)) if self.is_the_programs(source) => {
                        digest((calls, self.bytes(pe, at, bytes)))
                    }
                    _ => 0,
                };
                let is_seen = self.is_the_programs(dest) || self.is_the_programs(source);
                (is_seen, is_seen, learnt)
            }
        };
        let past = &mut self.pasts[pe.index()];
        past.calls += u64::from(is_call);
        past.learnt = past.learnt.wrapping_add(learnt);
        if is_told {
            self.steps.push(event);
        }
    }
}
