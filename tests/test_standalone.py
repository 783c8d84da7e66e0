"""`@ladder.kernel`: its results, its refusals, and its check before a GPU."""

import re

import numpy as np
import pytest
import torch

import ladder
from common.device import dsl, mbarrier, memory, thread, tma
from common.device.ring import Cursor
from common.device.shared import Barriers, Buffer
from common.paths import ROOT
from common.runtime import gpu
from common.runtime.targets import SM103
from ladder.standalone import signature


@ladder.kernel(
    threads=32,
)
def scale(x: torch.Tensor, out: torch.Tensor, by: float, n: int, skip: np.int64 = 0):
    i = thread.cta_index() * 32 + thread.index()
    if i < n:
        value = memory.load_global_float(x + 4 * (i + skip % 2**33))
        memory.store_global_float(out + 4 * i, value * by)


@ladder.kernel(threads=32, shared={"rows": Buffer(128, 2), "ring": Barriers(2)})
def last_row(shared, x: ladder.TensorMap, out: torch.Tensor, rows: int):
    if thread.index() == 0:
        shared.init_rings()
    thread.sync_cta()
    cursor, word = Cursor.start(), dsl.Int32(0)
    for row in range(rows):
        if thread.index() == 0:
            memory.fence_for_async_readers()
            mbarrier.arrive_expecting(shared.ring.ready(cursor), 128)
            tma.load(shared.rows[cursor.slot], x, (0, row), shared.ring.ready(cursor))
        shared.ring.wait_ready(cursor)
        word = memory.load_shared(shared.rows[cursor.slot] + 4 * thread.index())
        thread.sync_cta()
        cursor = shared.ring.next(cursor)
    memory.store_global_word(out + 4 * thread.index(), word)


X = torch.arange(160.0).view(5, 32)
ROW, HALF_ROW = (ladder.TensorMap(X, box=(1, side)) for side in (32, 16))


def test_cpu_tensors_run_the_compiled_kernel():
    out = torch.zeros(50)
    scale(X, out, n=40, by=-2.5, skip=2**33 + 3, grid=2)
    assert out.tolist() == [-2.5 * i for i in range(3, 43)] + [0] * 10
    assert ".entry scale" in scale.ptx and "STG" in scale.sass


def test_counting_leaves_the_tensors_alone():
    out = torch.zeros(32)
    assert last_row.count(ROW, out, 5)["tma_load_bytes"] == 5 * 128
    assert not out.any()
    last_row(ROW, out, 5)
    assert out.equal(X[4])


