// Contexts, and the calls that order and complete their operations.
#pragma once

#include <rocshmem/types.hpp>

namespace rocshmem {
inline namespace OXSHMEM_SIDES {

OXSHMEM_API int rocshmem_ctx_my_pe(rocshmem_ctx_t ctx) {
  return oxshmem::untyped::context_shape(__func__, ctx).rank;
}

OXSHMEM_API int rocshmem_ctx_n_pes(rocshmem_ctx_t ctx) {
  return oxshmem::untyped::context_shape(__func__, ctx).size;
}

// Orders the context's earlier updates before its later ones, for each target apart.
OXSHMEM_API void rocshmem_ctx_fence(rocshmem_ctx_t ctx) {
  oxshmem::untyped::fence(__func__, ctx, nullptr);
}

#if defined(OXSHMEM_C_NAMES)  // C has no overloads.
OXSHMEM_API void rocshmem_fence() {
  oxshmem::untyped::fence(__func__, OXSHMEM_DEFAULT_CTX, nullptr);
}
#else
OXSHMEM_API void rocshmem_ctx_fence(rocshmem_ctx_t ctx, int pe) {
  oxshmem::untyped::fence(__func__, ctx, &pe);
}

// rocshmem_fence() and rocshmem_fence(pe). Programs bind the name to `const auto&`, which an
// overloaded function would not allow.
struct OxshmemFence {
  static OXSHMEM_ANYWHERE void all() { oxshmem::untyped::fence("rocshmem_fence", OXSHMEM_DEFAULT_CTX, nullptr); }
  static OXSHMEM_ANYWHERE void one(int pe) { oxshmem::untyped::fence("rocshmem_fence", OXSHMEM_DEFAULT_CTX, &pe); }
  using All = void (*)();
  using One = void (*)(int);

  OXSHMEM_ANYWHERE void operator()() const { all(); }
  OXSHMEM_ANYWHERE void operator()(int pe) const { one(pe); }
  OXSHMEM_ANYWHERE constexpr operator All() const { return all; }
  OXSHMEM_ANYWHERE constexpr operator One() const { return one; }
  OXSHMEM_ANYWHERE constexpr const OxshmemFence& operator&() const { return *this; }
#if defined(OXSHMEM_CUDA)  // nvcc registers the variable as `(char*)&rocshmem_fence`.
  OXSHMEM_ANYWHERE explicit operator char*() const {
    return reinterpret_cast<char*>(const_cast<OxshmemFence*>(this));
  }
#endif
};
OXSHMEM_CONSTANT OxshmemFence rocshmem_fence{};
#endif

// Completes the context's operations.
OXSHMEM_API void rocshmem_ctx_quiet(rocshmem_ctx_t ctx) {
  oxshmem::untyped::quiet(__func__, ctx, nullptr);
}

OXSHMEM_API void rocshmem_quiet() {
  oxshmem::untyped::quiet(__func__, OXSHMEM_DEFAULT_CTX, nullptr);
}

OXSHMEM_WITH_AND_WITHOUT_CTX(
    OXSHMEM_API, void, pe_quiet, (const int* target_pes, size_t npes),
    for (size_t i = 0; i < npes; ++i) oxshmem::untyped::quiet(__func__, ctx, target_pes + i))

// Ready contexts on WORLD, ROCSHMEM_MAX_NUM_CONTEXTS of them, which need no creation.
struct ContextArray {
  template <class Index>
  OXSHMEM_ANYWHERE rocshmem_ctx_t& operator[](Index index) const {
    return *static_cast<rocshmem_ctx_t*>(
        oxshmem::untyped::array_context("rocshmem_ctx_array", size_t(index)));
  }
  OXSHMEM_ANYWHERE operator rocshmem_ctx_t*() const { return &(*this)[0]; }
};
OXSHMEM_CONSTANT ContextArray rocshmem_ctx_array{};

#if defined(OXSHMEM_KERNEL_SIDE)

OXSHMEM_KERNEL_API void rocshmem_threadfence_system() {
  oxshmem::shim::fence<oxshmem::shim::Order::SeqCst>();
}

OXSHMEM_KERNEL_API void rocshmem_ctx_threadfence_system(rocshmem_ctx_t) {
  rocshmem_threadfence_system();
}

// With the pool empty or the team invalid, it gives ROCSHMEM_ERROR and ROCSHMEM_CTX_INVALID.
// `ctx` may be each thread's own, or shared.
OXSHMEM_KERNEL_API int rocshmem_wg_team_create_ctx(rocshmem_team_t team, long /*options*/,
                                                   rocshmem_ctx_t* ctx) {
  return oxshmem::device::create_context(__func__, team, ctx) ? ROCSHMEM_SUCCESS : ROCSHMEM_ERROR;
}

OXSHMEM_KERNEL_API int rocshmem_wg_ctx_create(int64_t /*options*/, rocshmem_ctx_t* ctx) {
  const rocshmem_team_t world = OXSHMEM_TEAM_IN(WORLD_SLOT);
  return oxshmem::device::create_context(__func__, world, ctx) ? ROCSHMEM_SUCCESS : ROCSHMEM_ERROR;
}

OXSHMEM_KERNEL_API void rocshmem_wg_ctx_destroy(rocshmem_ctx_t* ctx) {
  oxshmem::device::release_context(ctx->id);
}

// A workgroup needs no setting up, so these three only synchronise it.
OXSHMEM_KERNEL_API void rocshmem_wg_init_thread(int /*requested*/, int* provided) {
  oxshmem::device::group_sync(oxshmem::Scope::Workgroup);
  *provided = ROCSHMEM_THREAD_MULTIPLE;
}
OXSHMEM_KERNEL_API void rocshmem_wg_init() { oxshmem::device::group_sync(oxshmem::Scope::Workgroup); }
OXSHMEM_KERNEL_API void rocshmem_wg_finalize() { oxshmem::device::group_sync(oxshmem::Scope::Workgroup); }

#endif
#if defined(OXSHMEM_HOST_SIDE)

// With the pool empty or the team invalid, it gives ROCSHMEM_ERROR and ROCSHMEM_CTX_INVALID.
inline int rocshmem_team_create_ctx(rocshmem_team_t team, long /*options*/, rocshmem_ctx_t* ctx) {
  return oxshmem::oxshmem_create_context(__func__, team, ctx);
}

inline int rocshmem_ctx_create(int64_t /*options*/, rocshmem_ctx_t* ctx) {
  return oxshmem::oxshmem_create_context(__func__, OXSHMEM_TEAM_IN(WORLD_SLOT), ctx);
}

inline void rocshmem_ctx_destroy(rocshmem_ctx_t ctx) {
  oxshmem::oxshmem_destroy_context(__func__, ctx);
}

// The address, in the device's memory, of a rocshmem_ctx_t that holds the default context.
inline void* rocshmem_get_device_ctx() { return oxshmem::oxshmem_device_context(__func__); }

#endif

}  // namespace OXSHMEM_SIDES
}  // namespace rocshmem
