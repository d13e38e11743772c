//! A copy that tears no lone word.

use super::{Ordering, copy, load, one_word, store};

/// As [`copy`], but one aligned word is one access.
///
/// # Safety
/// See the module.
#[inline]
pub unsafe fn copy_whole(dest: *mut u8, source: *const u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match one_word(dest, source, bytes) {
            Some(width) => {
                store(dest, width, load(source, width, Ordering::Relaxed), Ordering::Relaxed)
            }
            None => copy(dest, source, bytes),
        }
    }
}
