// Torch's two interfaces for symmetric memory. Python decides where blocks go, meets the other ranks
// and launches the kernels. This file holds what must work without the GIL: finding a handle again,
// which each of torch's operations does, and freeing, which any thread may do, even at exit.
#include <torch/csrc/distributed/c10d/symm_mem/SymmetricMemory.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

namespace {

using c10d::symmetric_memory::SymmetricMemory;
using c10d::symmetric_memory::SymmetricMemoryAllocator;
using Guard = std::lock_guard<std::mutex>;

constexpr const char* NAME = "OXSHMEM";

// _extension.py declares the next two as well.
struct Members {
  int rank, size;
  void **buffers, **pads;
  int* pes;
  void **buffers_on_device, **pads_on_device;
  int* pes_on_device;
};

// Each sets its first argument to an error's message, or to null.
struct Callbacks {
  void (*allocate)(const char**, size_t bytes, bool on_gpu, int gpu, void** address);
  void (*rendezvous)(const char**, void* address, const char* group, Members* members);
  void (*signal)(const char**, const char* call, void* pad, int rank, int channel, size_t timeout);
};

template <class Callback, class... Args>
void ask(Callback callback, Args... args) {
  // Python can raise a signal's exception before the callback's first line.
  const char* error = "a call of torch's symmetric memory was interrupted";
  callback(&error, args...);
  TORCH_CHECK(!error, error);
}

// It lives as long as its storage or any of its handles.
struct Block {
  char* address = nullptr;
  size_t bytes = 0;
  c10::Device device = c10::kCPU;
  ~Block();
};

// The ranks that share a block, and where their copies are.
struct Group {
  Members members;
  std::vector<void*> buffers, pads;
  std::vector<int> pes;

  explicit Group(const Members& it)
      : members(it),
        buffers(it.buffers, it.buffers + it.size),
        pads(it.pads, it.pads + it.size),
        pes(it.pes, it.pes + it.size) {}
};

struct Allocation {
  std::shared_ptr<Block> block;
  std::optional<std::string> default_group;
  std::map<std::string, std::shared_ptr<Group>> groups;
  // By group and offset. Only a MemPool gives a storage that starts inside a block.
  std::map<std::pair<std::string, size_t>, c10::intrusive_ptr<SymmetricMemory>> handles;
};

struct State {
  Callbacks python;
  c10::Device device = c10::kCPU;
  // Neither lock is held during a callback. The second may be taken inside the first.
  std::mutex allocations_lock, dropped_lock;
  std::map<char*, Allocation> allocations;
  std::vector<void*> dropped;

  Allocation* around(void* address) {
    auto next = allocations.upper_bound(static_cast<char*>(address));
    if (next == allocations.begin()) return nullptr;
    auto& [start, it] = *--next;
    return address == start || address < start + it.block->bytes ? &it : nullptr;
  }
};

// Never destroyed, since a tensor can outlive this library's statics.
State& state = *new State;

Block::~Block() {
  Guard guard(state.dropped_lock);
  if (address) state.dropped.push_back(address);
}

class Handle final : public SymmetricMemory {
 public:
  Handle(std::shared_ptr<Block> block, std::shared_ptr<Group> group, size_t offset)
      : block_(std::move(block)), group_(std::move(group)), offset_(offset) {}

  std::vector<void*> get_buffer_ptrs() override { return group_->buffers; }
  std::vector<void*> get_signal_pad_ptrs() override { return group_->pads; }
  void** get_buffer_ptrs_dev() override { return all_mapped().buffers_on_device; }
  void** get_signal_pad_ptrs_dev() override { return all_mapped().pads_on_device; }
  size_t get_buffer_size() override { return block_->bytes; }
  size_t get_offset() override { return offset_; }
  bool has_multicast_support() override { return false; }
  void* get_multicast_ptr() override { return nullptr; }
  int get_rank() override { return group_->members.rank; }
  int get_world_size() override { return group_->members.size; }
  c10::Device get_device() override { return block_->device; }
  const std::vector<int>& get_rank_to_global_rank() override { return group_->pes; }
  int* get_rank_to_global_rank_dev() override { return group_->members.pes_on_device; }
  bool world_within_direct_access() override { return first_unmapped() == get_world_size(); }

