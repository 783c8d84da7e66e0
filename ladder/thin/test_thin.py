"""What the four thin steps share: every tile and split is right, and `gemm` picks among them."""

import pytest
import torch

import ladder
from common.limits import rates
from common.nvfp4.cases import gaussian_case
from ladder.testing import build_problems, exact_problems
from ladder.thin.evidence import sms_at_work
from ladder.thin.settings import every_tile
from ladder.tuning import winners
from ladder.tuning.space import candidates, configure

each_split_step = pytest.mark.parametrize("number", [19, 35])


def with_split(number, split, **sizes):
    setting = {f"geometry.{name}": value for name, value in sizes.items()}
    return configure(ladder.load(number), {"grid.split": split, **setting})


@each_split_step
@pytest.mark.parametrize(("split", "k"), [(1, 1296), (3, 1552), (8, 528)], ids=str)
def test_right_and_clean_when_split_even_if_some_ctas_get_nothing(number, split, k):
    assert exact_problems(with_split(number, split), 37, 130, k, seed=split) == []


@pytest.mark.full
@pytest.mark.parametrize("number", [18, 19, 34, 35])
def test_every_tile_builds_and_is_right_with_its_ring_wrapped(number):
    for seed, step in enumerate(every_tile(ladder.load(number))):
        geometry = step.roles.geometry
        k = (geometry.stages + 1) * geometry.stage_k + 16
        assert build_problems(step) == []
        # The CTAs that are said to share an SM need its registers too, in each scheduler's quarter.
        warps = -(-geometry.ctas_an_sm * geometry.warps // 4)
        assert warps * 32 * -(-step.build().registers // 8) * 8 <= 65536 // 4
        if number in (19, 35):
            step, k = configure(step, {"grid.split": 2}), 2 * k
        assert exact_problems(step, geometry.tile_n + 1, 100, k, seed=seed) == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("number", "sizes"),
    [
        (19, {"tile_n": 48, "stage_k": 256, "stages": 2}),
        (35, {"tile_n": 24, "stage_k": 128, "stages": 2}),
    ],
)
def test_right_with_sizes_that_nothing_chooses(number, sizes):
    assert exact_problems(with_split(number, 5, **sizes), 53, 129, 3856) == []


@each_split_step
def test_the_result_does_not_depend_on_who_finishes_first(number):
    case, step = gaussian_case(16, 128, 1024), with_split(number, 4)
    first, *others = (step(case.a, case.b, seed=seed, races=False) for seed in range(3))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.full
def test_a_chosen_split_is_estimated_as_the_same_split_asked_for():
    shape = 128, 4096, 7168
    asked = configure(ladder.load(35).for_shape(shape), {"grid.split": 4})
    assert ladder.load(35).limits(*shape).work == asked.limits(*shape).work


@each_split_step
def test_the_default_check_reaches_the_adding_up(number):
    step = ladder.load(number)
    assert step.structure(step.blank_problem(step.default_shape, sm_count=1)).split == 2


@pytest.mark.parametrize(
    ("number", "setting", "cause"),
    [
        (18, {"geometry.tile_n": 8}, "tile_n is 8, and must be a multiple of 16"),
        (34, {"geometry.tile_n": 12}, "tile_n is 12, and must be a multiple of 8"),
        (34, {"geometry.tile_n": 256}, "tile_n is 256.*up to 128"),
        (34, {"geometry.stage_k": 192}, "stage_k is 192"),
        (18, {"geometry.stages": 9}, "stages is 9.*shared memory"),
        (35, {"geometry.stages": 0}, "stages is 0.*too few"),
        (35, {"geometry.tile_n": 128, "geometry.stages": 2}, "stages is 2.*too few"),
        (19, {"grid.split": 9}, "split is 9"),
    ],
)
def test_what_cannot_work_is_refused_by_name(number, setting, cause):
    with pytest.raises(ValueError, match=cause):
        configure(ladder.load(number), setting)


@pytest.mark.parametrize(
    ("gpu", "shape", "name", "width"),
    [
        ("RTX 5090", (32, 5120, 5120), "step18", 32),
        ("RTX 5090", (1, 2048, 14336), "step19", 16),
        ("RTX 5090", (256, 4096, 4096), "step19", 128),
        ("RTX 5090", (1024, 4096, 4096), "step16", 128),
        ("DGX Spark", (8, 4096, 4096), "step18", 16),
        ("RTX 5090", (1, 128, 7168), "step19", 16),  # A router.
        ("B200", (1, 7168, 2048), "step34", 8),
        ("B200", (3, 1024, 4096), "step34", 8),
        ("B200", (128, 4096, 7168), "step35", 128),
        ("GB300", (50, 8192, 8192), "step35", 64),
        ("GB300", (256, 28672, 8192), "step09", 256),
    ],
)
def test_gemm_runs_a_thin_step_for_few_tokens(gpu, shape, name, width):
    step = ladder.best_step(shape, gpu)
    assert (step.name, step.roles.geometry.tile_n, step.edited) == (name, width, False)


@pytest.mark.parametrize("gpu", ["RTX 5090", "B200"])
@pytest.mark.parametrize("layer", [(5120, 17408), (7168, 16384), (14336, 4096), (34816, 5120)])
def test_large_weights_give_nearly_every_sm_work(gpu, layer):
    sm_count = rates.known()[gpu].sm_count
    for shape in ((1, *layer), (32, *layer)):
        assert sms_at_work(ladder.best_step(shape, gpu), shape, sm_count) >= 0.85 * sm_count


def test_gemm_takes_up_whichever_step_tuning_found_fastest(tmp_path, monkeypatch):
    monkeypatch.setattr(winners, "file", lambda: tmp_path / "tuned.json")
    gpu, shape = rates.as_gpu("RTX 5090"), (32, 5120, 5120)

    def after(number, microseconds, **setting):
        winners.remember(ladder.load(number), shape, gpu, winners.Winner(setting, microseconds))
        return ladder.best_step(shape, gpu)

    assert after(16, 30).name == "step18"
    assert after(19, 12, **{"grid.split": 4}).roles.grid.split == 4
    assert after(18, 11).name == "step18"
    assert after(16, 10).name == "step16"


@each_split_step
def test_the_tuner_has_every_tile_and_split_to_try(number):
    step = ladder.load(number)
    field = [c.setting for c in candidates(step, step.space[0], {"geometry.stages": 5}) if c.step]
    widths = [each.roles.geometry.tile_n for each in every_tile(step)]
    tried = {(setting["geometry.tile_n"], setting["grid.split"]) for setting in field}
    assert tried == {(width, split) for width in widths for split in range(1, 9)}
