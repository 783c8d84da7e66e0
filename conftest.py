"""`pytest` runs the quick tier of tests, and `--full` adds sweeps, witnesses and notebooks."""

import gc
import os
from pathlib import Path

import pytest

from common.runtime.gpu import current_gpu
from common.runtime.targets import SM90


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the full tier too")
    parser.addoption(
        "--accept-figures",
        action="store_true",
        help="write each step's counted figures into its pinned.toml, after a deliberate change",
    )
    parser.addoption(
        "--on-gpu",
        action="store_true",
        help="compare the emulator with this machine's Hopper GPU, and not with recorded outputs",
    )


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Whole folders of tests are spread over the cores, unless `-n` says otherwise."""
    option = config.option
    is_first_process = not hasattr(config, "workerinput")
    whole = all(Path(arg).is_dir() for arg in config.args) and not option.keyword
    undecided = getattr(option, "numprocesses", 0) is None
    watched = option.usepdb or option.capture == "no"
    # Processes that share a GPU would run out of its memory, and spoil each other's timings.
    if is_first_process and whole and undecided and not watched and not current_gpu():
        option.numprocesses, option.dist = min(4, os.cpu_count() or 1), "worksteal"
    return (yield)


def pytest_configure(config):
    if config.getoption("--on-gpu") and getattr(current_gpu(), "target", None) != SM90:
        raise pytest.UsageError("--on-gpu needs an H100 or H200, and torch finds none")


def pytest_collection_finish():
    gc.freeze()  # The emulator makes many objects, and each collection would walk all of torch's.


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]
