//! What only the standard's front needs. `openshmem/front.cpp` builds its typed calls on these
//! functions and on those that rocSHMEM's front has too.

pub mod calls;
pub mod start;
