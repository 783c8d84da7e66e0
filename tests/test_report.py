"""`ladder report`: real processes, with a stand-in for the GPU where there is none."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import ladder
from common.bench import records
from common.bench.protocol import QUICK
from common.bench.records import Result, Row
from common.paths import ROOT
from common.runtime import diagnosis
from common.runtime import gpu as runtime
from common.runtime.targets import SM90, SM100
from ladder import benchmark, cli, show
from ladder.benchmark import layer, report
from ladder.layer.portable_tilings import PortableTiling
from tests import report_stand_in as stand_in

CUBE = (1024,) * 3
COMMAND = ["report", "20", "21", "22", "--shape", "1k", "--shape", "2k", "--json"]


def pretend(patch=setattr):
    patch(diagnosis, "gpu_obstacle", lambda: None)
    patch(runtime, "current_gpu", lambda: stand_in.GPU)
    patch(benchmark, "new_record", stand_in.new_record)
    patch(report, "_WORKER", (stand_in.__file__,))


@pytest.fixture
def plant(monkeypatch, tmp_path):
    monkeypatch.setenv("LADDER_RESULTS", str(tmp_path))
    monkeypatch.setenv("PLANTED_PID", str(tmp_path / "pid"))
    pretend(monkeypatch.setattr)
    return lambda faults: monkeypatch.setenv("PLANTED", json.dumps(faults))


def outcomes(record):
    return [row.outcome for row in record.rows.values()]


def words(picture):
    texts = [text for axes in picture.axes for text in (*axes.texts, *axes.get_yticklabels())]
    return "\n".join([picture.get_supxlabel(), *(text.get_text() for text in texts)])


def test_a_hang_or_a_crash_costs_one_row(plant, tmp_path, capsys):
    plant({"step20 2048": "hang", "step21 verify": "crash", "step22 1024": "busy"})
    assert cli.main([*COMMAND, "--time-limit", "3"]) == cli.WRONG
    (record,) = records.load_all(tmp_path)
    hung, crashed, timed = record.rows.values()
    assert (hung.outcome, hung.verified) == ("hung", True)
    assert "3 s while timing at 2048×2048×2048" in hung.cause
    assert not alive(int((tmp_path / "pid").read_text()))
    assert (crashed.outcome, crashed.verified) == ("crashed", False)
    assert all(part in crashed.cause for part in ("signal 9", "while verifying", "last words"))
    assert (timed.outcome, timed.warnings) == ("timed", ("the GPU is busy",))
    assert record.arms("step") == ["step22"]

    printed = capsys.readouterr()
    assert "| step20 | hung | hung |" in printed.err
    assert [row["outcome"] for row in json.loads(printed.out)["results"]] == outcomes(record)
    assert [plot.stem for plot in tmp_path.glob("*.png")] == [record.file_name[:-5]]
    drawn = words(show.throughput(ladder.load(22), live=False))
    assert all(part in drawn for part in ("NVIDIA Pretend", "hung", "crashed", "2.50×"))


def test_waiting_for_the_gpu_is_not_hanging(plant):
    plant({"wait": 4})
    assert cli.main(["report", "20", "--time-limit", "3"]) == 0


def test_each_step_is_compared_with_the_baseline_of_its_own_process(plant, tmp_path):
    plant({})
    assert cli.main(COMMAND) == 0
    (record,) = records.load_all(tmp_path)
    assert [record.speedup(step, "cuBLAS", CUBE) for step in record.rows] == [1.25, 1.5, 2.5]
    assert record.result("cuBLAS", CUBE).microseconds == (10, 12, 20)


def test_a_report_in_which_every_step_fails_still_opens(plant, tmp_path):
    plant({"step20 verify": "wrong", "step21 verify": "illegal", "step22 1024": "refused"})
    assert cli.main(COMMAND) == cli.WRONG
    (record,) = records.load_all(tmp_path)
    assert outcomes(record) == ["wrong", "crashed", "failed"]
    assert "3 outputs are wrong" in record.rows["step20"].cause
    assert "No step could be timed" in words(show.throughput(ladder.load(21), live=False))


def test_a_baseline_that_fails_costs_no_step_its_time(plant, tmp_path, capsys):
    plant({"step20 cuBLAS": "refused", "step22 cuBLAS": "crash"})
    assert cli.main(COMMAND) == 0
    (record,) = records.load_all(tmp_path)
    assert outcomes(record) == ["timed"] * 3
    assert {record.result(step, CUBE).median for step in record.rows} == {8.0}
    assert [record.ratio(step, CUBE) for step in record.rows] == [None, 1.5, None]
    assert "CUBLAS_STATUS_NOT_SUPPORTED when calling" in record.rows["step20"].warnings[0]
    assert "it crashed beside step22" in record.dropped[-1].cause
    assert "cuBLAS was dropped" in words(show.throughput(ladder.load(22), live=False))


def test_a_report_times_thin_shapes_where_there_are_thin_steps(plant, monkeypatch):
    jobs = []
    monkeypatch.setattr(report, "fill", lambda record, steps, job, keep: jobs.append(job))
    cli.main(["report", "27"])
    assert jobs[0].shapes == [*benchmark.DEFAULT_SHAPES, (16, 8192, 8192), (128, 8192, 8192)]


@pytest.mark.parametrize("capability", [(10, 0), (10, 3)], ids=["B200", "GB300"])
def test_a_report_on_a_blackwell_runs_the_summit_too(plant, monkeypatch, capability):
    gpu, asked = dataclasses.replace(stand_in.GPU, capability=capability), []
    monkeypatch.setattr(runtime, "current_gpu", lambda: gpu)
    monkeypatch.setattr(report, "fill", lambda record, steps, job, keep: asked.extend(steps))
    cli.main(["report"])
    assert asked[-7:] == ["step09", *(f"step{number}" for number in range(30, 36))]


@pytest.mark.parametrize("right", [True, False])
def test_a_gpu_with_no_ladder_reports_the_portable_layer(right, monkeypatch, tmp_path, capsys):
    def verify(tiling, *shape, on):
        assert [target.name for target in tiling.targets] == ["sm_89"]
        if not right:
            raise ladder.VerificationError("3 outputs are wrong")

    machine = diagnosis.Machine("Linux", "2.13", "13.0", True, True, True, (13, 0), 0, "A", (8, 9))
    monkeypatch.setattr(diagnosis, "inspect_machine", lambda: machine)
    monkeypatch.setattr(runtime, "current_gpu", lambda: runtime.Gpu(0, "A", (8, 9), 128, 2**26))
    monkeypatch.setattr(PortableTiling, "verify", verify)
    monkeypatch.setattr(layer.Measurement, "take", layer.Measurement.shipped)
    assert (cli.main(["report", "--out", str(tmp_path)]) == 0) == right
    assert ("mma.sync" if right else "WRONG: 3 outputs") in capsys.readouterr().out
    assert len(list(tmp_path.glob("linear/*-portable-lessons.json"))) == right


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def soon(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("how", "code", "second"),
    [(signal.SIGINT, 130, "interrupted"), (signal.SIGKILL, -9, "not run")],
)
def test_an_interrupted_report_keeps_what_it_had(plant, tmp_path, how, code, second):
    plant({"step21 verify": "hang"})
    script = (
        "import signal; from tests.test_report import *; pretend(); "
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(cli.main(COMMAND))"
    )
    process = subprocess.Popen([sys.executable, "-c", script], cwd=ROOT)
    soon(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    os.kill(process.pid, how)
    assert process.wait() == code
    soon(lambda: not alive(int((tmp_path / "pid").read_text())))
    (record,) = records.load_all(tmp_path)
    assert outcomes(record) == ["timed", second, "not run"]
    assert record.speedup("step20", "cuBLAS", CUBE) == 1.25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["0"], "step00 needs this GPU"), (["--shape", "0"], "empty"), (["--shape", "24"], "of 16")],
)
def test_what_every_process_would_refuse_is_refused_at_once(plant, capsys, arguments, message):
    assert cli.main(["report", *arguments]) == cli.CANNOT_RUN
    assert message in capsys.readouterr().err


def a_report(steps, timed, day=1, gpu=stand_in.GPU):
    record = stand_in.new_record(gpu, QUICK, None)
    record.created = f"2026-01-{day:02}T00:00:00+00:00"
    baseline = Result("cuBLAS", "baseline", CUBE, (5.0,), 2, 12)
    for name in steps:
        if name in timed:
            own = Result(name, "step", CUBE, (4.0,), 2, 12)
            record.add_row(Row(name, "timed", baselines=(baseline,)), [own, baseline])
        else:
            record.add_row(Row(name))
    return record


def test_notebooks_prefer_a_report_of_this_source_to_a_live_run(tmp_path, monkeypatch):
    (tmp_path / "notebooks" / "guides").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "notebooks" / "guides")
    monkeypatch.delenv("LADDER_RESULTS", raising=False)
    monkeypatch.setattr(show.speed, "current_gpu", lambda: stand_in.GPU)
    monkeypatch.setattr(benchmark, "bench", lambda steps, **options: "live")
    steps, names = [ladder.load(20), ladder.load(21)], ["step20", "step21"]
    assert show.find_record(steps, partial=True) == "live"

    whole = a_report(names, timed=names)
    for record in (whole, a_report(names, timed=names[1:], day=2)):
        record.save(tmp_path / "results")
    assert show.find_record(steps, partial=True) == whole
    monkeypatch.setattr(show.speed, "SOURCE_DIGEST", "edited since")
    assert show.find_record(steps, partial=True) == "live"


def test_a_plot_leaves_out_the_steps_that_its_gpu_cannot_run(tmp_path, monkeypatch):
    monkeypatch.setenv("LADDER_RESULTS", str(tmp_path))
    top = ladder.load(20).but(name="elsewhere", targets=(SM100,)).but(name="top", targets=(SM90,))
    record = a_report(["step20", "top"], timed=["step20", "top"])
    for kept in (record, dataclasses.replace(record, protocol={"rounds": 1})):
        kept.save(tmp_path)
        drawn = words(show.throughput(top, live=False))
        assert "top (this step)" in drawn
        assert "elsewhere" not in drawn


def test_a_report_survives_being_resaved_but_not_losing_a_baseline(tmp_path):
    record = a_report(["step20", "step21"], timed=["step20"])
    path = record.save(tmp_path)
    text = path.read_text().replace("1024", "1024.0")
    path.write_text(
        text.replace("2026-01-01T00:00:00+00:00", "2025-12-31T19:00:00-05:00"), "utf-16"
    )
    assert records.load(path) == record

    record.protocol["rows"][0]["baselines"].clear()
    with pytest.raises(records.RecordError, match="step20 does not have its own baselines"):
        records.load(record.save(tmp_path))


def test_on_a_real_gpu(step, gpu, tmp_path):
    assert cli.main(["report", step.name, "--shape", "1k", "--quick", "--out", str(tmp_path)]) == 0
    (record,) = records.load_all(tmp_path)
    assert record.rows[step.name].verified
    assert record.speedup(step.name, record.arms("baseline")[-1], CUBE) > 0
