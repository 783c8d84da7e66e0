"""An exact block size spares ptxas some guards. With this compiler it saves a register at most."""

from ladder.step06 import STEP
from ladder.testing import count_sass

BEFORE = STEP.parent


def holds(step):
    """ptxas knows the exact size of a CTA."""
    return ".reqntid" in step.ptx


def test_only_the_directive_changes():
    assert ".maxntid 224" in BEFORE.ptx
    assert ".reqntid 224" in STEP.ptx
    assert ".maxntid" not in STEP.ptx


def test_fewer_convergence_guards_and_about_as_many_registers():
    for guard in ("BSSY", "WARPSYNC"):
        assert count_sass(STEP, guard) < count_sass(BEFORE, guard)
    assert abs(STEP.build().registers - BEFORE.build().registers) <= 1
