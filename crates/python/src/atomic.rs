//! The typed atomics, from one list of types for each operation.

use oxshmem_core::Number;
use oxshmem_core::transport::{Atomic, AtomicOp, Fetch};
use oxshmem_engine::process::DEFAULT_HANDLE;
use pastey::paste;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::boundary::{Call, pointer};

/// Updates `pe`'s copy of `dest`. If `FETCHES`, it returns the old value.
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

/// The types, by the names that they have in rocSHMEM's calls.
#[allow(non_camel_case_types)]
mod c {
    pub type int = i32;
    pub type long = i64;
    pub type longlong = i64;
    pub type uint32 = u32;
    pub type uint64 = u64;
    pub type size = usize;
    pub type ptrdiff = isize;
    pub type float = f32;
    pub type double = f64;
}

/// A row gives an operation's name, its value parameters, what it does, the values that it expects
/// and applies, whether it fetches, and its types.
macro_rules! atomics {
    ($(#[doc = $doc:literal] $name:ident $values:tt $op:ident $words:tt $fetches:tt [$($type:ident)*];)*) => {
        $($(atomics!($doc $type $name $values $op $words $fetches);)*)*

        pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
            paste! {
                $($(module.add_function(wrap_pyfunction!([<rocshmem_ $type _atomic_ $name>], module)?)?;)*)*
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
                $($value: c::$type,)*
                pe: i32,
            ) -> PyResult<Option<c::$type>> {
                let call = Call(py, stringify!([<rocshmem_ $type _atomic_ $name>]));
                update::<_, $fetches>(call, AtomicOp::$op, (dest, pe), [$($word as c::$type),*])
            }
        }
    };
}

atomics! {
    /// Returns `pe`'s copy of `dest`.
    fetch() Fetch [0, 0] true [int long uint32 uint64 size ptrdiff float double];
    /// Replaces `pe`'s copy of `dest`, by the next quiet.
    set(value) Swap [0, value] false [int long longlong uint32 uint64 size ptrdiff float double];
    /// Replaces `pe`'s copy of `dest`, and returns the old value.
    swap(value) Swap [0, value] true [int long uint32 uint64 size ptrdiff float double];
    /// Replaces `pe`'s copy of `dest` if it equals `cond`, and returns the old value.
    compare_swap(cond, value) CompareSwap [cond, value] true [int long uint32 uint64 size ptrdiff];
    /// Adds to `pe`'s copy of `dest`, by the next quiet.
    add(value) Add [0, value] false [int long longlong uint32 uint64 size ptrdiff];
    /// Adds to `pe`'s copy of `dest`, and returns the old value.
    fetch_add(value) Add [0, value] true [int long uint32 uint64 size ptrdiff];
    /// Adds 1 to `pe`'s copy of `dest`, by the next quiet.
    inc() Add [0, 1] false [int long longlong uint32 uint64 size ptrdiff];
    /// Adds 1 to `pe`'s copy of `dest`, and returns the old value.
    fetch_inc() Add [0, 1] true [int long uint32 uint64 size ptrdiff];
    /// Clears the bits of `pe`'s copy of `dest` that `value` lacks, by the next quiet.
    and(value) And [0, value] false [uint32 uint64];
    /// Clears the bits of `pe`'s copy of `dest` that `value` lacks, and returns the old value.
    fetch_and(value) And [0, value] true [uint32 uint64];
    /// Sets the bits of `value` in `pe`'s copy of `dest`, by the next quiet.
    or(value) Or [0, value] false [uint32 uint64];
    /// Sets the bits of `value` in `pe`'s copy of `dest`, and returns the old value.
    fetch_or(value) Or [0, value] true [uint32 uint64];
    /// Flips the bits of `value` in `pe`'s copy of `dest`, by the next quiet.
    xor(value) Xor [0, value] false [uint32 uint64];
    /// Flips the bits of `value` in `pe`'s copy of `dest`, and returns the old value.
    fetch_xor(value) Xor [0, value] true [uint32 uint64];
}
