"""`pytest` runs the quick tier of tests, and `--full` adds sweeps, witnesses and notebooks."""

import pytest

from common.runtime.gpu import current_gpu
from common.runtime.targets import SM90


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the full tier too")
    parser.addoption(
        "--on-gpu",
        action="store_true",
        help="compare the emulator with this machine's Hopper GPU, and not with recorded outputs",
    )


def pytest_configure(config):
    if config.getoption("--on-gpu") and getattr(current_gpu(), "target", None) != SM90:
        raise pytest.UsageError("--on-gpu needs an H100 or H200, and torch finds none")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]
