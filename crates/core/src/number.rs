//! The one list of number types, and how their values are compared and combined.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::transport::Width;
use crate::{Result, bail};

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

/// How a reduction combines values. Integers wrap; the bitwise operators take no floats.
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

/// Folds the second run of numbers into the first. Both are aligned for their type.
pub(crate) type Fold = fn(&mut [u8], &[u8]);

mod sealed {
    pub trait Arithmetic {
        fn fold(op: super::ReduceOp) -> Option<super::Fold>;
    }
}

/// A type that can be waited on and reduced: an integer or float of up to 8 bytes.
pub trait Number: Pod + PartialOrd + Send + Sync + sealed::Arithmetic {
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

    /// Refuses an operator that this type does not have.
    pub fn check(self, op: ReduceOp) -> Result<()> {
        self.fold(op).map(drop)
    }

    pub(crate) fn fold(self, op: ReduceOp) -> Result<Fold> {
        match with_number!(self, N => <N as sealed::Arithmetic>::fold(op)) {
            Some(fold) => Ok(fold),
            None => bail!(BadArgument, "{op:?} is bitwise and {self:?} is a float: use integers"),
        }
    }
}

#[multiversion::multiversion(targets("x86_64+avx2"))]
fn fold_with<N: Pod>(into: &mut [u8], from: &[u8], combine: impl Fn(N, N) -> N) {
    let from: &[N] = bytemuck::cast_slice(from);
    for (into, from) in bytemuck::cast_slice_mut(into).iter_mut().zip(from) {
        *into = combine(*into, *from);
    }
}

macro_rules! numbers {
    ([$($type:ident $kind:ident),*] $operators:tt) => { $(numbers!($type $kind $operators);)* };
    ($type:ident $kind:ident { $($op:ident $combine:expr),* }) => {
        impl Number for $type {
            const KIND: NumberKind = NumberKind::$kind;
        }

        impl sealed::Arithmetic for $type {
            fn fold(op: ReduceOp) -> Option<Fold> {
                // Max and min are spelt as in the device header, so NaNs come out alike in both.
                #[allow(unreachable_patterns)]
                Some(match op {
                    ReduceOp::Max => |x, y| fold_with::<Self>(x, y, |a, b| if b > a { b } else { a }),
                    ReduceOp::Min => |x, y| fold_with::<Self>(x, y, |a, b| if b < a { b } else { a }),
                    $(ReduceOp::$op => |x, y| fold_with::<Self>(x, y, $combine),)*
                    _ => return None,
                })
            }
        }
    };
}

numbers!([i8 I8, i16 I16, i32 I32, i64 I64, isize I64, u8 U8, u16 U16, u32 U32, u64 U64, usize U64] {
    Sum Self::wrapping_add, Prod Self::wrapping_mul, And |a, b| a & b, Or |a, b| a | b, Xor |a, b| a ^ b
});
numbers!([f16 F16, bf16 Bf16, f32 F32, f64 F64] { Sum |a, b| a + b, Prod |a, b| a * b });

const _: () = assert!(
    cfg!(all(target_pointer_width = "64", target_endian = "little")),
    "oxshmem needs a 64-bit little-endian machine"
);
