"""Each exercise of notebooks/layer can be solved. The notebooks show that its starter fails."""

import runpy

import pytest

import ladder
from common.device import dsl
from common.paths import ROOT
from ladder.layer import decoders, exercise

CHECKS = {
    1: exercise.check_decoder,
    2: lambda tiling: exercise.check_tiling(tiling, (129, 4096, 4096)),
    3: exercise.check_conversion,
    4: exercise.check_rounding,
    5: exercise.check_no_wait,
    6: exercise.check_stretch,
    7: exercise.check_portable_tiling,
}


@pytest.mark.full
@pytest.mark.parametrize("number", CHECKS)
def test_the_solution_passes(number):
    solution = runpy.run_path(str(ROOT / f"notebooks/solutions/layer/{number}.py"))["solution"]
    verdict = CHECKS[number](solution)
    assert verdict, verdict


@dsl.jit
def with_min(warp, warps, panels):
    each, over = panels // warps, panels % warps
    return warp * each + min(warp, over), (warp + 1) * each + min(warp + 1, over)


def with_select(warp, warps, panels):
    each, over = panels // warps, panels % warps
    return tuple(w * each + dsl.select_(w < over, w, over) for w in (warp, warp + 1))


@pytest.mark.full
@pytest.mark.parametrize("stretch", [with_min, with_select])
def test_a_stretch_may_be_written_as_any_device_code_is(stretch):
    verdict = exercise.check_stretch(stretch)
    assert verdict, verdict


class Inherited(decoders.Bf16):
    pass


class Borrowed(decoders.Bf16):
    def scale_pair(self, four, odd):
        return super().scale_pair(four, odd)


@pytest.mark.parametrize("decoder", [Inherited(), Borrowed()])
def test_the_layers_own_scale_pair_is_no_solution(decoder):
    assert "Write one of your own" in exercise.check_decoder(decoder).explanation


class EvenOnly(decoders.Bf16):
    def scale_pair(self, four, odd):
        return RIGHT(self, four, 0)


RIGHT = decoders.Bf16.scale_pair


@pytest.mark.full
def test_a_decoder_must_serve_odd_blocks_too():
    assert "`odd`" in exercise.check_decoder(EvenOnly()).explanation


SCALES = {
    "divided in BF16": (lambda x: x.abs().max() / (6 * 448), True),
    "by a reciprocal": (lambda x: x.float().abs().amax() * (1 / 2688), True),
    "no abs": (lambda x: x.max().float() / 2688, False),
    "the minimum": (lambda x: -x.min().float() / 2688, False),
    "no 6": (lambda x: x.abs().max().float() / 448, False),
    "a constant": (lambda x: 1 / 64, False),
}


@pytest.mark.full
@pytest.mark.parametrize(("scale", "is_right"), SCALES.values(), ids=SCALES)
def test_a_scale_passes_only_if_it_is_fitted(scale, is_right):
    verdict = exercise.check_no_wait(
        lambda x, w: ladder.linear(x, w, activations="nvfp4", input_scale=scale(x))
    )
    assert verdict.passed == is_right, verdict
    assert is_right or "and should be" in verdict.explanation


def test_not_rounding_at_all_is_no_solution():
    assert not exercise.check_rounding(lambda x: x)
