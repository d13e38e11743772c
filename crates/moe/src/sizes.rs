//! How much memory each thing takes, and the limits of a shape.

use oxshmem_core::{Result, bail};

use crate::abi::*;
use crate::calls::{Format, Shape};

const MAX_TOKENS: i32 = 1 << 20;
const MAX_HIDDEN: i32 = 1 << 17;
const MAX_TOP_K: i32 = 1 << 10;
/// Kernels count rows, choices and scales in 32 bits.
const MAX_ITEMS: usize = 1 << 30;
/// A cache line, to which the parts of a buffer are aligned.
pub(crate) const LINE: usize = 128;
/// A low-latency buffer has this many parts. Each area of outgoing rows is two, and then each slot one.
pub(crate) const PARTS: usize = 8;

/// Refuses a `value` outside `least..=most`.
pub(crate) fn within(name: &str, value: i32, least: i32, most: i32) -> Result<usize> {
    if !(least..=most).contains(&value) {
        bail!(BadArgument, "{name} is {value}: give {least} to {most}");
    }
    Ok(value as usize)
}

pub(crate) fn check_ranks(ranks: usize) -> Result<()> {
    within("the number of ranks", ranks.try_into().unwrap_or(i32::MAX), 1, MAX_RANKS).map(drop)
}

/// A shape that is within the limits.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub tokens: usize,
    pub max_tokens: usize,
    pub hidden: usize,
    pub top_k: usize,
    pub ranks: usize,
    pub local_experts: usize,
}

impl Sizes {
    /// `limit` is the caller's name for `max_tokens`.
    fn new(shape: Shape, ranks: usize, limit: &str, least: i32) -> Result<Self> {
        check_ranks(ranks)?;
        let sizes = Self {
            tokens: within("the number of tokens in x", shape.tokens, 0, MAX_TOKENS)?,
            max_tokens: within(limit, shape.max_tokens, least, MAX_TOKENS)?,
            hidden: within("x's hidden size", shape.hidden, least, MAX_HIDDEN)?,
            top_k: within("the number of topk_idx's columns", shape.top_k, 0, MAX_TOP_K)?,
            local_experts: within("num_experts", shape.experts, 1, MAX_EXPERTS as i32)?
                .div_ceil(ranks),
            ranks,
        };
        let Self { tokens, max_tokens, top_k, .. } = sizes;
        if max_tokens > 0 && tokens > max_tokens {
            bail!(BadArgument, "x has {tokens} tokens, and {limit} is {max_tokens}: send fewer");
        }
        if tokens.max(max_tokens) * top_k * ranks > MAX_ITEMS {
            bail!(BadArgument, "the ranks may make over 2^30 choices: send fewer tokens");
        }
        Ok(sizes)
    }

    pub fn normal(shape: Shape, ranks: usize) -> Result<Self> {
        Self::new(shape, ranks, "num_max_tokens_per_rank", 0)
    }

    pub fn low_latency(shape: Shape, ranks: usize) -> Result<Self> {
        let limit = "num_max_dispatch_tokens_per_rank";
        let sizes = Self::new(shape, ranks, limit, 1)?;
        if sizes.rows() * (sizes.scale_groups() + 1) > MAX_ITEMS {
            bail!(BadArgument, "recv_x would have over 2^37 values: lower {limit}");
        }
        Ok(sizes)
    }

    /// Those of a low-latency `recv_x`.
    pub fn rows(&self) -> usize {
        self.local_experts * self.ranks * self.max_tokens
    }

    fn scale_groups(&self) -> usize {
        self.hidden.div_ceil(SCALE_GROUP as usize)
    }

    /// Where a handle's tokens, origin, returns and choices start, and where it ends.
    pub fn handle_offsets(&self) -> [usize; 5] {
        let returns = self.ranks * self.max_tokens * self.top_k.min(self.local_experts);
        let mut end = 0;
        [
            self.local_experts * self.ranks * size_of::<i64>(),
            self.rows() * size_of::<i32>(),
            size_of::<Origin>(),
            returns * size_of::<Return>(),
            self.max_tokens * self.top_k * size_of::<Sent>(),
        ]
        .map(|bytes| {
            end = if end == 0 { bytes } else { (end + bytes).next_multiple_of(16) };
            end
        })
    }

    /// A sender's area has its table and its records. The rest has the tables for other nodes.
    pub fn dispatch_slot(&self, format: Format) -> Slot {
        let (value_bytes, words) = match format {
            Format::Bf16 => (2, 0),
            Format::Fp8Ue8m0 => (1, self.scale_groups().div_ceil(4)),
            _ => (1, self.scale_groups()),
        };
        let record = record(value_bytes * self.hidden, words, self.top_k * size_of::<i32>());
        let tallies = table_tallies(self.local_experts + 1, self.max_tokens);
        let table_bytes = (tallies * size_of::<Tally>()).next_multiple_of(LINE);
        let area = table_bytes + self.max_tokens * record.stride as usize;
        Slot { record, table_bytes, area, packed: None, rest: self.ranks * table_bytes }
    }

    /// A sender's area has a record for each of its experts and each token. The rest has the terms.
    pub fn combine_slot(&self) -> Slot {
        let (record, choices) = (record(2 * self.hidden, 0, 0), self.max_tokens * self.top_k);
        Slot {
            record,
            table_bytes: 0,
            area: self.local_experts * self.max_tokens * record.stride as usize,
            packed: Some(choices * record.stride as usize),
            rest: (choices * size_of::<Term>()).next_multiple_of(LINE),
        }
    }

