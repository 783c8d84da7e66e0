"""Reorder A's scales, so that the 16 words which a warp reads at once lie in 16 banks.

The repack on the host, the tensor map and each lane's address all follow from the layout.
"""

from common.nvfp4.scale_layout import ATOM_ROWS, Layout
from ladder import step13
from ladder.step10.geometry import Geometry


def rows_in_order(geometry: Geometry) -> Layout:
    """Row r of an atom is at byte 4 × r."""
    return Layout(ATOM_ROWS, run=ATOM_ROWS)


STEP = step13.STEP.but(title="Scales without conflicts", a_scale_layout=rows_in_order).of_folder(
    __name__
)
