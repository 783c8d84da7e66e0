"""The model of limits: its error on our H100, the articles' figures, and what a reader calls."""

import dataclasses
import json
import math
import re
import statistics

import pytest

import ladder
from common.bench import published
from common.bench.records import Result
from common.limits import model, rates, sass
from ladder import cli, show
from ladder.benchmark import judgement, report
from ladder.benchmark.judgement import FRESH, HELD_OUT
from ladder.benchmark.measurements import MEASUREMENTS
from ladder.limits import work
from ladder.limits.comparison import Comparison, Measurement
from ladder.tuning.space import resized

CUBE = (8192, 8192, 8192)


def at(number, side=8192, gpu=None):
    step = ladder.load(number)
    return step.limits(side, side, side, gpu or ("GB300" if number // 10 != 1 else "RTX PRO 6000"))


def words(picture):
    return " ".join(text.get_text() for text in picture.findobj(lambda a: hasattr(a, "get_text")))


def median_error(judged):
    return statistics.median(abs(trial.error) for trial in judged)


@pytest.mark.parametrize("group", [HELD_OUT, FRESH])
def test_timings_that_were_not_fitted_are_estimated_well_and_in_order(group):
    trials = judgement.trials(group)
    right, pairs = judgement.right_order(trials)
    assert len(trials) >= 40 and median_error(trials) <= 0.1
    assert pairs > 100 and right / pairs >= 0.9


def test_the_stated_error_and_the_h100s_rates_are_those_of_the_trials():
    unfitted = judgement.trials(HELD_OUT, FRESH)
    assert round(median_error(unfitted), 2) == model.ERROR
    for name, value in judgement.fit_h100().items():
        assert getattr(rates.known()["H100"], name) == pytest.approx(value, rel=0.01)


def test_nsight_compute_agrees_on_what_binds():
    agreed = [p.binding for p in judgement.profiles("binding") if p.binding == p.limits.binding]
    assert len(agreed) >= 6 and len(set(agreed)) >= 5


def test_no_trial_beats_a_bound():
    for trial in judgement.trials():
        assert max(trial.limits.bounds.values()) <= trial.microseconds, trial


@pytest.mark.full
@pytest.mark.parametrize("name", ["cubes", "thin"])
def test_no_record_of_todays_kernels_beats_a_bound(name):
    record = MEASUREMENTS[name].shipped()
    results = [r for r in record.results if r.arm.startswith("step") and r.shape[0] <= 8192]
    assert results
    for result in results:
        limits = ladder.load(result.arm).limits(*result.shape, "H100")
        assert max(limits.bounds.values()) <= min(result.microseconds), limits


@pytest.mark.full
def test_no_published_figure_beats_a_bound():
    gb300, sm120, b300 = map(published.load, ("gb300", "sm120", "b300"))
    timed = [
        (at(number), 2 * math.prod(CUBE) / rung["throughput"] / 1e9)
        for number, rung in enumerate(gb300["ladder"])
    ]
    for point in sm120["throughputs"]:
        side = point["size"]
        timed.append((at(9 + point["version"], side), 2 * side**3 / point["throughput"] / 1e6))
    for number, kernel in ((9, "The article's last kernel"), (33, "GEMM³")):
        times = zip(b300["sides"], b300["microseconds"][kernel], strict=True)
        timed += [(at(number, side), time) for side, time in times]
    for limits, microseconds in timed:
        assert max(limits.bounds.values()) <= microseconds, limits


def test_the_bottleneck_moves_up_the_gb300_ladder_as_the_article_measured():
    assert [at(n).binding for n in range(3)] == [model.ISSUE, model.IN_FLIGHT, model.L2]
    times = [at(n).microseconds for n in range(4)]
    assert times == sorted(set(times), reverse=True)


def test_an_edited_step_gets_a_verdict_and_a_plot():
    step = ladder.load(2)
    shallow = resized(step, operand_stages=5).but(name="step02")
    found = ladder.compare(step, shallow, CUBE, gpu="GB300")
    assert (found.outcome, found.kind) == ("slower", "estimated")
    assert found.moved == {model.IN_FLIGHT: pytest.approx(5 / 4)}
    assert 1 - found.speedup == pytest.approx(0.12, abs=0.04)  # The article's loss.
    assert "step02 (edited) against cuBLASLt" in words(show.throughput(shallow, live=False))
    assert "moves from L2 to bytes in flight" in words(show.bounds(step, shallow))


@pytest.mark.full
def test_the_sm120_estimates_move_as_the_article_measured():
    assert at(10, 32768).binding == model.DRAM != at(11, 32768).binding
    assert at(11, 32768).teraflops - at(10, 32768).teraflops > 300
    assert at(15, 2048).teraflops - at(14, 2048).teraflops == pytest.approx(186, rel=0.25)
    assert at(15, 2048, "RTX 5090").microseconds > at(14, 2048, "RTX 5090").microseconds


@pytest.mark.full
def test_a_hopper_edit_is_drawn_as_an_estimate_beside_its_parents_measurements():
    step = ladder.load(26)
    drawn = words(show.throughput(step.but(title="The same"), live=False))
    assert all(part in drawn for part in ("step26 (edited), estimated", "TB/s", "Measured on"))


def test_counts_at_a_long_k_are_those_of_a_whole_run():
    step, k = ladder.load(8), 3 * 768 + 512
    structure = step.structure(step.blank_problem((256, 256, k), 2))
    scaled, whole = (
        work.count_one_tile(step, structure, k, rates.named("GB300"))[-1],
        step.count(256, 256, k, sm_count=2),
    )
    for name in ("mma_instructions", "tensor_core_cycles", "tma_load_bytes", "tmem_copies"):
        assert scaled[name] == whole[name]


def test_a_product_too_large_for_any_memory_is_scaled_from_a_part():
    limits = ladder.load(1).limits(2**20, 2**20, 768, "GB300")
    assert limits.work.waves == math.ceil(4096**2 / 76)
    assert limits.work.dram_bytes > 2 * 2**40


def test_with_no_main_loop_the_other_bounds_remain(monkeypatch):
    monkeypatch.setattr(sass, "main_loop", lambda build: None)
    limits = ladder.load(0).but().limits(512, 512, 768)
    assert list(limits.missing) == [model.ISSUE] and len(limits.bounds) == 6
    assert "The bound on issue is missing" in repr(limits)
    assert "missing" in words(limits.picture())


@pytest.mark.parametrize(
    ("after", "outcome"),
    [([90, 91, 90], "faster"), ([110, 111, 110], "slower"), ([96, 99, 103], "too close to call")],
)
def test_a_measured_difference_inside_its_noise_is_too_close_to_call(after, outcome):
    limits = judgement.trials()[0].limits
    found = Comparison(limits, limits, Measurement("H100", [100, 100, 100], after))
    assert found.outcome == outcome and "Measured" in found.verdict
    assert Comparison(limits, limits).outcome == "too close to call"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: s.limits(*CUBE, "A100"), ValueError, "'A100'.*choose from 'GB300', 'B200'"),
        (lambda s: s.limits(*CUBE, "h100"), ladder.UnsupportedGPUError, "from 'GB300', 'B200'"),
        (lambda s: s.limits(0, 8, 16), ValueError, "empty"),
        (lambda s: s.limits(8, 8, 17), ValueError, "multiple of 16"),
        (lambda s: ladder.compare(s, ladder.load(10), CUBE), ValueError, "no GPU runs both"),
        (lambda s: ladder.compare("step00", s, CUBE), TypeError, "before must be a step"),
    ],
)
def test_bad_input_is_told_its_choices(call, error, message):
    with pytest.raises(error, match=message):
        call(ladder.load(0))


