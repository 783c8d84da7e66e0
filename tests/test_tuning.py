"""The tuner: its search on a pretend GPU with a made-up clock, and for real on a Hopper GPU."""

import contextlib
import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import ladder
from common.bench.protocol import Timings
from common.nvfp4.cases import gaussian_case
from common.runtime import replay
from common.runtime.gpu import Gpu, current_gpu
from ladder import cli, dispatch
from ladder.step import Step
from ladder.step11.schedule import Strips
from ladder.testing import result_problems
from ladder.tuning import search, space, winners

GPU = Gpu(0, "RTX 5090", (12, 0), 170, 96 << 20)
SHAPE = (1024, 64, 64)  # Too many tokens for a thin step.
STEP = ladder.load(16)
FASTEST = {
    "geometry.tile_m": 128,
    "geometry.mma_warps": 8,
    "geometry.stages": 4,
    "schedule.width": 8,
    "geometry.store_columns": 32,
    "geometry.store_stages": 3,
    "geometry.helper_registers": 24,
}


@pytest.fixture(autouse=True)
def tuned_file(tmp_path, monkeypatch):
    monkeypatch.setattr(winners, "file", lambda: tmp_path / "tuned.json")
    return winners.file()


@pytest.fixture
def timed(monkeypatch):
    """Each knob that differs from FASTEST costs a microsecond. Lists the settings timed."""
    settings = []

    def clock(self, batch, final=False, rivals=()):
        settings.extend(batch * (not final))
        return [10 + len(FASTEST.items() - setting.items()) for setting in batch]

    monkeypatch.setattr(search, "current_gpu", lambda: GPU)
    monkeypatch.setattr(search, "gpu_turn", contextlib.nullcontext)
    monkeypatch.setattr(search, "gaussian_case", lambda *shape, device: None)
    monkeypatch.setattr(search, "spills", lambda step, target: 0)
    monkeypatch.setattr(search.memory, "free_bytes", lambda gpu: 16 * 10**9)
    monkeypatch.setattr(search._Search, "_time", clock)
    monkeypatch.setattr(Step, "verify", lambda step, on: None)
    return settings


@pytest.mark.parametrize(("step09_takes", "chosen"), [(9.0, "step09"), (11.0, "step33")])
def test_gemm_keeps_step09_on_a_gb300_until_step33_beats_it(
    timed, monkeypatch, step09_takes, chosen
):
    gb300 = Gpu(0, "GB300", (10, 3), 152, 128 << 20)
    monkeypatch.setattr(search, "current_gpu", lambda: gb300)
    monkeypatch.setattr(
        search._Search,
        "_time",
        lambda self, batch, final=False, rivals=(): (
            [10.0] * len(batch) + [step09_takes] * len(rivals)
        ),
    )
    assert ladder.best_step(SHAPE, gb300).name == "step09"
    assert f"step09 beside step33 took {step09_takes} µs" in repr(
        ladder.tune(ladder.load(33), *SHAPE)
    )
    assert ladder.best_step(SHAPE, gb300).name == chosen
    assert ladder.best_step((1024, 64, 128), gb300).name == "step09"


def test_rounds_reach_the_fastest_and_time_nothing_twice(timed):
    tuning = ladder.tune(STEP, *SHAPE)
    assert (tuning.source, tuning.setting, tuning.microseconds) == ("measured", FASTEST, 10)
    assert space.knobs(tuning.step).items() >= FASTEST.items()
    assert len({frozenset(setting.items()) for setting in timed}) == len(timed) < 30
    assert any("shared memory" in trial.dropped for trial in tuning.trials)


def test_the_winner_is_remembered_for_that_shape_step_and_gpu_alone(timed):
    ladder.tune(STEP, *SHAPE)
    timed.clear()
    assert ladder.tune(STEP, *SHAPE).source == "remembered" and not timed
    assert STEP.for_shape(SHAPE, GPU).roles.geometry.tile_m == 128
    assert STEP.for_shape((1024, 64, 128), GPU).roles.geometry.tile_m == 192
    assert STEP.for_shape(SHAPE, Gpu(0, "GB10", (12, 1), 48, 1)).roles.geometry.tile_m == 192
    assert ladder.load(17).for_shape(SHAPE, GPU).roles.geometry.tile_m == 192
    assert ladder.tune(STEP, *SHAPE, again=True).source == "measured"


def test_gemm_and_the_bf16_form_take_up_a_new_winner(timed, monkeypatch):
    monkeypatch.setattr(replay, "kept", {"an earlier product": None})
    ladder.tune(STEP, *SHAPE)
    assert not replay.kept
    assert space.knobs(dispatch.best_step(SHAPE, GPU)).items() >= FASTEST.items()
    bf16 = STEP.variant(dtype=torch.bfloat16).for_shape(SHAPE, GPU)
    assert bf16.dtype == torch.bfloat16 and space.knobs(bf16).items() >= FASTEST.items()


def test_the_limit_on_shared_memory_is_the_gpus_own(timed, monkeypatch):
    monkeypatch.setattr(
        search, "current_gpu", lambda: dataclasses.replace(GPU, shared_bytes=70_000)
    )
    trials = ladder.tune(STEP, *SHAPE, space={"geometry.stages": [2]}).trials
    assert "70,000 fit" in trials[-1].dropped


