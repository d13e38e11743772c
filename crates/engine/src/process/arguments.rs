//! Constants, as programs give them: plain ints.

use oxshmem_core::transport::{Signal, SignalOp};
use oxshmem_core::{Compare, Result, error};

/// The update of a signal word, from the operator as the program gave it.
#[inline(always)]
pub fn signal_update(at: *mut u64, op: i32, value: u64) -> Result<Signal<*mut u64>> {
    let op = SignalOp::from_repr(op as u32).ok_or_else(|| {
        error!(
            BadArgument,
            "there is no signal operator {op}: give ROCSHMEM_SIGNAL_SET or ROCSHMEM_SIGNAL_ADD"
        )
    })?;
    Ok(Signal { at, op, value })
}

/// The comparison that the program gave.
#[inline]
pub fn comparison(compare: i32) -> Result<Compare> {
    Compare::from_repr(compare as u32).ok_or_else(|| {
        error!(
            BadArgument,
            "there is no comparison {compare}: give one of ROCSHMEM_CMP_EQ, NE, GT, GE, LT and LE"
        )
    })
}
