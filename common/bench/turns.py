"""Benchmarks on one GPU take turns, between processes and between users."""

from __future__ import annotations

import contextlib
import functools
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import filelock

from common.bench.monitor import Monitor
from common.runtime.gpu import Gpu

LONGEST_WAIT_SECONDS = 1800.0


@contextlib.contextmanager
def gpu_turn(gpu: Gpu) -> Iterator[None]:
    """Wait until no other benchmark runs on `gpu`. A process that dies gives up its turn."""
    lock = _lock(Path(tempfile.gettempdir(), f"nvfp4-ladder-{Monitor(gpu).uuid}.lock"))
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(_acquire(lock, gpu))
        except filelock.Timeout:
            raise TimeoutError(
                f"another benchmark has held {gpu.name} for {LONGEST_WAIT_SECONDS / 60:g} minutes. "
                f"Stop the process that has {lock.lock_file} open, or try later"
            ) from None
        except OSError as error:
            warnings.warn(f"benchmarks cannot take turns on this machine: {error}", stacklevel=3)
        yield


def _acquire(lock: filelock.BaseFileLock, gpu: Gpu) -> contextlib.AbstractContextManager[object]:
    try:
        return lock.acquire(timeout=0)
    except filelock.Timeout:
        print(f"Waiting for another benchmark to finish on {gpu.name}…", file=sys.stderr)
        return lock.acquire(timeout=LONGEST_WAIT_SECONDS)


@functools.cache
def _lock(path: Path) -> filelock.BaseFileLock:
    """One object for each file, so that a thread which has the turn may enter it again."""
    return filelock.FileLock(path, mode=0o666)
