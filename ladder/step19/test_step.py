"""step19 gives every SM work, and reads no byte twice. ladder/thin has the tests of the split."""

from ladder import step18
from ladder.step19 import STEP
from ladder.thin.evidence import sms_at_work


def holds(step):
    """With 16 tokens, 85% of an RTX 5090's SMs have work."""
    return sms_at_work(step, (16, 8192, 8192), 170) >= 0.85 * 170


def test_splitting_loads_nothing_twice():
    whole, split = (step.count(32, 128, 3072) for step in (step18.STEP, STEP))
    assert sms_at_work(STEP, (32, 128, 3072), 170) == 3
    assert split["tma_load_bytes"] == whole["tma_load_bytes"] == (32 + 128) * 3072 * 9 // 16
