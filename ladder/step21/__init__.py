"""Decode each value once, in a pass of its own, and leave the main loop nothing but MMAs."""

from ladder import step20
from ladder.step21.expand import ExpandedOperands
from ladder.step21.geometry import ExpandedGeometry
from ladder.step21.loader import load_expanded, only_load
from ladder.step21.main_loop import multiply_expanded
from ladder.step21.schedule import Bands

STEP = step20.STEP.but(
    title="Decode each value once",
    operands=ExpandedOperands(),
    geometry=ExpandedGeometry(),
    produce=only_load,
    load_stage=load_expanded,
    multiply=multiply_expanded,
    schedule=Bands(),
).of_folder(__name__)
