import re

import pytest
import torch
from reference import (
    DEVICE,
    ON_GPU,
    SEEDS,
    batch,
    close,
    dispatch,
    here,
    normal_layer,
    random_batch,
    run_experts,
    same,
    to_fp8,
)

import deep_ep


def local_choices(it):
    """What arrives of the choices and the weights."""
    choices, weights = (it.gather(each, it.own_experts()) for each in (it.topk_idx, it.weights))
    is_here = torch.isin(choices, torch.tensor(it.own_experts()))
    return torch.where(is_here, choices - it.me * it.local, -1), torch.where(is_here, weights, 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_layout_counts_tokens(buffer, elastic, seed):
    it = random_batch(seed, most_tokens=7000 if seed == 0 else 70)
    choices = it.topk_idx[it.me]
    per_rank, per_node, per_expert, is_in_rank, event = buffer.get_dispatch_layout(
        here(choices), it.experts
    )
    expected = ((choices // it.local)[:, :, None] == torch.arange(it.ranks)).any(1)
    same(is_in_rank, expected)
    same(per_rank, expected.sum(0).int())
    same(per_expert, torch.bincount(choices[choices >= 0], minlength=it.experts).int())
    assert event.event is None
    if elastic.num_rdma_ranks == 1:
        assert per_node is None
    else:
        assert len(per_node) == elastic.num_rdma_ranks
        assert expected.any(1).sum() <= per_node.sum() <= expected.sum()


@pytest.mark.parametrize("seed", SEEDS)
def test_each_rank_gets_its_tokens_in_order_and_the_sums_are_right(buffer, seed):
    it, alignment = random_batch(seed, most_tokens=300), [1, 4, 128][seed % 3]
    recv_x, recv_idx, recv_weights, counts, handle, _ = dispatch(
        buffer, it, expert_alignment=alignment
    )
    choices, weights = local_choices(it)
    same(recv_x, it.gather(it.x, it.own_experts()))
    same(recv_idx, choices)
    same(recv_weights, weights)
    assert counts == [
        -(-int((choices == local).sum()) // alignment) * alignment for local in range(it.local)
    ]

    biases = [torch.randn(it.x[it.me].shape).bfloat16() for _ in range(seed % 3)]
    bias = [None, *map(here, biases[:1]), tuple(map(here, biases))][seed % 3]
    out, out_weights, _ = buffer.combine(
        run_experts(it, recv_x, recv_idx, recv_weights), handle, recv_weights, bias
    )
    close(out, it.layer() + sum(each.float() for each in biases))
    same(out_weights, it.weights[it.me] * (it.topk_idx[it.me] >= 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_handle_replays_its_routing_on_fp8(buffer, seed):
    it = random_batch(300 + seed, most_tokens=100)
    *_, handle, _ = dispatch(buffer, it)
    values, scales = zip(*(to_fp8(x.repeat(1, 2)) for x in it.x))
    own_scales = here(scales[it.me]).T.contiguous().T if seed % 2 else here(scales[it.me])
    (recv_x, recv_scales), *rest, _ = buffer.dispatch(
        (here(values[it.me]), own_scales), handle, config=deep_ep.Config(1)
    )
    assert rest == [None] * 4
    same(
        recv_x,
        it.gather([each.view(torch.uint8) for each in values], it.own_experts()).view(recv_x.dtype),
    )
    same(recv_scales, it.gather(scales, it.own_experts()))


def test_tokens_go_by_the_layout_alone(buffer):
    it = batch(20)
    x, topk_idx, _ = it.mine()
    per_rank, per_node, per_expert, is_in_rank, _ = buffer.get_dispatch_layout(topk_idx, it.experts)
    scales = [each[:, 0].float() for each in it.x]
    pair = x, here(scales[it.me])
    received, recv_idx, recv_weights, counts, handle, _ = buffer.dispatch(
        pair, None, per_rank, per_node, is_in_rank, per_expert
    )
    assert (recv_idx, recv_weights) == (None, None)
    assert counts == [len(it.gather(it.x, [expert])) for expert in it.own_experts()]
    same(received[1], it.gather(scales, it.own_experts()))
    close(
        buffer.combine(received[0], handle)[0], it.x[it.me] * is_in_rank.sum(1, keepdim=True).cpu()
    )


def test_the_worst_case_has_no_experts_past_the_last_token(buffer):
    it = batch(20, route="sparse")
    recv_x, recv_idx, recv_weights, counts, handle, _ = dispatch(
        buffer, it, num_worst_tokens=20 * it.ranks + 3
    )
    choices, _ = local_choices(it)
    assert (len(recv_x), counts) == (20 * it.ranks + 3, [])
    same(recv_idx, torch.cat([choices, torch.full((len(recv_x) - len(choices), it.top_k), -1)]))
    close(buffer.combine(run_experts(it, recv_x, recv_idx, recv_weights), handle)[0], it.layer())


def test_an_asynchronous_call_outlasts_torchs_filling_of_new_memory(buffer):
    it = batch(200)
    torch.use_deterministic_algorithms(True)
    try:
        recv_x, *_, event = dispatch(buffer, it, async_finish=True)
    finally:
        torch.use_deterministic_algorithms(False)
    with event:
        expected = it.gather(it.x, it.own_experts())
    same(recv_x, expected)


def test_a_row_may_begin_anywhere(buffer):
    it = batch(9)
    shifted = torch.empty(it.x[0].numel() + 1, dtype=torch.bfloat16, device=DEVICE)[1:]
    recv_x, *_ = dispatch(buffer, it, shifted.view_as(it.x[0]).copy_(it.x[it.me]))
    same(recv_x, it.gather(it.x, it.own_experts()))


def test_the_bits_are_the_same_on_every_run_and_grid(buffer):
    it, runs = batch(150, hidden=256, top_k=8, experts=24), []
    for sms in 1, 2, 20:
        deep_ep.Buffer.set_num_sms(sms)
        runs.append(normal_layer(buffer, it))
        same(runs[-1], runs[0])


@pytest.mark.skipif(not ON_GPU, reason="it needs a GPU")
def test_a_graph_replays_the_worst_case(buffer):
    it = batch(200, hidden=512)
    x, topk_idx, weights = inputs = it.mine()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        per_rank, _, per_expert, is_in_rank, _ = buffer.get_dispatch_layout(topk_idx, it.experts)
        *received, _, handle, event = buffer.dispatch(
            x,
            None,
            per_rank,
            None,
            is_in_rank,
            per_expert,
            topk_idx,
            weights,
            num_worst_tokens=200 * it.ranks,
            async_finish=True,
        )
        event.current_stream_wait()
        out, *_ = buffer.combine(run_experts(it, *received), handle)
    for seed in range(1, 4):
        it = batch(200, hidden=512, seed=seed)
        torch._foreach_copy_(inputs, it.mine())
        graph.replay()
        close(out, it.layer())


@pytest.mark.skipif(not ON_GPU, reason="it needs a GPU")
def test_a_call_that_follows_an_event_passes_later_work(buffer):
    it = batch(50)
    *_, handle, _ = dispatch(buffer, it)
    x, ready = it.mine()[0], buffer.capture()
    buffer.dispatch(x, handle, previous_event=ready)
    buffer.check()
    ready = buffer.capture()
    # The ranks' sleeping kernels take compute units too.
    torch.cuda._sleep(2_000_000_000)
    recv_x, *_, event = buffer.dispatch(
        x, handle, config=deep_ep.Config(2), previous_event=ready, async_finish=True
    )
    buffer.get_comm_stream().synchronize()
    assert not torch.cuda.current_stream().query()
    event.current_stream_wait()
    same(recv_x, it.gather(it.x, it.own_experts()))


@pytest.mark.skipif(not ON_GPU, reason="it needs a GPU")
def test_no_kernel_has_more_workgroups_than_the_cap(buffer, tmp_path):
    it, graph = batch(200), torch.cuda.CUDAGraph(keep_graph=True)
    x, topk_idx, _ = it.mine()
    deep_ep.Buffer.set_num_sms(3)
    with torch.cuda.graph(graph):
        per_rank, _, per_expert, is_in_rank, _ = buffer.get_dispatch_layout(topk_idx, it.experts)
        recv_x, *_, handle, _ = buffer.dispatch(
            x, None, per_rank, None, is_in_rank, per_expert, num_worst_tokens=200 * it.ranks
        )
        buffer.combine(recv_x, handle)
    deep_ep.Buffer.set_num_sms(20)
    graph.debug_dump(str(tmp_path / "graph"))
    text = (tmp_path / "graph").read_text().replace("\\", "")
    assert re.findall(r"<<<\{?(\d+)", text) == ["3"] * 4, text
