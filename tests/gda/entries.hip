// Not for GPUs: builds each work entry twice, with our header and with rdma-core's.
#include <infiniband/mlx5dv.h>
#include <string.h>

#include <oxshmem/nic/mlx5.hpp>

using namespace oxshmem;
using namespace oxshmem::device::nic;

// The host's test has the same structure.
struct Case {
  uint64_t action, op, bytes, remote, remote_key, local, local_key, number, index, signalled, order;
  uint64_t words[4];  // The operand and the expected value, or an inline write's bytes.
  alignas(8) uint8_t ours[128], theirs[128];
};

// The header has no structures for masked atomics: they are a row of big-endian fields.
template <class Word>
static size_t masked(uint8_t* at, const Case& it, uint8_t& opcode) {
  const Word all = ~Word(0), value = Word(it.words[0]), expected = Word(it.words[1]);
  const Word rows[][4] = {{0, 0, all, all},    {value, 0, all, 0},      {value, expected, all, all}, {value, 0},
                          {value, 0, Word(~value), 0}, {value, 0, value, 0}, {value, all}};
  const bool adds = AtomicOp(it.op) == AtomicOp::Add || AtomicOp(it.op) == AtomicOp::Xor;
  opcode = adds ? MLX5_OPCODE_ATOMIC_MASKED_FA : MLX5_OPCODE_ATOMIC_MASKED_CS;
  for (int i = 0; i < (adds ? 2 : 4); ++i) {
    const Word field = sizeof(Word) == 4 ? htobe32(uint32_t(rows[it.op][i])) : Word(htobe64(rows[it.op][i]));
    memcpy(at + i * sizeof field, &field, sizeof field);
  }
  return adds ? 16 : 4 * sizeof(Word);
}

static void build_theirs(Case& it) {
  alignas(16) uint8_t entry[128] = {};
  uint8_t* at = entry + sizeof(mlx5_wqe_ctrl_seg);
  const auto append = [&](auto segment) { at = static_cast<uint8_t*>(mempcpy(at, &segment, sizeof segment)); };
  append(mlx5_wqe_raddr_seg{htobe64(it.remote), htobe32(uint32_t(it.remote_key)), 0});
  const Action action = Action(it.action);
  const AtomicOp op = AtomicOp(it.op);
  uint8_t opcode = action == Action::Read ? MLX5_OPCODE_RDMA_READ : MLX5_OPCODE_RDMA_WRITE, modifier = 0;
  if (action != Action::Atomic) {
  } else if (it.bytes == 8 && op == AtomicOp::Add) {
    opcode = MLX5_OPCODE_ATOMIC_FA;
    append(mlx5_wqe_atomic_seg{htobe64(it.words[0]), 0});
  } else if (it.bytes == 8 && (op == AtomicOp::Fetch || op == AtomicOp::CompareSwap)) {
    opcode = MLX5_OPCODE_ATOMIC_CS;
    append(op == AtomicOp::Fetch ? mlx5_wqe_atomic_seg{} : mlx5_wqe_atomic_seg{htobe64(it.words[0]), htobe64(it.words[1])});
  } else {
    modifier = it.bytes == 4 ? 8 : 9;
    at += it.bytes == 4 ? masked<uint32_t>(at, it, opcode) : masked<uint64_t>(at, it, opcode);
  }
  if (action == Action::Inline) {
    append(mlx5_wqe_inl_data_seg{htobe32(uint32_t(it.bytes) | MLX5_INLINE_SEG)});
    at = static_cast<uint8_t*>(mempcpy(at, it.words, it.bytes));
  } else {
    mlx5_wqe_data_seg data;
    mlx5dv_set_data_seg(&data, uint32_t(it.bytes), uint32_t(it.local_key), it.local);
    append(data);
  }
  // The header has no name for strong order.
  const int orders[] = {0, MLX5_WQE_CTRL_FENCE, 3 << 5};
  const int flags = (it.signalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0) | orders[it.order];
  mlx5dv_set_ctrl_seg(reinterpret_cast<mlx5_wqe_ctrl_seg*>(entry), uint16_t(it.index), opcode, modifier,
                      uint32_t(it.number), uint8_t(flags), uint8_t((at - entry + 15) / 16), 0, 0);
  memcpy(it.theirs, entry, sizeof entry);
}

// The queue has two blocks, so a long entry at an odd index goes round its end.
static void build_ours(Case& it) {
  alignas(16) uint8_t blocks[2][64] = {};
  NicQueue queue{};
  queue.entries = reinterpret_cast<uint64_t*>(blocks);
  queue.remote_heap = it.remote - 4096;
  queue.remote_key = uint32_t(it.remote_key);
  queue.number = uint32_t(it.number);
  queue.block_mask = 1;
  const Work work{Action(it.action), uint8_t(it.op), uint32_t(it.bytes), 4096, it.local, uint32_t(it.local_key),
                  it.words[0], it.words[1]};
  mlx5::write_entry(queue, it.index, work, it.signalled);
  mlx5::order_entry(queue, it.index, it.signalled, EntryOrder(it.order));
  for (unsigned block = 0; block < mlx5::blocks(work); ++block) {
    memcpy(it.ours + 64 * block, blocks[(it.index + block) % 2], 64);
  }
}

__global__ void build(Case* cases, size_t count) {
  for (Case* it = cases; it < cases + count; ++it) {
    build_theirs(*it);
    if (Action(it->action) != Action::Inline || it->bytes <= INLINE_BYTES) build_ours(*it);
  }
}
