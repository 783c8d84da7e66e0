"""Every step's folder gets the regression checks, beside the tests that it has itself."""

import re

import pytest

import ladder
from ladder import regression
from ladder.running import pins


def pytest_collect_file(file_path, parent):
    if file_path.name == "__init__.py" and re.fullmatch(r"step\d\d", file_path.parent.name):
        return StepFolder.from_parent(parent, path=file_path)
    return None


class StepFolder(pytest.File):
    def collect(self):
        name, tests = self.path.parent.name, self.path.with_name("test_step.py")
        accepting = self.config.getoption("--accept-figures", False)
        checks = {
            figures_are_accepted: accepting,
            figures_are_as_pinned: pins.file(name).exists() and not accepting,
            # A user's own step may well undo an earlier one, to see what that costs.
            earlier_mechanisms_are_kept: pins.file(name).exists() or accepting,
            its_mechanism_is_new: tests.exists() and b"def holds(" in tests.read_bytes(),
        }
        for check in filter(checks.get, checks):
            yield pytest.Function.from_parent(self, name=check.__name__, callobj=check)


@pytest.fixture
def folder_name(request):
    return request.path.parent.name


def figures_are_accepted(folder_name):
    regression.accept(ladder.load(folder_name), folder_name)


def figures_are_as_pinned(folder_name):
    if moved := regression.moved(ladder.load(folder_name), folder_name):
        advice = f"If that is deliberate, run: pytest ladder/{folder_name} --accept-figures"
        pytest.fail("\n  ".join([f"{folder_name}'s figures moved:", *moved, advice]), pytrace=False)


def earlier_mechanisms_are_kept(folder_name):
    if lost := regression.lost_mechanisms(ladder.load(folder_name), folder_name):
        advice = f"If that is deliberate, say why in GIVES_UP in ladder/{folder_name}/test_step.py"
        pytest.fail("\n  ".join([f"{folder_name} has lost:", *lost, advice]), pytrace=False)


def its_mechanism_is_new(folder_name):
    """The control: a check that the step before also passes would show nothing."""
    step, mechanism = ladder.load(folder_name), regression.mechanism_of(folder_name)
    lineage = ladder.catalog.lineage(step)
    before = [rung for rung in lineage[:-1] if rung.name.isidentifier()]
    assert mechanism.holds(step)
    assert not (before and mechanism.holds(before[-1]))
