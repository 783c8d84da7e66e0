"""The `ladder` command."""

import json
import multiprocessing
import re
import shlex

import pytest

import ladder
from common.bench import records
from common.paths import ROOT
from common.progress import progress_bar
from common.runtime import gpu
from ladder import catalog, cli, families
from ladder.commands.arguments import parse_shape


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("8192", (8192,) * 3),
        ("8K", (8192,) * 3),
        ("4096x4096x512", (4096, 4096, 512)),
        ("4096,4096,512", (4096, 4096, 512)),
        ("1, 4k, 512", (1, 4096, 512)),
    ],
)
def test_shapes(text, shape):
    assert parse_shape(text) == shape


@pytest.mark.parametrize("text", ["", "1x2", "big", "1x2x3x4", "1.5k"])
def test_bad_shapes(text, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["verify", "--shape", text])
    assert "is no shape" in capsys.readouterr().err


def test_list_build_and_verify(capsys):
    for command in (["list"], ["build", "0"], ["verify", "00", "--shape", "16"]):
        assert cli.main(command) == 0
    printed = capsys.readouterr().out
    assert all(step.name in printed for step in ladder.steps())
    assert "0 bytes of spills" in printed
    assert "step00 is right at 16×16×16" in printed


def test_a_wrong_kernel_exits_with_one(monkeypatch, capsys):
    step = ladder.load(0)
    broken = step.with_ptx(step.ptx.replace("0x90400480", "0x90402480"))
    monkeypatch.setattr(catalog, "load", lambda name: broken)
    assert cli.main(["verify", "0", "--shape", "16", "--on", "emulator"]) == cli.WRONG
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["verify", "step77"], "no step 'step77'"),
        (["verify", "--shape", "20"], "multiple of 16"),
        (["verify", "--shape", "64k", "--on", "emulator"], "too large"),
        (["bench"], "needs a GPU"),
        (["bench", "--shape", "0"], "empty product"),
        (["bench", "--out", "a file/results"], "cannot write"),
    ],
)
def test_errors_are_one_line(command, message, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gpu, "current_gpu", lambda: None)
    (tmp_path / "a file").touch()
    assert cli.main(command) == cli.CANNOT_RUN
    assert message in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.full
def test_plot_draws_the_top_of_each_ladder(tmp_path):
    assert cli.main(["plot", "--out", str(tmp_path)]) == 0
    drawn = {path.stem.removeprefix("ladder-to-") for path in tmp_path.glob("*.png")}
    assert drawn == {
        "step09",
        "step17",
        "step33",
        *(family.top().name for family in families.FAMILIES),
    }


def test_the_emulators_benchmark(capsys):
    assert cli.main(["bench", "--emulator", "--shape", "256"]) == 0
    assert "torch.matmul in FP32" in capsys.readouterr().out


def test_every_command_has_examples_that_parse_and_a_line_in_the_docs(capsys):
    documented = (ROOT / "docs" / "api.md").read_text("utf-8")
    for command in (None, *cli._COMMANDS):
        with pytest.raises(SystemExit, match="0"):
            cli.main([command, "--help"] if command else ["--help"])
        examples = re.findall(r"^  (?:\S+=\S+ )?ladder ((?:\S+ ?)+)", capsys.readouterr().out, re.M)
        assert examples
        for example in (example for example in examples if "--help" not in example):
            cli._parser().parse_args(shlex.split(example))
        assert f"`ladder {command or ''}" in documented


def as_json(command, capsys):
    status = cli.main(command)
    printed = json.loads(capsys.readouterr().out)
    assert printed["exit_code"] == status
    return printed


def test_json_and_the_three_names_of_a_step(capsys):
    (listed,) = as_json(["--json", "list", "0", "00", "step00"], capsys)["results"]
    assert listed["step"] == "step00"
    (verified,) = as_json(["verify", "0", "--shape", "1,2,16", "--json"], capsys)["results"]
    assert (verified["shape"], verified["right"]) == ([1, 2, 16], True)
    assert "no step '77'" in as_json(["build", "77", "--json"], capsys)["error"]


def test_a_fault_of_ours_is_not_a_wrong_kernel(monkeypatch, capsys):
    monkeypatch.setattr(catalog, "load", None)
    printed = as_json(["list", "0", "--json"], capsys)
    assert (printed["exit_code"], printed["error"][:9]) == (cli.CANNOT_RUN, "TypeError")


def test_a_damaged_record_is_named_and_the_plot_is_still_drawn(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LADDER_RESULTS", str(tmp_path))
    (tmp_path / "torn.json").write_bytes(next(records.SHIPPED.glob("*.json")).read_bytes()[:900])
    printed = as_json(["plot", "0", "--json"], capsys)
    assert "torn.json is cut short" in printed["warnings"][0]
    assert [result["plot"] for result in printed["results"]] == [str(*tmp_path.glob("*.png"))]


def test_a_worker_draws_no_bar_over_its_commands(monkeypatch, capsys):
    list(progress_bar(range(2), desc="The command's"))
    monkeypatch.setattr(multiprocessing, "parent_process", multiprocessing.current_process)
    list(progress_bar(range(2), desc="A worker's"))
    shown = capsys.readouterr().err
    assert "The command's" in shown and "A worker's" not in shown
