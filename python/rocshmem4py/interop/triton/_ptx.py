"""Inlines NVRTC's PTX into Triton's. ptxas would leave each call a call.

Triton's code has a placeholder for each call. NVRTC compiles the call as a kernel, because its
relocatable code loads constants from memory. That kernel has no parameters: its arguments and its
result are in named registers, which a block around its body declares.
"""

import re
from collections.abc import Sequence

_END_OF_HEADER = ".address_size 64"
_PLACEHOLDER = re.compile(r"oxshmem_inline (\w+) ([^;]*);")
_FUNCTION = re.compile(
    r"^\.visible \.entry (oxshmem_\w+)\(\)\s*(\{.*?^\})", re.MULTILINE | re.DOTALL
)
_DECLARATION = re.compile(r"^\.extern \.func\s+(?:\([^)]*\)\s*)?(\w+)[^;]*;", re.MULTILINE)
_CONSTRAINTS = {32: "r", 64: "l"}


def placeholder(symbol: str, widths: Sequence[int]) -> tuple[str, str]:
    """The text and the constraints of Triton's inline assembly, for arguments of so many bits."""
    operands = ["$0", *(f"b{bits}:${index + 1}" for index, bits in enumerate(widths))]
    constraints = ["=r", *(_CONSTRAINTS[bits] for bits in widths)]
    return f"oxshmem_inline {symbol} {' '.join(operands)};", ",".join(constraints)


def definition(symbol: str, widths: Sequence[int], value: str) -> str:
    """The C++ kernel that gives `value`, in which the arguments are word0, word1 and so on."""
    reads = (
        f'int{bits}_t word{index}; asm volatile("mov.b{bits} %0, oxshmem_word{index};" '
        f': "={_CONSTRAINTS[bits]}"(word{index}));'
        for index, bits in enumerate(widths)
    )
    write = f'asm volatile("mov.b32 oxshmem_result, %0;" : : "r"({value}));'
    return f'extern "C" __global__ void {symbol}() {{ {" ".join(reads)} {write} }}'


def _without_the_driver(declaration: re.Match[str]) -> str:
    """ptxas serializes all wgmma in a kernel that may print, so a refusal there only traps."""
    head = declaration[0].removeprefix(".extern ").removesuffix(";")
    return f"{head} {{ trap; }}"


def join(kernel: str, library: str, debug: bool) -> str:
    """One module, with the kernel's version of PTX."""
    header, _, kernel = kernel.partition(_END_OF_HEADER)
    library = library.rstrip("\0").partition(_END_OF_HEADER)[2]
    bodies = dict(_FUNCTION.findall(library))
    library = _FUNCTION.sub("", library)
    if "wgmma." in kernel and not debug and not _DECLARATION.search(kernel):
        library = _DECLARATION.sub(_without_the_driver, library)

    def inlined(call: re.Match[str]) -> str:
        result, *arguments = call[2].split()
        lines = ["{", ".reg .b32 oxshmem_result;"]
        for index, (kind, operand) in enumerate(it.split(":") for it in arguments):
            name = f"oxshmem_word{index}"
            lines.append(f".reg .{kind} {name}; mov.{kind} {name}, {operand};")
        # The body's registers and labels are its block's own.
        lines.append(re.sub(r"\bret;", "bra oxshmem_end;", bodies[call[1]]))
        return "\n".join([*lines, f"oxshmem_end: mov.b32 {result}, oxshmem_result;", "}"])

    # Both may declare vprintf and __assertfail.
    declared = set(_DECLARATION.findall(library))
    kernel = _DECLARATION.sub(lambda it: "" if it[1] in declared else it[0], kernel)
    return header + _END_OF_HEADER + library + _PLACEHOLDER.sub(inlined, kernel)
