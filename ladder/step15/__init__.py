"""A tile half as tall again, on half as many MMA warps again: fewer tiles, and fewer waves.

192 rows are an atom and a half of cuBLASLt's, so A's scales need atoms of another height.
"""

from common.nvfp4.scale_layout import Layout
from ladder import step14
from ladder.step10.geometry import Geometry


def one_atom_a_band(geometry: Geometry) -> Layout:
    """With bands of 96, row r of an atom is at byte 12 × (r % 32) + 4 × (r // 32)."""
    return Layout(geometry.band_rows)


STEP = step14.STEP.but(
    title="Twelve MMA warps",
    geometry=Geometry(tile_m=192, mma_warps=12, stages=3, store_stages=2, helper_registers=32),
    a_scale_layout=one_atom_a_band,
).of_folder(__name__)
