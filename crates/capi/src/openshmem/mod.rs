//! What only the standard's front needs. `openshmem/front.cpp` builds its typed calls on these
//! functions and on those that rocSHMEM's front has too.

// Its one function is for `openshmem/static_fork.cpp`.
pub mod calls;
/// cbindgen:ignore
mod fork;
pub mod start;
