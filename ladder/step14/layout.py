"""The repack on the host, the tensor map and each lane's address all follow from the layout."""

from common.nvfp4.scale_layout import ATOM_ROWS, Layout
from ladder.step10.geometry import Geometry


def rows_in_order(geometry: Geometry) -> Layout:
    """Row r of an atom is at byte 4 × r."""
    return Layout(ATOM_ROWS, run=ATOM_ROWS)
