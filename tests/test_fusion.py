"""Steps that compute something else: their own reference, and extra arguments."""

import pytest
import torch

import ladder
from common.device import dsl, memory
from common.nvfp4.cases import exact_case
from ladder.step04.store import store_wide

SHAPE = (40, 48, 16)


def store_at_least_the_floor(cta, row, column, pairs):
    floor = memory.load_global(cta.args.floor)
    clamped = [dsl.ptx("max.f16x2 $out, $a, $b;", out=dsl.Int32, a=p, b=floor) for p in pairs]
    store_wide(cta, row, column, clamped)


def clamped_product(a, b, floor):
    return torch.maximum(ladder.reference(a, b), floor.double().repeat(b.shape[0] // 2))


STEP = ladder.load(4).but(
    store=store_at_least_the_floor,
    arguments={"floor": lambda m, n, k: torch.randn(2).half()},
    reference=clamped_product,
)


def test_verify_count_and_a_call_all_know_the_reference_and_the_arguments():
    assert "bit-equal to the step's own reference" in repr(STEP.verify(*SHAPE, on="emulator"))
    assert STEP.count(*SHAPE)["mma_instructions"] == 8
    case, floor = exact_case(*SHAPE), torch.tensor([1.0, -2.0]).half()
    assert torch.equal(
        STEP(case.a, case.b, floor=floor), clamped_product(case.a, case.b, floor).half()
    )


def test_a_reference_given_to_verify_can_fail():
    with pytest.raises(ladder.VerificationError, match=r"values of c differ.*should be -"):
        STEP.verify(*SHAPE, on="emulator", reference=lambda a, b, floor: ladder.reference(a, b))


@pytest.mark.full
def test_the_check_before_a_gpu_uses_the_steps_reference(tmp_path, monkeypatch):
    monkeypatch.setenv("LADDER_CACHE", str(tmp_path))
    STEP.rehearse()
    assert len(list(tmp_path.glob("passed-*"))) == 1


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({}, TypeError, r"needs floor=, a contiguous torch.float16 \[2\]"),
        ({"floor": torch.zeros(2)}, ValueError, "floor must be .* and is a torch.float32"),
        ({"floor": torch.zeros(1).half()}, ValueError, r"and is a torch.float16 \[1\]"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(given, error, message):
    case = exact_case(*SHAPE)
    with pytest.raises(error, match=message):
        STEP(case.a, case.b, **given)


def test_a_wrong_declaration_is_refused():
    with pytest.raises(TypeError, match="must make an example"):
        STEP.but(arguments={"bias": torch.ones(3)})
    with pytest.raises(ValueError, match="has an argument 'k' already"):
        STEP.but(arguments={"k": torch.ones}).build()
    with pytest.raises(ValueError, match=r"the reference gives \['d'\]"):
        STEP.verify(*SHAPE, on="emulator", reference=lambda a, b, floor: {"d": floor})
