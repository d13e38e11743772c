//! A group's collectives on a stream, whose buffers are any memory of the device.
//!
//! | Call | What carries it out |
//! |---|---|
//! | It fits the shots | Their kernel, which touches no buffer of a peer's |
//! | Any other, if a few members map each other and their kernels run at once | One kernel, which `pull.rs` plans |
//! | Any other | For each chunk: a copy into the staging buffer, the symmetric collective, and a copy out |

use oxshmem_core::layout::{Activity, Algorithm, CollectiveKind, Signature};
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, Team, bail};

use super::builtins::Builtin;
use super::calls::StreamCalls;
use super::collective::signature_of;
use super::order::LastWord;
use super::plan::{Call, DIRECT_THREADS, algorithm};
use super::pull::{LINE, Staging, blocks};

/// What a workgroup takes of a plain copy.
const COPY_PART: usize = 32 << 10;

impl StreamCalls<'_> {
    /// Queues a collective whose blocks have `bytes`. `detail` is that of a [`Signature`].
    ///
    /// # Safety
    /// Kernels can address the buffers until the stream has passed the call, and they have their
    /// numbers' alignment. They lie apart, or one is the other, or this member's block of it.
    pub(crate) unsafe fn staged(
        &self,
        (team, staging): (&Team, &Staging),
        (kind, detail): (CollectiveKind, u64),
        (dest, source, bytes): (*mut u8, *const u8, usize),
    ) -> Result<()> {
        let size = team.members().size();
        self.engine.statistics().count(Activity::Collective, bytes);
        let call = Call { signature: signature_of(kind, bytes, detail), dest, source };
        let in_kernels = self.waits_in_kernels(team);
        // SAFETY: the caller's promise.
        unsafe {
            match algorithm(team, call.signature) {
                _ if size == 1 => self.copy_strided((dest, 0), (source, 0), bytes, 1),
                Algorithm::OneShot | Algorithm::TwoShot if in_kernels => self.queue(team, call),
                _ if self.can_pull(team, staging) => self.pull(team, staging, call),
                _ => lock(&staging.order).queue(
                    self.engine.device(),
                    self.stream,
                    LastWord::None,
                    |_| self.in_chunks(team, staging, call),
                ),
            }
        }
    }

    /// # Safety
    /// As for [`staged`](Self::staged).
    unsafe fn in_chunks(&self, team: &Team, staging: &Staging, call: Call) -> Result<()> {
        let Call { signature, dest, source } = call;
        let (kind, bytes) = (signature.kind(), signature.bytes as usize);
        let (read, written) = blocks(kind, team.members().size());
        let lie_apart = read > 1;
        let longest = staging.bytes / (written + if lie_apart { read } else { 0 }) / LINE * LINE;
        if longest == 0 {
            bail!(OutOfMemory, "the group's staging buffer is too small: raise ROCSHMEM_HEAP_SIZE");
        }
        if bytes > longest {
            // The chunks of calls that differ in size could match.
            self.between_barriers(team, signature, None, None)?;
        }
        let is_root = team.rank().index() == signature.root();
        for done in (0..bytes.max(1)).step_by(longest) {
            let (len, to) = (longest.min(bytes - done), staging.start);
            let from = to.wrapping_add(match kind {
                CollectiveKind::Gather => team.rank().index() * len,
                _ if lie_apart => written * longest,
                _ => 0,
            });
            let chunk = Signature { bytes: len as u64, ..signature };
            let chunk = chunk.with_dest(self.engine.runtime().offset(to, len)?);
            // SAFETY: the caller's promise, and the blocks lie in the staging buffer.
            unsafe {
                if kind != CollectiveKind::Broadcast || is_root {
                    self.copy_strided((from, len), (source.wrapping_add(done), bytes), len, read)?;
                }
                self.queue(team, Call { signature: chunk, dest: to, source: from })?;
                self.copy_strided((dest.wrapping_add(done), bytes), (to, len), len, written)?;
            }
        }
        Ok(())
    }

    /// Copies `count` blocks of `bytes`. Each side has an address and the bytes from block to block.
    ///
    /// # Safety
    /// Kernels can address both sides, which are the same or lie apart.
    unsafe fn copy_strided(
        &self,
        (dest, dest_stride): (*mut u8, usize),
        (source, source_stride): (*const u8, usize),
        bytes: usize,
        count: usize,
    ) -> Result<()> {
        if bytes == 0 || source == dest {
            return Ok(());
        }
        let on_cpu = self.engine.device().kind() == DeviceKind::Cpu;
        let parts = if on_cpu { 1 } else { bytes.div_ceil(COPY_PART) };
        let grid = (count * parts, if on_cpu { 1 } else { DIRECT_THREADS });
        let args = (dest, dest_stride, source, source_stride, bytes, parts as u32);
        // SAFETY: the caller's promise.
        unsafe {
            match count == 1 || (dest_stride, source_stride) == (bytes, bytes) {
                true => self.stream.copy(dest, source, count * bytes),
                false => self.launch_grid(Builtin::CopyBlocks, grid, false, args),
            }
        }
    }
}
