// Launching a kernel that is compiled into the program, on the CPU device.
#pragma once

#include <oxshmem/cpu/lanes.hpp>
#include <oxshmem/portable/cpu_status.hpp>

#include <tuple>
#include <type_traits>

namespace oxshmem::cpu {

// What stands between <<< and >>>.
struct Shape {
  dim3 workgroups, threads;
  size_t shared_bytes;
  hipStream_t stream;
  const char* name = "a kernel";

  // The launch owns copies of the arguments, from which each lane gets its own.
  template <class Kernel, class... Arg>
  hipError_t launch(Kernel kernel, const Arg&... args) const {
    struct Block {
      Kernel kernel;
      std::tuple<Arg...> args;
    };
    const Entry entry = [](Workgroup* group, const void* block) {
      const Block& it = *static_cast<const Block*>(block);
      run_lanes(group, [&] { std::apply(it.kernel, it.args); });
    };
    const Callback discard = [](void* block) { delete static_cast<Block*>(block); };
    return note(oxshmem_cpu_launch(name, stream, {workgroups.x, workgroups.y, workgroups.z},
                                   {threads.x, threads.y, threads.z}, shared_bytes, entry,
                                   new Block{kernel, std::tuple<Arg...>(args...)}, discard));
  }
};

// For a name with several meanings, which the arguments choose between.
template <class ByName>
struct Overloaded {
  Shape shape;
  ByName by_name;

  template <class... Arg>
  void operator()(Arg... args) const {
    (void)shape.launch(by_name, args...);
  }
};

// For a single function: arguments convert to its parameters at once, as in any call.
template <class ByName, class... Parameter>
struct Single {
  Shape shape;
  ByName by_name;
  void (*kernel)(Parameter...);

  void operator()(Parameter... args) const { (void)shape.launch(kernel, args...); }

  // Only the name knows the default arguments.
  template <class... Arg, class = std::enable_if_t<(sizeof...(Arg) < sizeof...(Parameter))>>
  void operator()(Arg... args) const {
    (void)shape.launch(by_name, args...);
  }
};

struct Probe {
  template <class... Parameter>
  auto operator()(void (*kernel)(Parameter...)) const {
    return kernel;
  }
};

template <class ByName, class... Parameter>
Single<ByName, Parameter...> single(Shape shape, ByName by_name, void (*kernel)(Parameter...)) {
  return {shape, by_name, kernel};
}

// Gives what takes the kernel's arguments. A template or an overloaded name is no value, so the
// kernel comes as two lambdas: `offer` hands it to a Probe if it can, and `by_name` calls it.
template <class Offer, class ByName>
auto launcher(Offer offer, const char* name, ByName by_name, dim3 workgroups, dim3 threads,
              size_t shared_bytes = 0, hipStream_t stream = nullptr) {
  const Shape shape{workgroups, threads, shared_bytes, stream, name};
  if constexpr (std::is_invocable_v<Offer, Probe>) {
    return single(shape, by_name, offer(Probe{}));
  } else {
    return Overloaded<ByName>{shape, by_name};
  }
}

template <class... Parameter, size_t... index>
hipError_t launch_listed(Shape shape, void (*kernel)(Parameter...), [[maybe_unused]] void** args,
                         std::index_sequence<index...>) {
  return shape.launch(kernel, *static_cast<Parameter*>(args[index])...);
}

}  // namespace oxshmem::cpu

// Any grid is cooperative here: workgroups that wait for each other are given threads.
template <class... Parameter>
hipError_t hipLaunchCooperativeKernel(void (*kernel)(Parameter...), dim3 workgroups, dim3 threads,
                                      void** args, size_t shared_bytes, hipStream_t stream) {
  return oxshmem::cpu::launch_listed({workgroups, threads, shared_bytes, stream}, kernel, args,
                                     std::index_sequence_for<Parameter...>());
}
