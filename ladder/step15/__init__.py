"""A tile half as tall again, on half as many MMA warps again: fewer tiles, and fewer waves."""

from ladder import step14
from ladder.step10.geometry import Geometry
from ladder.step15.layout import one_atom_a_band

STEP = step14.STEP.but(
    title="Twelve MMA warps",
    geometry=Geometry(tile_m=192, mma_warps=12, stages=3, store_stages=2, helper_registers=32),
    a_scale_layout=one_atom_a_band,
).of_folder(__name__)
