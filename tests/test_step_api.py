"""Loading, changing and verifying steps, and the errors on the way."""

import pytest
import torch

import ladder
from common.device import dsl
from common.nvfp4 import cases, quantizer
from common.runtime.gpu import Gpu
from common.runtime.targets import target_for
from ladder import catalog
from ladder.running import program

STEP = ladder.load("step00")


def ones(rows, k):
    return ladder.quantize(torch.ones(rows, k))


def pretend_gpu(capability):
    return Gpu(0, "Some GPU", capability, 100, 1 << 20)


@pytest.mark.parametrize("name", ["step20", "20", 20, "Step20"])
def test_names(name):
    assert ladder.load(name).name == "step20"


def test_steps_are_in_order_and_know_their_ladder():
    names = [step.name for step in ladder.steps()]
    assert names == sorted(names)
    assert [step.name for step in catalog.lineage(ladder.load(21))] == ["step20", "step21"]


@pytest.mark.parametrize(
    ("capability", "family", "has_k96"),
    [
        ((9, 0), "Hopper", False),
        ((10, 0), "tcgen05", False),
        ((10, 3), "tcgen05", True),
        ((12, 0), "SM120", False),
        ((12, 1), "SM120", False),
    ],
)
def test_compute_capabilities(capability, family, has_k96):
    target = target_for(capability)
    assert (target.family, target.has_k96) == (family, has_k96)
    assert STEP.runs_on(pretend_gpu(capability)) == (family == "tcgen05")
    assert ladder.load(2).runs_on(pretend_gpu(capability)) == has_k96


def test_an_older_gpu_gets_the_emulator_or_a_plain_message(monkeypatch):
    monkeypatch.setattr(program, "current_gpu", lambda: pretend_gpu((8, 9)))
    assert catalog.steps_for(pretend_gpu((8, 9))) == []
    assert "emulated" in STEP.verify(1, 1, 16).where
    with pytest.raises(ladder.UnsupportedGPUError, match=r'GB300.*8\.9.*on="emulator"'):
        STEP.verify(1, 1, 16, on="gpu")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ladder.load("step99"), ValueError, "no step 'step99'. Choose from step00"),
        (lambda: ladder.load("../os"), ValueError, "no step"),
        (lambda: STEP(ones(2, 32), ones(2, 48)), ValueError, r"K differs: a is \[2, 32\]"),
        (lambda: STEP(torch.ones(2, 32), ones(2, 32)), TypeError, r"ladder.quantize\(a\)"),
        (
            lambda: STEP(ones(2, 32), ones(2, 32).to("meta")),
            ValueError,
            "a is on cpu and b on meta",
        ),
        (lambda: STEP(*[ones(2, 32).to("meta")] * 2), ValueError, "cannot run on meta"),
        (lambda: STEP(ones(2, 32), ones(2, 32), out=torch.ones(2, 2)), TypeError, "float16"),
        (lambda: STEP(ones(2, 32), ones(2, 32), out=torch.ones(2).half()), ValueError, "shape"),
        (lambda: STEP(ones(2, 32), ones(2, 32), sm_count=0), ValueError, "sm_count is 0"),
        (lambda: STEP.verify(8, 8, 24), ValueError, "multiple of 16"),
        (lambda: STEP.verify(-1, 8, 16), ValueError, "negative"),
        (lambda: STEP.verify(8.5, 8, 16), TypeError, "integers"),
        (lambda: STEP.verify(on="tpu"), ValueError, "emulator"),
        (lambda: STEP.but(stor=None), TypeError, "no role 'stor'.*'store'"),
        (lambda: STEP.source("stor"), ValueError, "no role 'stor'"),
        (lambda: STEP.build("expand"), ValueError, "no kernel 'expand'"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("shape", [(32768, 32768, 32768), (1, 2**24, 4096), (2**20, 2**20, 16)])
def test_a_huge_emulated_run_is_refused_before_any_data_is_made(shape, monkeypatch):
    monkeypatch.setattr(ladder.step, "exact_case", None)
    with pytest.raises(ValueError, match=r"too large.*minutes.*LADDER_EMULATOR_MINUTES"):
        STEP.verify(*shape, on="emulator")


def test_a_call_is_held_to_the_same_limit(monkeypatch):
    monkeypatch.setenv("LADDER_EMULATOR_MINUTES", "0")
    with pytest.raises(ValueError, match="too large"):
        STEP(ones(2, 32), ones(2, 32))


def test_a_quantiser_that_returns_zero_scales_is_caught(monkeypatch):
    real = quantizer.quantize

    def broken(x, tensor_scale=None):
        a = real(x, tensor_scale)
        return ladder.NVFP4Tensor(a.codes, torch.zeros_like(a.scales), a.tensor_scale)

    monkeypatch.setattr(quantizer, "quantize", broken)
    with pytest.raises(ladder.VerificationError, match="look at the quantiser"):
        STEP.verify(32, 32, 64, on="emulator")


@pytest.mark.parametrize("make", [cases.exact_case, cases.gaussian_case])
@pytest.mark.parametrize("ulps", [4, 0x7E00], ids=["a few ulps", "NaN"])
def test_one_wrong_output_fails_the_check(make, ulps):
    case = make(30, 20, 64)
    c = ladder.reference(case.a, case.b).half()
    case.check(c)
    row, column = divmod(c.abs().argmax().item(), 20)
    bits = c.view(torch.int16)
    bits[row, column] = bits[row, column] + ulps if ulps == 4 else ulps
    with pytest.raises(ladder.VerificationError, match=rf"1 of 600 .*C\[{row}, {column}\]"):
        case.check(c)


def test_a_role_that_stores_nothing_fails_and_a_new_definition_takes_effect():
    @dsl.jit
    def store(cta, row, column, pairs):
        pass

    with pytest.raises(ladder.VerificationError, match="never written"):
        STEP.but(store=store).verify(8, 8, 16, on="emulator")

    @dsl.jit
    def store(cta, row, column, pairs):
        STEP.roles.store(cta, row, column, pairs)

    edited = STEP.but(store=store)
    assert edited.verify(8, 8, 16, on="emulator").step == "step00 (edited)"
    assert "+    STEP.roles.store(cta, row, column, pairs)" in edited.diff()
    assert edited.source("store").startswith("@dsl.jit\n")  # Also once it has been compiled.


def test_edited_ptx_is_what_runs_and_what_is_assembled():
    negate_a = STEP.with_ptx(STEP.ptx.replace("0x90400480", "0x90402480"))
    assert (negate_a(ones(2, 64), ones(2, 64)) == -64).all()
    assert "0x90402480" in negate_a.sass


def test_an_aligned_operand_is_not_copied(step):
    from common.runtime.operands import Problem

    a = ones(8, 64)
    first = step.roles.plan(Problem(a, a, torch.empty(8, 16).half(), 2))[0]
    tensors = [getattr(arg, "tensor", arg) for arg in first.args.values()]
    assert a.codes.data_ptr() in [t.data_ptr() for t in tensors if torch.is_tensor(t)]
