// A layer of a mixture of experts, in the low-latency mode and then in the normal one.
//
//   oshc++ moe.hip -o moe && oshrun -n 4 ./moe
#include <hip/hip_bf16.h>
#include <hip/hip_runtime.h>

#include <oxshmem/moe.hpp>

#include <cstdio>
#include <vector>

using namespace rocshmem;
namespace moe = oxshmem::moe;

#define CHECK(call)                                 \
  if ((call) != 0) {                                \
    std::fprintf(stderr, "%s has failed\n", #call); \
    rocshmem_global_exit(1);                        \
  }

constexpr int TOKENS = 9, HIDDEN = 64, TOP_K = 3, LOCAL_EXPERTS = 4;

// An array in the device's memory.
template <class T>
struct Array {
  T* data;
  explicit Array(size_t count) { CHECK(hipMalloc(&data, count * sizeof(T))); }
  explicit Array(const std::vector<T>& values) : Array(values.size()) {
    CHECK(hipMemcpy(data, values.data(), values.size() * sizeof(T), hipMemcpyHostToDevice));
  }
  Array(const Array&) = delete;
  ~Array() { CHECK(hipFree(data)); }
};

// Stands in for the experts' networks: expert e multiplies its tokens by e % 4 + 1.
__global__ void experts(__hip_bfloat16* rows, const int* counts, int room) {
  __hip_bfloat16* const own = rows + size_t(blockIdx.x) * room * HIDDEN;
  for (int at = threadIdx.x; at < counts[blockIdx.x] * HIDDEN; at += blockDim.x) {
    own[at] = __float2bfloat16(__bfloat162float(own[at]) * (blockIdx.x + 1));
  }
}

// The same for a row that has come once for all its experts here, with their weights.
__global__ void weighted_experts(__hip_bfloat16* rows, const int64_t* choices, const float* weights) {
  float factor = 0;
  for (int k = blockIdx.x * TOP_K; k < int(blockIdx.x + 1) * TOP_K; ++k) factor += weights[k] * (choices[k] + 1);
  __hip_bfloat16& value = rows[blockIdx.x * HIDDEN + threadIdx.x];
  value = __float2bfloat16(__bfloat162float(value) * factor);
}

bool run_layers() {
  const int me = rocshmem_my_pe(), ranks = rocshmem_n_pes(), room = ranks * TOKENS;
  const moe::Shape shape{TOKENS, TOKENS, HIDDEN, TOP_K, ranks * LOCAL_EXPERTS};
  moe::Buffer buffer({moe::normal_bytes(shape, ranks, 2), moe::low_latency_bytes(shape, ranks), 0});

  // Small whole numbers, so that every sum is exact.
  std::vector<__hip_bfloat16> tokens, sums(TOKENS * HIDDEN);
  std::vector<int64_t> chosen;
  for (int i = 0; i < TOKENS * HIDDEN; ++i) tokens.push_back(__float2bfloat16(float((me + i) % 7)));
  for (int i = 0; i < TOKENS * TOP_K; ++i) chosen.push_back((me + 5 * i) % shape.experts);
  Array<__hip_bfloat16> x(tokens), rows(LOCAL_EXPERTS * room * HIDDEN), out(sums.size());
  Array<int64_t> choices(chosen), row_choices(room * TOP_K);
  Array<float> weights(std::vector<float>(chosen.size(), 2)), row_weights(room * TOP_K);
  Array<int> counts(LOCAL_EXPERTS), ends(LOCAL_EXPERTS), rank_ends(ranks), sources(room * (2 + TOP_K));
  Array<char> handle(moe::handle_bytes(shape, ranks)), plan(moe::plan_bytes(shape, ranks, false));

  const auto is_right = [&] {
    CHECK(buffer.synchronize(nullptr));
    CHECK(hipMemcpy(sums.data(), out.data, sums.size() * sizeof sums[0], hipMemcpyDeviceToHost));
    CHECK(hipMemset(out.data, 0, sums.size() * sizeof sums[0]));
    bool right = true;
    for (int i = 0; i < TOKENS * HIDDEN; ++i) {
      float factor = 0;
      for (int k = 0; k < TOP_K; ++k) factor += 2 * (chosen[i / HIDDEN * TOP_K + k] % LOCAL_EXPERTS + 1);
      right &= __bfloat162float(sums[i]) == __bfloat162float(tokens[i]) * factor;
    }
    return right;
  };

  moe::LowLatencyDispatch send{};
  send.shape = shape, send.x = x.data, send.topk_idx = choices.data;
  send.recv_x = rows.data, send.recv_count = counts.data, send.handle = handle.data;
  moe::Ticket ticket;
  CHECK(buffer.low_latency_dispatch(send, nullptr, &ticket));
  // Other work could go here, while the tokens travel.
  CHECK(buffer.receive(ticket, nullptr));
  experts<<<LOCAL_EXPERTS, 64>>>(rows.data, counts.data, room);
  CHECK(buffer.low_latency_combine({shape, 0, rows.data, choices.data, weights.data, handle.data, out.data, nullptr},
                                   nullptr));
  const bool was_right = is_right();

  moe::Dispatch dispatch{};
  moe::Routing& routing = dispatch.routing;
  routing.shape = shape, routing.workgroups = 2, routing.alignment = 1, routing.topk_idx = choices.data;
  routing.plan = plan.data, routing.rank_ends = rank_ends.data;
  routing.expert_counts = counts.data, routing.expert_ends = ends.data;
  CHECK(buffer.route(routing, nullptr, &dispatch.max_received));
  dispatch.value_bytes = 2, dispatch.has_choices = dispatch.has_weights = true;
  dispatch.x = x.data, dispatch.topk_weights = weights.data, dispatch.sources = sources.data;
  dispatch.recv_x = rows.data, dispatch.recv_topk_idx = row_choices.data, dispatch.recv_topk_weights = row_weights.data;
  CHECK(buffer.dispatch(dispatch, nullptr));
  if (dispatch.max_received > 0)
    weighted_experts<<<dispatch.max_received, HIDDEN>>>(rows.data, row_choices.data, row_weights.data);
  moe::Combine combine{};
  combine.routing = routing, combine.rows = dispatch.max_received;
  combine.x = rows.data, combine.sources = sources.data, combine.out = out.data;
  CHECK(buffer.combine(combine, nullptr));
  return is_right() && was_right;
}

int main() {
  rocshmem_init();
  const bool right = run_layers();
  std::printf("PE %d: %s\n", rocshmem_my_pe(), right ? "right" : "WRONG");
  rocshmem_finalize();
  return right ? 0 : 1;
}
