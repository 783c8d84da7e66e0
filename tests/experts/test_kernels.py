"""The experts' kernels: in the emulator with every check on, or on a Hopper if there is one."""

from dataclasses import replace

import pytest
import torch

from common.nvfp4.cases import exact_case
from common.runtime import cache
from common.runtime.launch import Plan
from common.runtime.targets import ARCHITECTURES, SM80, SM90, SM120
from ladder.experts import block, choice, reference, routing, rungs, weights
from ladder.experts.weights import Projection
from ladder.running import execution

STRICT = execution.Options(strict=True, sm_count=1)
LIGHT, *WIDER = choice.HOPPER.values()
NARROW, *BROADER = choice.PORTABLE.values()
SORTED = [LIGHT, NARROW, *(pytest.param(m, marks=pytest.mark.full) for m in (*WIDER, *BROADER))]
ALLOWED = {torch.bfloat16: 0.008, torch.float16: 0.001}


def name(value):
    return (
        f"{type(value).__name__}{getattr(value, 'tokens', '')}"
        if hasattr(value, "launches")
        else None
    )


def run(launches, device):
    execution.run(Plan("test", SM90, torch.empty(0, device=device).device, launches), STRICT)


def agrees(method, call, held, target=None):
    y, expected = block.run(method, call, held, STRICT, target)[0], reference.reference(call, held)
    assert reference.worst_error(y, expected) < ALLOWED[y.dtype]
    return y


@pytest.mark.parametrize(
    ("tokens", "experts", "tile", "box", "dtype"),
    [(40, 70, 16, 8, torch.int64), (700, 5, 256, 32, torch.int32)],
    ids=["idle experts in three warps", "two CTAs and several tiles an expert"],
)
def test_routing_gives_each_assignment_a_row_of_its_experts_tiles(
    tokens, experts, tile, box, dtype, device
):
    index = reference.random_call(tokens, (experts, 2, 1), device, skew=1).index.to(dtype)
    index[:3, 0] = torch.tensor([experts, -1, experts + 1])
    launch, (tiles, sources, rows) = routing.launch(index, experts, tile, box, SM90)
    run([launch], device)

    assert rows[:3, 0].tolist() == [routing.NO_EXPERT, routing.BAD_INDEX, routing.BAD_INDEX]
    real, owners, end = rows >= 0, torch.full_like(sources, -1), 0
    for expert, first, count, boxes in tiles[tiles[:, 2] > 0].tolist():
        assert first == end and (boxes - 1) * box < count <= boxes * box <= tile
        owners[first : first + count], end = expert, first + boxes * box
    assert end <= len(sources) and (tiles[:, 2] > 0).int().diff().le(0).all()
    assert len(rows[real].unique()) == real.sum() == (owners >= 0).sum() == index.numel() - 3
    assert torch.equal(owners[rows[real]], index[real].int())
    assert torch.equal(sources[rows[real]], real.nonzero()[:, 0].int())


@pytest.mark.parametrize(
    ("method", "gathers"),
    [
        *((method, gathers) for method in (LIGHT, NARROW) for gathers in (False, True)),
        *(pytest.param(method, False, marks=pytest.mark.full) for method in (*WIDER, *BROADER)),
    ],
    ids=name,
)
def test_the_grouped_gemm_is_bit_equal_on_exact_data(method, gathers, device):
    """Two ragged tiles for one expert, none for the next, and one row for the last."""
    n, k = 80, (5 if method is LIGHT else 7) * getattr(method, "stage_k", 64) + 16
    k = k if method in (LIGHT, NARROW) or device == "cuda" else 80
    matrices = [exact_case(0, n, k, seed, device).b for seed in range(3)]
    for expert, matrix in enumerate(matrices):
        matrix.tensor_scale = 2.0**-expert
    packed = map(torch.stack, zip(*(weights.pack(m, gated=False) for m in matrices), strict=True))
    index = torch.tensor([0, 2] + [0] * (method.tokens + 2), device=device)[:, None]
    generator = torch.Generator().manual_seed(0)
    x, bias = (
        torch.randint(-8, 9, size, generator=generator).to(device, torch.bfloat16)
        for size in ((len(index), k), (3, n))
    )
    target = block.sized(SM90, x.device, STRICT)
    route, tables = method.route(index, 3, target)
    run([route], device)
    rows, y = tables.rows[:, 0], x.new_empty((len(tables.tokens), n))
    given = x if gathers else x.new_zeros((len(y), k)).index_put_((rows,), x)
    method = replace(method, early=False) if hasattr(method, "early") else method
    run([method.gemm(given, Projection(*packed, bias), tables, y, target, gathers)], device)

    values = torch.stack([matrix.dequantize(torch.float64) for matrix in matrices])
    expected = (values[index[:, 0]] @ x.double()[..., None])[..., 0] + bias[index[:, 0]]
    assert torch.equal(y[rows], expected.bfloat16())