@pytest.mark.parametrize("gpu", rates.known().values(), ids=rates.known())
def test_every_rate_has_a_source_and_few_are_fitted(gpu):
    assert gpu.sources.keys() == rates.WORDS.keys()
    assert all(source.text for source in gpu.sources.values())
    assert gpu.name == "H100" or len(gpu.fitted) <= 3


def test_a_gpu_is_known_by_its_name_and_its_sms():
    assert rates.of_device("NVIDIA GB300", 152).name == "GB300"
    assert rates.of_device("NVIDIA GeForce RTX 5090", 170).name == "RTX 5090"
    assert rates.of_device("NVIDIA H100 PCIe", 114) is None


def test_the_command_compares_and_plots(capsys, tmp_path):
    plot = tmp_path / "bounds.png"
    arguments = ["limits", "1", "--against", "0", "--gpu", "gb300", "--plot", str(plot), "--json"]
    assert cli.main(arguments) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert (result["binding"], result["comparison"]["outcome"]) == (model.IN_FLIGHT, "faster")
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_reports_table_sets_the_estimate_beside_the_measurement():
    gpu = {"name": "NVIDIA GB300", "target": "sm_103a", "sm_count": 152}
    result = Result("step00", "step", CUBE, (2 * at(0).microseconds,), 2, 12)
    record = dataclasses.replace(MEASUREMENTS["thin"].shipped(), gpu=gpu, results=[result])
    assert "| -50% | issue |" in report.estimates_table(record, report.estimates_of(record))
    record.gpu["name"] = "NVIDIA GeForce RTX 5070"
    assert "no estimates" in report.estimates_table(record, report.estimates_of(record))


