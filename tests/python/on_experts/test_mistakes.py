"""A mistake of one rank raises on all, and the buffer is then as good as new."""

import pytest
import torch
from reference import (
    DEVICE,
    ON_GPU,
    batch,
    close,
    dispatch,
    low_latency_layer,
    normal_layer,
    run_batched_experts,
)

import deep_ep

REFUSED = "has refused its arguments"


@pytest.fixture
def is_culprit(buffer):
    yield buffer.rank == buffer.group_size - 1
    it = batch(5, seed=9)
    close(low_latency_layer(buffer, it), it.layer())
    close(normal_layer(buffer, it), it.layer())


def fails(buffer, message, call):
    with pytest.raises(deep_ep.Error, match=message):
        call()
        # On a GPU the host does not wait for the kernel that finds the mistake.
        assert ON_GPU
        buffer.check()


def require_peers(buffer):
    if buffer.group_size == 1:
        pytest.skip("one rank cannot disagree")


@pytest.mark.parametrize(
    ("message", "change"),
    [
        (
            "x has 6 tokens, and num_max_dispatch_tokens_per_rank is 5",
            {"num_max_dispatch_tokens_per_rank": 5},
        ),
        ("x is torch.float32", {"x": torch.zeros(6, 64, device=DEVICE)}),
        ("x is not contiguous", {"x": torch.zeros(64, 6, device=DEVICE).bfloat16().T}),
        ("x is on meta", {"x": torch.zeros(6, 64, device="meta").bfloat16()}),
        (
            r"topk_idx has the shape \[5, 3\]: give \[6, any\]",
            {"topk_idx": torch.zeros(5, 3, device=DEVICE).long()},
        ),
        ("topk_idx is NoneType", {"topk_idx": None}),
        ("num_experts is 0", {"num_experts": 0}),
        ("num_experts is 5000: give 1 to 4096", {"num_experts": 5000}),
        ("num_experts is 1.5", {"num_experts": 1.5}),
        ("too small.*num_rdma_bytes", {"num_max_dispatch_tokens_per_rank": 50_000}),
        ("use_ue8m0 needs round_scale", {"use_ue8m0": True}),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_bad_argument_is_named(buffer, is_culprit, message, change):
    it = batch(6)
    x, topk_idx, _ = it.mine()
    good = {
        "x": x,
        "topk_idx": topk_idx,
        "num_max_dispatch_tokens_per_rank": 6,
        "num_experts": it.experts,
    }
    arguments = good | change if is_culprit else good
    fails(
        buffer, message if is_culprit else REFUSED, lambda: buffer.low_latency_dispatch(**arguments)
    )


@pytest.mark.parametrize("expert", [-2, 999, 1 << 32])
@pytest.mark.parametrize("mode", ["low latency", "normal", "elastic"])
def test_an_expert_out_of_range_is_named_on_every_rank(buffer, elastic, is_culprit, mode, expert):
    it = batch(6)
    it.topk_idx[-1][4, 1] = expert
    x, topk_idx, _ = it.mine()
    call = {
        "low latency": lambda: buffer.low_latency_dispatch(x, topk_idx, 6, it.experts),
        "normal": lambda: dispatch(buffer, it),
        "elastic": lambda: elastic.dispatch(x, topk_idx, num_experts=it.experts, do_expand=True),
    }[mode]
    fails(
        elastic if mode == "elastic" else buffer, f"topk_idx has {expert}, and num_experts is", call
    )


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("num_max_dispatch_tokens_per_rank", {"num_max_dispatch_tokens_per_rank": 7}),
        ("num_experts", {"num_experts": 99}),
        ("the format", {"use_fp8": False}),
        ("the hidden size of x", {"x": torch.zeros(6, 640, device=DEVICE).bfloat16()}),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_ranks_that_disagree_are_told_on_what(buffer, is_culprit, name, change):
    require_peers(buffer)
    it = batch(6)
    x, topk_idx, _ = it.mine()
    good = {
        "x": x,
        "topk_idx": topk_idx,
        "num_max_dispatch_tokens_per_rank": 6,
        "num_experts": it.experts,
    }
    arguments = good | change if is_culprit else good
    fails(buffer, f"disagree on {name}", lambda: buffer.low_latency_dispatch(**arguments))


def test_a_dispatch_checks_choices_that_its_layout_has_not_seen(buffer, is_culprit):
    it = batch(6)
    x, topk_idx, _ = it.mine()
    per_rank, _, per_expert, is_in_rank, _ = buffer.get_dispatch_layout(topk_idx, it.experts)
    topk_idx[5, 2] = 999 if is_culprit else -1
    fails(
        buffer,
        "topk_idx has 999",
        lambda: buffer.dispatch(x, None, per_rank, None, is_in_rank, per_expert, topk_idx),
    )


def test_ranks_in_different_modes_are_told(buffer, is_culprit):
    require_peers(buffer)
    layer = (
        normal_layer
        if is_culprit
        else lambda *_: buffer.low_latency_dispatch(*it.mine()[:2], 6, it.experts)
    )
    it = batch(6)
    fails(buffer, "disagree on the call", lambda: layer(buffer, it))


def test_handles_of_different_dispatches_are_told_apart(buffer, is_culprit):
    require_peers(buffer)
    received = [dispatch(buffer, batch(6, seed=seed)) for seed in range(2)][is_culprit]
    fails(
        buffer, "handle of different dispatches", lambda: buffer.combine(received[0], received[4])
    )


def test_too_few_rows_are_refused(buffer, is_culprit):
    it = batch(6, route="one expert")
    fails(
        buffer,
        f"{6 * it.ranks} rows.*num_worst_tokens",
        lambda: dispatch(buffer, it, num_worst_tokens=5),
    )
    recv_x, *_, handle, _ = dispatch(buffer, it)
    fails(buffer, "x has fewer than", lambda: buffer.combine(recv_x[1:], handle))


def test_a_token_too_large_for_the_buffer_is_refused(buffer, is_culprit):
    fails(buffer, "too small.*num_nvl_bytes", lambda: dispatch(buffer, batch(1, hidden=131072)))


def test_a_combine_of_what_was_not_dispatched_writes_no_sums(buffer, is_culprit):
    it = batch(6, route="one expert", experts=8)
    x, topk_idx, weights = it.mine()
    recv_x, count, handle, *_ = buffer.low_latency_dispatch(x, topk_idx, 6, 8, use_fp8=False)
    answers, out = run_batched_experts(it, recv_x, count), torch.ones_like(x)
    topk_idx[3, 0] = 0 if is_culprit else -1
    fails(
        buffer,
        "token 3 was not dispatched",
        lambda: buffer.low_latency_combine(answers, topk_idx, weights, handle, out=out),
    )
    assert (out.isnan() if ON_GPU else out == 1).all()


def test_hooks_out_of_turn_are_refused_and_the_results_survive(buffer, is_culprit):
    it = batch(6)
    x, topk_idx, weights = it.mine()

    def send():
        return buffer.low_latency_dispatch(
            x, topk_idx, 6, it.experts, use_fp8=False, return_recv_hook=True
        )

    (recv_x, count, handle, _, hook), cancelled = send(), send()
    fails(buffer, "call its hook first", send)
    hook()
    fails(buffer, "call each hook once", hook)
    answers = run_batched_experts(it, recv_x, count)
    close(buffer.low_latency_combine(answers, topk_idx, weights, handle)[0], it.layer())
    fails(buffer, "cancelled", cancelled[4])
    recv_x, _, handle, *_ = send()
    fails(
        buffer,
        "dispatch has not been received",
        lambda: buffer.low_latency_combine(recv_x, topk_idx, weights, handle),
    )


def test_a_refusal_reaches_a_rank_that_has_gone_on_to_its_next_call(buffer, is_culprit):
    it = batch(6)
    x, topk_idx, _ = it.mine()

    def two_calls():
        for defers in True, False:
            buffer.low_latency_dispatch(
                None if is_culprit else x, topk_idx, 6, it.experts, return_recv_hook=defers
            )

    fails(buffer, "x is NoneType" if is_culprit else REFUSED, two_calls)


def test_a_barrier_is_a_call_like_any_other(buffer, is_culprit):
    it = batch(6)
    it.topk_idx[-1][0, 0] = 999

    def dispatch_and_clean():
        buffer.low_latency_dispatch(*it.mine()[:2], 6, it.experts)
        # Only some ranks have seen the failure when they come to the barrier.
        if is_culprit and ON_GPU:
            torch.cuda.synchronize()
        buffer.clean_low_latency_buffer(6, 64, it.experts)

    fails(buffer, "topk_idx has 999", dispatch_and_clean)


def test_the_handle_of_a_failed_dispatch_is_refused(buffer, is_culprit):
    it = batch(6)
    it.topk_idx[-1][0, 0] = 999
    x, topk_idx, weights = it.mine()
    recv_x, _, handle, _, hook = buffer.low_latency_dispatch(
        x, topk_idx, 6, it.experts, use_fp8=False, return_recv_hook=True
    )
    fails(buffer, "topk_idx has 999", hook)
    fails(
        buffer,
        "a dispatch that has failed",
        lambda: buffer.low_latency_combine(recv_x, topk_idx, weights, handle),
    )


@pytest.mark.skipif(not ON_GPU, reason="on the CPU device a failed dispatch gives no handle")
def test_the_handle_of_a_failed_normal_dispatch_is_refused(buffer, is_culprit):
    it = batch(6, route="one expert")
    recv_x, *_, handle, _ = dispatch(buffer, it, num_worst_tokens=5)
    fails(buffer, "num_worst_tokens", lambda: None)
    fails(buffer, "a dispatch that has failed", lambda: buffer.combine(recv_x, handle))


def test_a_buffer_is_refused_on_every_rank(world, buffer, is_culprit):
    with pytest.raises(deep_ep.Error, match="num_nvl_bytes is -1"):
        deep_ep.Buffer(world, -1 if is_culprit else 0)
    with pytest.raises(deep_ep.Error, match="enable_shrink"):
        buffer.low_latency_update_mask_buffer(0, True)
    require_peers(buffer)
    with pytest.raises(deep_ep.Error, match="disagree on num_rdma_bytes"):
        deep_ep.Buffer(world, 0, 1 << (20 + is_culprit))