@pytest.mark.parametrize("method", [choice.UNSORTED, *SORTED], ids=name)
def test_the_block_agrees_with_fp64_and_keeps_a_bad_index_to_its_token(method, device):
    tokens = min(getattr(method, "tokens", 0), 32) + 4
    held = reference.random_weights(3, 144, 48, device, "gelu_tanh", torch.bfloat16)
    call = reference.random_call(tokens, (3, 2, 144), device, skew=2)
    call.index[:3, 1] = torch.tensor([3, -1, 2**32])
    call.weights[0, 1] = torch.nan  # It belongs to no expert.
    y = agrees(method, call, held)
    assert y.isnan().any(dim=1).nonzero().flatten().tolist() == [1, 2]


@pytest.mark.parametrize("method", [choice.UNSORTED, LIGHT, NARROW], ids=name)
def test_fp16_with_nine_choices_all_of_one_expert_gives_the_same_bits_twice(method, device):
    held = reference.random_weights(2, 32, 16, device)
    x, index, factors = reference.random_call(2, (9, 9, 32), device, torch.float16)
    call = weights.Call(x, torch.ones_like(index, dtype=torch.int32), factors.float())
    again = block.run(method, call, held, execution.Options(races=False, seed=1, sm_count=2))[0]
    assert torch.equal(agrees(method, call, held), again)


@pytest.mark.parametrize(
    "target", [SM80, pytest.param(SM120, marks=pytest.mark.full)], ids=lambda t: t.name
)
@pytest.mark.parametrize("method", [choice.UNSORTED, NARROW], ids=name)
def test_other_gpus_builds_are_right_in_the_emulator(method, target):
    agrees(
        method, reference.random_call(2, (2, 2, 32)), reference.random_weights(2, 32, 16), target
    )


@pytest.mark.parametrize("method", [choice.UNSORTED, *SORTED], ids=name)
def test_no_build_spills_or_serialises_and_as_many_fit_an_sm_as_are_meant_to(method):
    call, held = reference.random_call(2, (2, 2, 32)), reference.random_weights(2, 32, 16)
    for launch in method.launches(call, held, call.x, SM90):
        kernel, build = launch.kernel, cache.build(launch.kernel, SM90)
        assert not build.spill_bytes and "serializ" not in build.report
        if kernel.name == "grouped":
            threads = method.ctas_an_sm * launch.settings()["block"]
            assert build.registers * threads <= 65536
            assert method.ctas_an_sm * (kernel.shared_bytes + 1024) <= SM90.shared_bytes + 1024
        else:
            assert kernel.shared_bytes <= min(target.shared_bytes for target in ARCHITECTURES)


@pytest.mark.parametrize("tokens", [1, 16, 128, 1024, 8192])
def test_scratch_grows_with_the_assignments_and_not_with_all_the_experts(tokens):
    experts, top_k, hidden, intermediate = 256, 8, 2048, 512
    empty = torch.empty(0, device="meta")
    panels = [
        empty.new_empty((experts, *size, 2304), dtype=torch.uint8) for size in ((16, 32), (32, 8))
    ]
    held = weights.Weights(
        *(Projection(each, empty, None) for each in panels), intermediate, "silu"
    )
    x, index = empty.new_empty((tokens, hidden)).bfloat16(), empty.new_empty((tokens, top_k)).long()
    method = choice.best_method(index.numel(), experts)
    launches = method.launches(weights.Call(x, index, index.float()), held, x, SM90)
    scratch = sum(tensor.nbytes for launch in launches for tensor in launch.scratch)
    rows = index.numel() + min(experts, index.numel()) * (getattr(method, "box", 1) - 1)
    assert scratch < 1.01 * rows * 2 * (hidden + intermediate)


@pytest.mark.full
@pytest.mark.parametrize("rung", [*rungs.RUNGS, "copied"])
def test_every_rung_computes_the_block(rung, device):
    held, call = (
        reference.random_weights(3, 64, 32, device),
        reference.random_call(2, (3, 2, 64), device),
    )
    work = rungs.RUNGS.get(rung) or rungs.by(rungs.Copied(**vars(rungs.ONE_TILE)))
    held.gate_up.scales[:, 1] = held.gate_up.scales[:, 0]
    assert reference.worst_error(work(call, held)(), reference.reference(call, held)) < 0.012
