// Sends and receives between buffers of hipMalloc's: alone, in a graph, and with mistakes.
#include <oxshmem/messages.hpp>

#include <chrono>

#include "check.hpp"

using namespace rocshmem;
using oxshmem::receiving, oxshmem::sending;

constexpr int COUNT = 300001, BYTES = COUNT * sizeof(int), REPLAYS = 100;

__global__ void next(int* out, const int* in) {
  for (int i = threadIdx.x; i < COUNT; i += blockDim.x) out[i] = in[i] + i + rocshmem_my_pe();
}

// A GPU's driver lets go of a graph's registrations on a thread of its own.
bool nothing_is_registered() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (oxshmem::registered_bytes() != 0 && std::chrono::steady_clock::now() < deadline) {}
  return oxshmem::registered_bytes() == 0;
}

// The manual shows this.
int pass_along(const int* out, int* in, int after, int before, hipStream_t stream) {
  oxshmem::Messenger messenger;
  int status = messenger.group({sending(out, BYTES, after), receiving(in, BYTES, before)}, stream);
  status |= messenger.synchronize(stream);
  return status;
}

int main() {
  rocshmem_init();
  const int me = rocshmem_my_pe(), pes = rocshmem_n_pes(), after = (me + 1) % pes, before = (me + pes - 1) % pes;
  hipStream_t stream;
  OK(hipStreamCreate(&stream));
  oxshmem::Messenger messenger;
  const Words out(COUNT), in(COUNT);

  {
    const oxshmem::Registration registration(out.at, BYTES), copy = registration;
    EXPECT(copy && !oxshmem::Registration(nullptr, 1) && oxshmem::registered_bytes() == BYTES);
    next<<<1, 64, 0, stream>>>(out.at, in.at);
    if (me == 0) EXPECT(messenger.send(out.at, BYTES, after, stream) == 0);
    EXPECT(messenger.receive(in.at, BYTES, before, stream) == 0);
    if (me != 0) EXPECT(messenger.send(out.at, BYTES, after, stream) == 0);
    EXPECT(messenger.synchronize(stream) == 0);
    EXPECT(in[0] == before && in[COUNT - 1] == before + COUNT - 1);
  }
  EXPECT(nothing_is_registered());

  EXPECT(messenger.group({sending(out.at, BYTES, after), receiving(in.at, 4, before)}, stream) == 0);
  EXPECT(messenger.synchronize(stream) == 1 && in[0] == before);
  EXPECT(messenger.send(out.at, BYTES, pes, stream) == 1);

  OK(hipMemsetAsync(in.at, 0xff, BYTES, stream));
  EXPECT(pass_along(out.at, in.at, after, before, stream) == 0 && in[0] == before);

  hipGraph_t graph;
  hipGraphExec_t ready;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  next<<<1, 64, 0, stream>>>(out.at, in.at);
  EXPECT(messenger.group({sending(out.at, BYTES, after), receiving(in.at, BYTES, before)}, stream) == 0);
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiateWithFlags(&ready, graph, 0));
  for (int replay = 0; replay < REPLAYS; ++replay) OK(hipGraphLaunch(ready, stream));
  EXPECT(messenger.synchronize(stream) == 0 && oxshmem::registered_bytes() == 2 * BYTES);
  int senders = 0;
  for (int hop = 1; hop <= REPLAYS + 1; ++hop) senders += (me + hop * (pes - 1)) % pes;
  EXPECT(in[0] == senders && in[COUNT - 1] == senders + (REPLAYS + 1) * (COUNT - 1));
  OK(hipGraphExecDestroy(ready));
  OK(hipGraphDestroy(graph));
  EXPECT(nothing_is_registered());

  rocshmem_finalize();
  OK(hipStreamDestroy(stream));
  return verdict();
}
