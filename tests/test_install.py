"""The package as users come by it: from a wheel, beside their own files, or with no compiler."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import ladder
from common.paths import ROOT
from ladder import catalog, cli


def python(*arguments, cwd, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("theirs", ["common.py", "common/__init__.py"])
def test_a_users_own_common_is_named(tmp_path, theirs):
    (tmp_path / theirs).parent.mkdir(exist_ok=True)
    (tmp_path / theirs).write_text("raise SystemExit('their code ran')")
    error = python("-c", "import ladder", cwd=tmp_path).stderr.splitlines()[-1]
    assert error.startswith(f"ImportError: {tmp_path / theirs} hides")


def test_a_folder_called_common_hides_nothing(tmp_path):
    (tmp_path / "common").mkdir()
    assert python("-c", "import ladder", cwd=tmp_path).returncode == 0


@pytest.mark.full
def test_a_wheel_verifies_and_plots_from_another_folder(tmp_path):
    pytest.importorskip("hatchling")
    site, elsewhere = tmp_path / "site", tmp_path / "my work"
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, ROOT]
    done = python("-m", "pip", *install, cwd=tmp_path, PYTHONPATH=os.pathsep.join(sys.path))
    assert done.returncode == 0, done.stderr

    elsewhere.mkdir()
    (elsewhere / "common.py").touch()
    where = {"cwd": elsewhere, "PYTHONPATH": str(site), "LADDER_RESULTS": ""}
    for command in (["verify", "0", "--shape", "16"], ["plot", "0", "22"]):
        done = python(site / "bin" / "ladder", *command, **where)
        assert done.returncode == 0, done.stderr
    assert len(list(elsewhere.glob("results/*.png"))) == 2
    data = python("-P", "-c", "from common.paths import DATA; print(DATA)", **where).stdout.strip()
    assert data == str(site / "common" / "data")


@pytest.mark.full
def test_a_handed_out_cache_serves_a_machine_with_no_compiler(tmp_path, monkeypatch):
    nbformat = pytest.importorskip("nbformat")
    variant = (
        "import ladder; ladder.load(0).but(exact_threads=True).verify(8, 8, 16, on='emulator')"
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(variant)])
    (tmp_path / "notebooks").mkdir()
    nbformat.write(notebook, tmp_path / "notebooks" / "lesson.ipynb")

    def student(code):
        start = (
            "from tests import no_compiler; no_compiler.remove(); from ladder import catalog, cli; "
            "catalog.steps = lambda: [catalog.load(0)]"
        )
        return python("-c", f"{start}; {code}", cwd=tmp_path, LADDER_CACHE=tmp_path / "copy")

    def doctor():
        return json.loads(student("cli.main(['doctor', '--json'])").stdout)["can"]

    assert not doctor()["emulate"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("LADDER_CACHE", "handout")
    monkeypatch.setattr(catalog, "load", lambda name: ladder.load(0).but())  # With no builds yet.
    assert cli.main(["build", "0", "--notebooks"]) == 0
    shutil.copytree(tmp_path / "handout", tmp_path / "copy")
    assert student(variant).returncode == 0
    can = doctor()
    assert (can["notebooks"], can["compile"]) == (True, False)

    (tmp_path / "copy" / "notebooks.txt").unlink()  # As if plain `ladder build` had made it.
    can = doctor()
    assert (can["emulate"], can["notebooks"]) == (True, False)
