//! The typed atomics, from one list of types for each operation.

use oxshmem_core::Number;
use oxshmem_core::transport::{Atomic, AtomicOp, Fetch};
use oxshmem_engine::process::DEFAULT_HANDLE;
use pastey::paste;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::boundary::{Call, add_functions, pointer};

/// Updates `pe`'s copy of `dest`. If `FETCHES`, it gives the old value.
fn update<N: Number, const FETCHES: bool>(
    call: Call,
    op: AtomicOp,
    (dest, pe): (usize, i32),
    [expected, operand]: [N; 2],
) -> PyResult<Option<N>> {
    let (operand, expected) = (operand.to_word(), expected.to_word());
    let atomic = Atomic { op, width: N::WIDTH, operand, expected };
    let old = call.transfer(size_of::<N>(), |process| {
        let fetch = if FETCHES { Fetch::Now } else { Fetch::No };
        // SAFETY: no old value is stored later.
        unsafe { process.atomic((DEFAULT_HANDLE, pe), pointer(dest), atomic, fetch) }
    })?;
    Ok(FETCHES.then(|| N::from_word(old)))
}

macro_rules! number {
    (int) => {
        i32
    };
    (long) => {
        i64
    };
    (longlong) => {
        i64
    };
    (uint32) => {
        u32
    };
    (uint64) => {
        u64
    };
    (size) => {
        usize
    };
    (ptrdiff) => {
        isize
    };
    (float) => {
        f32
    };
    (double) => {
        f64
    };
}

/// A row gives an operation's name, its value parameters, what it does, the values that it expects
/// and applies, whether it fetches, and its types.
macro_rules! atomics {
    ($(#[doc = $doc:literal] $name:ident $values:tt $op:ident $words:tt $fetches:tt [$($type:ident)*];)*) => {
        $($(atomics!($doc $type $name $values $op $words $fetches);)*)*

        pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
            paste! {
                add_functions!(module: $($([<rocshmem_ $type _atomic_ $name>],)*)*);
                let names = [$($(stringify!([<rocshmem_ $type _atomic_ $name>]),)*)*];
            }
            module.add("_AMO_NAMES", PyTuple::new(module.py(), names)?)
        }
    };
    ($doc:literal $type:ident $name:ident ($($value:ident),*) $op:ident [$($word:tt),*] $fetches:tt) => {
        paste! {
            #[doc = $doc]
            #[pyfunction]
            fn [<rocshmem_ $type _atomic_ $name>](
                py: Python,
                dest: usize,
                $($value: number!($type),)*
                pe: i32,
            ) -> PyResult<Option<number!($type)>> {
                let call = Call(py, stringify!([<rocshmem_ $type _atomic_ $name>]));
                update::<_, $fetches>(call, AtomicOp::$op, (dest, pe), [$($word as number!($type)),*])
            }
        }
    };
}

atomics! {
    /// Gives `pe`'s copy of `dest`.
    fetch() Fetch [0, 0] true [int long uint32 uint64 size ptrdiff float double];
    /// Replaces `pe`'s copy of `dest`, by the next quiet.
    set(value) Swap [0, value] false [int long longlong uint32 uint64 size ptrdiff float double];
    /// Replaces `pe`'s copy of `dest`, and gives the old value.
    swap(value) Swap [0, value] true [int long uint32 uint64 size ptrdiff float double];
    /// Replaces `pe`'s copy of `dest` if it equals `cond`, and gives the old value.
    compare_swap(cond, value) CompareSwap [cond, value] true [int long uint32 uint64 size ptrdiff];
    /// Adds to `pe`'s copy of `dest`, by the next quiet.
    add(value) Add [0, value] false [int long longlong uint32 uint64 size ptrdiff];
    /// Adds to `pe`'s copy of `dest`, and gives the old value.
    fetch_add(value) Add [0, value] true [int long uint32 uint64 size ptrdiff];
    /// Adds 1 to `pe`'s copy of `dest`, by the next quiet.
    inc() Add [0, 1] false [int long longlong uint32 uint64 size ptrdiff];
    /// Adds 1 to `pe`'s copy of `dest`, and gives the old value.
    fetch_inc() Add [0, 1] true [int long uint32 uint64 size ptrdiff];
    /// Clears the bits of `pe`'s copy of `dest` that `value` lacks, by the next quiet.
    and(value) And [0, value] false [uint32 uint64];
    /// Clears the bits of `pe`'s copy of `dest` that `value` lacks, and gives the old value.
    fetch_and(value) And [0, value] true [uint32 uint64];
    /// Sets the bits of `value` in `pe`'s copy of `dest`, by the next quiet.
    or(value) Or [0, value] false [uint32 uint64];
    /// Sets the bits of `value` in `pe`'s copy of `dest`, and gives the old value.
    fetch_or(value) Or [0, value] true [uint32 uint64];
    /// Flips the bits of `value` in `pe`'s copy of `dest`, by the next quiet.
    xor(value) Xor [0, value] false [uint32 uint64];
    /// Flips the bits of `value` in `pe`'s copy of `dest`, and gives the old value.
    fetch_xor(value) Xor [0, value] true [uint32 uint64];
}
