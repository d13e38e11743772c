//! Reading from many members without waiting for each in turn.

use crate::transport::{Completion, Remote};
use crate::{ContextId, Result, Transport};

/// The most buffer space for gets in flight.
const MAX_STAGING_BYTES: usize = 4 << 20;

/// The size of a buffer in which to fetch `len` bytes from each of `count` places.
pub(super) fn staging_bytes(count: usize, len: usize) -> usize {
    len * count.min(MAX_STAGING_BYTES / len.max(1)).max(1)
}

/// Reads `len` bytes from each of `places`, which lie within a segment, and passes them to `each`
/// in that order, with their index. As many gets are in flight as `staging` holds.
pub(super) fn fetch_each(
    transport: &impl Transport,
    places: impl Iterator<Item = Result<Remote>>,
    staging: &mut [u8],
    len: usize,
    mut each: impl FnMut(usize, &[u8]) -> Result<()>,
) -> Result<()> {
    let (mut places, mut index) = (places.peekable(), 0);
    let alone = staging.len() == len;
    let completion = if alone { Completion::Blocking } else { Completion::NonBlocking };
    while len > 0 && places.peek().is_some() {
        let (start, mut filled) = (staging.as_mut_ptr(), 0);
        let asked = places.by_ref().take(staging.len() / len).try_for_each(|from| {
            filled += len;
            // SAFETY: the slot lies in the buffer, which is not used before the get is complete.
            unsafe { transport.get(start.add(filled - len), from?, len, completion) }
        });
        if !alone {
            transport.quiet(ContextId::COLLECTIVE, None)?;
        }
        asked?;
        for bytes in staging[..filled].chunks(len) {
            each(index, bytes)?;
            index += 1;
        }
    }
    Ok(())
}
