"""Progress bars that leave nothing behind, in a terminal or in a notebook."""

from __future__ import annotations

import multiprocessing
import threading
import warnings
from typing import Any

from tqdm import tqdm

from common.places import running_shell

# Hugging Face's libraries ask tqdm for a widget, and get a bar of text that serves as well.
warnings.filterwarnings("ignore", "IProgress not found")


class _OutputOfCell:
    """A file for tqdm, each write to which replaces one output. Stderr would stay as a red band."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._handle: Any = None

    def write(self, text: str) -> None:
        from IPython import display

        shown = {"text/plain": text.strip()} if text.strip() else {}
        if self._handle:
            self._handle.update(shown, raw=True)
        elif shown:
            self._handle = display.display(shown, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def flush(self) -> None:
        pass


class _Bar(tqdm):  # type: ignore[misc]
    """tqdm's own lock would fix multiprocessing's start method, and its monitor adds a thread."""

    _lock, monitor_interval = threading.RLock(), 0


def progress_bar(*args: Any, **options: Any) -> Any:
    """`tqdm`, gone when it is done."""
    if hasattr(running_shell(), "kernel"):
        options |= {"file": _OutputOfCell(), "position": 0, "ncols": 80, "mininterval": 0.5}
    elif multiprocessing.parent_process():  # Its bar would draw over the command's own.
        options["disable"] = True
    return _Bar(*args, leave=False, **options)
