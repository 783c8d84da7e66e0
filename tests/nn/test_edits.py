"""An NVFP4Tensor's kept layouts follow every way of editing it, and stay out of graphs' pools."""

import copy
import warnings
from dataclasses import replace

import pytest
import torch

import ladder
from common.nvfp4 import panels, scale_layout
from common.nvfp4.cases import exact_case
from common.runtime import replay
from ladder.benchmark import variants
from ladder.families import hopper_choice
from ladder.layer import packing
from ladder.layer.reference import reference
from ladder.step09 import orders


def operand(seed, device, n=128, k=256):
    torch.manual_seed(seed)
    return ladder.quantize(torch.randn(n, k), tensor_scale=1e-3).to(device)


def is_current(w):
    codes, scales, _ = w.parts()
    return torch.equal(packing.kept_with(w).panels, panels.pack_panels(codes, scales)) and (
        torch.equal(w.repacked_scales(), scale_layout.swizzle(scales))
    )


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("part", ["codes", "scales"])
def test_every_kind_of_edit_is_seen(part, inference, device):
    with torch.inference_mode(inference):
        w, news = operand(0, device), (getattr(operand(i, device), part) for i in range(1, 99))
        for way in (lambda t: t, lambda t: t.data, lambda t: t.data[:]):
            assert is_current(w)
            way(getattr(w, part)).copy_(next(news))
            assert is_current(w)

        for keep in (lambda: getattr(w, part).data, lambda: getattr(copy.copy(w), part)):
            kept = keep()
            for _ in range(2):
                assert is_current(w)
                kept.data.copy_(next(news))
            del kept  # The last edit outlives the alias that made it.
            assert is_current(w)

        given = {"codes": w.codes.clone(), "scales": w.scales.clone()}
        shared = ladder.NVFP4Tensor(**given)
        assert is_current(shared)
        given[part].data.copy_(next(news))
        assert is_current(shared)


def test_memory_of_another_library_is_never_trusted():
    array = (w := operand(0, "cpu")).codes.numpy().copy()
    w = ladder.NVFP4Tensor(torch.from_numpy(array), w.scales.clone())
    assert is_current(w)
    array ^= 0x88
    assert is_current(w)


@pytest.mark.parametrize("inference", [False, True])
def test_a_layout_is_kept_again_once_the_last_alias_has_gone(inference, device):
    made = []
    repack = lambda codes, scales: made.append(1) or codes.clone()  # noqa: E731
    with torch.inference_mode(inference):
        w = operand(0, device)
        kept = w.codes
        w.repacked(repack), w.repacked(repack)
        del kept
        for _ in range(3):
            w.repacked(repack), w.dequantize(), w.parts(), w.clone()
    assert len(made) == 3


def test_the_two_products_do_not_disturb_each_others_layouts(device, monkeypatch):
    w, x = operand(0, device, 20, 48), torch.ones(2, 48, device=device).bfloat16()
    a = ladder.quantize(x)
    ladder.linear(x, w), ladder.gemm(a, w)
    monkeypatch.setattr(panels, "_arrange", None)
    ladder.linear(x, w), ladder.gemm(a, w), ladder.linear(x, w)


def test_a_tensor_that_stays_shared_says_once_that_it_is_slow(hopper):
    w, x = operand(0, hopper), torch.ones(2, 256, device=hopper).bfloat16()
    kept = w.codes
    with warnings.catch_warnings(record=True, action="always") as said:
        for sign in [1, -1] * 10:
            y = ladder.linear(x, w)
            assert (y - sign * reference(x, operand(0, hopper))).norm() < 0.01 * y.float().norm()
            kept.data ^= 0x88
    assert ["clone()" in str(each.message) for each in said] == [True]


def test_an_edit_that_a_graph_repeats_is_seen(hopper):
    w = operand(0, hopper)
    assert is_current(w)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        w.codes.bitwise_xor_(0x88)
    for _ in range(3):
        graph.replay()
        assert is_current(w)


class Holder(torch.nn.Module):
    """torch takes a module's tensors to stay where they are, and captures their addresses."""

    def __init__(self, a, weight):
        super().__init__()
        self.a, self.weight = a, weight

    def forward(self, x):
        return ladder.linear(x, self.weight) + ladder.gemm(self.a, self.weight, dtype=x.dtype)


@pytest.mark.full
@pytest.mark.parametrize("what", [None, "fp8", "nvfp4", "functions", "module", "routes"])
def test_reduce_overhead(what, hopper, monkeypatch):
    m, n = (4096, 4096) if what == "routes" else (16, 128)
    w, x = operand(0, hopper, n), torch.randn(m, 256, device=hopper).bfloat16()
    a = exact_case(m, n, 256, device=hopper).a
    if what == "routes":  # step09's schedule has a table and a counter, which outlive a call.
        routed = replace(variants.routed(orders.owned), edited=False)
        monkeypatch.setattr(hopper_choice, "best_step", lambda shape, sm_count: routed)
        monkeypatch.setattr(replay, "kept", {})
    function = {
        "functions": lambda x: ladder.linear(x, w) + ladder.gemm(a, w, dtype=x.dtype),
        "routes": lambda x: ladder.gemm(a, w) + x[:, :1],
        "module": Holder(a, w),
    }.get(what) or ladder.nn.Linear.from_weight(w, activations=what)

    torch.compiler.reset()
    compiled = torch.compile(function, mode="reduce-overhead", fullgraph=True)
    for seed in (1, 2, 3):
        for _ in range(3):
            y = compiled(seed * x).clone()
        assert torch.equal(y, function(seed * x))
        w.codes.data.copy_((new := operand(seed, hopper, n)).codes)
        w.scales.data.copy_(new.scales)
        if isinstance(function, ladder.nn.Linear):
            function.load_state_dict(ladder.nn.Linear.from_weight(w).state_dict())
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
