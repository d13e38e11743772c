// All kernels of dispatch and combine. The host defines:
//
//   MOE_THREADS      a workgroup's threads, which are a multiple of 64
//   MOE_DEPTH        the vectors that a lane has in flight: 8 or 16
//   MOE_HAS_NETWORK  whether the group spans nodes
//
// Compile with: -DMOE_THREADS=512 -DMOE_DEPTH=16 -DMOE_HAS_NETWORK=false
// Compile with: -DMOE_THREADS=512 -DMOE_DEPTH=16 -DMOE_HAS_NETWORK=true -DOXSHMEM_GDA

// A kernel may wait for its own puts while its peers wait for theirs, which it must then deliver.
#if MOE_HAS_NETWORK
#define OXSHMEM_TRANSFERS_HELP
#endif

#include "combine.hpp"
#include "control.hpp"
#include "dispatch.hpp"
#include "low_latency_combine.hpp"
#include "low_latency_dispatch.hpp"
#include "route.hpp"
