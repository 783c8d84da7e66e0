"""A wrapper refuses an argument of the wrong kind, in its own words and at the caller's line."""

import runpy

import pytest
import torch

import ladder
from common.device import memory
from common.messages import in_brief
from common.paths import ROOT

pytest.importorskip("cutlass")

KERNEL = """
import torch, ladder
from common.device import dsl, half, mbarrier, memory, named_barrier, tcgen05, thread, tma, warp_mma
from common.device.shared import Buffer

@ladder.kernel(threads=32, shared={{"tile": 1024, "landed": 8, "ring": Buffer(1024, 2)}})
def kernel(shared, x: ladder.TensorMap, out: torch.Tensor, scale: float):
    i = thread.index()
    if i < 32:
        {}
"""

MISTAKES = {
    "memory.store_global_word(i, out)": "an Int64 for `address`, and got a run-time Int32",
    "memory.store_global_float(1.0, out)": "an Int64 for `address`, and got 1.0",
    "memory.store_global_float(out, i)": "`dsl.Float32(value)` converts",
    "memory.load_shared(out + 4 * i)": "Shared addresses are Int32",
    "memory.load_shared(shared.tile + i / 2)": "got a run-time Float32",
    "memory.load_shared(shared.ring)": "Choose a slot",
    "memory.load_global(x)": "got a tensor map",
    "memory.store_global_word(x + 4 * i, i)": "got a tensor map",
    "memory.store_global_16_bytes(out, [i, i])": "a list of 4 values",
    "memory.store_global_word(out, tcgen05.load(i, 1))": "got a list of 1",
    "memory.store_global_if(i, out, i, 'b32')": "Compare it",
    "memory.store_global_if(i > 0, out, 1, 'f32')": "Write 1.0",
    "tma.load(x, shared.tile, (0, 0), shared.landed)": "an Int32 for `destination`",
    "tma.load(shared.tile, x, 0, shared.landed)": "a list of 1 to 5",
    "tma.load(shared.tile, x, (0, 0))": "tma.load(destination, tensor_map, at, barrier",
    "mbarrier.arrive_expecting(shared.landed, 4 * i)": "It must be a constant",
    "mbarrier.arrive_expecting(shared.landed, 2048 / 2)": "`//` an int",
    "mbarrier.init(shared.landed, 0)": "from 1 to",
    "named_barrier.sync(1, 128)": "(from 1 to 32) for `warps`",
    "tcgen05.allocate(shared.landed, 48, cta_group=1)": "32, 64, 128, 256 or 512",
    "tcgen05.load(i, 12)": "1, 2, 4, 8, 16, 32, 64 or 128",
    "half.fma(scale, 2, scale)": "Write 2.0",
    "warp_mma.mma([0.0] * 4, [i] * 4, [i] * 2)": "`dsl.Float32(0)`",
    "dsl.ptx('add.f32 $out, $a, $b;', out=dsl.Float32, a=scale, b=1)": "Write 1.0",
    "dsl.select_(i % 2, i, 0)": "Compare it",
    "dsl.select_(i > 0, scale, 0)": "`dsl.Float32(value)`",
}  # fmt: skip


def kernel_with(line, folder):
    (path := folder / "kernel.py").write_text(KERNEL.format(line), encoding="utf-8")
    return runpy.run_path(str(path))["kernel"]


@pytest.mark.parametrize(("line", "says"), MISTAKES.items())
def test_a_wrong_argument_is_refused_at_its_line(line, says, tmp_path):
    with pytest.raises(TypeError) as refusal:
        kernel_with(line, tmp_path).build()
    message = in_brief(refusal.value)
    assert says in message
    assert f"kernel.py:10: {line}" in message


def test_a_float_store_of_an_int_stores_that_number(tmp_path):
    kernel, out = (
        kernel_with("memory.store_global_float(out + 4 * i, 1)", tmp_path),
        torch.zeros(32),
    )
    kernel(ladder.TensorMap(torch.zeros(8, 32), box=(8, 32)), out, 0.0)
    assert out.eq(1).all()


def test_on_the_host_a_wrapper_is_plain_arithmetic():
    assert memory.swizzled(torch.arange(2), 0, 128).tolist() == [0, 144]


def test_every_module_that_emits_ptx_is_checked():
    for file in (ROOT / "common/device").glob("*.py"):
        if "dsl.ptx(" in (text := file.read_text(encoding="utf-8")) and file.stem != "descriptor":
            assert text.endswith("checks.check_calls(globals())\n"), file.name
