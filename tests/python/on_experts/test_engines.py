"""The calls that vLLM 0.36 and SGLang 1.0.1 make, in their order and with their keywords."""

import inspect

import pytest
import torch
from reference import (
    batch,
    close,
    factor,
    from_fp8,
    here,
    run_batched_experts,
    run_experts,
    to_fp8,
)

import deep_ep
from deep_ep import Buffer, Config, ElasticBuffer

HIDDEN, TOKENS, TOP_K, LOCAL_EXPERTS = 512, 16, 4, 4


def batches(world, count=2):
    """One rank is idle. Its tokens survive FP8 as they are, so the layer's answer is the same."""
    for seed in range(count):
        sizes = [(TOKENS - rank) * (rank != seed + 1) for rank in range(world.size())]
        it = batch(sizes, HIDDEN, TOP_K, LOCAL_EXPERTS * world.size(), seed)
        it.x = [from_fp8(*to_fp8(x, round_scale=True)) for x in it.x]
        yield it


def wait(event):
    if event.event is not None:
        event.current_stream_wait()


def test_vllm_in_low_latency_mode_with_two_microbatches(world):
    experts = LOCAL_EXPERTS * world.size()
    hint = Buffer.get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank=TOKENS,
        hidden=HIDDEN,
        num_ranks=world.size(),
        num_experts=experts,
    )
    buffer = Buffer(
        group=world,
        num_nvl_bytes=1 << 20,
        num_rdma_bytes=hint,
        low_latency_mode=True,
        num_qps_per_rank=LOCAL_EXPERTS,
        allow_nvlink_for_low_latency_mode=True,
        allow_mnnvl=False,
        explicitly_destroy=True,
        enable_shrink=True,
    )
    for _ in range(2):
        its, options = list(batches(world)), {"async_finish": False, "return_recv_hook": True}
        sent = [
            buffer.low_latency_dispatch(
                *it.mine()[:2],
                TOKENS,
                experts,
                use_fp8=True,
                round_scale=True,
                use_ue8m0=False,
                **options,
            )
            for it in its
        ]
        outputs, hooks = [torch.empty_like(it.mine()[0]) for it in its], []
        for it, (recv_x, counts, handle, _, hook), output in zip(its, sent, outputs):
            hook()
            answers = run_batched_experts(it, from_fp8(*recv_x), counts)
            hooks.append(
                buffer.low_latency_combine(
                    answers, *it.mine()[1:], handle, zero_copy=False, out=output, **options
                )[2]
            )
        for it, hook, output in zip(its, hooks, outputs):
            hook()
            close(output, it.layer())

        mask = torch.ones(world.size(), dtype=torch.int32, device=buffer.device)
        buffer.low_latency_query_mask_buffer(mask)
        assert not mask.any()
        # Its recovery from a fault, which all ranks go through together.
        world.barrier().wait()
        memory = buffer.get_local_buffer_tensor(dtype=torch.int8, use_rdma_buffer=True).zero_()
        assert len(memory) == hint
        buffer.low_latency_clean_mask_buffer()
        buffer.check()
        world.barrier().wait()
    buffer.destroy()


def test_vllm_in_high_throughput_mode(world):
    buffer = Buffer(
        group=world,
        num_nvl_bytes=1 << 22,
        num_rdma_bytes=1 << 22,
        low_latency_mode=False,
        num_qps_per_rank=10,
        explicitly_destroy=True,
    )
    Buffer.set_num_sms(20)
    for it, overlaps in zip(batches(world), [False, True]):
        _, topk_idx, weights = it.mine()
        x = tuple(map(here, to_fp8(it.x[it.me], round_scale=True)))
        streams = {
            "previous_event": buffer.capture() if overlaps else None,
            "allocate_on_comm_stream": False,
        }
        per_rank, per_node, per_expert, is_in_rank, _ = buffer.get_dispatch_layout(
            topk_idx=topk_idx, num_experts=it.experts, async_finish=False, **streams
        )
        recv_x, recv_idx, recv_weights, counts, handle, event = buffer.dispatch(
            x=x,
            handle=None,
            num_tokens_per_rank=per_rank,
            num_tokens_per_rdma_rank=per_node,
            is_token_in_rank=is_in_rank,
            num_tokens_per_expert=per_expert,
            topk_idx=topk_idx,
            topk_weights=weights,
            expert_alignment=1,
            config=Buffer.get_dispatch_config(world.size()),
            async_finish=not overlaps,
            **streams,
        )
        wait(event)
        assert sum(counts) == (recv_idx >= 0).sum()
        answers = run_experts(it, from_fp8(*recv_x), recv_idx, recv_weights)
        streams["previous_event"] = buffer.capture() if overlaps else None
        out, _, event = buffer.combine(
            x=answers,
            handle=handle,
            topk_weights=None,
            config=Buffer.get_combine_config(world.size()),
            async_finish=not overlaps,
            **streams,
        )
        wait(event)
        close(out, it.layer())
    buffer.destroy()


