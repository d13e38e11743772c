"""The numbers that the calls take, and the library's numbers for them."""

import triton.language as tl

import _rocshmem4py as native

# NVSHMEM's GE is rocSHMEM's LE, and the reverse. A bare 3 or 5 could mean either, so it is refused,
# and these two have numbers of their own.
CMP_EQ = tl.constexpr(native.ROCSHMEM_CMP_EQ)
CMP_NE = tl.constexpr(native.ROCSHMEM_CMP_NE)
CMP_GT = tl.constexpr(native.ROCSHMEM_CMP_GT)
CMP_GE = tl.constexpr(103)
CMP_LT = tl.constexpr(native.ROCSHMEM_CMP_LT)
CMP_LE = tl.constexpr(105)

SIGNAL_SET = tl.constexpr(native.ROCSHMEM_SIGNAL_SET)
SIGNAL_ADD = tl.constexpr(native.ROCSHMEM_SIGNAL_ADD)

TEAM_WORLD = tl.constexpr(native.ROCSHMEM_TEAM_WORLD)

COMPARISONS: dict[int, int] = {
    **{it.value: it.value for it in (CMP_EQ, CMP_NE, CMP_GT, CMP_LT)},
    CMP_GE.value: native.ROCSHMEM_CMP_GE,
    CMP_LE.value: native.ROCSHMEM_CMP_LE,
}

REDUCTIONS = {
    name: getattr(native, f"ROCSHMEM_{name.upper()}")
    for name in ("sum", "max", "min", "prod", "and", "or", "xor")
}
BITWISE = ("and", "or", "xor")

# In the order of the library's NumberKind.
NUMBERS = (
    *(tl.int8, tl.int16, tl.int32, tl.int64, tl.uint8, tl.uint16, tl.uint32, tl.uint64),
    *(tl.float16, tl.bfloat16, tl.float32, tl.float64),
)

# What follows the number in an error, whether Python raises it or a GPU prints it.
_MODULE = "rocshmem4py.interop.triton"
CURES = {
    "comparison": (
        f": give CMP_EQ, CMP_NE, CMP_GT, CMP_GE, CMP_LT or CMP_LE of {_MODULE}, since NVSHMEM and "
        "rocSHMEM number them differently"
    ),
    "signal_operator": f": give SIGNAL_SET or SIGNAL_ADD of {_MODULE}",
    "team": ": give TEAM_WORLD, which is 0, or a team from a split",
}
