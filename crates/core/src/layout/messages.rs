//! The channels of sends and receives.

use std::ffi::c_void;

/// The pieces of messages that may be on their way through one channel.
pub const CHANNEL_SLOTS: usize = 4;
/// The most messages of one launch, whose arguments may take 4 KiB.
pub const GROUP_MESSAGES: usize = 128;

/// What one end of a message tells the other.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ChannelNote {
    /// The size of its buffer.
    pub bytes: u64,
    /// Where in the heap the other end may use that buffer, or all ones.
    pub offset: u64,
    /// The message's number on the channel, from 1. It is the signal of the words above.
    pub number: u64,
}

/// The sending or the receiving end of a channel between two PEs.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ChannelEnd {
    /// The other end's notes, which alternate.
    pub notes: [ChannelNote; 2],
    /// The last message that the other end has moved to or from this PE's buffer itself.
    pub moved: u64,
    /// At a sender, how many pieces the receiver has ever taken out of its slots.
    pub emptied: u64,
    /// At a receiver, the number of the piece in each slot, from 1.
    pub filled: [u64; CHANNEL_SLOTS],
    padding: [u64; 2],
    /// How many messages this end has begun. No other PE touches it.
    pub messages: u64,
    /// The same for pieces.
    pub pieces: u64,
}

/// The messages of one end of a channel whose other ends had another size.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SizeMismatch {
    /// How many there have been.
    pub count: u64,
    /// The sender's size of the last.
    pub sent: u64,
    /// The receiver's.
    pub expected: u64,
}

/// The channels to and from this node's PEs, or those to and from the others.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ChannelSet {
    /// By workgroup and sender.
    pub slots: *mut c_void,
    /// By workgroup and peer: the end that receives, and then the one that sends.
    pub ends: *mut ChannelEnd,
    /// The size of a slot.
    pub slot_bytes: u32,
    /// The most that is sent before the receiver's note has come. It fits a slot.
    pub small_bytes: u32,
    /// How many of the kernel's workgroups share a message.
    pub workgroups: u32,
    /// How many peers each has room for.
    pub peers: u32,
    /// This PE's number among those.
    pub me: u32,
}

/// A messenger's part of the heap.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MessengerState {
    /// Its peers are numbered within the node.
    pub intra_node: ChannelSet,
    /// Its peers have their ranks.
    pub inter_node: ChannelSet,
    /// By PE: those of the end that receives, and then those of the one that sends. With none, a
    /// mismatch ends the kernel.
    pub mismatches: *mut SizeMismatch,
}

/// A send or a receive.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct QueuedMessage {
    /// The source or the destination.
    pub buffer: *mut c_void,
    /// Its size.
    pub bytes: usize,
    /// The peer.
    pub pe: u16,
    /// Its number in its `ChannelSet`.
    pub peer: u16,
    /// The index in its group of the message before it on its channel, or -1.
    pub follows: i16,
    /// Whether it is a send.
    pub sends: bool,
    /// Whether the peer is on another node.
    pub is_inter_node: bool,
}

/// The messages of one launch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MessageGroup {
    /// How many there are.
    pub count: u32,
    /// They come first here.
    pub messages: [QueuedMessage; GROUP_MESSAGES],
}
