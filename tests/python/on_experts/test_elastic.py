import pytest
import torch
from reference import (
    DEVICE,
    SEEDS,
    batch,
    close,
    factor,
    here,
    random_batch,
    run_experts,
    same,
    to_fp8,
)


def send(elastic, it, x=None, **options):
    own, topk_idx, weights = it.mine()
    return elastic.dispatch(
        own if x is None else x,
        topk_idx,
        weights,
        num_experts=it.experts,
        num_max_tokens_per_rank=it.max_tokens,
        **options,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_row_for_each_token(elastic, seed):
    it, waits = random_batch(400 + seed), seed % 2 == 0
    totals = torch.ones(it.local, dtype=torch.int32, device=DEVICE)
    *received, handle, _ = send(
        elastic,
        it,
        expert_alignment=4,
        do_cpu_sync=waits,
        cumulative_local_expert_recv_stats=totals,
    )
    tokens = it.tokens_of(it.own_experts())
    ends = torch.tensor([len(each) for each in tokens]).cumsum(0).int()
    counts = torch.stack(
        [sum((each == expert).sum() for each in it.topk_idx) for expert in it.own_experts()]
    ).int()
    assert len(received[0]) == (ends[-1] if waits else it.ranks * it.max_tokens)
    same(received[0][: ends[-1]], it.gather(it.x, it.own_experts()))
    same(handle.psum_num_recv_tokens_per_scaleup_rank, ends)
    same(handle.psum_num_recv_tokens_per_expert, ((counts + 3) // 4 * 4).cumsum(0).int())
    same(totals, counts + 1)
    sources = torch.cat([rank * it.max_tokens + each for rank, each in enumerate(tokens)])
    same(handle.recv_src_metadata[: ends[-1], 0], sources.int())
    close(elastic.combine(run_experts(it, *received), handle)[0], it.layer())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_row_for_each_token_and_expert(elastic, seed):
    it, alignment, waits = random_batch(500 + seed), [1, 8, 3][seed % 3], seed % 2 == 0
    options = {"expert_alignment": alignment, "do_expand": True, "do_zero_padding": True}
    recv_x, recv_idx, recv_weights, handle, _ = send(elastic, it, do_cpu_sync=waits, **options)
    assert recv_idx is None
    answers, start = torch.full_like(recv_x, torch.nan), 0
    for expert, end in zip(it.own_experts(), handle.psum_num_recv_tokens_per_expert.tolist()):
        weights = [
            (each * (choices == expert)).sum(1) for each, choices in zip(it.weights, it.topk_idx)
        ]
        same(recv_x[start:end], it.gather(it.x, [expert]))
        torch.testing.assert_close(recv_weights[start:end].cpu(), it.gather(weights, [expert]))
        answers[start:end] = recv_x[start:end] * factor(expert) * recv_weights[start:end, None]
        start = end + -end % alignment
        assert not recv_x[end:start].any()
        assert not recv_weights[end:start].any()
    assert start == len(recv_x) if waits else start <= len(recv_x)
    out, out_weights, _ = elastic.combine(answers, handle, recv_weights)
    close(out, it.layer())
    torch.testing.assert_close(
        out_weights.sum(1).cpu(), (it.weights[it.me] * (it.topk_idx[it.me] >= 0)).sum(1)
    )


@pytest.mark.parametrize("expands", [False, True])
def test_a_handle_replays_its_routing_with_scales_in_columns(elastic, expands):
    it = batch(21, hidden=384)
    first, first_idx, _, handle, _ = send(elastic, it, do_expand=expands)
    pair = tuple(map(here, to_fp8(it.x[it.me])))
    (values, scales), recv_idx, weights, again, _ = elastic.dispatch(
        pair, handle=handle, use_tma_aligned_col_major_sf=True
    )
    assert (again, weights) == (handle, None)
    assert scales.stride() == (1, len(values) + -len(values) % 4)
    for actual, expected in zip((values, scales), to_fp8(first.cpu())):
        same(actual, expected)
    assert recv_idx is first_idx is None if expands else torch.equal(recv_idx, first_idx)


def test_the_handle_keeps_a_copy_of_the_choices(elastic):
    it = batch(5)
    x, topk_idx, _ = it.mine()
    *_, handle, _ = elastic.dispatch(x, copy := topk_idx.clone(), num_experts=it.experts)
    copy.fill_(-1)
    elastic.barrier(with_cpu_sync=True)
    same(elastic.dispatch(x, handle=handle)[0], it.gather(it.x, it.own_experts()))
    same(handle.topk_idx, topk_idx)