  void barrier(int channel, size_t timeout_ms) override {
    signal("barrier", get_rank(), channel, timeout_ms);
  }
  void put_signal(int rank, int channel, size_t timeout_ms) override {
    signal("put_signal", rank, channel, timeout_ms);
  }
  void wait_signal(int rank, int channel, size_t timeout_ms) override {
    signal("wait_signal", rank, channel, timeout_ms);
  }

 private:
  void signal(const char* call, int rank, int channel, size_t timeout_ms) {
    ask(state.python.signal, call, group_->pads[get_rank()], rank, channel, timeout_ms);
  }

  int first_unmapped() {
    const auto& all = group_->buffers;
    return int(std::find(all.begin(), all.end(), nullptr) - all.begin());
  }

  // Torch's kernels follow every pointer of a table, and a null one would end the GPU's context.
  const Members& all_mapped() {
    TORCH_CHECK(world_within_direct_access(), "a table of peers' pointers on PE ",
                group_->pes[get_rank()], ": the heap of PE ", group_->pes[first_unmapped()],
                " is not mapped on this backend: use a group within one node, or puts and gets");
    return group_->members;
  }

  std::shared_ptr<Block> block_;
  std::shared_ptr<Group> group_;
  size_t offset_;
};

// It has no state of its own, since torch keeps the first one for all jobs of the process.
class Allocator final : public SymmetricMemoryAllocator {
 public:
  explicit Allocator(c10::DeviceType type) : type_(type) {}

  void* alloc(size_t bytes, int gpu, const std::optional<std::string>& group) override {
    void* address = nullptr;
    ask(state.python.allocate, bytes, type_ == c10::kCUDA, gpu, &address);
    auto block = std::make_shared<Block>();
    block->address = static_cast<char*>(address);
    block->bytes = bytes;
    Guard guard(state.allocations_lock);
    block->device = state.device;
    state.allocations[block->address] = {block, group, {}, {}};
    return address;
  }

  void free(void* address) override {
    Guard guard(state.allocations_lock);
    state.allocations.erase(static_cast<char*>(address));
  }

  size_t get_alloc_size(void* address) override {
    Guard guard(state.allocations_lock);
    Allocation* it = state.around(address);
    TORCH_CHECK(it, "get_alloc_size: ", address, " was not allocated by ", NAME);
    return it->block->bytes;
  }

  // The caller's tensor keeps the allocation in the map while the lock is released.
  c10::intrusive_ptr<SymmetricMemory> rendezvous(void* address,
                                                 const std::optional<std::string>& named) override {
    std::unique_lock lock(state.allocations_lock);
    Allocation* it = state.around(address);
    // By this, torch tells an ordinary tensor.
    if (!it) return nullptr;
    const std::string name = named && !named->empty() ? *named : it->default_group.value_or("");
    if (!it->groups.count(name)) {
      lock.unlock();
      Members members;
      ask(state.python.rendezvous, it->block->address, name.c_str(), &members);
      lock.lock();
      it->groups[name] = std::make_shared<Group>(members);
    }
    const size_t offset = static_cast<char*>(address) - it->block->address;
    auto& handle = it->handles[{name, offset}];
    if (!handle) handle = c10::make_intrusive<Handle>(it->block, it->groups[name], offset);
    return handle;
  }

  // It overrides a method in the versions of torch that have `is_symm_mem_tensor`.
  virtual bool has_allocation(void* address) {
    Guard guard(state.allocations_lock);
    return state.around(address);
  }

  bool has_multicast_support(int) override { return false; }
  c10::DeviceType supported_device_type() override { return type_; }
  std::string name() override { return NAME; }

 private:
  c10::DeviceType type_;
};

}  // namespace

// Offers the backend for a new job, whose heap is on `gpu`, or on the CPU if that is -1.
extern "C" void oxshmem_torch_offer(const Callbacks* python, int gpu) {
  Guard guard(state.allocations_lock);
  state.python = *python;
  state.device = gpu < 0 ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, c10::DeviceIndex(gpu));
  // A rendezvous of an earlier job's tensor then reaches Python, which refuses it.
  for (auto& [_, it] : state.allocations) {
    it.groups.clear();
    it.handles.clear();
  }
  c10d::symmetric_memory::register_availability(NAME,
                                                c10::make_intrusive<Allocator>(state.device.type()));
}

// Gives, once each, the blocks whose storages and handles have all died; and then null.
extern "C" void* oxshmem_torch_next_dropped() {
  Guard guard(state.dropped_lock);
  if (state.dropped.empty()) return nullptr;
  void* address = state.dropped.back();
  state.dropped.pop_back();
  return address;
}
