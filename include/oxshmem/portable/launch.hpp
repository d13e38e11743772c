// Launching a kernel that is compiled into the program, on the CPU device.
#pragma once

#include <oxshmem/cpu/closure.hpp>
#include <oxshmem/portable/cpu_status.hpp>

#include <exception>
#include <tuple>
#include <type_traits>

namespace oxshmem::cpu {

// What stands between <<< and >>>.
struct Shape {
  dim3 workgroups, threads;
  size_t shared_bytes;
  hipStream_t stream;
  const char* name = "a kernel";

  hipError_t submit(Closure it) const {
    return note(oxshmem_cpu_launch(name, stream, {workgroups.x, workgroups.y, workgroups.z},
                                   {threads.x, threads.y, threads.z}, shared_bytes, it.entry,
                                   it.block, it.discard));
  }

  // The launch owns copies of the arguments, from which each lane gets its own.
  template <class Kernel, class... Arg>
  hipError_t launch(Kernel kernel, const Arg&... args) const {
    return submit(enclose([kernel, args...] { kernel(args...); }));
  }
};

// `(Launch(...), kernel(arguments))` launches a kernel that oshc++ has given to `launch_or_run`.
class Launch : Caller {
 public:
  Launch(const char* name, dim3 workgroups, dim3 threads, size_t shared_bytes = 0,
         hipStream_t stream = nullptr)
      : Caller{take}, shape_{workgroups, threads, shared_bytes, stream, name}, outer_(caller) {
    caller = this;
  }
  Launch(const Launch&) = delete;
  ~Launch() {
    caller = outer_;
    if (is_taken_ || std::uncaught_exceptions() > 0) return;
    fprintf(stderr, "oxshmem: %s cannot be launched from here\n", shape_.name);
    fail("build its file with oshc++, and its library with no -Bsymbolic or version script");
  }

 private:
  static void take(Caller& self, Closure closure) {
    static_cast<Launch&>(self).is_taken_ = true;
    (void)static_cast<Launch&>(self).shape_.submit(closure);
  }

  Shape shape_;
  Caller* outer_;
  bool is_taken_ = false;
};

// Whether a `T` may stand for a value that is kept elsewhere, as `vector<bool>`'s elements do.
template <class T>
constexpr bool may_be_proxy =
    std::is_class_v<T> && sizeof(T) >= sizeof(void*) && std::is_convertible_v<T&, bool>;

// Takes a kernel whose parameters are exactly these.
template <class... Arg>
struct ExactProbe {
  void operator()(void (*)(Arg...)) const {}
};

// For a name with several meanings, which the arguments choose between. They convert only when the
// kernel runs.
template <class Offer, class ByName>
struct Overloaded {
  Shape shape;
  ByName by_name;

  template <class... Arg>
  void operator()(Arg... args) const {
    static_assert(!(may_be_proxy<Arg> || ...) || std::is_invocable_v<Offer, ExactProbe<Arg...>>,
                  "an argument of this launch would convert too late: cast it to the type of the "
                  "kernel's parameter, or build with oshc++");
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
  void operator()(Arg&&... args) const {
    convert(std::index_sequence_for<Arg...>(), std::forward<Arg>(args)...);
  }

  template <size_t... index>
  void convert(std::index_sequence<index...>,
               std::tuple_element_t<index, std::tuple<Parameter...>>... args) const {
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
    return Overloaded<Offer, ByName>{shape, by_name};
  }
}

template <class... Parameter, size_t... index>
hipError_t launch_listed(Shape shape, void (*kernel)(Parameter...), [[maybe_unused]] void** args,
                         std::index_sequence<index...>) {
  return shape.launch(kernel, *static_cast<Parameter*>(args[index])...);
}

}  // namespace oxshmem::cpu

// Workgroups that wait for each other are given threads, up to a limit.
template <class... Parameter>
hipError_t hipLaunchCooperativeKernel(void (*kernel)(Parameter...), dim3 workgroups, dim3 threads,
                                      void** args, size_t shared_bytes, hipStream_t stream) {
  using namespace oxshmem::cpu;
  if (double(workgroups.x) * workgroups.y * workgroups.z > double(MAX_RESIDENT)) {
    fprintf(stderr,
            "oxshmem: hipLaunchCooperativeKernel: %ux%ux%u workgroups cannot all run at once: give "
            "up to %zu\n",
            workgroups.x, workgroups.y, workgroups.z, MAX_RESIDENT);
    return note(Status::CooperativeLaunchTooLarge);
  }
  return launch_listed({workgroups, threads, shared_bytes, stream}, kernel, args,
                       std::index_sequence_for<Parameter...>());
}
