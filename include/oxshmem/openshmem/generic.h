/* The calls whose type is that of an argument: selections in C11, and overloads in C++. */
#pragma once

#include <oxshmem/openshmem/calls.h>

/* The types that the language tells apart. Each list calls X(int, int, A) and so on. */
#define OXSHMEM_DISTINCT_BITWISE(X, A) \
  X(uint, unsigned int, A) X(ulong, unsigned long, A) X(ulonglong, unsigned long long, A) \
  X(int32, int32_t, A) X(int64, int64_t, A)
#define OXSHMEM_DISTINCT_OLD(X, A) X(int, int, A) X(long, long, A) X(longlong, long long, A)
#define OXSHMEM_DISTINCT_WIDE(X, A) X(float, float, A) X(double, double, A)
#define OXSHMEM_DISTINCT_OLD_EXTENDED(X, A) OXSHMEM_DISTINCT_OLD(X, A) OXSHMEM_DISTINCT_WIDE(X, A)
#define OXSHMEM_DISTINCT_ATOMIC(X, A) \
  OXSHMEM_DISTINCT_OLD(X, A) \
  X(uint, unsigned int, A) X(ulong, unsigned long, A) X(ulonglong, unsigned long long, A)
#define OXSHMEM_DISTINCT_EXTENDED(X, A) OXSHMEM_DISTINCT_ATOMIC(X, A) OXSHMEM_DISTINCT_WIDE(X, A)
#define OXSHMEM_DISTINCT_WATCHED(X, A) \
  OXSHMEM_DISTINCT_ATOMIC(X, A) X(short, short, A) X(ushort, unsigned short, A)
#define OXSHMEM_DISTINCT_INTEGER(X, A) \
  OXSHMEM_DISTINCT_WATCHED(X, A) X(char, char, A) X(schar, signed char, A) X(uchar, unsigned char, A)
#define OXSHMEM_DISTINCT_REAL(X, A) \
  OXSHMEM_DISTINCT_INTEGER(X, A) OXSHMEM_DISTINCT_WIDE(X, A) X(longdouble, long double, A)
#define OXSHMEM_DISTINCT_NUMBER(X, A) \
  OXSHMEM_DISTINCT_REAL(X, A) X(complexf, oxshmem_complexf, A) X(complexd, oxshmem_complexd, A)

#if defined(__cplusplus)

#pragma push_macro("OXSHMEM_TYPED_FORM")
#undef OXSHMEM_TYPED_FORM
#define OXSHMEM_TYPED_FORM(CALL, ...) CALL##_OVERLOAD(__VA_ARGS__)
#define OXSHMEM_CALL_OVERLOAD(RESULT, TYPE, NAME, PARAMETERS, ARGUMENTS, ...) \
  inline RESULT shmem_##NAME PARAMETERS { return shmem_##TYPE##NAME ARGUMENTS; }
#define OXSHMEM_CTX_CALL_OVERLOAD(RESULT, TYPE, NAME, PARAMETERS, ARGUMENTS, ...) \
  OXSHMEM_CALL_OVERLOAD(RESULT, TYPE, NAME, PARAMETERS, ARGUMENTS, )              \
  inline RESULT shmem_##NAME(shmem_ctx_t ctx, OXSHMEM_UNPACK PARAMETERS) {        \
    return shmem_ctx_##TYPE##NAME(ctx, OXSHMEM_UNPACK ARGUMENTS);                 \
  }
#define OXSHMEM_OVERLOADS(TYPE, T, FAMILY) FAMILY(TYPE##_, T)

