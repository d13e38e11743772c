//! The arguments of each call, which C++, Python and the kernels share.
//!
//! With R ranks and E experts, each rank has L = ceil(E / R), and expert e is on rank e / L. T, M, H and
//! K are a shape's `tokens`, `max_tokens`, `hidden` and `top_k`. Arrays are dense, and lie in the
//! device's memory. One that is called optional may be null.

use std::ffi::c_void;

/// How large a buffer is, and how it behaves. All ranks give the same.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Options {
    /// The memory of the normal mode.
    pub normal_bytes: usize,
    /// The memory of the low-latency mode.
    pub low_latency_bytes: usize,
    /// Unless it is 0, ranks can be masked, and one that is this many seconds late is.
    pub mask_after: f64,
}

/// The sizes of a call. Ranks may differ only in `tokens`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Shape {
    /// This rank's tokens.
    pub tokens: i32,
    /// The most tokens of any rank. In the normal mode, 0 sets no limit.
    pub max_tokens: i32,
    /// The values of a token.
    pub hidden: i32,
    /// The experts that a token chooses.
    pub top_k: i32,
    /// The experts of all ranks.
    pub experts: i32,
}

/// What a low-latency dispatch makes of its tokens. FP8 is e4m3, with a scale for each 128 values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum Format {
    /// They stay as they are.
    #[default]
    Bf16,
    /// A scale is the largest magnitude, or 1e-4, over 448.
    Fp8,
    /// It is raised to a power of two.
    Fp8RoundedScales,
    /// It is also stored as its exponent's byte, four to a word.
    Fp8Ue8m0,
}

/// Sends each token to the experts that it has chosen.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct LowLatencyDispatch {
    /// The sizes.
    pub shape: Shape,
    /// What `recv_x` has.
    pub format: Format,
    /// The most compute units to use, or 0 for all.
    pub workgroups: i32,
    /// T × H, bf16.
    pub x: *const c_void,
    /// T × K. -1 is no expert.
    pub topk_idx: *const i64,
    /// L × (R M) × H. An expert's first rows have its tokens, in the order of rank and token.
    pub recv_x: *mut c_void,
    /// For FP8, L × a token's words of scales × (R M).
    pub recv_scales: *mut c_void,
    /// L. How many rows each expert has.
    pub recv_count: *mut i32,
    /// `handle_bytes` of memory, aligned to 16. It begins with L × R of `int64`: where a rank's rows
    /// start in the high half, and how many they are in the low. Then each row's token, as `int32`.
    pub handle: *mut c_void,
    /// L, optional. `recv_count` is added to it.
    pub cumulative_counts: *mut i32,
    /// R, optional. The time of the wait for each rank is added to it.
    pub wait_costs: *mut i64,
}

/// Brings the experts' answers back, and sums each token's by weight.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct LowLatencyCombine {
    /// That of the dispatch.
    pub shape: Shape,
    /// The most compute units to use, or 0 for all.
    pub workgroups: i32,
    /// L × (R M) × H, bf16, with its rows as in `recv_x`.
    pub x: *const c_void,
    /// T × K. Each is -1, or an expert to which the token was dispatched.
    pub topk_idx: *const i64,
    /// T × K.
    pub topk_weights: *const f32,
    /// That of the dispatch.
    pub handle: *const c_void,
    /// T × H, bf16.
    pub out: *mut c_void,
    /// R, optional. The time of the wait for each rank is added to it.
    pub wait_costs: *mut i64,
}

/// Counts where this rank's tokens go. No other rank takes part.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Layout {
    /// Its `hidden` is not used.
    pub shape: Shape,
    /// The most compute units to use.
    pub workgroups: i32,
    /// T × K. -1 is no expert.
    pub topk_idx: *const i64,
    /// R.
    pub tokens_per_rank: *mut i32,
    /// One for each node, optional.
    pub tokens_per_node: *mut i32,
    /// E.
    pub tokens_per_expert: *mut i32,
    /// T × R.
    pub is_token_in_rank: *mut bool,
}

