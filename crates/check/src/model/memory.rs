//! How one PE's memory is laid out.
//!
//! A byte of the heap has one canonical address, however it is mapped: its offset plus [`HEAP`].

use std::collections::BTreeMap;

use super::calls::CallId;
use super::ranges::Bytes;

pub const HEAP: u64 = 1 << 60;

#[derive(Clone, Debug)]
pub struct Block {
    pub bytes: Bytes,
    pub allocated_by: CallId,
    pub freed_by: Option<CallId>,
}

/// A global or static variable of the program.
#[derive(Clone, Debug)]
pub struct Variable {
    pub bytes: Bytes,
    pub name: String,
}

/// What contains a byte, or else the nearest block before it.
#[derive(Clone, Debug)]
pub enum Region {
    Variable(Variable),
    Block(Block),
    Heap,
    Private,
}

#[derive(Default)]
pub struct Memory {
    heap: Bytes,
    /// The addresses of the program's variables, and the canonical address of the first.
    statics: (Bytes, u64),
    /// In order.
    variables: Vec<Variable>,
    blocks: BTreeMap<u64, Block>,
}

impl Memory {
    pub fn new(heap: u64, size: u64) -> Self {
        Self { heap: heap..heap + size, ..Self::default() }
    }

    pub fn share_statics(&mut self, [start, size, in_heap]: [u64; 3]) {
        self.statics = (start..start + size, self.canonical(in_heap));
    }

    pub fn set_variables(&mut self, mut variables: Vec<Variable>) {
        for Variable { bytes, .. } in &mut variables {
            *bytes = self.bytes(bytes.start, bytes.end - bytes.start);
        }
        variables.sort_by_key(|it| (it.bytes.start, it.bytes.end));
        self.variables = variables;
    }

    pub fn canonical(&self, address: u64) -> u64 {
        if self.heap.contains(&address) {
            HEAP + (address - self.heap.start)
        } else if self.statics.0.contains(&address) {
            self.statics.1 + (address - self.statics.0.start)
        } else {
            address
        }
    }

    pub fn bytes(&self, address: u64, size: u64) -> Bytes {
        let start = self.canonical(address);
        start..start.saturating_add(size)
    }

    /// Whether the byte is in the program's part of the heap.
    pub fn is_in_heap(&self, byte: u64) -> bool {
        byte.wrapping_sub(HEAP) < self.heap.end - self.heap.start
    }

    pub fn allocate(&mut self, bytes: Bytes, allocated_by: CallId) {
        while let Some((&start, block)) = self.blocks.range(..bytes.end).next_back()
            && block.bytes.end > bytes.start
        {
            self.blocks.remove(&start);
        }
        self.blocks.insert(bytes.start, Block { bytes, allocated_by, freed_by: None });
    }

    pub fn free(&mut self, start: u64, call: CallId) -> Option<Bytes> {
        let block = self.blocks.get_mut(&start)?;
        block.freed_by = Some(call);
        Some(block.bytes.clone())
    }

    fn block(&self, byte: u64) -> Option<&Block> {
        self.blocks.range(..=byte).next_back().map(|it| it.1)
    }

    pub fn is_freed(&self, byte: u64) -> bool {
        self.block(byte).is_some_and(|it| it.freed_by.is_some() && it.bytes.contains(&byte))
    }

    fn variable(&self, byte: u64) -> Option<&Variable> {
        let after = self.variables.partition_point(|it| it.bytes.start <= byte);
        self.variables[..after].last().filter(|it| it.bytes.contains(&byte))
    }

    pub fn region(&self, byte: u64) -> Region {
        match (self.variable(byte), self.block(byte)) {
            (Some(variable), _) => Region::Variable(variable.clone()),
            _ if !self.is_in_heap(byte) => Region::Private,
            (_, Some(block)) => Region::Block(block.clone()),
            (_, None) => Region::Heap,
        }
    }

    /// If `bytes` leave live memory, a byte of the block or variable that they overrun. A loop may
    /// cross from one block or variable into the next, but a single call may not.
    pub fn out_of_bounds(&self, bytes: &Bytes, is_one_call: bool) -> Option<u64> {
        let mut at = bytes.start;
        if is_one_call && self.variable(at).is_some_and(|it| it.bytes.end < bytes.end) {
            return Some(at);
        }
        while at < bytes.end && self.is_in_heap(at) {
            match self.block(at).filter(|it| it.freed_by.is_none()).map(|it| it.bytes.end) {
                Some(end) if end >= bytes.end || end > at && !is_one_call => at = end,
                _ => return Some(at),
            }
        }
        None
    }
}
