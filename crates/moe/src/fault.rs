//! What ranks must agree on, and the words for a failure that a kernel has found.

use oxshmem_core::{Error, error};

use crate::abi::{Fault, Header, ORIGIN_TERM, Status};
use crate::calls::{Format, Shape};

/// Which call a header is of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[strum(serialize_all = "snake_case")]
#[repr(i32)]
pub(crate) enum Kind {
    #[default]
    #[strum(to_string = "a refused call")]
    Refused,
    LowLatencyDispatch,
    LowLatencyCombine,
    GetDispatchLayout,
    #[strum(to_string = "dispatch without a handle")]
    Route,
    Dispatch,
    Combine,
    Barrier,
}

/// A call's terms. What does not bear on it stays at its default.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    pub kind: Kind,
    pub shape: Shape,
    pub format: Format,
    pub workgroups: i32,
    pub scale_words: i32,
    pub has_choices: bool,
    pub has_weights: bool,
    pub expands: bool,
}

const NAMES: [&str; ORIGIN_TERM] = [
    "the call",
    "the hidden size of x",
    "num_max_tokens_per_rank",
    "num_experts",
    "the number of topk_idx's columns",
    "the format (x's dtype, use_fp8, round_scale and use_ue8m0)",
    "num_sms",
    "the number of x's scales",
    "whether topk_idx is given",
    "whether topk_weights is given",
    "do_expand",
];

impl Terms {
    pub fn header(self) -> Header {
        let Shape { tokens, max_tokens, hidden, top_k, experts } = self.shape;
        let terms = [
            self.kind as i32,
            hidden,
            max_tokens,
            experts,
            top_k,
            self.format as i32,
            self.workgroups,
            self.scale_words,
            self.has_choices.into(),
            self.has_weights.into(),
            self.expands.into(),
            0,
        ];
        let status = if self.kind == Kind::Refused { Status::Refused } else { Status::Fine };
        Header { terms, tokens, status, value: 0 }
    }
}

/// The error that `me` gives for a fault.
pub(crate) fn explain(&Fault { rank, theirs, mine, .. }: &Fault, me: i32) -> Error {
    let kind = |header: Header| Kind::from_repr(header.terms[0]).unwrap_or_default();
    let (call, value, experts) = (kind(theirs), theirs.value, theirs.terms[3]);
    match theirs.status {
        Status::Refused => {
            error!(BadArgument, "rank {rank} has refused its arguments: see its own error")
        }
        Status::NoSuchExpert => error!(
            BadArgument,
            "in rank {rank}'s {call}, topk_idx has {value}, and num_experts is {experts}: give -1 \
             to {}",
            experts - 1
        ),
        Status::BadHandle => error!(
            BadArgument,
            "in rank {rank}'s {call}, the handle is of a dispatch that has failed, or of another \
             topk_idx: pass the topk_idx and the handle of one dispatch"
        ),
        Status::NotDispatched => error!(
            BadArgument,
            "in rank {rank}'s {call}, topk_idx has an expert to which token {value} was not \
             dispatched: pass the topk_idx and the handle of one dispatch"
        ),
        Status::TooManyRows => error!(
            BadArgument,
            "rank {rank} would receive {value} rows, which is more than num_worst_tokens: raise it"
        ),
        Status::TooFewRows => error!(
            BadArgument,
            "in rank {rank}'s combine, x has fewer than the {value} rows that were dispatched to it: \
             pass them all"
        ),
        Status::Fine => {
            let differs = |&at: &usize| theirs.terms[at] != mine.terms[at];
            let Some(at) = (0..ORIGIN_TERM).find(differs) else {
                return error!(
                    Mismatch,
                    "in {call}, ranks {me} and {rank} have a handle of different dispatches: pass \
                     those of one"
                );
            };
            let is_low_latency = matches!(call, Kind::LowLatencyDispatch | Kind::LowLatencyCombine);
            let name = match at {
                2 if is_low_latency => "num_max_dispatch_tokens_per_rank",
                _ => NAMES[at],
            };
            let [here, there] = [mine, theirs].map(|it| match at {
                0 => kind(it).to_string(),
                5 => format!("{:?}", Format::from_repr(it.terms[at]).unwrap_or_default()),
                8.. => (it.terms[at] != 0).to_string(),
                _ => it.terms[at].to_string(),
            });
            error!(
                Mismatch,
                "the ranks disagree on {name}: rank {me} has {here}, and rank {rank} has {there}; \
                 give all the same"
            )
        }
    }
}
