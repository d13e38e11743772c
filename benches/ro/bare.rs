//! The same work in MPI alone, between the hosts' memories.

use std::mem::zeroed;
use std::time::Instant;

use oxshmem::mpi::ffi::*;

use crate::{WORDS, Work};

/// The seconds that rank 0 takes for each piece of work. Both ranks call it, outside any job.
pub fn time(work: &[Work], value: i64) -> Vec<f64> {
    let mut words = vec![0i64; WORDS];
    // SAFETY: MPI runs, no other thread calls it, and its errors end the process. The window's
    // memory is touched here only between barriers.
    unsafe {
        let (mut window, mut rank, all, base) = (zeroed(), 0, RSMPI_COMM_WORLD, words.as_mut_ptr());
        MPI_Comm_rank(all, &mut rank);
        MPI_Win_create(base.cast(), 8 * WORDS as MPI_Aint, 8, RSMPI_INFO_NULL, all, &mut window);
        MPI_Win_lock_all(0, window);
        let put = |at: usize, length: usize| {
            let (length, word) = (length as i32, RSMPI_INT64_T);
            MPI_Put(base.cast(), length, word, 1, at as MPI_Aint, length, word, window);
        };
        let time = |work: &Work| {
            std::slice::from_raw_parts_mut(base, WORDS).fill(if rank == 0 { value } else { 0 });
            MPI_Win_sync(window);
            MPI_Barrier(all);
            let start = Instant::now();
            if rank == 0 {
                for index in 0..work.count {
                    put(work.place(index), work.length);
                    if work.awaits_each {
                        MPI_Win_flush(1, window);
                    }
                }
                MPI_Win_flush(1, window);
            }
            let seconds = start.elapsed().as_secs_f64();
            MPI_Barrier(all);
            MPI_Win_sync(window);
            assert!(rank == 0 || work.has_landed(std::slice::from_raw_parts(base, WORDS), value));
            seconds
        };
        let times = work.iter().map(time).collect();
        MPI_Win_unlock_all(window);
        MPI_Win_free(&mut window);
        times
    }
}
