//! Number types and word widths, and the comparisons, reductions and atomics on them.

use bytemuck::Pod;
use half::{bf16, f16};

/// The size of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[allow(missing_docs)]
pub enum Width {
    One = 1,
    Two = 2,
    Four = 4,
    Eight = 8,
}

impl Width {
    /// The width of `bytes` bytes, if they make a word.
    #[inline]
    pub const fn from_bytes(bytes: usize) -> Option<Self> {
        Self::from_repr(bytes)
    }

    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> usize {
        self as usize
    }
}

/// The updates that a word can take. They act on bits, so floats use them too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub enum AtomicOp {
    /// Leaves the word as it is.
    Fetch,
    /// Replaces the word.
    Swap,
    /// Replaces the word if it equals the expected value.
    CompareSwap,
    /// Adds, and wraps.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
}

/// One update of one word. Narrow values stand in the low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// What is done.
    pub op: AtomicOp,
    /// The word's size.
    pub width: Width,
    /// The value to store, add or combine.
    pub operand: u64,
    /// What [`AtomicOp::CompareSwap`] must find.
    pub expected: u64,
}

/// How a waited-for word is compared with a value. The word stands on the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
#[allow(missing_docs)]
pub enum Compare {
    Eq,
    Ne,
    Gt,
    Ge,
    Lt,
    Le,
}

impl Compare {
    #[inline]
    pub(crate) fn holds<N: Number>(self, seen: N, value: N) -> bool {
        match self {
            Self::Eq => seen == value,
            Self::Ne => seen != value,
            Self::Gt => seen > value,
            Self::Ge => seen >= value,
            Self::Lt => seen < value,
            Self::Le => seen <= value,
        }
    }
}

/// How a reduction combines values. Integers wrap, and the bitwise operators take no floats. Any NaN
/// reaches a minimum or a maximum. 16-bit floats are combined as `f32`, and rounded once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum ReduceOp {
    Sum,
    Max,
    Min,
    Prod,
    And,
    Or,
    Xor,
}

/// A [`Number`] type as a value, for callers that are not generic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
#[allow(missing_docs)]
pub enum NumberKind {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

/// Evaluates `$body` with `$N` standing for the type of a [`NumberKind`].
#[macro_export]
macro_rules! with_number {
    ($kind:expr, $N:ident => $body:expr) => {
        $crate::with_number!($kind, $N, $body, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16,
            U32 u32, U64 u64, F16 $crate::half::f16, Bf16 $crate::half::bf16, F32 f32, F64 f64)
    };
    ($kind:expr, $N:ident, $body:expr, $($name:ident $type:ty),*) => {
        match $kind {
            $($crate::NumberKind::$name => {
                type $N = $type;
                $body
            })*
        }
    };
}

mod sealed {
    pub trait Sealed {}
}

/// A type that can be waited on and reduced: an integer or float of up to 8 bytes.
pub trait Number: Pod + PartialOrd + Send + Sync + sealed::Sealed {
    #[doc(hidden)]
    const KIND: NumberKind;
    #[doc(hidden)]
    const WIDTH: Width = Width::from_bytes(size_of::<Self>()).unwrap();

    #[doc(hidden)]
    #[inline]
    fn to_word(self) -> u64 {
        let mut word = [0; 8];
        word[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(&self));
        u64::from_le_bytes(word)
    }

    #[doc(hidden)]
    #[inline]
    fn from_word(word: u64) -> Self {
        bytemuck::pod_read_unaligned(&word.to_le_bytes()[..size_of::<Self>()])
    }
}

impl NumberKind {
    /// The size of one number in bytes.
    pub fn bytes(self) -> usize {
        with_number!(self, N => size_of::<N>())
    }

    /// The same size, as a word's.
    pub fn width(self) -> Width {
        with_number!(self, N => N::WIDTH)
    }
}

macro_rules! numbers {
    ($($type:ident $kind:ident),*) => {$(
        impl Number for $type {
            const KIND: NumberKind = NumberKind::$kind;
        }

        impl sealed::Sealed for $type {}
    )*};
}

numbers!(i8 I8, i16 I16, i32 I32, i64 I64, isize I64, u8 U8, u16 U16, u32 U32, u64 U64, usize U64);
numbers!(f16 F16, bf16 Bf16, f32 F32, f64 F64);

const _: () = assert!(
    cfg!(all(target_pointer_width = "64", target_endian = "little")),
    "oxshmem needs a 64-bit little-endian machine"
);
