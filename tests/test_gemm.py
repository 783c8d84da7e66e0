"""ladder.gemm: its choice of step, its outputs, and its plans in graphs, streams and threads."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

import ladder
from common.nvfp4.cases import exact_case, gaussian_case
from common.runtime import replay
from common.runtime.gpu import Gpu, current_gpu
from common.runtime.targets import SM90, TARGETS
from ladder import dispatch
from ladder.benchmark import variants
from ladder.families import hopper_choice as choice
from ladder.step09 import orders
from ladder.testing import build_problems, result_problems

GPU = current_gpu()
DEVICE = "cuda" if GPU and GPU.target else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU that runs a step")
each_dtype = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
# On Hopper: a stage for each warp; a split of K; a whole pass; a pass that is mostly hidden.
each_kind = pytest.mark.parametrize(
    "shape", [(5, 1024, 2048), (128, 4096, 2048), (1000, 2048, 2048), (4096, 4096, 512)], ids=str
)


def made_up(capability, sm_count=132):
    return Gpu(0, "a made-up GPU", capability, sm_count, 50 << 20)


def expected(case, dtype=torch.float16):
    return ladder.reference(case.a, case.b).to(dtype)


@each_dtype
@pytest.mark.parametrize("shape", [(20, 32, 64), (3, 21, 48), (0, 16, 32), (4, 16, 0)], ids=str)
def test_right_on_the_first_call_and_on_later_ones(shape, dtype):
    for seed in range(2):
        case = exact_case(*shape, seed, DEVICE)
        assert torch.equal(ladder.gemm(case.a, case.b, dtype=dtype), expected(case, dtype))
        out = torch.full(shape[:2], torch.nan, dtype=dtype, device=DEVICE)
        assert ladder.gemm(case.a, case.b, out=out, dtype=dtype) is out
        assert torch.equal(out, expected(case, dtype))


def test_bf16_holds_what_overflows_fp16():
    a = ladder.quantize(torch.full((2, 64), 768.0, device=DEVICE))
    assert (ladder.gemm(a, a, dtype=torch.bfloat16) == 768 * 768 * 64).all()


def test_bad_arguments_are_named_even_once_a_plan_is_kept():
    case = exact_case(4, 16, 32, device=DEVICE)
    c = ladder.gemm(case.a, case.b)
    with pytest.raises(TypeError, match="NVFP4Tensor"):
        ladder.gemm(c, case.b)
    with pytest.raises(ValueError, match="K differs"):
        ladder.gemm(case.a, exact_case(4, 16, 64, device=DEVICE).b)
    with pytest.raises(TypeError, match="bfloat16"):
        ladder.gemm(case.a, case.b, dtype=torch.float32)
    with pytest.raises(TypeError, match="pass dtype"):
        ladder.gemm(case.a, case.b, out=c.bfloat16())
    with pytest.raises(ValueError, match="shape"):
        ladder.gemm(case.a, case.b, out=c[1:])


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_every_family_gets_a_step_that_it_runs(target):
    gpu = made_up(target.capability, target.sm_count)
    for shape in ((1, 4096, 4096), (8192, 8192, 8192), (0, 0, 0)):
        assert ladder.best_step(shape, gpu).runs_on(gpu)
    if target.family == "tcgen05":
        assert ladder.best_step((1024, 64, 64), gpu).name == "step09"


def test_another_gpu_is_pointed_to_the_emulator():
    with pytest.raises(ladder.UnsupportedGPUError, match=r"8\.9.*emulator"):
        ladder.best_step((64, 64, 64), made_up((8, 9)))


@pytest.mark.parametrize(
    ("shape", "name"),
    [
        ((16, 8192, 8192), "step27"),
        ((128, 8192, 8192), "step26"),
        ((1025, 4096, 4096), "step25 256×160"),
        ((8192, 8192, 8192), "step24"),
        ((8192, 4096, 256), "step23"),
        ((1024, 1024, 1024), "step26 128×64"),
    ],
)
def test_hopper_gets_the_step_that_was_measured_fastest(shape, name):
    assert ladder.best_step(shape, made_up((9, 0))).name == name


@pytest.mark.full
@pytest.mark.parametrize("step", dispatch.steps_on(SM90), ids=lambda s: f"{s.name} {s.dtype}")
def test_every_hopper_candidate_builds_and_is_right(step):
    assert build_problems(step) == []
    tile = step.roles.geometry
    on_gpu = step.runs_on(GPU)
    shape = (1000, 1500, 4368) if on_gpu else (tile.tile_n + 9, tile.tile_m + 9, 144)
    assert result_problems(step, *shape, strict=True) == []


@needs_gpu
@each_kind
def test_a_kept_plan_follows_new_tensors_and_edits(shape):
    cases = [exact_case(*shape, seed, DEVICE) for seed in range(3)]
    results = [ladder.gemm(case.a, case.b) for case in cases]
    layouts = map(replay.layout, (cases[0].a.codes, cases[0].b.codes))
    assert replay.find((*layouts, False, torch.float16), torch.cuda.current_device())
    for case, c in zip(cases, results, strict=True):
        assert torch.equal(c, expected(case))
    case = cases[0]
    case.b.scales.view(torch.uint8)[0] = 0
    case.a.tensor_scale = 1.0
    assert torch.equal(ladder.gemm(case.a, case.b), expected(case))


@needs_gpu
def test_operands_that_share_memory_do_not_confuse_later_calls():
    case = exact_case(64, 64, 256, device=DEVICE)
    twin = ladder.NVFP4Tensor(case.a.codes, case.b.scales)
    for a, b in [(case.a, twin), (case.a, case.a), (case.b, case.b), (case.a, case.b)] * 2:
        assert torch.equal(ladder.gemm(a, b), ladder.reference(a, b).half())


@needs_gpu
def test_a_plan_keeps_no_operand_alive():
    case = exact_case(24, 48, 96, device=DEVICE)
    alive = [weakref.ref(t) for t in (*case.a.memory(), ladder.gemm(case.a, case.b))]
    del case
    gc.collect()
    assert not any(reference() is not None for reference in alive)


@needs_gpu
@each_kind
def test_a_graph_sees_new_values(shape):
    old, new = (exact_case(*shape, seed, DEVICE) for seed in (1, 2))
    ladder.gemm(old.a, old.b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = ladder.gemm(old.a, old.b)
    old.a.copy_(new.a)
    for _ in range(2):
        c.fill_(torch.nan)
        graph.replay()
        assert torch.equal(c, expected(old))


@needs_gpu
@each_kind
def test_it_waits_for_the_kernel_that_writes_its_weights(shape):
    case, other = (exact_case(*shape, seed, DEVICE) for seed in (1, 2))
    versions, results = [case.b.codes.clone(), other.b.codes], []
    right = [(case.b.codes.copy_(codes), expected(case))[1] for codes in versions]
    ladder.gemm(case.a, case.b)
    torch.cuda._sleep(20_000_000)  # So that all the launches are queued, and may overlap.
    for turn in range(20):
        torch.bitwise_or(versions[turn % 2], 0, out=case.b.codes)
        results.append(ladder.gemm(case.a, case.b))
    assert all(torch.equal(c, right[turn % 2]) for turn, c in enumerate(results))


@needs_gpu
@each_kind
def test_two_threads_on_two_streams_get_the_same_bits_every_time(shape):
    cases = [gaussian_case(*shape, seed, DEVICE) for seed in (1, 2)]
    alone = [ladder.gemm(case.a, case.b) for case in cases]
    torch.cuda.synchronize()

    def repeat(case):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)
            results = [ladder.gemm(case.a, case.b) for _ in range(20)]
        stream.synchronize()
        return results

    with ThreadPoolExecutor(2) as pool:
        for case, c, results in zip(cases, alone, pool.map(repeat, cases), strict=True):
            case.check(c)
            assert all(torch.equal(c, again) for again in results)


@pytest.mark.skipif(not GPU or GPU.target != SM90, reason="needs a Hopper GPU")
@pytest.mark.parametrize(
    "check",
    [
        test_a_kept_plan_follows_new_tensors_and_edits,
        test_a_graph_sees_new_values,
        test_two_threads_on_two_streams_get_the_same_bits_every_time,
    ],
)
def test_a_table_of_routes_is_as_safe(check, monkeypatch):
    """step09's schedule has a table and a counter of its own. Hopper can run it too."""
    routed = replace(variants.routed(orders.owned), edited=False)
    monkeypatch.setattr(choice, "best_step", lambda shape, sm_count: routed)
    monkeypatch.setattr(replay, "kept", {})
    check((4096, 4096, 256))


@needs_gpu
@pytest.mark.parametrize("m", [1, 16, 128, 512, 4096])
def test_extra_memory(m):
    n = k = 4096
    case = exact_case(m, n, k, device=DEVICE)
    out = ladder.gemm(case.a, case.b)
    torch.cuda.reset_peak_memory_stats()
    ladder.gemm(case.a, case.b, out=out)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert extra <= (0 if m <= choice.THIN_ROWS else (m + n) * k * 2)


@needs_gpu
def test_an_output_of_more_than_two_to_the_31_values():
    a, b = (ladder.quantize(torch.ones(rows, 128, device=DEVICE)) for rows in (65_664, 32_768))
    c = ladder.gemm(a, b)
    assert (c[-1] == 128).all()
    assert (c[::97] == 128).all()
