"""The best setting found for each kernel, GPU and shape, kept in one file beside the builds."""

from __future__ import annotations

import functools
import json
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock

from common import files
from common.runtime.cache import cache_folder
from common.runtime.fingerprint import fingerprint
from common.runtime.gpu import Gpu
from common.runtime.targets import Target
from common.sizes import Shape
from ladder.step import Step
from ladder.tuning.space import Setting

VERSION = 1
_FINGERPRINTED = r"(?<= SMs) [0-9a-f]+$"
"""A stored key may tie one of our steps to a release's code. Its winner outlives that code."""


class Winner(NamedTuple):
    setting: Setting
    microseconds: float


def file() -> Path:
    return cache_folder() / "tuned.json"


def recall(step: Step, shape: Shape, gpu: Gpu) -> Winner | None:
    """The winner of tuning `step` for this shape on such a GPU. Edited code must be unchanged."""
    try:
        status = file().stat()
    except OSError:
        return None
    return _winners(file(), status.st_ino, status.st_mtime_ns).get(_key(step, shape, gpu))


def remember(step: Step, shape: Shape, gpu: Gpu, winner: Winner) -> bool:
    """False if it was not kept: a role is from outside the package, or the file is unusable."""
    if not (key := _key(step, shape, gpu)):
        return False
    path = file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            winners = {**(_read(path) if path.exists() else {}), key: winner}
            entries = {name: entry._asdict() for name, entry in winners.items()}
            # It is replaced whole, so readers need no lock.
            files.write_text(path, json.dumps({"version": VERSION, "winners": entries}, indent=1))
    except (OSError, ValueError) as error:
        warnings.warn(f"the winner was not remembered: {error}", stacklevel=2)
        return False
    return True


def _key(step: Step, shape: Shape, gpu: Gpu) -> str:
    """Empty for an edited step whose code has no fingerprint."""
    product = f"{step.name} {'x'.join(map(str, shape))} {gpu.name} {gpu.sm_count} SMs"
    if not step.edited:
        return product
    code = _code(step, step.target_on(gpu))
    return code and f"{product} edited {code}"


@functools.lru_cache(maxsize=256)
def _code(step: Step, target: Target) -> str:
    return (
        fingerprint(step.variant(target, torch.float16).kernels["gemm"], target, lines=False) or ""
    )


@functools.lru_cache(maxsize=1)
def _winners(path: Path, *state: int) -> dict[str, Winner]:
    """Read again only when `state` changes, since a tuned step asks at every call."""
    try:
        stored = _read(path)
    except (OSError, ValueError) as error:
        warnings.warn(f"no tuned settings are used: {error}", stacklevel=3)
        return {}
    return {re.sub(_FINGERPRINTED, "", key): winner for key, winner in stored.items()}


def _read(path: Path) -> dict[str, Winner]:
    try:
        content: Any = json.loads(path.read_bytes())
        if (version := content["version"]) == VERSION:
            return {
                key: Winner(
                    {knob: int(value) for knob, value in entry["setting"].items()},
                    float(entry["microseconds"]),
                )
                for key, entry in content["winners"].items()
            }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"{path} is damaged. Delete it, and tune again") from None
    raise ValueError(f"{path} has format version {version}, and this release reads {VERSION}")
