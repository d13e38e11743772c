//! What a run keeps of its events: the steps that a story tells, and a digest of the state.
//!
//! A PE's closure is a function of what it has learnt. So two runs are in the same state if their
//! PEs have made as many calls and learnt the same, the heaps are equal, and the same pieces are
//! ready. Digests are sums, so the order of independent steps does not show in them.

use std::hash::{DefaultHasher, Hash, Hasher};

use oxshmem_core::transport::Fetch;
use oxshmem_core::{ContextId, Offset, Pe};

use crate::event::describe;
use crate::{Event, Local, Memory, Names, Observer, Operation, Part, Step, Transfer};

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What one PE has done and learnt. The library's own polls leave no mark.
#[derive(Clone, Copy, Default, Hash)]
pub struct History {
    calls: u64,
    learnt: u64,
}

pub struct Trace {
    memory: Memory,
    pub histories: Vec<History>,
    /// The steps that are the program's, and the fence with which each collective begins.
    pub steps: Vec<Event>,
}

impl Trace {
    pub fn new(memory: Memory) -> Self {
        Self { histories: vec![History::default(); memory.n_pes()], memory, steps: Vec::new() }
    }

    fn in_the_heap(&self, local: Option<Local>) -> Option<Offset> {
        local?.offset().filter(|&at| self.memory.is_the_programs(at))
    }

    /// A digest of bytes that a step has just touched.
    pub fn bytes(&self, pe: Pe, at: Offset, bytes: usize) -> u64 {
        // SAFETY: the step touched that range, and only the exploring thread runs.
        digest(unsafe { std::slice::from_raw_parts(self.memory.address(pe, at), bytes) })
    }

    /// The steps as sentences, from the first that touches the program's memory.
    pub fn story(&self, names: &Names) -> Vec<String> {
        let is_order = |it: &&Event| matches!(it.step, Step::Fence { .. } | Step::Quiet { .. });
        let mut last = vec![String::new(); self.histories.len()];
        let sentences = self.steps.iter().skip_while(is_order).filter_map(|event| {
            let text = match event.step {
                Step::Fence { context: ContextId::COLLECTIVE, .. } => {
                    format!("{} joins a collective", event.pe)
                }
                _ => describe(event, names),
            };
            (std::mem::replace(&mut last[event.pe.index()], text.clone()) != text).then_some(text)
        });
        sentences.collect()
    }
}

impl Observer for Trace {
    fn observe(&mut self, event: Event) {
        let (pe, calls) = (event.pe, self.histories[event.pe.index()].calls);
        let read = |at, bytes| digest((calls, self.bytes(pe, at, bytes)));
        let own = |context| context != ContextId::COLLECTIVE;
        let (is_told, is_call, learnt) = match event.step {
            Step::Issue { operation, .. } => {
                let copied = match operation {
                    Operation::Put { source, bytes, .. } if operation.copies_its_source() => {
                        self.memory.locate(pe, source).offset().map_or(0, |at| read(at, bytes))
                    }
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
                let (dest, source) = (self.in_the_heap(dest), self.in_the_heap(source));
                let is_seen = dest.or(source).is_some();
                (is_seen, is_seen, source.map_or(0, |at| read(at, bytes)))
            }
        };
        let history = &mut self.histories[pe.index()];
        history.calls += u64::from(is_call);
        history.learnt = history.learnt.wrapping_add(learnt);
        if is_told {
            self.steps.push(event);
        }
    }
}
