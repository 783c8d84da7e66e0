"""step35 gives every SM work, and reads no byte twice. ladder/thin has the tests of the split."""

from dataclasses import replace

from ladder import step34
from ladder.step35 import STEP
from ladder.thin.evidence import sms_at_work


def holds(step):
    """With 16 tokens, 85% of a B200's SMs have work."""
    return sms_at_work(step, (16, 8192, 8192), 148) >= 0.85 * 148


def test_splitting_costs_only_the_partial_sums():
    shape = (32, 128, 3072)
    whole, split = (step.count(*shape) for step in (step34.STEP, STEP))
    assert sms_at_work(STEP, shape, 148) == 3
    for counter in ("tma_load_bytes", "mma_macs", "global_store_sectors"):
        assert split[counter] == whole[counter]
    # Each further CTA writes a tile of FP32 sums, and they are read once.
    assert split["shared_wavefronts"] - whole["shared_wavefronts"] >= 2 * (2 * 32 * 128 * 4 // 128)


def test_the_estimate_charges_for_adding_up():
    whole, split = (step.limits(128, 4096, 7168, "B200") for step in (step34.STEP, STEP))
    assert (whole.work.reductions, split.work.reductions) == (0, 1)
    # The CTAs share the stores too, so the comparison is with the same work less its adding up.
    free = replace(split, work=replace(split.work, reductions=0))
    assert split.bounds["overhead"] >= free.bounds["overhead"] + 0.99 * split.rates.split_us
    assert split.bounds["overhead"] > whole.bounds["overhead"] + split.rates.split_us / 2
    assert split.microseconds < whole.microseconds
