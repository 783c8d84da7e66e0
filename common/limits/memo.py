"""Slow results, kept as JSON beside the builds. Losing them only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Callable
from typing import TypeVar, cast

from common import files
from common.runtime.cache import cache_folder
from common.version import VERSION

Result = TypeVar("Result")


def remembered(kind: str, inputs: object, work_out: Callable[[], Result]) -> Result:
    """`repr(inputs)` must hold all that the result depends on."""
    key = hashlib.sha256(repr((VERSION, inputs)).encode()).hexdigest()[:40]
    entry = cache_folder() / "limits" / f"{kind}-{key}.json"
    with contextlib.suppress(OSError, ValueError):
        return cast(Result, json.loads(entry.read_bytes()))
    result = work_out()
    with contextlib.suppress(OSError):
        files.write_text(entry, json.dumps(result))
    return result