def test_sglang_prefills_and_decodes_through_one_buffer(world):
    ranks, experts = world.size(), LOCAL_EXPERTS * world.size()
    configs = (
        Config(num_sms=24, num_max_nvl_chunked_send_tokens=8),
        Config(Buffer.num_sms, 6, 80, 6, 128),
    )
    nvl = max(it.get_nvl_buffer_size_hint(2 * HIDDEN, ranks) for it in configs) // 16
    rdma = max(it.get_rdma_buffer_size_hint(2 * HIDDEN, ranks) for it in configs)
    rdma = max(rdma, Buffer.get_low_latency_rdma_size_hint(TOKENS, HIDDEN, ranks, experts))
    assert "use_fabric" in inspect.signature(Buffer.__init__).parameters
    buffer = Buffer(
        world,
        nvl,
        rdma,
        low_latency_mode=True,
        num_qps_per_rank=24,
        allow_mnnvl=True,
        use_fabric=True,
    )
    assert (buffer.group_size, buffer.low_latency_mode) == (ranks, True)
    for it, has_hook in zip(batches(world), [False, True]):
        x, topk_idx, weights = it.mine()
        streams = {"async_finish": True, "allocate_on_comm_stream": True}
        per_rank, per_node, per_expert, is_in_rank, event = buffer.get_dispatch_layout(
            topk_idx, experts, previous_event=Buffer.capture(), **streams
        )
        *received, counts, handle, event = buffer.dispatch(
            x,
            topk_idx=topk_idx,
            topk_weights=weights,
            num_tokens_per_rank=per_rank,
            num_tokens_per_rdma_rank=per_node,
            is_token_in_rank=is_in_rank,
            num_tokens_per_expert=per_expert,
            previous_event=event,
            expert_alignment=128,
            config=configs[0],
            **streams,
        )
        event.current_stream_wait()
        assert set(counts) <= {0, 128}
        answers = run_experts(it, *received)
        out, _, event = buffer.combine(
            answers, handle, previous_event=Buffer.capture(), config=configs[1], **streams
        )
        event.current_stream_wait()
        close(out, it.layer())

        buffer.clean_low_latency_buffer(TOKENS, HIDDEN, experts)
        options = {"async_finish": not has_hook, "return_recv_hook": has_hook}
        recv_x, counts, handle, event, hook = buffer.low_latency_dispatch(
            x, topk_idx, TOKENS, experts, use_fp8=False, **options
        )
        hook() if has_hook else event.current_stream_wait()
        answers = run_batched_experts(it, recv_x, counts)
        out, event, hook = buffer.low_latency_combine(
            x=answers, topk_idx=topk_idx, topk_weights=weights, handle=handle, **options
        )
        hook() if has_hook else event.current_stream_wait()
        close(out, it.layer())
    with pytest.raises(TypeError, match="use_nvfp4"):
        buffer.low_latency_dispatch(x, topk_idx, TOKENS, experts, use_nvfp4=True)


@pytest.mark.parametrize("decodes", [False, True])
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_both_engines_on_version_2(world, engine, decodes):
    tuning = {
        "vllm": {
            "num_allocated_qps": 9,
            "allow_multiple_reduction": False,
            "explicitly_destroy": True,
            "num_gpu_timeout_secs": 200,
        },
        "sglang": {"sl_idx": 0},
    }[engine]
    buffer = ElasticBuffer(
        group=world,
        num_max_tokens_per_rank=TOKENS,
        hidden=HIDDEN,
        num_topk=TOP_K,
        use_fp8_dispatch=True,
        allow_hybrid_mode=False,
        prefer_overlap_with_compute=engine == "vllm",
        **tuning,
    )
    sms = buffer.get_theoretical_num_sms(num_experts=LOCAL_EXPERTS * world.size(), num_topk=TOP_K)
    assert 4 <= sms <= 64
    assert buffer.num_bytes % (2 << 20) == 0
    for it in batches(world):
        _, topk_idx, weights = it.mine()
        own = (
            {"async_with_compute_stream": False}
            if engine == "vllm"
            else {"num_sms": 0, "use_tma_aligned_col_major_sf": True}
        )
        recv_x, recv_idx, recv_weights, handle, event = buffer.dispatch(
            x=tuple(map(here, to_fp8(it.x[it.me], round_scale=True))),
            topk_idx=topk_idx,
            topk_weights=weights,
            num_experts=it.experts,
            num_max_tokens_per_rank=buffer.num_max_tokens_per_rank,
            do_expand=decodes,
            do_cpu_sync=not decodes,
            expert_alignment=16,
            **own,
        )
        assert isinstance(handle, deep_ep.EPHandle)
        wait(event)
        rows = from_fp8(*recv_x)
        if decodes:
            ends = handle.psum_num_recv_tokens_per_expert
            local = torch.searchsorted(ends, here(torch.arange(len(rows))).int(), right=True)
            answers = (rows * (factor(local + it.me * it.local) * recv_weights)[:, None]).bfloat16()
        else:
            assert handle.psum_num_recv_tokens_per_scaleup_rank[-1].item() == len(rows)
            answers = run_experts(it, rows, recv_idx, recv_weights)
        own = (
            {"async_with_compute_stream": True, "allocate_on_comm_stream": True}
            if engine == "vllm"
            else {}
        )
        out, _, event = buffer.combine(x=answers, handle=handle, topk_weights=None, **own)
        wait(event)
        close(out, it.layer())
    buffer.destroy()
