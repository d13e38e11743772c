//! Numbers that must not be mistaken for each other.

use std::fmt;

/// The most PEs that a job may have.
pub const MAX_PES: usize = 1 << 16;

/// A local buffer, and its size.
pub type Span = (*mut u8, usize);

/// A PE's number in the whole job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pe(pub u32);

impl Pe {
    /// The number, for indexing.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Pe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PE {}", self.0)
    }
}

/// A PE's number in a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TeamRank(pub u32);

impl TeamRank {
    /// The number, for indexing.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One ordering and completion domain of a PE. Fence and quiet act on one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextId(pub u32);

impl ContextId {
    /// The context of calls that name none, on the host and in kernels.
    pub const DEFAULT: Self = Self(crate::layout::DEFAULT_CONTEXT);
    /// The collectives' own context, so that they complete nothing of the program's by accident.
    pub const COLLECTIVE: Self = Self(crate::layout::COLLECTIVE_CONTEXT);
}

/// A block of memory that every PE has at the same size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment(u8);

impl Segment {
    /// The symmetric heap, then the kernels' team areas. It is the device's memory.
    pub const HEAP: Self = Self(0);
    /// The flags and scratch of host collectives. It is always host memory.
    pub const CONTROL: Self = Self(1);
    /// All segments, in the order of their indices.
    pub const ALL: [Self; 2] = [Self::HEAP, Self::CONTROL];

    /// The number, for indexing.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A place in symmetric memory, the same on every PE. In the heap its bits are the byte count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(u64);

impl Offset {
    const SEGMENT_SHIFT: u32 = 56;

    /// The place `bytes` into `segment`.
    #[inline]
    pub fn new(segment: Segment, bytes: usize) -> Self {
        Self(u64::from(segment.0) << Self::SEGMENT_SHIFT | bytes as u64)
    }

    /// The segment that holds the place.
    #[inline]
    pub fn segment(self) -> Segment {
        Segment((self.0 >> Self::SEGMENT_SHIFT) as u8)
    }

    /// One number for the place. In the heap it equals [`bytes`](Self::bytes).
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// How far into its segment the place is.
    #[inline]
    pub fn bytes(self) -> usize {
        (self.0 & ((1 << Self::SEGMENT_SHIFT) - 1)) as usize
    }
}

impl std::ops::Add<usize> for Offset {
    type Output = Self;

    #[inline]
    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

impl fmt::Debug for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}", ["heap", "control"][self.segment().index()], self.bytes())
    }
}