def test_the_stated_error_on_a_blackwell_is_that_of_published_b200_timings():
    trials = judgement.on_a_b200()
    assert len(trials) >= 15 and round(median_error(trials), 2) == model.B200_ERROR
    beaten = {
        (trial.limits.step, name)
        for trial in trials
        for name in model.RESOURCES
        if trial.limits.bounds[name] > trial.microseconds
    }
    assert beaten == {("v3", model.IN_FLIGHT)}  # By 3%, as docs/limits.md says.
    called = [real for ours, real in judgement.gains(trials) if ours > 1 + model.B200_CLOSE]
    assert len(called) > 30 and min(called) > 1
    for gpu in ("GB300", "B200", "DGX Spark"):
        step = ladder.load(10 if gpu == "DGX Spark" else 0)
        assert f"{model.B200_ERROR:.0%} on published B200" in " ".join(
            repr(step.limits(512, 512, 768, gpu)).split()
        )


def edited_ptx(number, pattern, replacement):
    step = ladder.load(number)
    ptx, found = re.subn(pattern, replacement, step.ptx)
    assert found
    return step, step.with_ptx(ptx)


def test_a_wrong_kernel_gets_no_verdict():
    with pytest.raises(ladder.VerificationError):
        ladder.compare(*edited_ptx(6, r"st\.global.*;", ""), CUBE, "GB300")


SPIN = """{ .reg .b32 i; .reg .pred p; mov.u32 i, 0;
SPIN: .pragma "nounroll"; add.u32 i, i, 1; setp.lt.u32 p, i, 1500; @p bra SPIN; }"""


def load_and_wait(cta, tile, k, cursor):
    ladder.load(21).roles.load_stage(cta, tile, k, cursor)
    cta.rings.operands.wait_ready(cursor)


@pytest.mark.parametrize(
    "pair",
    [
        lambda: edited_ptx(6, r"tcgen05\.wait::ld\S*;", rf"\g<0> {SPIN}"),
        lambda: (step := ladder.load(32), resized_drain(step)),
        lambda: (step := ladder.load(21), step.but(load_stage=load_and_wait)),
    ],
    ids=["a loop in the epilogue", "a sleep between tiles", "a loader that waits for each load"],
)
def test_what_holds_a_warp_up_is_seen_on_the_critical_path(pair):
    before, after = pair()
    found = ladder.compare(before, after, CUBE, before.targets[0].name)
    assert (found.outcome, found.after.binding) == ("slower", model.CRITICAL_PATH)
    assert model.CRITICAL_PATH not in found.before.bounds
    assert "critical path" in words(found.picture())


def resized_drain(step):
    return step.but(drain=dataclasses.replace(step.roles.drain, pause_ns=100_000))


@pytest.mark.parametrize(
    ("pair", "reason"),
    [
        (lambda: (ladder.load(4), ladder.load(5)), "cache hints"),
        (lambda: edited_ptx(6, r"tcgen05\.wait::ld\S*;", r"\g<0> fence.sc.sys;"), "fences"),
        (lambda: edited_ptx(21, r"(wgmma\.wait_group\S*) 1;", r"\1 0;"), "waits"),
    ],
)
def test_a_change_outside_the_model_gets_no_verdict_but_its_reason(pair, reason):
    before, after = pair()
    found = ladder.compare(before, after, CUBE, before.targets[0].name)
    assert found.outcome == "cannot tell" and reason in found.verdict
