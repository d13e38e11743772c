"""Whether a tensor has the same offset on other PEs, as a call that takes only its address needs.

Every block of the heap has, but for the one that torch's symmetric memory divides on each PE alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import _rocshmem4py as native

# For an address in that block: each PE that has said where its copy is, and whether it is at the
# same offset. None for any other address.
Locator = Callable[[int], Mapping[int, bool] | None]

_locator: Locator | None = None


def set_locator(locator: Locator) -> None:
    global _locator
    _locator = locator


def why_misplaced(address: int, pes: Iterable[int] | None = None) -> str | None:
    """Why a put or get must not take `address` to `pes`, by default all, and the cure; or None."""
    is_same_on = _locator(address) if _locator else None
    if is_same_on is None:
        return None
    everyone = range(native.rocshmem_n_pes())
    for pe in everyone if pes is None else pes:
        # The call itself refuses a PE that does not exist.
        if pe not in everyone or pe == native.rocshmem_my_pe():
            continue
        if pe not in is_same_on:
            return f"has had no rendezvous with PE {pe}: call rendezvous with a group that has it"
        if not is_same_on[pe]:
            return (
                f"is at another offset on PE {pe}: use its handle's get_buffer, or allocate the "
                "same sizes in the same order on every PE"
            )
    return None
