"""What a release stored opens whole. That release's own code wrote the files in format1/."""

import json
import shutil
from pathlib import Path

import pytest

import ladder
from common.bench import records
from common.runtime.gpu import Gpu
from ladder.tuning import winners

FORMAT_1 = Path(__file__).parent / "format1"
RTX = Gpu(0, "NVIDIA Pretend", (12, 0), 170, 96 << 20)
HOPPER = Gpu(0, "NVIDIA Pretend", (9, 0), 132, 50 << 20)


def holds(whole, part):
    """A later release may add keys, and must change nothing."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("name", ["record.json", "report.json"])
def test_a_record_opens_and_is_saved_again_with_nothing_lost(name, tmp_path):
    stored = json.loads((FORMAT_1 / name).read_bytes())
    saved = json.loads(records.load(FORMAT_1 / name).save(tmp_path).read_bytes())
    del stored["version"]
    assert stored["results"] and holds(saved, stored)


def test_a_report_keeps_its_rows():
    rows = records.load(FORMAT_1 / "report.json").rows
    assert [row.outcome for row in rows.values()] == ["timed", "crashed", "timed"]
    assert rows["step22"].warnings == ("the GPU is busy",)


@pytest.fixture(params=["tuned.json", "tuned-4b27051.json"])
def tuned(request, tmp_path, monkeypatch):
    monkeypatch.setattr(winners, "file", lambda: tmp_path / "tuned.json")
    shutil.copy(FORMAT_1 / request.param, winners.file())
    return json.loads(winners.file().read_bytes())["winners"]


def test_every_tuned_winner_is_recalled(tuned):
    asked = [(16, (4096,) * 3, RTX), (17, (16, 8192, 8192), RTX), (21, (2048,) * 3, HOPPER)]
    recalled = [winners.recall(ladder.load(step), shape, gpu) for step, shape, gpu in asked]
    assert [winner._asdict() for winner in recalled] == list(tuned.values())
    assert ladder.best_step((4096,) * 3, RTX).roles.geometry.mma_warps == 8


def test_a_new_winner_takes_precedence_and_the_old_entries_stay(tuned):
    step, newer = ladder.load(21), winners.Winner({"geometry.stages": 4}, 30.0)
    winners.remember(step, (2048,) * 3, HOPPER, newer)
    assert winners.recall(step, (2048,) * 3, HOPPER) == newer
    assert holds(json.loads(winners.file().read_bytes())["winners"], tuned)
