"""An edited step must pass in the emulator before it reaches a GPU, where a deadlock would hang."""

from __future__ import annotations

import contextlib
import hashlib
import os
import warnings
from typing import TYPE_CHECKING

from common.emulator import KernelFault, PtxError
from common.nvfp4.cases import VerificationError
from common.runtime.cache import cache_folder
from ladder.running import pins

if TYPE_CHECKING:
    from ladder.step import Step

SHIPPED = frozenset(pins.pinned_steps())
"""`pytest ladder` has verified these and pinned their figures, so they need no rehearsal."""


def rehearse(step: Step) -> None:
    """Verify `step` in the emulator, unless the build cache remembers that these kernels passed."""
    if os.environ.get("LADDER_REHEARSE") == "0":
        return
    launches = [(step.ptx_of(k.name), k.shared_bytes, k.cluster) for k in step.kernels.values()]
    passed = cache_folder() / f"passed-{hashlib.sha256(repr(launches).encode()).hexdigest()[:32]}"
    if passed.exists():
        return
    try:
        step.verify(on="emulator")
    except PtxError as error:
        warnings.warn(f"the emulator cannot check {step.name} first: {error}", stacklevel=2)
    except (KernelFault, VerificationError) as error:
        error.add_note(
            f"{step.name} failed in the emulator, so it was kept off the GPU. "
            "To run it there regardless, set LADDER_REHEARSE=0"
        )
        raise
    else:
        with contextlib.suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
