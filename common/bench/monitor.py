"""Watch a GPU's clock and load through NVML, changing no setting, and take turns to use it."""

from __future__ import annotations

import contextlib
import functools
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import torch

from common.runtime.gpu import Gpu

ARTICLE_MHZ = 1305

_POLL_SECONDS = 0.1
_LONGEST_COOL_DOWN = 30.0
_LONGEST_TO_SETTLE = 1.5
"""The driver reports the load of up to a second ago, which may have been our own."""
_BUSY_PERCENT = 10


class ClockNotLockedError(RuntimeError):
    """The protocol needs a lock that only the user may set."""


class Monitor:
    """Where NVML cannot be reached, every reading is None, and benchmarks go on without them."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu

    def clock(self) -> int | None:
        """Of the SMs, in MHz."""
        return self._read(lambda nvml, gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM))

    def top_clock(self) -> int | None:
        return self._read(lambda nvml, gpu: nvml.nvmlDeviceGetMaxClockInfo(gpu, nvml.NVML_CLOCK_SM))

    def load(self) -> int | None:
        """The share of the time, in per cent, in which some kernel ran."""
        return self._read(lambda nvml, gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu)

    def held_back(self) -> int | None:
        """Not 0 while heat or power keeps the clock down."""
        return self._read(
            lambda nvml, gpu: (
                nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)
                & (
                    nvml.nvmlClocksEventReasonSwPowerCap
                    | nvml.nvmlClocksEventReasonHwSlowdown
                    | nvml.nvmlClocksEventReasonSwThermalSlowdown
                )
            )
        )

    def warn_if_busy(self) -> None:
        if not _wait_until(lambda: (self.load() or 0) < _BUSY_PERCENT, _LONGEST_TO_SETTLE):
            warnings.warn(
                f"{self.gpu.name} is {self.load()}% busy with other work, so these times will be "
                "too long and will scatter. `nvidia-smi` lists who is using it",
                stacklevel=2,
            )

    def cool_down(self) -> None:
        if not _wait_until(lambda: not self.held_back(), _LONGEST_COOL_DOWN):
            warnings.warn(
                f"heat or power still held {self.gpu.name} back after {_LONGEST_COOL_DOWN:g} more "
                "seconds of rest, and it was timed regardless",
                stacklevel=2,
            )

    def locked_clock(self) -> int:
        """The clock that the user has locked, or an error with the command that locks it.

        NVML does not report a lock. But under a light load a free clock rises, and a locked one
        stays where it is, below the top.
        """
        readings = {self.clock()}
        for _ in range(3):
            self.keep_busy(_POLL_SECONDS)
            readings.add(self.clock())
        clock, top = readings.pop(), self.top_clock()
        if clock and top and not readings and clock < top and not self.held_back():
            return clock
        found = f"it runs freely, at up to {top} MHz" if top else "NVML cannot be reached to tell"
        which = f"nvidia-smi --id={self.uuid}"
        raise ClockNotLockedError(
            f"this protocol needs the clock of {self.gpu.name} locked, and {found}. We never "
            "change a clock. If the GPU is yours alone, lock it with\n"
            f"  sudo {which} --lock-gpu-clocks={ARTICLE_MHZ},{ARTICLE_MHZ}\n"
            f"and afterwards free it with\n  sudo {which} --reset-gpu-clocks"
        )

    def keep_busy(self, seconds: float) -> None:
        end, counter = time.monotonic() + seconds, torch.zeros(1 << 20, device=self.gpu.device)
        while time.monotonic() < end:
            counter += 1
        torch.cuda.synchronize(self.gpu.device)

    @functools.cached_property
    def uuid(self) -> str:
        """Unlike its index, this does not depend on CUDA_VISIBLE_DEVICES."""
        return f"GPU-{torch.cuda.get_device_properties(self.gpu.index).uuid}"

    @functools.cached_property
    def _nvml(self) -> tuple[Any, Any] | None:
        try:
            import pynvml
        except ImportError:
            return None
        try:
            pynvml.nvmlInit()
            return pynvml, pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
        except pynvml.NVMLError:
            return None

    def _read(self, query: Callable[[Any, Any], int]) -> int | None:
        if not self._nvml:
            return None
        try:
            return int(query(*self._nvml))
        except self._nvml[0].NVMLError:  # A partition of a GPU, or a laptop's, lacks some.
            return None


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    end = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= end:
            return False
        time.sleep(_POLL_SECONDS)
    return True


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
