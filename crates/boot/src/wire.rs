//! The protocol between a PE and its coordinator.
//!
//! A frame is a little-endian `u32` length, then that many bytes of postcard.
//!
//! 1. The PE sends a [`Greeting`] and a [`Hello`] in one frame of at most [`MAX_HELLO`] bytes.
//! 2. The coordinator answers [`Reply::Coordinator`] at once, and [`Reply::Started`] when all PEs
//!    have arrived.
//! 3. All PEs send [`Request::Exchange`] and get [`Reply::Exchanged`], any number of times.
//! 4. All PEs send [`Request::Leave`] and get [`Reply::Left`]. The coordinator is then ready for
//!    the next generation, which comes on new connections.
//!
//! On several machines a PE first learns the token, on a connection of its own: it sends a greeting
//! with [`TOKEN_REQUEST`] and a challenge, and gets [`Reply::Token`]. The `key` module says why.
//!
//! Between steps 2 and 4 any PE may send [`Request::HangReport`]. All then get [`Reply::QueryWaits`]
//! and send [`Request::Waits`], and one gets the [`Reply::Report`].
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

use crate::runs::Runs;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The longest frame from a connection that has not shown the token.
pub const MAX_HELLO: usize = 1 << 10;
/// The most bytes that one PE gives to an exchange.
pub const MAX_PIECE: usize = 16 << 20;
/// The most bytes that all PEs together give to an exchange.
pub const MAX_EXCHANGE: usize = 1 << 30;
/// The longest frame from a PE.
pub const MAX_REQUEST: usize = MAX_PIECE + (1 << 20);
/// The longest frame from a coordinator.
pub const MAX_REPLY: usize = MAX_EXCHANGE + (1 << 20);
/// The most waits that a PE reports. They are its longest.
pub const MAX_WAITS: usize = 32;
const MAX_HOST: usize = 255;

/// The secret that admits a PE.
pub type Token = [u8; 16];

/// Takes the token's place in a greeting that asks for the token.
pub const TOKEN_REQUEST: Token = *b"what is my token";

pub fn random_token() -> Result<Token> {
    let mut token = Token::default();
    getrandom::fill(&mut token)
        .map_err(|cause| crate::cannot("draw a token", io::Error::other(cause.to_string())))?;
    Ok(token)
}

/// A token that only the key's holders can read, or have written.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sealed {
    pub salt: Token,
    pub masked: Token,
    pub tag: [u8; 32],
}

/// A process, as messages name it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    /// `None` for a coordinator's process that is not known to be a PE.
    pub pe: Option<u32>,
    pub pid: u32,
    pub host: String,
}

impl Process {
    pub fn current(pe: Option<u32>, settings: &Settings) -> Result<Self> {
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

impl fmt::Display for Process {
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
    pub who: Process,
    pub runs_coordinator: bool,
    pub timeout: Duration,
}

/// One collective call: its name, and the start, stride and size of its team.
pub type Collective = (String, [i32; 3]);

/// One wait of a PE's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitInfo {
    pub text: String,
    pub collective: Option<Collective>,
}

/// Why a report is made. A later variant overrides an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Trigger {
    Signal,
    /// A wait has lasted long, as this says, and goes on.
    Overdue(String),
    /// The job is to end after the report, for this reason.
    Ending(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// A piece for each PE.
    Exchange(Runs),
    Leave,
    Exit(i32),
    Fail(String),
    HangReport(Trigger),
    Waits(Vec<WaitInfo>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Over(Verdict),
    /// Whom to name if this connection ends. It comes again if that process turns out to be a PE.
    Coordinator(Process),
    /// A number for each PE, equal for those on one host.
    Started(Vec<u32>),
    /// A piece from each PE.
    Exchanged(Runs),
    Left,
    QueryWaits,
    /// Lines to print.
    Report(String),
    Token(Sealed),
    /// The job has failed while signals' handlers may be at work, so `Over` comes later.
    Failing(Verdict),
}

/// Why a job ends other than by all PEs leaving.
#[derive(Clone, Debug, Serialize, Deserialize, strum::Display)]
pub enum Verdict {
    /// Start-up fails, with an error that each PE returns to its caller.
    #[strum(to_string = "{reason}")]
    Refused { mismatch: bool, reason: String },
    #[strum(to_string = "{0} died")]
    Died(Process),
    /// The process exited with status 0 while others expect it.
    #[strum(to_string = "{0} exited without joining the job")]
    NeverJoined(Process),
    #[strum(to_string = "{0} failed: {1}")]
    Failed(Process, String),
    /// No one PE is at fault.
    #[strum(to_string = "{0}")]
    Stopped(String),
    #[strum(to_string = "a PE ended the job with status {0}")]
    Exit(i32),
    #[strum(to_string = "{0} cannot be reached: the link to its machine is cut, or that is down")]
    Unreachable(Process),
}

impl Verdict {
    /// The verdict on a process whose connection has ended, by `cause` if there was an error.
    pub fn lost(who: Process, cause: Option<&io::Error>) -> Self {
        use io::ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
        match cause.map(io::Error::kind) {
            Some(TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown) => {
                Self::Unreachable(who)
            }
            _ => Self::Died(who),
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
