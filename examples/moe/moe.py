"""A layer of a mixture of experts, through `deep_ep`: oxshmem run -n 2 python moe.py

On a GPU the layer is captured in a graph, since the host never waits in it.
"""

import argparse

import torch
import torch.distributed as dist

import deep_ep
import rocshmem4py


def main(tokens: int, hidden: int, top_k: int, experts: int) -> None:
    me, ranks = dist.get_rank(), dist.get_world_size()
    size = deep_ep.Buffer.get_low_latency_rdma_size_hint(tokens, hidden, ranks, experts)
    buffer = deep_ep.Buffer(dist.group.WORLD, num_rdma_bytes=size, low_latency_mode=True)
    torch.set_default_device(buffer.device)
    torch.manual_seed(me)
    # These stand in for the experts' networks.
    local = -(-experts // ranks)
    factors = torch.linspace(0.5, 1.5, ranks * local).bfloat16()
    x = torch.zeros(tokens, hidden, dtype=torch.bfloat16)

    def gate() -> tuple[torch.Tensor, torch.Tensor]:
        weights, choices = x[:, :experts].float().softmax(1).topk(top_k)
        return weights, choices

    def layer() -> torch.Tensor:
        weights, choices = gate()
        rows, _, handle, _, _ = buffer.low_latency_dispatch(
            x, choices, tokens, experts, use_fp8=False
        )
        rows *= factors[me * local : (me + 1) * local, None, None]
        return buffer.low_latency_combine(rows, choices, weights, handle)[0]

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
    buffer.destroy()
    print(f"PE {me}: right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"tokens": 128, "hidden": 7168, "top-k": 8, "experts": 64}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    rocshmem4py.init_with_torch(backend="gloo")
    main(**vars(options))
    rocshmem4py.finalize_with_torch()
