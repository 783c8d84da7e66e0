"""A wrong result shows one value, got and wanted, and the line that stored it."""

import re

import pytest
import torch

import ladder
from common.device import dsl, memory
from common.inspection.watchers import LastStore
from ladder.running.execution import watch
from ladder.step00.output import place_in_c

pytest.importorskip("cutlass")


@dsl.jit
def store_second_half_wrongly(cta, row, column, pairs):
    left, has_left = place_in_c(cta, row, column, 0)
    right, has_right = place_in_c(cta, row, column, 8)
    if has_left:
        memory.store_global_32_bytes(left, pairs[:8])
    if has_right and row > 0:
        memory.store_global_32_bytes(right, pairs[:8])


def test_a_step_names_the_one_store_of_several_that_was_wrong_or_says_that_none_ran():
    step = ladder.load(0).but(store=store_second_half_wrongly)
    with pytest.raises(ladder.VerificationError) as error:
        step.verify(2, 32, 16, on="emulator")
    assert re.search(
        r"C\[0, 16\]. It is nan, and should be -?\d.*\n  Nothing stored", str(error.value)
    )

    c = torch.empty(2, 32, dtype=torch.float16)
    a, b = ladder.quantize(torch.ones(2, 16)), ladder.quantize(torch.ones(32, 16))
    for column, line in ((15, "(left, "), (16, "(right, ")):
        seen = str(watch(LastStore(c[1, column].data_ptr()), lambda: step(a, b, out=c)))
        assert "thread 1 stored it" in seen and line in seen


def test_a_value_that_tma_stored_is_traced_to_its_warp():
    def with_one_value_off(a, b):
        expected = ladder.reference(a, b)
        expected[17, 70] += 1000
        return expected

    with pytest.raises(ladder.VerificationError) as error:
        ladder.load(21).verify(20, 80, 16, on="emulator", reference=with_one_value_off)
    assert re.search(
        r"\[17, 70\]: it is .*\n  CTA 0 thread 32 had TMA.*\n.*tma.store", str(error.value)
    )
