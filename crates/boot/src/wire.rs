//! The protocol between a PE and its coordinator.
//!
//! A frame is a little-endian `u32` length, then that many bytes of postcard.
//!
//! 1. The PE sends a [`Greeting`] and a [`Hello`] in one frame of at most [`MAX_HELLO`] bytes.
//! 2. The coordinator answers [`Reply::Coordinator`] at once, and [`Reply::Started`] when all PEs
//!    have arrived.
//! 3. All PEs send [`Request::Gather`] and get [`Reply::Gathered`], any number of times.
//! 4. All PEs send [`Request::Leave`] and get [`Reply::Left`]. The coordinator is then ready for
//!    the next generation, which comes on new connections.
//!
//! On several machines a PE first learns the token, on a connection of its own: it sends a greeting
//! with [`KNOCK`] and a challenge, and gets [`Reply::Token`]. The `key` module says why.
//!
//! Between steps 2 and 4 any PE may send [`Request::Inquire`]. All then get [`Reply::Question`] and
//! send [`Request::Answer`], and one gets the [`Reply::Report`].
//!
//! [`Reply::Over`] may take the place of any reply, or come unasked, and is the last. A PE whose
//! connection ends before `Left` has died.
//!
//! So that PEs of different versions can be told so, the greeting and the encoding of
//! `Over(Refused)` never change.

use std::fmt;
use std::io::{self, Read};
use std::time::Duration;

use oxshmem_core::{Result, Settings, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::inquiry::{Occasion, Statement};
use crate::key::Sealed;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The longest frame from a connection that has not shown the token.
pub const MAX_HELLO: usize = 1 << 10;
/// The most bytes that one PE gives to a gather.
pub const MAX_PIECE: usize = 16 << 20;
/// The most bytes that all PEs together give to a gather.
pub const MAX_GATHER: usize = 1 << 30;
/// The longest frame from a PE.
pub const MAX_REQUEST: usize = MAX_PIECE + 16;
/// The longest frame from a coordinator.
pub const MAX_REPLY: usize = MAX_GATHER + (1 << 20);
const MAX_HOST: usize = 255;

/// The secret that admits a PE.
pub type Token = [u8; 16];

/// Stands in a greeting for the token that the caller asks for.
pub const KNOCK: Token = *b"what is my token";

pub fn random_token() -> Result<Token> {
    let mut token = Token::default();
    getrandom::fill(&mut token)
        .map_err(|cause| crate::cannot("draw a token", io::Error::other(cause.to_string())))?;
    Ok(token)
}

/// A process, as messages name it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Who {
    /// `None` for a coordinator's process that is not known to be a PE.
    pub pe: Option<u32>,
    pub pid: u32,
    pub host: String,
}

impl Who {
    pub fn this_process(pe: Option<u32>, settings: &Settings) -> Result<Self> {
        let host = match &settings.host_id {
            Some(id) if id.len() > MAX_HOST => bail!(
                Setting,
                "ROCSHMEM_BOOTSTRAP_HOSTID has {} bytes: give at most {MAX_HOST}",
                id.len()
            ),
            Some(id) => id.clone(),
            None => nix::unistd::gethostname()
                .map_err(|cause| crate::cannot("read the host name", cause))?
                .to_string_lossy()
                .into_owned(),
        };
        Ok(Self { pe, pid: std::process::id(), host })
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pe {
            Some(pe) => write!(f, "PE {pe}")?,
            None => f.write_str("the job's coordinator")?,
        }
        write!(f, " (process {} on host {})", self.pid, self.host.escape_debug())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub token: Token,
    pub version: String,
}

/// The rank and size are as the program gave them: the coordinator checks them, so that all PEs
/// learn of a bad one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub rank: usize,
    pub n_pes: usize,
    pub who: Who,
    pub runs_coordinator: bool,
    pub timeout: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Gather(Vec<u8>),
    Leave,
    Exit(i32),
    Fail(String),
    Inquire(Occasion),
    Answer(Vec<Statement>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Over(Verdict),
    /// Whom to name if this connection ends. It comes again if that process turns out to be a PE.
    Coordinator(Who),
    /// A number for each PE, equal for those on one host.
    Started(Vec<u32>),
    Gathered(Vec<Vec<u8>>),
    Left,
    Question,
    /// Lines to print.
    Report(String),
    Token(Sealed),
    /// The job has failed while signals' handlers may be at work, so `Over` comes later.
    Doomed(Verdict),
}

/// Why a job ends other than by all PEs leaving.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Verdict {
    /// Start-up fails, with an error that each PE returns to its caller.
    Refused {
        mismatch: bool,
        reason: String,
    },
    Died(Who),
    /// The process exited with status 0 while others expect it.
    NeverJoined(Who),
    Failed(Who, String),
    /// No one PE is at fault.
    Stopped(String),
    Exit(i32),
    Unreachable(Who),
}

impl Verdict {
    /// That on a process whose connection has ended, by `cause` if there was an error.
    pub fn lost(who: Who, cause: Option<&io::Error>) -> Self {
        use io::ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
        match cause.map(io::Error::kind) {
            Some(TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown) => {
                Self::Unreachable(who)
            }
            _ => Self::Died(who),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused { reason, .. } | Self::Stopped(reason) => f.write_str(reason),
            Self::Died(who) => write!(f, "{who} died"),
            Self::Unreachable(who) => {
                write!(
                    f,
                    "{who} cannot be reached: the link to its machine is cut, or that is down"
                )
            }
            Self::NeverJoined(who) => write!(f, "{who} exited without joining the job"),
            Self::Failed(who, reason) => write!(f, "{who} failed: {reason}"),
            Self::Exit(status) => write!(f, "a PE ended the job with status {status}"),
        }
    }
}

pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).expect("a vector takes any message");
    let length = u32::try_from(bytes.len() - 4).expect("senders keep to the limits");
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes
}

fn body_length(header: [u8; 4], limit: usize) -> io::Result<usize> {
    let length = u32::from_le_bytes(header) as usize;
    if length > limit {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is too long"));
    }
    Ok(length)
}

/// Removes the first frame from `inbox` and gives its body, if all of it is there.
pub fn take_frame(inbox: &mut Vec<u8>, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let Some(&header) = inbox.first_chunk() else { return Ok(None) };
    let end = 4 + body_length(header, limit)?;
    Ok((inbox.len() >= end).then(|| inbox.drain(..end).skip(4).collect()))
}

/// Blocks for one message. Memory grows with the bytes that come, whatever length is claimed.
pub fn read<T: DeserializeOwned>(mut from: impl Read, limit: usize) -> io::Result<T> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let length = body_length(header, limit)?;
    let mut body = Vec::new();
    if from.take(length as u64).read_to_end(&mut body)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    postcard::from_bytes(&body).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}
