"""The kernels of moe.hip, on torch tensors: oxshmem run -n 2 python moe.py

On a GPU the calls go on torch's current stream, and a CUDA graph can capture them.
"""

import argparse
import struct
from ctypes import c_int, c_void_p
from pathlib import Path

import torch

import rocshmem4py as shmem
from rocshmem4py.interop import torch as symmetric

SEND_AND_RECEIVE = 3


class Buffer:
    """Room for one batch on its way. All PEs make it, and dispatch and combine on it in turn."""

    def __init__(self, max_tokens: int, hidden: int, top_k: int, local_experts: int) -> None:
        if hidden % 8:
            raise ValueError(f"the hidden size is {hidden}: give a multiple of 8")
        n_pes, block = shmem.rocshmem_n_pes(), max_tokens * top_k
        self.max_tokens, self.hidden, self.top_k = max_tokens, hidden, top_k
        self.inbox = symmetric.create_tensor((n_pes, block, hidden), torch.bfloat16)
        self.answers = symmetric.create_tensor((n_pes, block, hidden), torch.bfloat16)
        self.ends = symmetric.create_tensor((n_pes, local_experts), torch.int32)
        self.rows = symmetric.create_tensor(block, torch.int32)
        self.counts = symmetric.create_tensor(3, torch.int64).zero_()
        symmetric.barrier_all()
        arrays = (
            it.data_ptr() for it in (self.inbox, self.answers, self.ends, self.rows, self.counts)
        )
        self.packed = struct.pack("5P4i", *arrays, max_tokens, top_k, hidden // 8, local_experts)
        source = Path(__file__).with_name("moe.hip").read_text()
        self.module = shmem.Module(source, ["dispatch", "combine"])

    def dispatch(self, x: torch.Tensor, choices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Sends tokens to their experts, and gives those for this PE's, until the next combine.

        Local expert e has rows ends[pe, e - 1] to ends[pe, e] of inbox[pe].
        """
        self.tokens = min(len(x), self.max_tokens)
        self._launch(
            "dispatch",
            self._address(x, torch.bfloat16, self.tokens, self.hidden),
            self._address(choices, torch.int64, self.tokens, self.top_k),
        )
        return self.inbox, self.ends

    def combine(self, y: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """Sends back the answers `y`, laid out as the inbox, and gives each token's weighted sum."""
        out = y.new_empty((self.tokens, self.hidden))
        self._launch(
            "combine",
            c_void_p(out.data_ptr()),
            self._address(y, torch.bfloat16, *self.inbox.shape),
            self._address(weights, torch.float32, self.tokens, self.top_k),
        )
        return out

    def _address(self, tensor: torch.Tensor, dtype: torch.dtype, *shape: int) -> c_void_p:
        wanted = (dtype, shape, self.inbox.device)
        if (tensor.dtype, tensor.shape, tensor.device) != wanted or not tensor.is_contiguous():
            raise ValueError(f"give a contiguous tensor of {wanted}")
        return c_void_p(tensor.data_ptr())

    def _launch(self, kernel: str, *addresses: c_void_p) -> None:
        args = self.packed, *addresses, c_int(self.tokens), c_int(SEND_AND_RECEIVE)
        if self.inbox.is_cuda:
            # Waiting workgroups must leave room for those of the GPU's other PEs.
            sharers = -(-shmem.rocshmem_n_pes() // torch.cuda.device_count())
            units = torch.cuda.get_device_properties().multi_processor_count
            workgroups = max(units // sharers, 1)
            self.module.launch(
                kernel, workgroups, 512, args, torch.cuda.current_stream().cuda_stream
            )
        else:
            self.module.launch(kernel, 2, 64, args)
            shmem.hip_device_synchronize()


def main(tokens: int, hidden: int, top_k: int, experts: int) -> None:
    me, n_pes = shmem.rocshmem_my_pe(), shmem.rocshmem_n_pes()
    local = -(-experts // n_pes)
    buffer = Buffer(tokens, hidden, top_k, local)
    torch.set_default_device(buffer.inbox.device)
    torch.manual_seed(me)
    factors = torch.linspace(0.5, 1.5, n_pes * local + 1).bfloat16()
    numbers = torch.arange(tokens * top_k, dtype=torch.int32).repeat(n_pes, 1)
    x = torch.zeros(tokens, hidden, dtype=torch.bfloat16)

    def gate() -> tuple[torch.Tensor, torch.Tensor]:
        weights, choices = x[:, :experts].float().softmax(1).topk(top_k)
        return weights, choices

    def layer() -> torch.Tensor:
        weights, choices = gate()
        inbox, ends = buffer.dispatch(x, choices)
        expert_of_row = me * local + torch.searchsorted(ends, numbers, right=True)
        return buffer.combine(inbox * factors[expert_of_row, None], weights)

    out = layer()
    if x.is_cuda:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = layer()
    for _ in range(3):
        x.normal_()
        if x.is_cuda:
            graph.replay()
        else:
            out = layer()
        weights, choices = gate()
        serial = ((x[:, None] * factors[choices, None]).float() * weights[..., None]).sum(1)
        torch.testing.assert_close(out, serial.bfloat16())
    print(f"PE {me}: right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"tokens": 128, "hidden": 7168, "top-k": 8, "experts": 256}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    shmem.rocshmem_init()
    main(**vars(options))
    shmem.rocshmem_finalize()