/// Where tokens go in the normal mode. `route` fills it in, and any number of calls then follow it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Routing {
    /// Its `hidden` may differ from call to call.
    pub shape: Shape,
    /// The most compute units to use. It may differ from call to call, but not between ranks.
    pub workgroups: i32,
    /// Each expert's count is rounded up to a multiple of it.
    pub alignment: i32,
    /// Whether a rank gets a row for each token and expert, grouped by expert, or one for each token.
    pub expands: bool,
    /// T × K. -1 is no expert. It is optional if the next two are given.
    pub topk_idx: *const i64,
    /// T × R, optional.
    pub is_token_in_rank: *const bool,
    /// E, optional.
    pub tokens_per_expert: *const i32,
    /// `plan_bytes` of memory, aligned to 16.
    pub plan: *mut c_void,
    /// R. The running total of the tokens that come from each rank.
    pub rank_ends: *mut i32,
    /// L. How many tokens each expert gets.
    pub expert_counts: *mut i32,
    /// L. The running total of the aligned counts. If it `expands`, where each expert's tokens end.
    pub expert_ends: *mut i32,
    /// L, optional. `route` adds `expert_counts` to it.
    pub cumulative_counts: *mut i32,
}

/// Sends each token once to each rank that has any of its experts. Rows are in the order of rank and
/// token.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Dispatch {
    /// The routing. Without its `topk_idx`, only tokens and scales travel.
    pub routing: Routing,
    /// The size of a value: 2 for bf16, and 1 for FP8.
    pub value_bytes: i32,
    /// The 32-bit scales of a token, if any.
    pub scale_words: i32,
    /// How many tokens `sources` has room for, and the other outputs unless the routing expands.
    pub max_received: i32,
    /// If it does, how many rows those have room for.
    pub max_rows: i32,
    /// Whether the rows that align an expert's group are set to zero.
    pub zeroes_padding: bool,
    /// Whether `topk_weights` travel.
    pub has_weights: bool,
    /// Whether the routing's `topk_idx` does.
    pub has_choices: bool,
    /// T × H.
    pub x: *const c_void,
    /// T × `scale_words`.
    pub scales: *const c_void,
    /// The words from one token's scales to the next's, and from one scale to the next.
    pub scale_strides: [i64; 2],
    /// T × K.
    pub topk_weights: *const f32,
    /// Rows × H.
    pub recv_x: *mut c_void,
    /// Rows × `scale_words`.
    pub recv_scales: *mut c_void,
    /// As `scale_strides`.
    pub recv_scale_strides: [i64; 2],
    /// Rows × K, unless the routing expands. It has local experts, and -1 for the rest.
    pub recv_topk_idx: *mut i64,
    /// Rows × K, with 0 for the rest. If the routing expands, one for each row.
    pub recv_topk_weights: *mut f32,
    /// `max_received` × (2 + K), for `combine`; optional. For each token, its rank × M + its number; its
    /// number; and if the routing expands, the row of each choice or -1.
    pub sources: *mut i32,
}

/// Brings rows back to their tokens' ranks, and sums each token's.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Combine {
    /// That of the dispatch.
    pub routing: Routing,
    /// How many rows `x` has.
    pub rows: i32,
    /// Whether `topk_weights` are summed too.
    pub has_weights: bool,
    /// Bf16, with its rows as in `recv_x`.
    pub x: *const c_void,
    /// As `recv_topk_weights`.
    pub topk_weights: *const f32,
    /// Those of the dispatch.
    pub sources: *const i32,
    /// Each T × H, bf16, optional. They are added to the sums.
    pub biases: [*const c_void; 2],
    /// T × H, bf16.
    pub out: *mut c_void,
    /// T × K.
    pub out_weights: *mut f32,
}
