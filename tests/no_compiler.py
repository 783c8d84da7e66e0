"""Make this process a student's on macOS: no CuTe DSL, cuda-python or ptxas.

A teacher's cache holds every kernel with a key that the notebooks build. To run each notebook only
once, `remove(teacher=True)` has another process build such a kernel when it is first missed.
"""

import contextlib
import importlib.metadata
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

_MODULES = ("cuda", "cutlass")
_removals = contextlib.ExitStack()


def remove(teacher=False):
    assert not any(sys.modules.get(name) for name in _MODULES), "it is too late to remove them"
    find = importlib.metadata.distribution

    def distribution(name):
        if name.startswith(("nvidia-", "cuda-")):
            raise importlib.metadata.PackageNotFoundError(name)
        return find(name)

    _removals.enter_context(mock.patch("importlib.metadata.distribution", distribution))
    for name in _MODULES:
        sys.modules[name] = None
        _removals.callback(sys.modules.pop, name)
    if teacher:
        _ask_the_teacher_on_a_miss()


def restore():
    _removals.close()


def _ask_the_teacher_on_a_miss():
    from common.runtime import cache
    from common.runtime.toolchain import BuildError

    build = cache.build
    teacher = _removals.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))

    def build_or_ask(kernel, target):
        try:
            return build(kernel, target)
        except BuildError:
            if cache.fingerprint(kernel, target) is None:
                raise
        teacher.submit(_build, kernel, target).result()
        return build(kernel, target)

    _removals.enter_context(mock.patch.object(cache, "build", build_or_ask))


def _build(kernel, target):
    from common.runtime import cache

    cache.build(kernel, target)
