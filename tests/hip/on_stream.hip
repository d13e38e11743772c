// A graph that passes a growing number round the PEs, from HIP's calls and rocSHMEM's together.
#include <rocshmem/rocshmem.hpp>

#include "check.hpp"

using namespace rocshmem;

__global__ void next(long* words) { words[0] = words[1] + 1; }

int main() {
  hipStream_t stream;
  OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  rocshmem_init();
  const int me = rocshmem_my_pe(), pes = rocshmem_n_pes(), replays = 100;
  long* words = static_cast<long*>(rocshmem_malloc(2 * sizeof *words));
  long value = 1000 * me;
  OK(hipMemcpyAsync(words + 1, &value, sizeof value, hipMemcpyDefault, stream));

  hipGraph_t graph;
  hipGraphExec_t ready;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  next<<<1, 1, 0, stream>>>(words);
  rocshmem_barrier_all_on_stream(stream);
  rocshmem_putmem_on_stream(words + 1, words, sizeof *words, (me + 1) % pes, stream);
  rocshmem_barrier_all_on_stream(stream);
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiateWithFlags(&ready, graph, 0));
  for (int replay = 0; replay < replays; ++replay) OK(hipGraphLaunch(ready, stream));
  OK(hipMemcpyAsync(&value, words + 1, sizeof value, hipMemcpyDeviceToHost, stream));
  OK(hipStreamSynchronize(stream));
  EXPECT(value == 1000 * ((me + replays * (pes - 1)) % pes) + replays);

  rocshmem_finalize();
  OK(hipGraphExecDestroy(ready));
  OK(hipGraphDestroy(graph));
  OK(hipStreamDestroy(stream));
  return verdict();
}
