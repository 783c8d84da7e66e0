"""Reorder A's scales, so that the 16 words which a warp reads at once lie in 16 banks."""

from ladder import step13
from ladder.step14.layout import rows_in_order

STEP = step13.STEP.but(title="Scales without conflicts", a_scale_layout=rows_in_order).of_folder(
    __name__
)