    /// The size of a low-latency combine's `x`.
    pub fn answer_bytes(&self) -> usize {
        self.rows() * 2 * self.hidden
    }

    /// Where a plan's starts and tables begin, and where it ends; and its tables' columns and size.
    pub fn plan_offsets(&self, expands: bool) -> ([usize; 3], usize, usize) {
        let columns = if expands { self.local_experts + 1 } else { 1 };
        let tallies = table_tallies(columns, self.tokens);
        let tables = (16 + self.ranks * (columns - 1) * size_of::<i32>()).next_multiple_of(16);
        ([16, tables, tables + self.ranks * tallies * size_of::<Tally>()], columns, tallies)
    }
}

fn table_tallies(columns: usize, tokens: usize) -> usize {
    (1 + tokens.max(1).div_ceil(32)) * columns
}

/// What a low-latency call needs of its slot.
///
/// A masked rank may still send, however late. So in a buffer with a mask, each rank's area is the same
/// in all calls, and no other rank's data ever lies there.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub record: Record,
    pub table_bytes: usize,
    /// What one rank writes.
    pub area: usize,
    /// What all ranks write if they can share one area, which without a mask they then do.
    pub packed: Option<usize>,
    /// What only the slot's owner writes.
    pub rest: usize,
}

impl Slot {
    /// The least size of a buffer's parts. With a mask, a slot has two for the areas, and a quarter.
    pub fn part(&self, ranks: usize, has_mask: bool) -> usize {
        match has_mask {
            true => (ranks * self.area).div_ceil(2).max(4 * self.rest),
            false => self.packed.unwrap_or(ranks * self.area) + self.rest,
        }
    }
}

pub(crate) fn record(value_bytes: usize, scale_words: usize, choice_bytes: usize) -> Record {
    let scales_at = value_bytes.next_multiple_of(16);
    let choices_at = scales_at + 4 * scale_words;
    let bytes = (choices_at + choice_bytes).next_multiple_of(16);
    let [value_bytes, scales_at, scale_words, choices_at, bytes, stride] =
        [value_bytes, scales_at, scale_words, choices_at, bytes, bytes.next_multiple_of(LINE)]
            .map(|it| it as i32);
    Record { value_bytes, scales_at, scale_words, choices_at, bytes, stride }
}

/// The counters and flags, with which the low-latency memory begins.
pub(crate) fn flag_bytes(ranks: usize) -> usize {
    (LINE + ranks * (size_of::<Greeting>() + (1 + MAX_WORKGROUPS as usize) * size_of::<u64>()))
        .next_multiple_of(LINE)
}

/// The least `low_latency_bytes` whose parts have `part` bytes, and whose outgoing areas `outgoing`.
pub(crate) fn low_latency_need(ranks: usize, part: usize, outgoing: usize) -> usize {
    flag_bytes(ranks) + PARTS * part.max(outgoing.div_ceil(2)).next_multiple_of(LINE)
}

/// What the slots of a buffer with a mask take beyond its `low_latency_bytes`.
pub(crate) fn mask_bytes(low_latency_bytes: usize) -> usize {
    low_latency_bytes / PARTS * 5
}

/// The `low_latency_bytes` that suit every call of this shape, on any nodes. Its `tokens` are not used.
pub fn low_latency_bytes(shape: Shape, ranks: usize) -> Result<usize> {
    let sizes = Sizes::low_latency(Shape { tokens: 0, ..shape }, ranks)?;
    let slots =
        [sizes.dispatch_slot(Format::Bf16), sizes.dispatch_slot(Format::Fp8), sizes.combine_slot()];
    let part =
        slots.iter().map(|it| it.part(ranks, false).max(it.part(ranks, true))).fold(0, usize::max);
    Ok(low_latency_need(ranks, part, sizes.answer_bytes()))
}

/// The size of a low-latency handle.
pub fn handle_bytes(shape: Shape, ranks: usize) -> Result<usize> {
    Ok(Sizes::low_latency(shape, ranks)?.handle_offsets()[4])
}

/// The size of a routing's plan.
pub fn plan_bytes(shape: Shape, ranks: usize, expands: bool) -> Result<usize> {
    Ok(Sizes::normal(shape, ranks)?.plan_offsets(expands).0[2])
}

/// The `normal_bytes` with which `workgroups` run at full speed on tokens of `token_bytes`, on any nodes.
/// Less is slower. `max_tokens` may be 0 if it is not known.
pub fn normal_bytes(
    token_bytes: usize,
    max_tokens: usize,
    ranks: usize,
    workgroups: usize,
) -> Result<usize> {
    check_ranks(ranks)?;
    if token_bytes > 2 * MAX_HIDDEN as usize {
        bail!(BadArgument, "hidden_bytes is {token_bytes}: give up to {}", 2 * MAX_HIDDEN);
    }
    // The rings of a combine on nodes of 8, for tiles that give a workgroup's step about 256 rows.
    let rings = if ranks <= 8 { ranks } else { ranks + 2 * ranks.div_ceil(8) };
    let workgroups = workgroups.clamp(1, MAX_WORKGROUPS as usize);
    let share = if max_tokens == 0 { usize::MAX } else { max_tokens.div_ceil(workgroups) };
    let (tile, record) = ((256 / ranks).clamp(4, 64).min(share), record(token_bytes, 0, 512));
    let slab = tile * (record.stride as usize + 4 * ranks) + LINE;
    Ok(workgroups * rings * 2 * LAG as usize * slab)
}