def test_running_out_of_memory_is_foreseen_or_else_explained(timed, monkeypatch):
    assert ladder.tune(STEP, *[32768] * 3, space={"schedule.width": [8]}).source == "measured"
    with pytest.raises(ValueError, match=r"cannot be tuned at 65536.*needs 30\.1 GB.*16\.0 GB"):
        ladder.tune(STEP, *[65536] * 3)

    def verify(step, on):
        if step.roles.schedule.width in too_hungry:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(Step, "verify", verify)
    too_hungry = [8]
    trials = ladder.tune(STEP, *SHAPE, space={"schedule.width": [8]}).trials
    assert trials[-1].dropped == "it ran out of memory"
    too_hungry = [64]
    with pytest.raises(ValueError, match=r"ran out of memory. Use a smaller shape"):
        ladder.tune(STEP, *SHAPE, again=True)


def test_a_narrow_search_does_not_lose_a_better_winner(timed):
    ladder.tune(STEP, *SHAPE)
    assert ladder.tune(STEP, *SHAPE, space={"schedule.width": [2]}).setting == FASTEST


def test_a_wrong_or_spilling_candidate_is_dropped_and_never_timed(timed, monkeypatch):
    def verify(step, on):
        if step.roles.schedule.width == 8:
            raise ladder.VerificationError("C[0, 0] is off")

    monkeypatch.setattr(Step, "verify", verify)
    monkeypatch.setattr(search, "spills", lambda step, _: 8 * (step.roles.schedule.width == 4))
    tuning = ladder.tune(STEP, *SHAPE, space={"schedule.width": [4, 8, 16]})
    assert [setting["schedule.width"] for setting in timed] == [64, 16]
    reasons = [trial.dropped for trial in tuning.trials if trial.dropped]
    assert reasons == ["it spills 8 bytes of registers", "it is wrong: C[0, 0] is off"]


def test_the_timed_arms_are_right_and_share_one_output(monkeypatch):
    outputs = []

    def emulate_arms(arms, case, protocol, l2_bytes):
        for arm in arms:
            outputs.append(arm.bind(case.a, case.b)())
            arm.check(case, outputs[-1])
            outputs[-1].fill_(torch.nan)
        return Timings({arm.name: [9, 2 + i, 1] for i, arm in enumerate(arms)}, 1, 1)

    monkeypatch.setattr(search, "time_arms", emulate_arms)
    monkeypatch.setattr(search, "gaussian_case", lambda *shape, device: gaussian_case(*shape))
    timer = search._Search(STEP, SHAPE, GPU, STEP.space, trusted=True)
    assert timer._time([STEP.published(SHAPE), STEP.published((8192,) * 3)]) == [2, 3]
    assert outputs[0] is outputs[1]


def test_a_winner_for_a_readers_own_role_is_not_remembered(timed, tuned_file):
    class Mine(Strips):
        pass

    tuning = ladder.tune(STEP.but(schedule=Mine()), *SHAPE, space={"schedule.width": [8]})
    assert "not remembered" in repr(tuning) and not tuned_file.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "damaged"),
        ('{"version": 1, "winners": [3]}', "damaged"),
        ('{"version": 2}', "version 2"),
    ],
)
def test_an_unusable_file_costs_neither_the_result_nor_the_file(timed, tuned_file, text, cause):
    tuned_file.write_text(text)
    with pytest.warns(UserWarning, match=cause):
        assert ladder.tune(STEP, *SHAPE).setting == FASTEST
    assert tuned_file.read_text() == text


def test_winners_written_at_once_are_all_kept(tuned_file):
    def remember(m):
        return winners.remember(STEP, (m, 1, 16), GPU, winners.Winner(FASTEST, m))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(remember, range(16)))
    assert [winners.recall(STEP, (m, 1, 16), GPU).microseconds for m in range(16)] == [*range(16)]
    assert json.loads(tuned_file.read_text())["version"] == 1


@pytest.mark.parametrize("step", ladder.steps(), ids=lambda step: step.name)
def test_every_step_has_neighbours_to_try(step):
    assert sum(bool(c.step) for c in space.candidates(step, space.neighbours(step))) > 1


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"stages": [3]}, "no knob 'stages'.*geometry.stages"),
        ({"geometry.stages": 3}, "list of whole numbers"),
        ({"geometry.stages": []}, "list of whole numbers"),
        (["geometry.stages"], "a round is a mapping"),
    ],
)
def test_a_bad_space_is_refused_before_any_work(choices, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ladder.tune(STEP, *SHAPE, space=choices)


def test_a_step_with_nothing_published_needs_its_gpu(monkeypatch):
    monkeypatch.setattr(search, "current_gpu", lambda: None)
    with pytest.raises(ladder.UnsupportedGPUError, match="H100"):
        ladder.tune(ladder.load(21), *SHAPE)


def test_the_command_reports_every_trial(timed, capsys):
    words = "tune 16 --shape 64 --try geometry.stages=2,9 --json"
    assert cli.main(words.split()) == 0
    out, err = capsys.readouterr()
    (result,) = json.loads(out)["results"]
    assert result["source"] == "measured" and len(result["trials"]) == 3
    assert "dropped" in err and "shared memory" in err


def test_really_tunes_a_hopper_step():
    if not (step := ladder.load(21)).runs_on(current_gpu()):
        pytest.skip("needs a GPU: H100 or H200")
    tuning = ladder.tune(step, 2048, 2048, 2048, space={"geometry.stages": [3, 4, 5]})
    assert [bool(trial.microseconds) for trial in tuning.trials] == [True, True, False]
    assert result_problems(tuning.step, on="gpu") == []
    assert ladder.tune(step, 2048, 2048, 2048).source == "remembered"
