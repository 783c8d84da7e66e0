"""192 rows are an atom and a half of cuBLASLt's, so A's scales need atoms of another height."""

from common.nvfp4.scale_layout import Layout
from ladder.step10.geometry import Geometry


def one_atom_a_band(geometry: Geometry) -> Layout:
    """With bands of 96, row r of an atom is at byte 12 × (r % 32) + 4 × (r // 32)."""
    return Layout(geometry.band_rows)