/* A program may include this header within its own extern "C". */
extern "C++" {
OXSHMEM_DISTINCT_REAL(OXSHMEM_OVERLOADS, OXSHMEM_STANDARD_RMA)
OXSHMEM_DISTINCT_EXTENDED(OXSHMEM_OVERLOADS, OXSHMEM_EXTENDED_ATOMICS)
OXSHMEM_DISTINCT_ATOMIC(OXSHMEM_OVERLOADS, OXSHMEM_STANDARD_ATOMICS)
OXSHMEM_DISTINCT_BITWISE(OXSHMEM_OVERLOADS, OXSHMEM_C_BITWISE_ATOMICS)
OXSHMEM_DISTINCT_OLD_EXTENDED(OXSHMEM_OVERLOADS, OXSHMEM_OLD_EXTENDED_ATOMICS)
OXSHMEM_DISTINCT_OLD(OXSHMEM_OVERLOADS, OXSHMEM_OLD_ATOMICS)
OXSHMEM_DISTINCT_WATCHED(OXSHMEM_OVERLOADS, OXSHMEM_C_WATCHES)
OXSHMEM_DISTINCT_REAL(OXSHMEM_OVERLOADS, OXSHMEM_TYPED_COLLECTIVES)
OXSHMEM_DISTINCT_NUMBER(OXSHMEM_OVERLOADS, OXSHMEM_ARITHMETIC_FOLDS)
OXSHMEM_DISTINCT_REAL(OXSHMEM_OVERLOADS, OXSHMEM_ORDER_FOLDS)
OXSHMEM_DISTINCT_INTEGER(OXSHMEM_OVERLOADS, OXSHMEM_BITWISE_FOLDS)
inline int shmem_sync(shmem_team_t team) { return shmem_team_sync(team); }
inline void shmem_signal_set(shmem_ctx_t ctx, uint64_t* sig_addr, uint64_t signal, int pe) {
  shmem_ctx_signal_set(ctx, sig_addr, signal, pe);
}
inline void shmem_signal_add(shmem_ctx_t ctx, uint64_t* sig_addr, uint64_t signal, int pe) {
  shmem_ctx_signal_add(ctx, sig_addr, signal, pe);
}
}
#pragma pop_macro("OXSHMEM_TYPED_FORM")

#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L

#define OXSHMEM_FIRST(FIRST, ...) (FIRST)
#define OXSHMEM_SECOND(FIRST, SECOND, ...) (SECOND)
#define OXSHMEM_CHOICE(TYPE, T, NAME) \
  , T*: shmem_##TYPE##NAME, const T*: shmem_##TYPE##NAME, volatile T*: shmem_##TYPE##NAME
#define OXSHMEM_CTX_CHOICE(TYPE, T, NAME) , T*: shmem_ctx_##TYPE##NAME, const T*: shmem_ctx_##TYPE##NAME

