//! The layouts that kernels on the CPU share with the scheduler. `oxshmem/cpu/abi.hpp` is generated
//! from this file.

use std::ffi::{c_char, c_void};

use crate::Dim3;

/// Bytes of dynamic shared memory that a workgroup can have.
pub const MAX_SHARED_BYTES: u32 = 65536;

/// The most workgroups of one grid that run at once.
pub const MAX_RESIDENT: usize = 1024;

/// Starts lanes of the workgroup, one after another, until none is unstarted.
pub type Entry = unsafe extern "C" fn(workgroup: *mut Workgroup, args: *const c_void);

/// A kernel of a module. Its arguments lie end to end, with no padding.
#[repr(C)]
pub struct KernelInfo {
    pub entry: Entry,
    pub parameter_count: usize,
    pub parameter_sizes: *const usize,
}

/// The site of a `__syncwarp()` with no mask.
pub const WAVE_BARRIER: u32 = 0xffff_ffff;
/// The site at which a lane only lets those behind it catch up, and in time gives up on those that poll.
pub const LOCKSTEP: u32 = 0xffff_fffe;

/// A call, an iteration of a loop or a branch that a lane is in. Lanes whose steps are all equal
/// are together, and otherwise the outermost difference says which is behind.
#[repr(C)]
pub struct Step {
    pub outer: *mut Step,
    /// Tells it from others that lanes may enter from the same point, such as an `if`'s two arms.
    pub id: u32,
    /// The statement that the lane has come to.
    pub place: u32,
    /// How many times that has begun or ended a call, an iteration or a wave operation.
    pub events: u64,
}

/// One lane's part in an operation of its wave.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Offer {
    pub value: u64,
    /// The lanes that must take part unless they have exited; zero for whichever come to this point.
    pub mask: u64,
    /// The lane's innermost step; null in code that was not rewritten.
    pub step: *mut Step,
    /// The line of the operation.
    pub site: u32,
    /// The lane of the wave whose value is wanted.
    pub source: u32,
}

/// What a lane learns from a barrier or a wave operation.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Reply {
    /// The source lane's value, or the lane's own if the source took no part.
    pub value: u64,
    /// The lanes whose value was not zero: a mask in a wave, a count at a barrier.
    pub votes: u64,
    /// The lanes that took part, likewise.
    pub voters: u64,
}

/// The workgroup that a thread is running. It lives as long as the thread.
#[repr(C)]
pub struct Workgroup {
    pub(super) index: Dim3,
    pub(super) grid: Dim3,
    pub(super) threads: Dim3,
    pub(super) wave_width: u32,
    pub(super) lanes: u32,
    /// The first lane that has not started.
    pub(super) next_lane: u32,
    /// The lane that is running.
    pub(super) lane: u32,
    /// False between kernels.
    pub(super) running: bool,
    /// Set by a lane to say that the workgroup is not idle, though it polls.
    pub(super) progressed: bool,
    /// Set by a lane to say that what looks like polling may be work, which must not sleep.
    pub(super) restless: bool,
    /// The running lane's innermost step.
    pub(super) step: *mut Step,
    pub(super) dynamic_shared: *mut c_void,
    pub(super) barrier: unsafe extern "C" fn(workgroup: *mut Workgroup, vote: bool) -> Reply,
    pub(super) exchange: unsafe extern "C" fn(workgroup: *mut Workgroup, offer: Offer) -> Reply,
    pub(super) relax: unsafe extern "C" fn(workgroup: *mut Workgroup),
    /// Does not return.
    pub(super) fail: unsafe extern "C" fn(workgroup: *mut Workgroup, message: *const c_char),
}
