"""The article's protocols, and a GPU that is shared. A made-up GPU stands in where none is."""

import contextlib
import dataclasses
import itertools
import subprocess
import sys
import tempfile
import types

import pytest
import torch

import ladder
from common.bench import baselines, memory, monitor, protocol, records, sides
from common.bench.monitor import ClockNotLockedError, Monitor
from common.display import throughput
from common.nvfp4.cases import exact_case
from common.runtime import gpu as runtime
from common.runtime.gpu import Gpu, current_gpu
from common.runtime.targets import SM100, SM103
from ladder import benchmark, cli, families, show
from ladder.arms import step_arm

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
    monkeypatch.setattr(monitor, "LONGEST_WAIT_SECONDS", 0.2)
    hold = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): print(); input()"
    command = [sys.executable, "-uc", hold, str(tmp_path / "nvfp4-ladder-GPU-1234.lock")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(TimeoutError, match="another benchmark"), monitor.gpu_turn(GPU):
            pass
        other.kill()
    with monitor.gpu_turn(GPU), monitor.gpu_turn(GPU):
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
        assert m <= 2**15, "this shape should have been refused before it was allocated"
        if m == 2**15:
            raise torch.OutOfMemoryError
        row = ladder.quantize(torch.ones(1, k), 1.0).to("meta")
        a, b = (
            ladder.NVFP4Tensor(row.codes.repeat(rows, 1), row.scales.repeat(rows, 1))
            for rows in (m, n)
        )
        return types.SimpleNamespace(a=a, b=b)

    def time_arms(arms, case, method, l2_bytes, guard):
        times = {}
        for arm in arms:
            with guard(arm):
                if arm.kind != "step":
                    assert arm.bind(case.a, case.b)().shape == (
                        len(case.a.codes),
                        len(case.b.codes),
                    )
                times[arm.name] = [100.0] * method.rounds
        return times, 2, method.launches

    monkeypatch.setattr(memory, "free_bytes", lambda gpu: 16 * 10**9)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(sides, "sides_of", lambda gpu: sides.split_at(72, 80))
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
    steps, huge, unlucky = [ladder.load(9)], (2**20, 8192, 256), (2**15, 256, 256)
    with pytest.warns(UserWarning) as caught:
        record = ladder.bench(steps, [huge, unlucky, *benchmark.SWEEP])
    assert record.shapes == list(benchmark.SWEEP)
    foreseen, caught_late = (str(warning.message) for warning in caught)
    assert "1048576×8192×256 was skipped: it needs 36.8 GB" in foreseen
    assert "32768×256×256 was skipped" in caught_late
    with pytest.raises(ValueError, match="none of the shapes fits"), pytest.warns(UserWarning):
        ladder.bench(steps, [huge])


@pytest.mark.parametrize("method", protocol.PROTOCOLS.values(), ids=protocol.PROTOCOLS)
def test_a_whole_ladder_at_32k_needs_under_ten_gigabytes(method):
    arms = [*map(step_arm, families.SM120.steps()), *baselines.blackwell_arms()]
    assert 5e9 < memory.needed_bytes(arms, (32768,) * 3, method, 96 << 20) < 10e9


def test_a_rival_that_fails_or_does_not_fit_is_dropped_with_its_cause(blackwell, tmp_path):
    def refuse(a, b):
        raise ImportError("no module named humming")

    greedy = protocol.Arm("greedy", "baseline", None, extra_bytes=lambda shape, copies: 10**11)
    rivals = [protocol.Arm("absent", "baseline", refuse), greedy]
    with pytest.warns(UserWarning, match="was dropped at 256×256×256"):
        record = ladder.bench([ladder.load(9)], [(256,) * 3], rivals=rivals)
    assert records.load(record.save(tmp_path)) == record
    assert (record.arms("step", "baseline"), record.rival) == (
        ["step09", baselines.CUBLASLT],
        baselines.CUBLASLT,
    )
    causes = {dropped.arm: dropped.cause for dropped in record.dropped}
    assert "no module named" in causes["absent"] and "needs 100." in causes["greedy"]


def test_with_no_baseline_left_the_steps_are_still_shown(blackwell, monkeypatch, tmp_path, capsys):
    monkeypatch.delattr(torch, "_scaled_mm")
    assert cli.main(["bench", "09", "--shape", "1k", "--out", str(tmp_path)]) == 0
    (record,) = records.load_all(tmp_path)
    assert (record.rival, record.result("step09", (1024,) * 3).median) == (None, 100)
    assert "No baseline was timed" in capsys.readouterr().out
    assert "cuBLASLt NVFP4 was dropped" in throughput.measured(record, ["step09"]).get_supxlabel()


def test_a_record_holds_the_split_of_the_l2(blackwell, monkeypatch):
    def recorded(number):
        return ladder.bench([ladder.load(number)], [(256,) * 3])

    assert "l2_sides" not in recorded(0).gpu
    assert [recorded(9).gpu[key] for key in ("l2_sides", "l2_fell_back")] == [[72, 80], False]
    monkeypatch.setattr(sides, "sides_of", lambda gpu: sides.split_at(152, 0))
    assert "no split of the L2" in recorded(9).caveats[-1]


@pytest.fixture
def pretend_clock(monkeypatch):
    """CUDA's graphs and events, on a GPU whose launches take 1 ms, and 2 ms after 15 s of load."""
    gpu = types.SimpleNamespace(now=0.0, log=[], capturing=None)

    class Graph(list):
        def replay(self):
            for name in self:
                gpu.now += 1 if gpu.now < 15_000 else 2
                gpu.log.append(name)

    class Event(types.SimpleNamespace):
        def record(self):
            self.at = gpu.now
            gpu.log.append("event")

        def synchronize(self):
            pass

        def elapsed_time(self, end):
            return end.at - self.at

    @contextlib.contextmanager
    def capture(graph):
        gpu.capturing = graph
        yield
        gpu.capturing = None

    def bind(a, b, copies=itertools.count()):  # noqa: B008
        copy = next(copies)
        return lambda: (gpu.capturing is None or gpu.capturing.append(copy), torch.zeros(1))[1]

    def run(name, **changes):
        method = dataclasses.replace(protocol.PROTOCOLS[name], rest_seconds=0, **changes)
        arm = protocol.Arm("arm", "step", bind, check=lambda *_: gpu.log.clear())
        return protocol.time_arms([arm], exact_case(16, 16, 16), method, 256).microseconds["arm"]

    pretended = {"CUDAGraph": Graph, "Event": Event, "graph": capture, "current_stream": object}
    for name, value in (pretended | {"stream": contextlib.nullcontext}).items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(protocol, "_LEAST_FILLER_BYTES", 0)
    gpu.run = run
    return gpu


@pytest.mark.parametrize("name", ["cooled", "locked"])
def test_eight_untimed_launches_lead_into_the_twenty_five(pretend_clock, name):
    assert protocol.PROTOCOLS[name].rest_seconds == 8
    assert pretend_clock.run(name, cool_down=False, rounds=1) == [1000]
    assert pretend_clock.log == [2, 3, 4, 0, 1, 2, 3, 4, "event", *[0, 1, 2, 3, 4] * 5, "event"]


def test_sustained_leaves_out_the_first_twenty_seconds(pretend_clock):
    assert pretend_clock.run("sustained", rounds=1) == [2000]
    assert 60_000 <= pretend_clock.now < 65_000


def test_cleared_warms_up_for_25_ms_and_times_100_ms_one_by_one(pretend_clock):
    assert pretend_clock.run("cleared") == [1000]
    assert pretend_clock.log[-326:] == ["event", *[0] * 25, *["event", 0, "event"] * 100]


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
