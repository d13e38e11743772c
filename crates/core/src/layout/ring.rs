//! The command ring, through which kernels have the proxy act for them.

use std::ffi::c_void;

use bytemuck::{Pod, Zeroable};

use super::flag::Flag;

/// The most bytes that travel with one command of the ring.
pub const INLINE_PAYLOAD_BYTES: usize = 256;
/// The bit of each of a command's words that changes with every lap of the ring.
pub const LAP_BIT: u64 = 0x8000_0000_0000_0000;
/// The bit that tells an answer's word, which carries 32 bits of value, from an empty one.
pub const ANSWERED_BIT: u64 = 0x1_0000_0000;

/// The issuer waits for the command's answer, and then clears it.
pub const COMMAND_AWAITED: u8 = 1;
/// The command is for every PE, not for the one that it names.
pub const COMMAND_EVERY_PE: u8 = 2;
/// The top bit of the first operand, whose place the lap bit takes.
pub const COMMAND_FIRST_TOP: u8 = 4;
/// The same for the second.
pub const COMMAND_SECOND_TOP: u8 = 8;

/// What a command asks for, and what its two operands are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Verb {
    /// The value.
    PutWord,
    /// The source, or null for the inline payload, and the size.
    Put,
    /// The same. The inline payload names the signal.
    PutSignal,
    /// None.
    GetWord,
    /// The destination, or null for the inline payload, and the size.
    Get,
    /// The operand and the expected value.
    Atomic,
    /// None. It reads a word of this PE's.
    Load,
    /// None. A poll has failed.
    Pause,
    /// None.
    Fence,
    /// None.
    Quiet,
}

/// A command's first word. An offset in the heap and two operands follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CommandHead {
    /// The ordering domain.
    pub context: u16,
    /// The target.
    pub pe: u16,
    /// A `Verb`.
    pub verb: u8,
    /// An `AtomicOp`.
    pub op: u8,
    /// A word's size in bytes.
    pub width: u8,
    /// The `COMMAND_` bits.
    pub flags: u8,
}

/// What a command has beside its words. It is the issuer's until the command is published, and
/// again from the answer until that is cleared.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct InlinePayload {
    /// The payload, which begins as far into a word as its place in the heap does.
    pub bytes: [u8; INLINE_PAYLOAD_BYTES],
    /// The offset of the signal word.
    pub signal_at: u64,
    /// The value to set or add.
    pub signal_value: u64,
    padding: [u64; 2],
}

/// How many low bits of a stamp name its issuer. No stamp is zero.
pub const ISSUER_BITS: u64 = 2;
/// A kernel, by the ring.
pub const ISSUER_RING: u64 = 1;
/// A kernel, by a send queue.
pub const ISSUER_NIC: u64 = 2;
/// The host.
pub const ISSUER_HOST: u64 = 3;

/// An operation on each of the ways to the network.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Stamps {
    /// One that the proxy can complete: the ring's, or the host's.
    pub proxy: u64,
    /// One that a kernel has posted to a send queue.
    pub nic: u64,
}

/// What kernels know of a context's work on the network. `device/outstanding.hpp` has the rules.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ContextStamps {
    /// The latest operations.
    pub issued: Stamps,
    /// Those up to which no fence is needed.
    pub fenced: Stamps,
    /// Those up to which all is complete.
    pub quieted: Stamps,
    padding: [u64; 2],
}

/// The part of the ring that lies in device memory, where the kernels' atomics work. The contexts'
/// stamps follow it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RingCounters {
    /// The next ticket.
    pub tickets: Flag,
    /// A recent value of the ring's `freed`.
    pub freed: Flag,
}

/// The command ring. Each array has an entry for each slot, and lies in pinned host memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RingState {
    /// How many slots there are, a power of two. It is zero if every PE is mapped.
    pub depth: u32,
    /// Whether each call must reach the transport as it was made, reads of own words too.
    pub pass_through: bool,
    /// Whether the network does the atomics on a program's words, even for a PE that is mapped.
    pub does_atomics: bool,
    /// Bit `pe % 64` is set if it does those that both read and write, as it must where a link has none.
    pub does_updates: u64,
    /// How many contexts have stamps. None has in pass-through mode.
    pub contexts: u32,
    /// The stamps, in device memory.
    pub stamps: *mut ContextStamps,
    /// The stamp of a recent operation of any kernel's, so it changes with each.
    pub announced: *mut u64,
    /// The largest transfer that goes as an inline payload though the proxy could address its buffer.
    pub staged_bytes: u64,
    /// The first two words of each command. Halves lie apart so that a wave's stores are dense.
    pub fronts: *mut u64,
    /// The last two.
    pub backs: *mut u64,
    /// Two words for each answer.
    pub answers: *mut u64,
    /// The inline payloads.
    pub payloads: *mut InlinePayload,
    /// The first ticket whose slot is still in use.
    pub freed: *mut u64,
    /// The stamp of a recent fence of the program's, so it changes with each.
    pub fenced: *mut u64,
    /// The kernels' own counters.
    pub counters: *mut RingCounters,
    /// The argument of `drain`.
    pub proxy: *const c_void,
    /// On the CPU device, lets a lane do one step of the proxy's work. It says if there was any.
    pub drain: Option<unsafe extern "C-unwind" fn(proxy: *const c_void) -> bool>,
    /// On the CPU device under `oxshmem check`, the probe's function.
    pub probe: Option<unsafe extern "C" fn(tag: u32, words: *const u64, count: usize) -> u64>,
}