def test_a_fault_names_the_barrier_and_the_line():
    with pytest.raises(ladder.KernelFault, match=r"`ring.ready\[0\]` expects 128") as caught:
        last_row(HALF_ROW, torch.zeros(32), 5)
    assert "bring 64" in caught.value.hints[0] and "tma.load(shared.rows" in caught.value.hints[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scale(X, X, 1.0), "missing a required argument: 'n'"),
        (lambda: scale(X, X, 1.0, 1, size=3), "unexpected keyword argument 'size'"),
        (lambda: scale(X, [1], 1.0, 1), "`out` must be a Tensor"),
        (lambda: scale(X.T, X, 1.0, 1), "`x` is not contiguous"),
        (lambda: scale(ladder.quantize(X), X, 1.0, 1), "`x` must be a Tensor.*Pass its parts"),
        (lambda: scale(X, X, "1", 1), "`by` must be a float"),
        (lambda: scale(X, X, 1.0, 1.5), "`n` must be an int"),
        (lambda: scale(X, X, 1.0, 2**31), "`n` is 2147483648.*np.int64"),
        (lambda: scale(X, X.to("meta"), 1.0, 1), "`x` is on cpu and `out` is on meta"),
        (lambda: scale(X, X, 1.0, 1, grid=0), "grid is 0"),
        (lambda: scale(X, X, 1.0, 1, grid=(2, 2)), "grid is one int"),
        (lambda: last_row(X, X, 1), "`x` must be a TensorMap.*Wrap it"),
        (lambda: ladder.kernel(threads=2048), "threads is 2048"),
        (lambda: ladder.kernel(128), "by name"),
        (lambda: ladder.kernel(target="hopper"), "no target or GPU named 'hopper'"),
        (lambda: ladder.kernel(lambda: None), "as its only decorator"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_wrong_declaration_is_refused_at_once():
    with pytest.raises(TypeError, match="`n` needs one of these annotations"):

        @ladder.kernel
        def unannotated(n): ...

    with pytest.raises(TypeError, match="comes as its first parameter"):

        @ladder.kernel(shared={"tile": 16})
        def forgetful(n: int): ...

    with pytest.raises(ValueError, match="300,000 bytes of shared memory"):

        @ladder.kernel(shared={"tile": 300_000})
        def greedy(shared): ...


def test_indexing_a_tensor_is_told_what_a_kernel_sees():
    @ladder.kernel
    def indexes(x: torch.Tensor):
        x[0] = 1.0

    with pytest.raises(TypeError, match="only its address in bytes"):
        indexes(X)


def test_a_parity_beyond_0_and_1_is_a_fault_in_strict_mode():
    @ladder.kernel(threads=1, shared={"barrier": 8})
    def waits(shared, parity: int):
        mbarrier.init(shared.barrier, 1)
        mbarrier.wait(shared.barrier, parity)

    waits(1, strict=True)
    with pytest.raises(ladder.KernelFault, match="must be 0 or 1, and this is -1"):
        waits(-1, strict=True)


def test_copies_keep_the_strides_and_the_aliases_of_their_originals():
    copies = signature.on_cpu({"x": X, "map": ladder.TensorMap(X[1:, 4:], box=(1, 4))})
    copies["x"].neg_()
    assert copies["map"].tensor.equal(-X[1:, 4:]) and X[4, 31] == 159


@pytest.fixture
def launches(monkeypatch):
    """Stands in for a GB300, and notes what reaches it."""
    reached, card = [], gpu.Gpu(0, "GB300", SM103.capability, 152, 0)
    monkeypatch.delenv("LADDER_REHEARSE", raising=False)
    monkeypatch.setattr(signature, "device_of", lambda *args: torch.device("cuda", 0))
    monkeypatch.setattr(gpu, "gpu_at", lambda index: card)
    monkeypatch.setattr(gpu, "run", lambda *args: reached.append(args))
    return reached


def test_a_kernel_that_would_hang_is_kept_off_the_gpu(launches, monkeypatch):
    out = torch.zeros(32)
    last_row(ROW, out, 5)
    assert len(launches) == 1 and not out.any()
    with pytest.raises(ladder.KernelFault, match="kept off the GPU"):
        last_row(HALF_ROW, out, 5)
    assert len(launches) == 1
    monkeypatch.setenv("LADDER_REHEARSE", "0")
    last_row(HALF_ROW, out, 5)
    assert len(launches) == 2


def test_a_long_check_gives_way_with_a_warning(launches, monkeypatch):
    monkeypatch.setattr("ladder.standalone.kernel._REHEARSAL_SECONDS", 0)
    with pytest.warns(UserWarning, match="checked only the start of scale"):
        scale(X, X, 1.0, 0, grid=10**6)
    assert len(launches) == 1


@pytest.mark.skipif(not getattr(gpu.current_gpu(), "target", None), reason="needs a GPU")
def test_cuda_tensors_launch_it():
    x, out = X.cuda(), torch.zeros(32, device="cuda")
    last_row(ladder.TensorMap(x, box=(1, 32)), out, 5)
    scale(out, out, 0.5, 32)
    assert out.equal(x[4] / 2)


def test_the_manual_s_examples_run(tmp_path):
    page = (ROOT / "docs/kernels.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    (path := tmp_path / "example.py").write_text(code, encoding="utf-8")
    exec(compile(code, path, "exec"), names := {"__name__": __name__})
    assert names["run"].stopped.site.opcode.startswith("ld.shared")
