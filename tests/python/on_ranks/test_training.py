"""Torch's ways to train, on top of the group."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STEPS, ROWS = 8, 6


def network(device):
    torch.manual_seed(0)
    layers = torch.nn.Linear(12, 40), torch.nn.GELU(), torch.nn.Linear(40, 12)
    return torch.nn.Sequential(*layers).to(device)


def losses(model, device, ranks, n):
    """The loss of each step on the rows of `ranks`."""
    optimizer, data, found = (
        torch.optim.Adam(model.parameters(), 0.02),
        torch.Generator().manual_seed(1),
        [],
    )
    for _ in range(STEPS):
        batch = torch.randn((n, ROWS, 12), generator=data)[ranks].to(device)
        loss = torch.nn.functional.mse_loss(model(batch), batch.flip(-1))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        found.append(loss.detach())
    return torch.stack(found)


def with_ddp(model, group, device):
    return DistributedDataParallel(
        model, process_group=group, bucket_cap_mb=0.001, find_unused_parameters=True
    )


def with_fsdp(model, group, device):
    for module in model[0], model[2], model:
        fully_shard(module, mesh=DeviceMesh.from_group(group, device.type))
    return model


@pytest.mark.parametrize("wrap", [with_ddp, with_fsdp])
def test_training_follows_gloo_and_a_single_rank(wrap, world, device, me, n):
    ours = losses(wrap(network(device), world, device), device, [me], n)
    if device.type == "cpu":
        gloo = dist.new_group(backend="gloo")
        torch.testing.assert_close(
            ours, losses(wrap(network(device), gloo, device), device, [me], n)
        )
    dist.all_reduce(ours, dist.ReduceOp.AVG)
    torch.testing.assert_close(ours, losses(network(device), device, list(range(n)), n))
    assert ours[-1] < 0.9 * ours[0]


def test_ddp_takes_ranks_whose_inputs_run_out_early(device, me):
    model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False, device=device))
    with model.join(divide_by_initial_world_size=False):
        for _ in range(1 + me):
            model.zero_grad()
            model(torch.ones(1, device=device)).backward()
            assert model.module.weight.grad.item() == pytest.approx(1)


def test_a_mesh_of_data_and_tensor_parallelism_follows_a_single_rank(device, me, n):
    mesh = init_device_mesh(device.type, (n // 2, 2), mesh_dim_names=("data", "tensor"))
    alone = network(device)
    model = parallelize_module(
        copy.deepcopy(alone), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()}
    )
    ours = losses(fully_shard(model, mesh=mesh["data"]), device, [me // 2], n // 2)
    dist.all_reduce(ours, dist.ReduceOp.AVG)
    torch.testing.assert_close(ours, losses(alone, device, list(range(n // 2)), n // 2))


def test_a_dtensor_takes_every_placement(of, device, me, n):
    mesh, whole = init_device_mesh(device.type, (n,)), of(0, (7, 9))
    for before in Shard(0), Shard(1), Replicate():
        for after in Shard(0), Shard(1), Replicate():
            tensor = distribute_tensor(of(me, (7, 9)), mesh, [before]).redistribute(
                placements=[after]
            )
            assert torch.equal(tensor.full_tensor(), whole)
    summed = DTensor.from_local(whole, mesh, [Partial()]).redistribute(placements=[Shard(1)])
    assert torch.equal(summed.full_tensor(), n * whole)
