"""What every ladder shares: a family, one interface for schedules, and how a step is trusted."""

import dataclasses
import itertools
import re
import sys

import pytest

import ladder
from common.paths import ROOT
from common.runtime import reach
from common.runtime.gpu import Gpu
from common.runtime.targets import TARGETS
from common.schedule import RowMajor
from ladder import cli, families
from ladder.step09 import orders
from ladder.step09.routes import Routed
from ladder.step11.schedule import Strips
from ladder.step21.schedule import Bands
from ladder.testing import result_problems
from ladder.tuning.space import resized

SIDES = (1, 16, 129, 1008, 2048, 4096, 8192, 16384, 32768)


def test_every_step_is_in_one_family():
    listed = [step for family in families.FAMILIES for step in family.steps()]
    assert sorted(listed, key=lambda step: step.name) == ladder.steps()


def test_a_step_imports_only_earlier_steps_of_its_ladder(step):
    allowed = {rung.name for rung in ladder.catalog.lineage(step)}
    own = [module for module in reach.FILES if module.startswith(f"ladder.{step.name}")]
    imports = " ".join(".".join(i) for m in own for i in reach.top_level(m).imports.values())
    assert own and set(re.findall(r"ladder\.(step\d\d)", imports)) <= allowed


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_familys_builds_hold_whatever_gemm_chooses(target):
    gpu = Gpu(0, "untuned", target.capability, target.sm_count, 0)
    built = [step.roles for step in families.of(target).builds(target)]
    for m, n in itertools.product(SIDES, SIDES[3:]):
        assert ladder.best_step((m, n, n), gpu).variant(target).roles in built


@pytest.mark.full
@pytest.mark.parametrize(("number", "schedule"), [(10, Routed()), (1, Strips(2))])
def test_a_schedule_serves_another_ladder(number, schedule):
    step = ladder.load(number).but(schedule=schedule)
    assert result_problems(step, 260, 260, 16, on="emulator", strict=True) == []


@pytest.mark.parametrize("schedule", [RowMajor(), Strips(4), Bands(4), Routed()])
def test_every_schedule_tells_the_host_its_order(schedule):
    tiles = list(itertools.product(range(20), range(18)))
    routes = schedule.routes(20, 18, 76)
    assert sorted(itertools.chain(*routes)) == tiles
    assert [schedule.place(turn, 20, 18) for turn in range(76)] == [route[0] for route in routes]


def test_a_routed_schedule_places_tiles_in_its_own_order():
    first_wave = {Routed(orders.hilbert).place(turn, 32, 32) for turn in range(76)}
    assert max(column for _, column in first_wave) < 16


def test_a_copy_with_other_code_is_not_trusted():
    step = ladder.load(24)
    assert not step.edited and not dataclasses.replace(step, name="renamed").edited
    assert resized(step, stages=3).edited
    assert dataclasses.replace(step, edited_ptx={"gemm": "edited"}).edited
    assert not dataclasses.replace(step.but(), edited=False).edited


def test_a_users_folder_gives_its_step_a_name_and_no_trust(tmp_path, monkeypatch):
    codes = {
        "step40": "from ladder import step05\nSTEP = step05.STEP.but(title='Mine')\n",
        "step41": "import ladder\nSTEP = ladder.load(40).but(title='Mine too')\n",
    }
    for name, code in codes.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(code)
    monkeypatch.setattr(ladder, "__path__", [*ladder.__path__, str(tmp_path)])
    monkeypatch.setattr(ladder.catalog, "folders", lambda: [*codes])
    try:
        step = ladder.load(41)
        assert step is ladder.load(41)
    finally:
        for name in codes:
            vars(ladder).pop(name, None)
            sys.modules.pop(f"ladder.{name}", None)
    assert (step.name, step.parent.name, step.edited) == ("step41", "step40", True)


def test_run_sums_up_each_ladder_and_says_what_to_open(tmp_path, capsys):
    assert cli.main(["run", "27", "--out", str(tmp_path)]) == 0
    first, *_, last = capsys.readouterr().out.splitlines()
    assert first.startswith("Hopper  1 of 1 steps are right") and "make lab" in last
    assert [plot.name for plot in tmp_path.iterdir()] == ["ladder-to-step27.png"]


def test_the_version_is_the_one_that_is_cited():
    assert f"\nversion: {ladder.__version__}\n" in (ROOT / "CITATION.cff").read_text()
