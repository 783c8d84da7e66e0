"""Where the package's source and data are."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# A wheel carries the data inside the package; a checkout has it at the top.
_PACKAGED_DATA = ROOT / "common" / "data"
DATA = _PACKAGED_DATA if _PACKAGED_DATA.is_dir() else ROOT / "data"
