"""The article's protocols, and a GPU that is shared. A made-up GPU stands in where none is."""

import dataclasses
import subprocess
import sys
import tempfile
import types

import pytest
import torch

import ladder
from common.bench import baselines, monitor, protocol, turns
from common.bench.monitor import ClockNotLockedError, Monitor
from common.runtime import gpu as runtime
from common.runtime.gpu import Gpu, current_gpu
from common.runtime.targets import SM100, SM103
from ladder import benchmark, cli, show

GPU = Gpu(0, "Some GPU", (10, 3), 152, 1 << 20)


@pytest.fixture
def readings(monkeypatch, tmp_path):
    """What the made-up GPU's monitor reads. A list is read in turn, and its last entry repeats."""
    values = {"clock": [1980], "top_clock": [1980], "load": [0], "held_back": [0]}
    for name in values:
        read = lambda _, n=name: values[n].pop(0) if len(values[n]) > 1 else values[n][0]  # noqa: E731
        monkeypatch.setattr(Monitor, name, read)
    monkeypatch.setattr(Monitor, "keep_busy", lambda *_: None)
    monkeypatch.setattr(Monitor, "uuid", "GPU-1234")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for limit in ("_POLL_SECONDS", "_LONGEST_COOL_DOWN", "_LONGEST_TO_SETTLE"):
        monkeypatch.setattr(monitor, limit, getattr(monitor, limit) / 100)
    return values


@pytest.mark.parametrize(
    ("sets", "launches", "expected"),
    [(2, 25, (5, 25)), (6, 25, (25, 25)), (5, 12, (6, 12)), (40, 12, (40, 40))],
)
def test_a_graph_goes_round_whole_sets(sets, launches, expected):
    assert protocol.rotation(sets, launches) == expected


def test_a_lock_that_the_user_has_set_is_found(readings):
    readings["clock"] = [1305]
    assert Monitor(GPU).locked_clock() == 1305


@pytest.mark.parametrize(
    "state",
    [
        {"clock": [1980]},
        {"clock": [345, 1755]},
        {"clock": [1305], "held_back": [4]},
        {"clock": [None], "top_clock": [None]},
    ],
    ids=["at the top", "rising", "too hot", "no NVML"],
)
def test_anything_else_gets_the_command(readings, state):
    readings.update(state)
    with pytest.raises(ClockNotLockedError, match="--id=GPU-1234 --lock-gpu-clocks=1305,1305"):
        Monitor(GPU).locked_clock()


@pytest.mark.filterwarnings("error")
def test_a_cool_down_waits_but_not_for_ever(readings):
    readings["held_back"] = [4, 4, 0]
    Monitor(GPU).cool_down()
    assert readings["held_back"] == [0]
    readings["held_back"] = [4]
    with pytest.warns(UserWarning, match="timed regardless"):
        Monitor(GPU).cool_down()


@pytest.mark.filterwarnings("error")
def test_only_a_load_that_lasts_is_someone_elses(readings):
    readings["load"] = [90, 0]
    Monitor(GPU).warn_if_busy()
    readings["load"] = [90]
    with pytest.warns(UserWarning, match="90% busy"):
        Monitor(GPU).warn_if_busy()


def test_a_turn_waits_for_another_process_and_outlives_its_death(readings, tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "LONGEST_WAIT_SECONDS", 0.2)
    hold = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): print(); input()"
    command = [sys.executable, "-uc", hold, str(tmp_path / "nvfp4-ladder-GPU-1234.lock")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(TimeoutError, match="another benchmark"), turns.gpu_turn(GPU):
            pass
        other.kill()
    with turns.gpu_turn(GPU), turns.gpu_turn(GPU):
        pass


@pytest.fixture(params=[SM103, SM100], ids=lambda target: target.gpus)
def blackwell(request, readings, monkeypatch):
    """All of the live path but the clock: cuBLASLt's arm runs on `meta` tensors."""
    target = request.param
    gpu = Gpu(0, target.gpus, target.capability, target.sm_count, 1 << 20)
    monkeypatch.setattr(Gpu, "device", torch.device("meta"))
    for module in (runtime, show.speed):
        monkeypatch.setattr(module, "current_gpu", lambda: gpu)
    monkeypatch.setattr(runtime, "driver_version", lambda: (13, 0))

    def case(m, n, k, *_):
        if m > 2**15:
            raise torch.OutOfMemoryError
        row = ladder.quantize(torch.ones(1, k), 1.0).to("meta")
        a, b = (
            ladder.NVFP4Tensor(row.codes.repeat(rows, 1), row.scales.repeat(rows, 1))
            for rows in (m, n)
        )
        return types.SimpleNamespace(a=a, b=b)

    def time_arms(arms, case, method, l2_bytes):
        assert arms[-1].bind(case.a, case.b)().shape == (case.a.shape[0], case.b.shape[0])
        return {arm.name: [100.0] * method.rounds for arm in arms}, 2, method.launches

    monkeypatch.setattr(benchmark.timing, "gaussian_case", case)
    monkeypatch.setattr(benchmark.timing, "time_arms", time_arms)
    return gpu


def test_a_blackwell_plots_its_own_steps_live(blackwell):
    picture = show.throughput(ladder.load(9))
    assert f"Measured on {blackwell.name}" in picture.get_supxlabel()
    labels = [label.get_text()[:6] for label in picture.axes[0].get_yticklabels()]
    numbers = range(10) if blackwell.target is SM103 else (0, 1, 3, 4, 5, 6, 9)
    assert labels == [*(f"step{number:02}" for number in numbers), baselines.CUBLASLT[:6]]
    is_published = "Published" in show.throughput(ladder.load(7)).get_supxlabel()
    assert is_published == (blackwell.target is SM100)


def test_a_shape_that_does_not_fit_is_skipped(blackwell):
    steps, huge = [ladder.load(9)], (2**20, 256, 256)
    with pytest.warns(UserWarning, match="1048576×256×256 was skipped"):
        assert ladder.bench(steps, [huge, *benchmark.SWEEP]).shapes == list(benchmark.SWEEP)
    with pytest.raises(ValueError, match="none of the shapes fits"), pytest.warns(UserWarning):
        ladder.bench(steps, [huge])


def test_the_locked_protocol_records_the_clock_or_prints_the_command(
    blackwell, readings, tmp_path, capsys
):
    command = ["bench", "09", "--protocol", "locked", "--out", str(tmp_path)]
    assert cli.main(command) == 2
    assert "sudo nvidia-smi" in capsys.readouterr().err
    readings["clock"] = [1305]
    assert cli.main(command) == 0
    assert "locked protocol at 1305 MHz" in capsys.readouterr().out


@pytest.mark.skipif(not current_gpu(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["cooled", "cleared", "sustained"])
def test_each_protocol_runs_on_a_gpu(name):
    method = protocol.PROTOCOLS[name]
    short = dataclasses.replace(
        method, rounds=2, rest_seconds=0, block_seconds=method.block_seconds / 600
    )
    record = ladder.bench(ladder.catalog.steps_for(current_gpu())[:1], [(1024,) * 3], short)
    assert [len(result.microseconds) for result in record.results] == [2, 2]
