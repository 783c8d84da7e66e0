"""The probe of the L2's two sides, and the memory that a routed launch needs."""

import numpy as np
import pytest
import torch

from common.bench import sides
from common.bench.survey import Survey
from common.emulator import emulate
from common.runtime import cache, scratch
from common.runtime.gpu import current_gpu
from common.runtime.targets import SM90, TARGETS

needs_gpu = pytest.mark.skipif(not getattr(current_gpu(), "target", None), reason="needs a GPU")


def latencies(on_side, near=296, far=688, seed=0):
    """The article's 148 and 344 ns at 2 GHz, with each SM and address a little different."""
    random, homes = np.random.default_rng(seed), np.array([0, 1, 1, 0] * 4)
    crossing = np.not_equal.outer(on_side, homes)
    scatter = random.normal(0, 25, (len(on_side), 1)) + random.normal(0, 25, len(homes))
    return np.where(crossing, far, near) + scatter + random.normal(0, 15, crossing.shape)


@pytest.mark.parametrize("first", [76, 72, 74])
def test_each_split_is_found(first):
    pairs = np.random.default_rng(first).permutation(sides.split_at(first, 152 - first)[::2])
    on_side = np.repeat(pairs, 2)
    assert sides.classify(latencies(on_side)) == tuple(on_side ^ on_side[0])


@pytest.mark.parametrize("seed", range(5))
def test_a_gpu_with_one_side_or_no_clear_one_is_not_split(seed):
    assert not any(sides.classify(latencies(sides.split_at(60, 0), seed=seed)))
    assert not any(sides.classify(latencies(sides.split_at(76, 76), far=310, seed=seed)))


def test_an_sm_that_someone_else_holds_means_no_split():
    cycles = latencies(sides.split_at(76, 76))
    cycles[5] = 0
    assert not any(sides.classify(cycles))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_the_probe_visits_every_emulated_sm_and_finds_no_sides_there(target):
    launch = sides.probe_launch(6, 4, torch.device("cpu"))
    ptx = cache.build(sides.PROBE, target).ptx
    emulate(ptx, **launch.settings() | {"shared_bytes": target.shared_bytes}, sm_count=6)
    cycles = launch.args["cycles"].numpy()
    assert cycles[:6].all()
    assert not cycles[6:].any()
    assert sides.classify(cycles[:6]) == (0,) * 6


def test_our_h100_has_two_sides_that_keep_neighbouring_sms_together(tmp_path):
    survey = Survey.load()
    assert 50 < sum(survey.sides) < 82
    assert survey.sides[::2] == survey.sides[1::2]
    assert survey.cycles[survey.is_far].min() > survey.cycles[~survey.is_far].max()
    survey.save(tmp_path)
    assert repr(Survey.load(tmp_path)) == repr(survey)


@needs_gpu
def test_the_probe_agrees_with_itself_on_this_gpu():
    gpu = current_gpu()
    first, second = (sides.classify(sides.measure(gpu)) for _ in range(2))
    assert first == second
    assert any(first) or gpu.target != SM90


@needs_gpu
def test_streams_and_graphs_get_words_of_their_own_and_a_probe_can_interrupt_a_capture():
    gpu, graph = current_gpu(), torch.cuda.CUDAGraph()
    words = [scratch.zeroed_word(gpu.device)]
    assert scratch.zeroed_word(gpu.device) is words[0]
    with torch.cuda.stream(torch.cuda.Stream()):
        words.append(scratch.zeroed_word(gpu.device))
    with torch.cuda.graph(graph):
        words += [scratch.zeroed_word(gpu.device) for _ in range(2)]
        assert sides.measure(gpu).all()
        words[-1] += 1
    for _ in range(3):
        graph.replay()
    assert [word.item() for word in words] == [0, 0, 0, 3]
    assert len({word.data_ptr() for word in words}) == 4
