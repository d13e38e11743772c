import pytest
import torch
from reference import (
    DEVICE,
    FP8,
    ON_GPU,
    SEEDS,
    batch,
    close,
    factor,
    here,
    low_latency_layer,
    random_batch,
    run_batched_experts,
    same,
    to_fp8,
    to_ue8m0,
)

import deep_ep


def send(buffer, it, **options):
    x, topk_idx, _ = it.mine()
    return buffer.low_latency_dispatch(
        x, topk_idx, it.max_tokens, it.experts, **{"use_fp8": False} | options
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_each_expert_gets_its_tokens_in_order_and_the_sums_are_right(buffer, seed):
    it = random_batch(seed, most_tokens=40)
    _, topk_idx, weights = it.mine()
    recv_x, count, handle, event, hook = send(buffer, it)
    assert recv_x.shape == (it.local, it.ranks * it.max_tokens, it.hidden)
    assert (handle[2:], event.event, hook) == ((it.max_tokens, it.hidden, it.experts), None, None)
    for local, expert in enumerate(it.own_experts()):
        tokens = it.tokens_of([expert])
        counts = torch.tensor([len(each) for each in tokens])
        assert count[local] == counts.sum()
        same(recv_x[local, : count[local]], it.gather(it.x, [expert]))
        same(handle[0][local, : count[local]], torch.cat(tokens).int())
        same(handle[1][local], (counts.cumsum(0) - counts) << 32 | counts)
    answers = run_batched_experts(it, recv_x, count)
    close(buffer.low_latency_combine(answers, topk_idx, weights, handle)[0], it.layer())


@pytest.mark.parametrize("seed", SEEDS)
def test_fp8_and_its_scales_are_those_of_the_reference(buffer, seed):
    it, rounds, packs = random_batch(100 + seed, most_tokens=9), seed % 3 > 0, seed % 3 == 2
    for x in it.x:
        x *= 10.0 ** torch.linspace(-9, 9, x.numel()).view(x.shape).flip(0) if seed % 2 else 1
    (values, scales), count, *_ = send(
        buffer, it, use_fp8=True, round_scale=rounds, use_ue8m0=packs
    )
    assert scales.mT.is_contiguous()
    for local, expert in enumerate(it.own_experts()):
        expected, expected_scales = to_fp8(it.gather(it.x, [expert]), rounds)
        same(values[local, : count[local]], expected)
        same(scales[local, : count[local]], to_ue8m0(expected_scales) if packs else expected_scales)


def test_every_bf16_value_is_cast_as_torch_casts_it(buffer):
    it = batch(5, hidden=8192, top_k=1, experts=1)
    values = torch.arange(1 << 16, dtype=torch.int32).to(torch.int16).view(torch.bfloat16)
    # Each group has 448 itself, so its scale is 1.
    rows = torch.zeros(5 * 64 * 127, dtype=torch.bfloat16)
    rows[: (values.abs() <= 448).sum()] = values[values.abs() <= 448]
    x = torch.cat([rows.view(-1, 127), torch.full((5 * 64, 1), 448).bfloat16()], 1).view(5, -1)
    it.x = [x] * it.ranks
    (cast, _), count, *_ = send(buffer, it, use_fp8=True)
    same(
        cast[0, : count[0]],
        x.to(FP8).view(torch.uint8).repeat(it.ranks * (it.me == 0), 1).view(FP8),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_the_hint_is_enough_with_a_mask_and_without(world, seed):
    it = random_batch(600 + seed, most_tokens=40)
    size = deep_ep.Buffer.get_low_latency_rdma_size_hint(
        it.max_tokens, it.hidden, it.ranks, it.experts
    )
    buffer = deep_ep.Buffer(world, 0, size, True, enable_shrink=seed % 2 == 0)
    for _ in range(3):
        close(low_latency_layer(buffer, it), it.layer())
    send(buffer, it, use_fp8=True)
    buffer.destroy()


def test_two_batches_overlap_through_their_hooks(buffer):
    batches = [random_batch(200 + it, most_tokens=12) for it in range(2)]
    for order in [(0, 1), (1, 0), (0, 1)]:
        sent, outs = [send(buffer, it, return_recv_hook=True) for it in batches], []
        for it, (recv_x, count, handle, _, hook) in zip(batches, sent):
            hook()
            answers = run_batched_experts(it, recv_x, count)
            out = torch.empty_like(it.mine()[0])
            outs.append(
                buffer.low_latency_combine(
                    answers, *it.mine()[1:], handle, return_recv_hook=True, out=out
                )
            )
            assert outs[-1][0] is out
            answers.fill_(torch.nan)
        for at in order:
            out, _, hook = outs[at]
            hook()
            close(out, batches[at].layer())


def test_a_combine_takes_its_own_buffer_with_no_copy(buffer):
    for seed in range(3):
        it = batch(6, seed=seed)
        recv_x, count, handle, *_ = send(buffer, it)
        buffer.get_next_low_latency_combine_buffer(handle).copy_(
            run_batched_experts(it, recv_x, count)
        )
        out, *_ = buffer.low_latency_combine(recv_x.zero_(), *it.mine()[1:], handle, zero_copy=True)
        close(out, it.layer())


def test_a_combine_may_reorder_and_drop_choices(buffer):
    it = batch(6)
    recv_x, count, handle, *_ = send(buffer, it)
    it.topk_idx = [each.flip(1).index_fill(1, torch.tensor(1), -1) for each in it.topk_idx]
    out, *_ = buffer.low_latency_combine(
        run_batched_experts(it, recv_x, count), *it.mine()[1:], handle
    )
    close(out, it.layer())


def test_statistics_add_up(buffer):
    it = batch(7)
    totals = torch.full((it.local,), 5, dtype=torch.int32, device=DEVICE)
    matrix, vector = (
        torch.zeros(size, dtype=torch.int64, device=DEVICE) for size in [(it.ranks,) * 2, it.ranks]
    )
    for _ in range(2):
        recv_x, count, handle, *_ = send(
            buffer,
            it,
            cumulative_local_expert_recv_stats=totals,
            dispatch_wait_recv_cost_stats=matrix,
        )
        buffer.low_latency_combine(
            recv_x, *it.mine()[1:], handle, combine_wait_recv_cost_stats=vector
        )
    same(totals, 5 + 2 * count)
    assert matrix.sum() == matrix[it.me].sum() > 0
    assert vector.sum() > 0


def test_a_large_table_is_made_in_passes(buffer):
    it = batch(60 * buffer.group_size, hidden=1, top_k=2, experts=4096)
    recv_x, count, *_ = send(buffer, it)
    for local in count.nonzero()[::20, 0].tolist():
        same(recv_x[local, : count[local]], it.gather(it.x, [it.own_experts()[local]]))


def test_the_bits_are_the_same_on_every_run_and_grid(buffer):
    it, runs = batch(33, hidden=256, top_k=8, experts=24), []
    for buffer.num_low_latency_sms in 1, 2, 0:
        runs.append(low_latency_layer(buffer, it))
        same(runs[-1], runs[0])


@pytest.mark.skipif(not ON_GPU, reason="it needs a GPU")
@pytest.mark.parametrize("how", [{}, {"return_recv_hook": True}, {"async_finish": True}], ids=str)
def test_a_graph_replays_a_layer_on_new_tokens(buffer, how):
    it = batch(16, hidden=512)
    inputs, factors = it.mine(), here(factor(torch.tensor(it.own_experts()))).bfloat16()

    def finish(event, hook):
        hook() if hook else event.current_stream_wait()

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        recv_x, _, handle, *rest = buffer.low_latency_dispatch(
            *inputs[:2], 16, it.experts, use_fp8=False, **how
        )
        finish(*rest)
        out, *rest = buffer.low_latency_combine(
            recv_x * factors[:, None, None], *inputs[1:], handle, **how
        )
        finish(*rest)
    for seed in range(1, 6):
        it = batch(16, hidden=512, seed=seed)
        torch._foreach_copy_(inputs, it.mine())
        graph.replay()
        close(out, it.layer())
        close(low_latency_layer(buffer, it), it.layer())