/* Picks by the first argument; by the second; or by the first that is no context. */
#define OXSHMEM_BY_FIRST(TYPES, NAME, ...) \
  _Generic(OXSHMEM_FIRST(__VA_ARGS__, ) OXSHMEM_DISTINCT_##TYPES(OXSHMEM_CHOICE, NAME))(__VA_ARGS__)
#define OXSHMEM_BY_SECOND(TYPES, NAME, ...) \
  _Generic(OXSHMEM_SECOND(__VA_ARGS__, ) OXSHMEM_DISTINCT_##TYPES(OXSHMEM_CHOICE, NAME))(__VA_ARGS__)
#define OXSHMEM_BY_POINTER(TYPES, NAME, ...)                                                   \
  _Generic(OXSHMEM_FIRST(__VA_ARGS__, ) OXSHMEM_DISTINCT_##TYPES(OXSHMEM_CHOICE, NAME),       \
           shmem_ctx_t: _Generic(OXSHMEM_SECOND(__VA_ARGS__, )                                 \
                                     OXSHMEM_DISTINCT_##TYPES(OXSHMEM_CTX_CHOICE, NAME),       \
                                 default: "the call does not take this type"))(__VA_ARGS__)
#define OXSHMEM_BY_HANDLE(HANDLE, WITH, WITHOUT, ...) \
  _Generic(OXSHMEM_FIRST(__VA_ARGS__, ), HANDLE: WITH, default: WITHOUT)(__VA_ARGS__)

#define shmem_sync(...) OXSHMEM_BY_HANDLE(shmem_team_t, shmem_team_sync, shmem_sync, __VA_ARGS__)
#define shmem_signal_set(...) OXSHMEM_BY_HANDLE(shmem_ctx_t, shmem_ctx_signal_set, shmem_signal_set, __VA_ARGS__)
#define shmem_signal_add(...) OXSHMEM_BY_HANDLE(shmem_ctx_t, shmem_ctx_signal_add, shmem_signal_add, __VA_ARGS__)

#define shmem_put(...) OXSHMEM_BY_POINTER(REAL, _put, __VA_ARGS__)
#define shmem_put_nbi(...) OXSHMEM_BY_POINTER(REAL, _put_nbi, __VA_ARGS__)
#define shmem_put_signal(...) OXSHMEM_BY_POINTER(REAL, _put_signal, __VA_ARGS__)
#define shmem_put_signal_nbi(...) OXSHMEM_BY_POINTER(REAL, _put_signal_nbi, __VA_ARGS__)
#define shmem_p(...) OXSHMEM_BY_POINTER(REAL, _p, __VA_ARGS__)
#define shmem_iput(...) OXSHMEM_BY_POINTER(REAL, _iput, __VA_ARGS__)
#define shmem_ibput(...) OXSHMEM_BY_POINTER(REAL, _ibput, __VA_ARGS__)
#define shmem_get(...) OXSHMEM_BY_POINTER(REAL, _get, __VA_ARGS__)
#define shmem_get_nbi(...) OXSHMEM_BY_POINTER(REAL, _get_nbi, __VA_ARGS__)
#define shmem_g(...) OXSHMEM_BY_POINTER(REAL, _g, __VA_ARGS__)
#define shmem_iget(...) OXSHMEM_BY_POINTER(REAL, _iget, __VA_ARGS__)
#define shmem_ibget(...) OXSHMEM_BY_POINTER(REAL, _ibget, __VA_ARGS__)

#define shmem_atomic_set(...) OXSHMEM_BY_POINTER(EXTENDED, _atomic_set, __VA_ARGS__)
#define shmem_atomic_fetch(...) OXSHMEM_BY_POINTER(EXTENDED, _atomic_fetch, __VA_ARGS__)
#define shmem_atomic_fetch_nbi(...) OXSHMEM_BY_POINTER(EXTENDED, _atomic_fetch_nbi, __VA_ARGS__)
#define shmem_atomic_swap(...) OXSHMEM_BY_POINTER(EXTENDED, _atomic_swap, __VA_ARGS__)
#define shmem_atomic_swap_nbi(...) OXSHMEM_BY_POINTER(EXTENDED, _atomic_swap_nbi, __VA_ARGS__)

#define shmem_atomic_add(...) OXSHMEM_BY_POINTER(ATOMIC, _atomic_add, __VA_ARGS__)
#define shmem_atomic_fetch_add(...) OXSHMEM_BY_POINTER(ATOMIC, _atomic_fetch_add, __VA_ARGS__)
#define shmem_atomic_fetch_add_nbi(...) OXSHMEM_BY_POINTER(ATOMIC, _atomic_fetch_add_nbi, __VA_ARGS__)
#define shmem_atomic_inc(...) OXSHMEM_BY_POINTER(ATOMIC, _atomic_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc(...) OXSHMEM_BY_POINTER(ATOMIC, _atomic_fetch_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc_nbi(...) OXSHMEM_BY_POINTER(ATOMIC, _atomic_fetch_inc_nbi, __VA_ARGS__)
#define shmem_atomic_compare_swap(...) OXSHMEM_BY_POINTER(ATOMIC, _atomic_compare_swap, __VA_ARGS__)
#define shmem_atomic_compare_swap_nbi(...) OXSHMEM_BY_POINTER(ATOMIC, _atomic_compare_swap_nbi, __VA_ARGS__)

#define shmem_atomic_and(...) OXSHMEM_BY_POINTER(BITWISE, _atomic_and, __VA_ARGS__)
#define shmem_atomic_fetch_and(...) OXSHMEM_BY_POINTER(BITWISE, _atomic_fetch_and, __VA_ARGS__)
#define shmem_atomic_fetch_and_nbi(...) OXSHMEM_BY_POINTER(BITWISE, _atomic_fetch_and_nbi, __VA_ARGS__)
#define shmem_atomic_or(...) OXSHMEM_BY_POINTER(BITWISE, _atomic_or, __VA_ARGS__)
#define shmem_atomic_fetch_or(...) OXSHMEM_BY_POINTER(BITWISE, _atomic_fetch_or, __VA_ARGS__)
#define shmem_atomic_fetch_or_nbi(...) OXSHMEM_BY_POINTER(BITWISE, _atomic_fetch_or_nbi, __VA_ARGS__)
#define shmem_atomic_xor(...) OXSHMEM_BY_POINTER(BITWISE, _atomic_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor(...) OXSHMEM_BY_POINTER(BITWISE, _atomic_fetch_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor_nbi(...) OXSHMEM_BY_POINTER(BITWISE, _atomic_fetch_xor_nbi, __VA_ARGS__)

#define shmem_fetch(...) OXSHMEM_BY_FIRST(OLD_EXTENDED, _fetch, __VA_ARGS__)
#define shmem_set(...) OXSHMEM_BY_FIRST(OLD_EXTENDED, _set, __VA_ARGS__)
#define shmem_swap(...) OXSHMEM_BY_FIRST(OLD_EXTENDED, _swap, __VA_ARGS__)

#define shmem_cswap(...) OXSHMEM_BY_FIRST(OLD, _cswap, __VA_ARGS__)
#define shmem_finc(...) OXSHMEM_BY_FIRST(OLD, _finc, __VA_ARGS__)
#define shmem_inc(...) OXSHMEM_BY_FIRST(OLD, _inc, __VA_ARGS__)
#define shmem_fadd(...) OXSHMEM_BY_FIRST(OLD, _fadd, __VA_ARGS__)
#define shmem_add(...) OXSHMEM_BY_FIRST(OLD, _add, __VA_ARGS__)

#define shmem_wait_until(...) OXSHMEM_BY_FIRST(WATCHED, _wait_until, __VA_ARGS__)
#define shmem_test(...) OXSHMEM_BY_FIRST(WATCHED, _test, __VA_ARGS__)
#define shmem_wait_until_all(...) OXSHMEM_BY_FIRST(WATCHED, _wait_until_all, __VA_ARGS__)
#define shmem_wait_until_all_vector(...) OXSHMEM_BY_FIRST(WATCHED, _wait_until_all_vector, __VA_ARGS__)
#define shmem_wait_until_any(...) OXSHMEM_BY_FIRST(WATCHED, _wait_until_any, __VA_ARGS__)
#define shmem_wait_until_any_vector(...) OXSHMEM_BY_FIRST(WATCHED, _wait_until_any_vector, __VA_ARGS__)
#define shmem_wait_until_some(...) OXSHMEM_BY_FIRST(WATCHED, _wait_until_some, __VA_ARGS__)
#define shmem_wait_until_some_vector(...) OXSHMEM_BY_FIRST(WATCHED, _wait_until_some_vector, __VA_ARGS__)
#define shmem_test_all(...) OXSHMEM_BY_FIRST(WATCHED, _test_all, __VA_ARGS__)
#define shmem_test_all_vector(...) OXSHMEM_BY_FIRST(WATCHED, _test_all_vector, __VA_ARGS__)
#define shmem_test_any(...) OXSHMEM_BY_FIRST(WATCHED, _test_any, __VA_ARGS__)
#define shmem_test_any_vector(...) OXSHMEM_BY_FIRST(WATCHED, _test_any_vector, __VA_ARGS__)
#define shmem_test_some(...) OXSHMEM_BY_FIRST(WATCHED, _test_some, __VA_ARGS__)
#define shmem_test_some_vector(...) OXSHMEM_BY_FIRST(WATCHED, _test_some_vector, __VA_ARGS__)

#define shmem_broadcast(...) OXSHMEM_BY_SECOND(REAL, _broadcast, __VA_ARGS__)
#define shmem_collect(...) OXSHMEM_BY_SECOND(REAL, _collect, __VA_ARGS__)
#define shmem_fcollect(...) OXSHMEM_BY_SECOND(REAL, _fcollect, __VA_ARGS__)
#define shmem_alltoall(...) OXSHMEM_BY_SECOND(REAL, _alltoall, __VA_ARGS__)
#define shmem_alltoalls(...) OXSHMEM_BY_SECOND(REAL, _alltoalls, __VA_ARGS__)
#define shmem_max_reduce(...) OXSHMEM_BY_SECOND(REAL, _max_reduce, __VA_ARGS__)
#define shmem_min_reduce(...) OXSHMEM_BY_SECOND(REAL, _min_reduce, __VA_ARGS__)

#define shmem_sum_reduce(...) OXSHMEM_BY_SECOND(NUMBER, _sum_reduce, __VA_ARGS__)
#define shmem_prod_reduce(...) OXSHMEM_BY_SECOND(NUMBER, _prod_reduce, __VA_ARGS__)
#define shmem_sum_inscan(...) OXSHMEM_BY_SECOND(NUMBER, _sum_inscan, __VA_ARGS__)
#define shmem_sum_exscan(...) OXSHMEM_BY_SECOND(NUMBER, _sum_exscan, __VA_ARGS__)

#define shmem_and_reduce(...) OXSHMEM_BY_SECOND(INTEGER, _and_reduce, __VA_ARGS__)
#define shmem_or_reduce(...) OXSHMEM_BY_SECOND(INTEGER, _or_reduce, __VA_ARGS__)
#define shmem_xor_reduce(...) OXSHMEM_BY_SECOND(INTEGER, _xor_reduce, __VA_ARGS__)

#endif
