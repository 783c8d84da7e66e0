"""The check before a GPU: edited code must pass in the emulator first, as a deadlock would hang."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator

from common.emulator import KernelFault, PtxError
from common.nvfp4.cases import VerificationError


def is_wanted() -> bool:
    return os.environ.get("LADDER_REHEARSE") != "0"


@contextlib.contextmanager
def of(name: str) -> Iterator[None]:
    """Around an emulated run. A fault keeps `name` off the GPU, and unknown PTX only warns."""
    try:
        yield
    except PtxError as error:
        warnings.warn(f"the emulator cannot check {name} first: {error}", stacklevel=4)
    except (KernelFault, VerificationError) as error:
        error.add_note(
            f"{name} failed in the emulator, so it was kept off the GPU. "
            "To run it there regardless, set LADDER_REHEARSE=0"
        )
        raise
