// Helpers for the kinds' host code.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "harness.hpp"

#define VERIFY_EXPECT(GOT, WANTED, CHECK) verify::expect(GOT, WANTED, CHECK)

#define STATUS_OF(NAME, ...) rocshmem_##NAME(__VA_ARGS__)
#define CALL(NAME, ...) rocshmem_##NAME(__VA_ARGS__)

namespace verify {

using Bytes = std::vector<unsigned char>;
using std::to_string;

// Thrown by all PEs alike.
struct Skip {
  const char* why;
};

// The row's current step, for the message of a failure.
inline std::string step;

[[noreturn]] inline void fail(const std::string& what) {
  verify_fail((step.empty() ? what : step + ": " + what).c_str());
}

inline std::string mismatch(uint64_t got, uint64_t wanted) {
  return " is " + to_string(int64_t(got)) + ", not " + to_string(int64_t(wanted));
}

inline void expect(uint64_t got, uint64_t wanted, const char* check) {
  if (got != wanted) fail(check + mismatch(got, wanted));
}

template <class T>
void expect_same(const char* what, const std::vector<T>& got, const std::vector<T>& wanted) {
  if (got == wanted) return;
  EXPECT(got.size(), wanted.size());
  const auto [a, b] = std::mismatch(got.begin(), got.end(), wanted.begin());
  fail(what + (" " + to_string(a - got.begin())) + mismatch(uint64_t(*a), uint64_t(*b)));
}

inline Bytes patterned(uint64_t seed, size_t bytes) {
  Bytes data(bytes);
  for (size_t i = 0; i < bytes; ++i) data[i] = pattern(seed, i);
  return data;
}

// The heap may be a GPU's, so the host only ever copies to and from it.
template <class T = unsigned char>
std::vector<T> read(const void* at, size_t count) {
  std::vector<T> values(count);
  verify_copy(values.data(), at, count * sizeof(T));
  return values;
}

template <class T>
void write(void* at, const std::vector<T>& values) {
  verify_copy(at, values.data(), values.size() * sizeof(T));
}

// A zeroed block of the heap. All PEs make and drop it together.
template <class T>
class Symmetric {
 public:
  explicit Symmetric(size_t count) : at_(static_cast<T*>(rocshmem_calloc(count, sizeof(T)))) {
    if (!at_) fail("the heap has no room for this row: raise ROCSHMEM_HEAP_SIZE");
  }
  Symmetric(const Symmetric&) = delete;
  ~Symmetric() { rocshmem_free(at_); }
  operator T*() const { return at_; }

 private:
  T* at_;
};

// Some of a parent's PEs. Outside them, it is the invalid team.
class Team {
 public:
  Team(rocshmem_team_t parent, int start, int stride, int size) {
    EXPECT(rocshmem_team_split_strided(parent, start, stride, size, nullptr, 0, &team_), 0);
  }
  // All PEs, last first, so that a rank which is mistaken for a PE's number is caught.
  Team() : Team(ROCSHMEM_TEAM_WORLD, rocshmem_n_pes() - 1, -1, rocshmem_n_pes()) {}
  Team(const Team&) = delete;
  ~Team() { rocshmem_team_destroy(team_); }
  operator rocshmem_team_t() const { return team_; }

 private:
  rocshmem_team_t team_;
};

// A row as it runs.
struct Case : Row {
  Form form;
  int me = rocshmem_my_pe(), n_pes = rocshmem_n_pes();
  Fault* fault;

  Case(const Row& row, Form form, Fault* fault) : Row(row), form(form), fault(fault) {}

  size_t groups() const {
    switch (form.caller) {
      case Caller::Thread: return size_t(workgroups) * threads;
      case Caller::Wave: return size_t(workgroups) * ((threads + wave_width - 1) / wave_width);
      case Caller::Workgroup: return workgroups;
      default: return 1;
    }
  }

  // They double from one byte up. A row with no sizes moves one word.
  std::vector<size_t> sizes() const {
    if (max_bytes == 0) return {8};
    std::vector<size_t> all{1};
    while (all.back() <= std::min(max_bytes, max_volume / groups()) / 2) all.push_back(all.back() * 2);
    return all;
  }

  Args args() const {
    Args args{};
    args.form = form;
    args.groups = groups();
    args.fault = fault;
    return args;
  }

  void launch(const char* kernel, const Args& args, void* stream) const {
    verify_launch(kernel, workgroups, threads, &args, sizeof args, stream);
  }

  // Waits for a stream, and reports what its kernels have found.
  void finish(void* stream) const {
    verify_synchronize(stream);
    const Fault found = read<Fault>(fault, 1)[0];
    if (!found.taken) return;
    fail("in thread " + to_string(found.thread) + " of workgroup " + to_string(found.workgroup) +
         ", " + found.check + mismatch(found.got, found.wanted));
  }

  void run(const char* kernel, const Args& args) const {
    launch(kernel, args, verify_stream());
    finish(verify_stream());
  }

  // For a kind whose workgroups wait for those of other PEs.
  void require_room() const {
    if (!fits) throw Skip{"its PEs' workgroups wait for each other, and cannot fit on one GPU"};
  }

  void require_one_workgroup() const {
    if (workgroups != 1) throw Skip{"this kind runs in one workgroup"};
  }
};

// The ways in which every stream call must work.
enum class Way { OwnStream, StreamZero, Graph };
constexpr Way WAYS[] = {Way::OwnStream, Way::StreamZero, Way::Graph};

inline void* stream_for(Way way) { return way == Way::StreamZero ? nullptr : verify_stream(); }

inline std::string describe(Way way) {
  return way == Way::Graph ? " in a graph" : way == Way::StreamZero ? " on stream 0" : " on a stream";
}

// Queues calls on a blocked stream, so a call that waits for its own work never returns.
class BlockedStream {
 public:
  // `calls` takes the stream. In a graph it is captured once, and replayed `times` times.
  template <class Calls>
  void run(const Case& row, Way way, Calls calls, unsigned times = 1) {
    void* const stream = stream_for(way);
    if (way == Way::Graph) {
      verify_begin_capture();
      calls(stream);
      verify_end_capture();
    }
    const auto queue = [&] { way == Way::Graph ? verify_replay() : calls(stream); };
    rocshmem_signal_wait_until_on_stream(word_, ROCSHMEM_CMP_GE, ++runs_, stream);
    queue();
    EXPECT(verify_is_idle(stream), false);
    rocshmem_signal_set(word_, runs_, row.me);
    rocshmem_quiet();
    while (--times > 0) queue();
    row.finish(stream);
  }

 private:
  Symmetric<uint64_t> word_{1};
  uint64_t runs_ = 0;
};

}  // namespace verify
