"""Imported first, to explain a clash that would otherwise read "'common' is not a package"."""

import importlib.util
import sys
from pathlib import Path


def _check() -> None:
    ours = Path(__file__).resolve().parent.parent / "common" / "__init__.py"
    if "common" in sys.modules:
        found = getattr(sys.modules["common"], "__file__", None) or "another module"
    else:  # Finding it does not run it.
        found = getattr(importlib.util.find_spec("common"), "origin", None) or ours
    if not (Path(found).exists() and ours.exists() and ours.samefile(found)):
        raise ImportError(
            f"{found} hides nvfp4-ladder's own package `common`, which is in {ours.parent}. "
            "Rename yours or work in another folder, and restart Python"
        )


_check()
