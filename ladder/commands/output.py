"""What a command gives back: text for people, one JSON object for programs, and an exit code."""

from __future__ import annotations

import json
import sys
from typing import Any

from tqdm import tqdm

SUCCESS, WRONG, CANNOT_RUN, INTERRUPTED = 0, 1, 2, 130


def explain(error: BaseException) -> str:
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


class Output:
    """Prints text at once, and keeps the same facts for `--json`."""

    def __init__(self) -> None:
        self._results: list[dict[str, Any]] = []
        self._summary: dict[str, Any] = {}

    def result(self, text: str = "", /, **facts: Any) -> None:
        """One of several: `facts` become an entry of the object's "results"."""
        self._results.append(facts)
        self.summary(text)

    def summary(self, text: str = "", /, **facts: Any) -> None:
        """About the whole command: `facts` become keys of the object."""
        self._summary.update(facts)
        if text:
            tqdm.write(text)  # Unlike print, it steps round a progress bar.

    def warning(self, text: str) -> None:
        self._summary.setdefault("warnings", []).append(text)
        tqdm.write(f"ladder: warning: {text}", file=sys.stderr)

    def as_json(self) -> str:
        return json.dumps({**self._summary, "results": self._results}, indent=1, default=str)
