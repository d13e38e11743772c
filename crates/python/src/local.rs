//! The local side of a transfer, which Python names by a bare number.

use std::cell::Cell;
use std::ops::Range;

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, bail};
use oxshmem_engine::Engine;
use rustix::io::Errno;
use rustix::mm::{Advice, MsyncFlags, madvise, msync};
use rustix::param::page_size;

use crate::boundary::pointer;

/// What a transfer does to its local side.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

thread_local! {
    /// For each access, the last single page that passed the check. Checking again would cost more
    /// than a small transfer does.
    static PASSED: [Cell<(usize, usize)>; 2] = const { [Cell::new((0, 0)), Cell::new((0, 0))] };
}

/// Refuses a range that this process cannot read or write as `access` asks.
#[inline]
pub fn local(engine: &Engine, address: usize, bytes: usize, access: Access) -> Result<*mut u8> {
    let (start, end) = PASSED.with(|it| it[access as usize].get());
    if bytes > 0 && !(start <= address && address.saturating_add(bytes) <= end) {
        check(engine, address, bytes, access)?;
    }
    Ok(pointer(address))
}

fn check(engine: &Engine, address: usize, bytes: usize, access: Access) -> Result<()> {
    let (runtime, device, page) = (engine.runtime(), engine.device(), page_size());
    if runtime.is_symmetric(pointer(address), 1) {
        return runtime.offset(pointer(address), bytes).map(drop);
    }
    let end = address.checked_add(bytes).and_then(|end| end.checked_next_multiple_of(page));
    let is_usable = end.filter(|_| address >= page).is_some_and(|end| {
        let pages = address / page * page..end;
        // A GPU's driver maps memory in ways that the system cannot judge, or not at all.
        let passes = match device.kind() {
            DeviceKind::Cpu => is_mapped(&pages) && ends_allow(&pages, access),
            _ => is_mapped(&pages) || !device.is_on_host(pointer(address)),
        };
        if passes && pages.len() == page {
            PASSED.with(|it| it[access as usize].set((pages.start, pages.end)));
        }
        passes
    });
    if !is_usable {
        let verb = if access == Access::Read { "read" } else { "write" };
        bail!(
            BadAddress,
            "this process cannot {verb} {bytes} bytes at the local address {address:#x}: pass \
             that of a live buffer of that size"
        );
    }
    Ok(())
}

fn is_mapped(pages: &Range<usize>) -> bool {
    // SAFETY: with this flag Linux only looks the range up.
    unsafe { msync(pointer(pages.start), pages.len(), MsyncFlags::ASYNC) != Err(Errno::NOMEM) }
}

/// Whether the first page and the last have the protection that `access` needs.
fn ends_allow(pages: &Range<usize>, access: Access) -> bool {
    let advice = match access {
        Access::Read => Advice::LinuxPopulateRead,
        Access::Write => Advice::LinuxPopulateWrite,
    };
    // SAFETY: the advice only takes the page fault that the transfer would.
    let is_refused = |at, len| unsafe { madvise(pointer(at), len, advice) == Err(Errno::INVAL) };
    // Before Linux 5.14 the advice itself is refused, even for no bytes.
    let forbids = |at| is_refused(at, 1) && !is_refused(at, 0);
    let last = pages.end - page_size();
    !(forbids(pages.start) || last != pages.start && forbids(last))
}
