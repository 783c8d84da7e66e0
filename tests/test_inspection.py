"""`ladder.inspect` and `ladder.decode`, on steps whose state is known from their inputs."""

import itertools
import json

import pytest
import torch

import ladder
from common.device import tcgen05
from common.nvfp4.cases import exact_case
from common.runtime.targets import SM100

CASE = exact_case(256, 256, 1536)
A, B = CASE.a, CASE.b
HANDS_BACK = "commit(rings.operands.free"


def inspect(**options):
    return ladder.inspect(ladder.load("step00"), A, B, **options)


@pytest.fixture(scope="module")
def drained():
    return inspect(stop_at="tcgen05.load", cta=1)


def test_a_stop_shows_the_slot_that_was_just_read():
    run = inspect(stop_at=HANDS_BACK, hit=3)
    assert HANDS_BACK in run.stopped.site.source and len(run.record.mmas) == 6
    assert run.shared("a[2]").equal(A.codes[:128, 192:288])
    stored = run.shared("a[2]", swizzle=0)
    assert stored[3, 16 * (5 ^ 3) :][:16].equal(A.codes[3, 192 + 16 * 5 :][:16])

    rows = {name: rest for name, *rest in run.barriers().cells}
    assert rows["operands.ready[2]"][0] == "1"
    assert rows["accumulator.ready[0]"] == ["0", "0", "1 of 1", "0", "warp 0, 1, 2, 3"]
    found = run.descriptors()
    assert (found["A"]["swizzle"], found["A"]["start"] % 1024) == (128, 48)
    assert [found["instruction"][name] for name in ("M", "K", "A's first scale")] == [256, 96, 2]


def test_tmem_holds_this_cta_s_sums(drained):
    sums = drained.tmem()[:, :256] * A.tensor_scale * B.tensor_scale
    assert sums.equal(A.dequantize()[128:] @ B.dequantize().T)
    assert drained.tmem()[:, 300:].isnan().all()


def test_a_ring_is_drawn_with_a_load_and_a_use_for_each_stage():
    bars = inspect().draw_ring("operands").axes[0].patches
    assert len(bars) == 2 * 1536 // 192 and all(bar.get_width() > 0 for bar in bars)


def test_every_picture_renders(drained):
    pictures = [
        drained.draw_shared("b[1]", rows=2),
        drained.draw_tmem(),
        drained.draw_barriers("accumulator"),
        ladder.decode(0x8200480).draw(),
    ]
    assert all(picture._repr_png_().startswith(b"\x89PNG") for picture in pictures)


def test_a_trace_has_named_tracks_whose_slices_never_overlap(drained, tmp_path):
    events = json.loads(drained.save_trace(tmp_path / "run.json").read_text())["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert {"TMA", "tensor cores", "warp 0 waits", "barrier operands.free[1]"} <= {*names.values()}
    slices = sorted((e["pid"], e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X")
    assert {each[:2] for each in slices} == names.keys()
    for before, after in itertools.pairwise(slices):
        assert before[:2] != after[:2] or before[2] + before[3] <= after[2] + 1e-6


def test_a_fault_is_kept_with_its_state():
    step = ladder.load("step00")
    broken = step.with_ptx(step.ptx.replace("], 49152;", "], 49168;"))
    run = ladder.inspect(broken, A, B)
    assert "`operands.ready[0]` expects 49168" in run.fault.detail
    assert ["operands.ready[0]", "0", "0", "0 of 1", "16", "warp 4"] in run.barriers().cells


def test_a_step_s_failure_hints_at_a_mismatched_swizzle():
    step = ladder.load("step00").variant(SM100)
    high_word = 2 << 29 | 1 << 14 | 1024 // 16
    broken = step.with_ptx(step.ptx.replace(str(high_word), str(high_word + (2 << 29) - 2**32)))
    with pytest.raises(
        ladder.KernelFault, match="read `a` with the 64-byte swizzle, and TMA wrote"
    ):
        broken.verify(256, 256, 192, on="emulator")


def test_hopper_s_descriptors_are_decoded():
    case = exact_case(64, 64, 64)
    run = ladder.inspect(ladder.load("step20"), case.a, case.b)
    assert (run.descriptors()["B"]["swizzle"], run.descriptors()["B"]["stride offset"]) == (
        128,
        1024,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop_at": "no such line"}, "no instruction of the kernel comes from"),
        ({"stop_at": "tma.load("}, r"fits \d+ lines"),
        ({"stop_at": HANDS_BACK, "hit": 9}, "over 8 times"),
        ({"cta": 7}, "no CTA 7"),
    ],
)
def test_a_stop_that_cannot_happen_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        inspect(**options)


def test_a_name_that_does_not_exist_is_refused_with_those_that_do(drained):
    with pytest.raises(ValueError, match=r"no 'c'.*'a_scales'"):
        drained.shared("c")
    with pytest.raises(ValueError, match=r"no barrier 'codes.ready'.*'operands.ready'"):
        drained.draw_ring("codes")


@pytest.mark.parametrize(
    ("word", "fields"),
    [
        (tcgen05.instruction_descriptor(128, 64, 64), {"M": 128, "N": 64, "scales' type": "UE4M3"}),
        (tcgen05.instruction_descriptor(256, 256, 96, 2) - 2**32, {"K": 96, "B's first scale": 2}),
        (0x08400490, {"M": 128, "N": 256, "A's type": "BF16", "D's type": "FP32"}),
        (0x8000404000010083, {"start": 0x830, "stride offset": 1024, "swizzle": 64}),
        (0x8000004000010083, {"base offset": 0, "swizzle": 64}),
    ],
)
def test_decode_tells_the_kinds_apart(word, fields):
    assert {name: ladder.decode(word)[name] for name in fields} == fields


def test_decode_lists_a_tensor_map_in_the_driver_s_order():
    decoded = ladder.decode(ladder.TensorMap(torch.zeros(40, 96), box=(4, 16), swizzle=64))
    assert ["boxDim", "[16, 4] elements"] in decoded.cells
    assert ["globalStrides", "[384] bytes"] in decoded.cells
