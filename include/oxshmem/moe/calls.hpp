// Generated from crates/moe/src/calls.rs. Do not edit.

#pragma once

#include <oxshmem/platform.hpp>

namespace oxshmem {
namespace moe {

/// What a low-latency dispatch makes of its tokens. FP8 is e4m3, with a scale for each 128 values.
enum class Format : int32_t {
  /// They stay as they are.
  Bf16,
  /// A scale is the largest magnitude, or 1e-4, over 448.
  Fp8,
  /// It is raised to a power of two.
  Fp8RoundedScales,
  /// It is also stored as its exponent's byte, four to a word.
  Fp8Ue8m0,
};

/// How large a buffer is, and how it behaves. All ranks give the same.
struct Options {
  /// The memory of the normal mode.
  size_t normal_bytes;
  /// The memory of the low-latency mode.
  size_t low_latency_bytes;
  /// Unless it is 0, ranks can be masked, and one that is this many seconds late is.
  double mask_after;
};

/// The sizes of a call. Ranks may differ only in `tokens`.
struct Shape {
  /// This rank's tokens.
  int32_t tokens;
  /// The most tokens of any rank. In the normal mode, 0 sets no limit.
  int32_t max_tokens;
  /// The values of a token.
  int32_t hidden;
  /// The experts that a token chooses.
  int32_t top_k;
  /// The experts of all ranks.
  int32_t experts;
};

/// Sends each token to the experts that it has chosen.
struct LowLatencyDispatch {
  /// The sizes.
  Shape shape;
  /// What `recv_x` has.
  Format format;
  /// The most compute units to use, or 0 for all.
  int32_t workgroups;
  /// T × H, bf16.
  const void *x;
  /// T × K. -1 is no expert.
  const int64_t *topk_idx;
  /// L × (R M) × H. An expert's first rows have its tokens, in the order of rank and token.
  void *recv_x;
  /// For FP8, L × a token's words of scales × (R M).
  void *recv_scales;
  /// L. How many rows each expert has.
  int32_t *recv_count;
  /// `handle_bytes` of memory, aligned to 16. It begins with L × R of `int64`: where a rank's rows
  /// start in the high half, and how many they are in the low. Then each row's token, as `int32`.
  void *handle;
  /// L, optional. `recv_count` is added to it.
  int32_t *cumulative_counts;
  /// R, optional. The time of the wait for each rank is added to it.
  int64_t *wait_costs;
};

/// Brings the experts' answers back, and sums each token's by weight.
struct LowLatencyCombine {
  /// That of the dispatch.
  Shape shape;
  /// The most compute units to use, or 0 for all.
  int32_t workgroups;
  /// L × (R M) × H, bf16, with its rows as in `recv_x`.
  const void *x;
  /// T × K. Each is -1, or an expert to which the token was dispatched.
  const int64_t *topk_idx;
  /// T × K.
  const float *topk_weights;
  /// That of the dispatch.
  const void *handle;
  /// T × H, bf16.
  void *out;
  /// R, optional. The time of the wait for each rank is added to it.
  int64_t *wait_costs;
};

/// Counts where this rank's tokens go. No other rank takes part.
struct Layout {
  /// Its `hidden` is not used.
  Shape shape;
  /// The most compute units to use.
  int32_t workgroups;
  /// T × K. -1 is no expert.
  const int64_t *topk_idx;
  /// R.
  int32_t *tokens_per_rank;
  /// One for each node, optional.
  int32_t *tokens_per_node;
  /// E.
  int32_t *tokens_per_expert;
  /// T × R.
  bool *is_token_in_rank;
};

/// Where tokens go in the normal mode. `route` fills it in, and any number of calls then follow it.
struct Routing {
  /// Its `hidden` may differ from call to call.
  Shape shape;
  /// The most compute units to use. It may differ from call to call, but not between ranks.
  int32_t workgroups;
  /// Each expert's count is rounded up to a multiple of it.
  int32_t alignment;
  /// Whether a rank gets a row for each token and expert, grouped by expert, or one for each token.
  bool expands;
  /// T × K. -1 is no expert. It is optional if the next two are given.
  const int64_t *topk_idx;
  /// T × R, optional.
  const bool *is_token_in_rank;
  /// E, optional.
  const int32_t *tokens_per_expert;
  /// `plan_bytes` of memory, aligned to 16.
  void *plan;
  /// R. The running total of the tokens that come from each rank.
  int32_t *rank_ends;
  /// L. How many tokens each expert gets.
  int32_t *expert_counts;
  /// L. The running total of the aligned counts. If it `expands`, where each expert's tokens end.
  int32_t *expert_ends;
  /// L, optional. `route` adds `expert_counts` to it.
  int32_t *cumulative_counts;
};

/// Sends each token once to each rank that has any of its experts. Rows are in the order of rank and
/// token.
struct Dispatch {
  /// The routing. Without its `topk_idx`, only tokens and scales travel.
  Routing routing;
  /// The size of a value: 2 for bf16, and 1 for FP8.
  int32_t value_bytes;
  /// The 32-bit scales of a token, if any.
  int32_t scale_words;
  /// How many tokens `sources` has room for, and the other outputs unless the routing expands.
  int32_t max_received;
  /// If it does, how many rows those have room for.
  int32_t max_rows;
  /// Whether the rows that align an expert's group are set to zero.
  bool zeroes_padding;
  /// Whether `topk_weights` travel.
  bool has_weights;
  /// Whether the routing's `topk_idx` does.
  bool has_choices;
  /// T × H.
  const void *x;
  /// T × `scale_words`.
  const void *scales;
  /// The words from one token's scales to the next's, and from one scale to the next.
  int64_t scale_strides[2];
  /// T × K.
  const float *topk_weights;
  /// Rows × H.
  void *recv_x;
  /// Rows × `scale_words`.
  void *recv_scales;
  /// As `scale_strides`.
  int64_t recv_scale_strides[2];
  /// Rows × K, unless the routing expands. It has local experts, and -1 for the rest.
  int64_t *recv_topk_idx;
  /// Rows × K, with 0 for the rest. If the routing expands, one for each row.
  float *recv_topk_weights;
  /// `max_received` × (2 + K), for `combine`; optional. For each token, its rank × M + its number; its
  /// number; and if the routing expands, the row of each choice or -1.
  int32_t *sources;
};

/// Brings rows back to their tokens' ranks, and sums each token's.
struct Combine {
  /// That of the dispatch.
  Routing routing;
  /// How many rows `x` has.
  int32_t rows;
  /// Whether `topk_weights` are summed too.
  bool has_weights;
  /// Bf16, with its rows as in `recv_x`.
  const void *x;
  /// As `recv_topk_weights`.
  const float *topk_weights;
  /// Those of the dispatch.
  const int32_t *sources;
  /// Each T × H, bf16, optional. They are added to the sums.
  const void *biases[2];
  /// T × H, bf16.
  void *out;
  /// T × K.
  float *out_weights;
};

}  // namespace moe
}  // namespace oxshmem
